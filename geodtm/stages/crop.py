"""Choosing the points that the network sees."""

from __future__ import annotations

import numpy as np
import torch

from geodtm.errors import InputError
from geodtm.geometry.boxes import inside
from geodtm.geometry.poses import transform
from geodtm.records import Frame
from geodtm.stages.base import Cropper
from geodtm.stages.records import Crop, Target
from geodtm.stages.view import view_of_ball

_FEWEST_POINTS = 8


class BoxCrop(Cropper):
    """Points spread evenly over the image of the object's box, grown by a margin. Too few points are repeated.

    Args:
        points: N.
        cells: the side of the resampled window.
        margin: in box diagonals.
    """

    def __init__(self, points: int, cells: int, margin: float) -> None:
        if min(points, cells) < _FEWEST_POINTS or margin < 0:
            raise InputError(f"A crop needs at least {_FEWEST_POINTS} points and cells, and a margin of 0 or more.")
        self.points, self.cells, self.margin = points, cells, margin

    def __call__(self, frame: Frame, target: Target, rng: np.random.Generator) -> Crop | None:
        view = view_of_ball(frame, target.pose[:3, 3], self.radius(target), self.cells)
        points = view.points.reshape(-1, 3)
        points_object = transform(np.linalg.inv(target.pose).astype(np.float32), points)
        candidates = np.flatnonzero((points[:, 2] > 0) & self.contains(points_object, target))
        if len(candidates) < _FEWEST_POINTS:
            return None
        chosen = candidates[self.sample(points[candidates], rng)]
        cells = np.stack(np.divmod(chosen, self.cells), axis=1)
        parts = points[chosen], view.normals.reshape(-1, 3)[chosen], cells, view.colours, view.points[..., 2]
        return Crop(*(torch.from_numpy(part[None]) for part in parts))

    def radius(self, target: Target) -> float:
        """Of the ball that the window covers."""
        return (0.5 + self.margin) * target.diagonal

    def contains(self, points_object: np.ndarray, target: Target) -> np.ndarray:
        return inside(points_object, target.size, self.margin * target.diagonal)

    def sample(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One index from each of N equal runs of `points`, which leaves fewer gaps than a free draw."""
        return ((np.arange(self.points) + rng.random(self.points)) * (len(points) / self.points)).astype(int) % len(points)
