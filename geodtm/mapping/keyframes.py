"""Remembered views of an object."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.ndimage import minimum_filter

from geodtm.geometry.poses import inverse
from geodtm.mapping.snapshot import Snapshot
from geodtm.mapping.surfels import move


@dataclass(eq=False)
class Features:
    """What one view shows of the object, in the model's frame."""

    pose: np.ndarray  # camera_from_model
    contour: np.ndarray
    patches: np.ndarray


@dataclass(eq=False)
class Keyframe(Features):
    surfels: np.ndarray  # a sample of this view's own
    area: int  # cells that showed the object
    free_depth: np.ndarray  # (H, W): space nearer than this was empty
    intrinsics: np.ndarray  # of that grid
    snapshot: Snapshot | None = None  # None for a view of a given mesh
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))  # of its pose, against the first keyframe
    encoded: Any = None  # what the network stored of it

    def correct(self, motion: np.ndarray) -> None:
        """Move its content by a rigid motion in the model's frame."""
        self.pose = self.pose @ inverse(motion)
        for records in (self.contour, self.patches, self.surfels):
            move(records, motion)


def free_depth(depth: np.ndarray) -> np.ndarray:
    """The nearest depth round each cell, so that the object's outline is never called empty."""
    return np.where(depth > 0, minimum_filter(np.where(depth > 0, depth, np.inf), 3), 0).astype(np.float32)


def bearing(pose: np.ndarray) -> np.ndarray:
    """The direction from the camera to the model's origin, in the model's frame."""
    sight = pose[:3, 3] @ pose[:3, :3]
    return sight / np.sqrt(sight @ sight + 1e-12)
