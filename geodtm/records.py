"""What goes into a tracker and what comes out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from geodtm.errors import InputError, check_shape
from geodtm.geometry.cameras import as_intrinsics


def as_array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


class Frame:
    """One RGB-D image, from NumPy arrays or tensors. Trackers keep no reference to it, so buffers may be reused.

    Args:
        rgb: uint8 (H, W, 3).
        depth: float (H, W), z in metres, aligned with `rgb`. Zero, negative, NaN and infinite values are missing.
        intrinsics: (3, 3), in pixels.
        timestamp: seconds. With timestamps, the motion prior allows for dropped frames.
    """

    def __init__(self, rgb: Any, depth: Any, intrinsics: Any, timestamp: float | None = None) -> None:
        rgb, depth = as_array(rgb), as_array(depth)
        check_shape("rgb", rgb.shape, ("H", "W", 3))
        check_shape("depth", depth.shape, rgb.shape[:2])
        if rgb.dtype != np.uint8:
            raise InputError(f"rgb must be uint8, from 0 to 255, but is {rgb.dtype}.")
        if depth.dtype.kind != "f":
            raise InputError(f"depth must be float metres, but is {depth.dtype}. Divide millimetres by 1000.")
        self.rgb = np.require(rgb, np.uint8, "CW")
        self.depth = np.require(depth, np.float32, "CW")
        self.intrinsics = as_intrinsics("intrinsics", as_array(intrinsics))
        self.timestamp = timestamp


class EmptyStartError(InputError):
    """The first frame has no depth where the object is said to be."""

    @classmethod
    def of(cls, depth: np.ndarray, centre: np.ndarray, diagonal: float) -> EmptyStartError:
        depths = depth[np.isfinite(depth) & (depth > 0)]
        seen = f"the frame's median depth is {np.median(depths):.3g} m" if len(depths) else "the frame has no depth"
        return cls(
            f"There is no depth in the start box, which is {diagonal:.3g} m across and centred at "
            f"{centre.round(3).tolist()} m; {seen}. Check that depth, pose and size are all in metres, "
            "and that the pose maps the object to the camera."
        )


@dataclass(frozen=True)
class Estimate:
    """Where a tracker puts its object in one frame.

    Attributes:
        pose: `camera_from_object` (4, 4), finite and rigid. While lost, the last trusted pose.
        size: the box's edges (3,) in metres.
        confidence: from 0 to 1, how likely the pose is to be within 10° and 10 cm.
        object_from_box: where the box lies in the object's frame; None if it is centred on the origin.
    """

    pose: np.ndarray
    size: np.ndarray
    status: Literal["tracked", "lost"] = "tracked"
    confidence: float = 1.0
    object_from_box: np.ndarray | None = None


@dataclass(frozen=True)
class ObjectTrack:
    """The truth about one object in a sequence of T frames.

    Attributes:
        poses: `camera_from_object` (T, 4, 4), with the box centred on the origin; NaN where unknown.
        visibility: (T,), the share of the object's silhouette that is neither hidden nor outside the image.
        mask_id: the object's value in the sequence's masks.
        moving: whether it moves in the world, and not only relative to the camera.
    """

    name: str
    category: str | None
    size: np.ndarray
    symmetry_axis: int | None
    poses: np.ndarray
    visibility: np.ndarray
    mask_id: int
    moving: bool

    @property
    def known(self) -> np.ndarray:
        """Which frames (T,) have a pose."""
        return np.isfinite(self.poses[:, 0, 0])


class Sequence(ABC):
    """A video whose frames are read on demand, and whatever is known of its objects."""

    name: str
    frame_names: list[str]
    intrinsics: np.ndarray
    objects: list[ObjectTrack]

    @abstractmethod
    def frame(self, index: int) -> Frame: ...

    @abstractmethod
    def mask(self, index: int) -> np.ndarray:
        """Instance ids (H, W); see `ObjectTrack.mask_id`."""

    @abstractmethod
    def files(self) -> list[Path]:
        """The files that frames and masks come from, by which caches notice a change."""

    def __len__(self) -> int:
        return len(self.frame_names)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.frame, range(len(self)))
