"""What goes into a tracker and what comes out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from geodtm.errors import InputError
from geodtm.geometry.cameras import as_intrinsics
from geodtm.geometry.poses import as_rigid, inverse
from geodtm.pictures import as_array, as_depth, as_rgb

START_VISIBILITY = 0.3
USUAL_RATE = 30.0  # frames a second, where a video has no times


class Frame:
    """One RGB-D image, from NumPy arrays or tensors. Trackers keep no reference to it, so buffers may be reused.

    Args:
        rgb: (H, W, 3), RGBA or grey: integers up to 255, or floats up to 1.
        depth: float (H, W), z in metres, aligned with `rgb`, at the same or a lower resolution. Zero, negative, NaN
            and infinite values are missing.
        intrinsics: (3, 3), in pixels of `rgb`.
        timestamp: seconds. With timestamps, the motion prior allows for dropped frames.
        camera_from_world: (4, 4), if the camera's pose is known. It replaces odometry.
    """

    def __init__(
        self, rgb: Any, depth: Any, intrinsics: Any, timestamp: float | None = None, camera_from_world: Any = None
    ) -> None:
        self.rgb = as_rgb(rgb)
        self.depth = as_depth(depth, self.rgb.shape)
        self.intrinsics = as_intrinsics("intrinsics", as_array(intrinsics))
        self.timestamp = timestamp
        self.camera_from_world = (
            None if camera_from_world is None else as_rigid("camera_from_world", as_array(camera_from_world))
        )


@dataclass(frozen=True)
class Estimate:
    """Where a tracker puts its object in one frame.

    Attributes:
        pose: `camera_from_object` (4, 4), finite and rigid. While lost, the last trusted pose.
        size: the box's edges (3,) in metres.
        confidence: from 0 to 1, how likely the pose is to be within 15° and 10 cm.
        object_from_box: where the box lies in the object's frame; None if it is centred on the origin.
        world_from_object: (4, 4), or None while the camera's pose is unknown. While lost, the last trusted one.
        velocity: (6,) along the world's axes, per second: that of the object's origin, then the angular velocity.
            It is zero on a first frame and while lost, and None when `world_from_object` is.
        covariance: (6, 6), of a twist of the pose in the object's frame; None if the pipeline has none.
        placed: False from a start with a model until the object is first found. The pose means nothing until then.
    """

    pose: np.ndarray
    size: np.ndarray
    status: Literal["tracked", "lost"] = "tracked"
    confidence: float = 1.0
    object_from_box: np.ndarray | None = None
    world_from_object: np.ndarray | None = None
    velocity: np.ndarray | None = None
    covariance: np.ndarray | None = None
    placed: bool = True

    @property
    def camera_from_box(self) -> np.ndarray:
        return self.pose if self.object_from_box is None else self.pose @ self.object_from_box


@dataclass(frozen=True)
class ObjectTrack:
    """The truth about one object in a sequence of T frames.

    Attributes:
        size: the box's edges; NaN if the data does not tell.
        poses: `camera_from_box` (T, 4, 4); NaN where unknown.
        visibility: (T,), the share of the object's silhouette that is neither hidden nor outside the image.
        mask_id: the object's value in the sequence's masks.
        moving: whether it moves in the world, and not only relative to the camera.
        object_from_box: where the box lies in the data's own object frame; None if it is centred on the origin.
    """

    name: str
    category: str | None
    size: np.ndarray
    symmetry_axis: int | None
    poses: np.ndarray
    visibility: np.ndarray
    mask_id: int
    moving: bool
    object_from_box: np.ndarray | None = None

    def object_pose(self, index: int) -> np.ndarray:
        """`camera_from_object` in the data's own object frame."""
        return self.poses[index] if self.object_from_box is None else self.poses[index] @ inverse(self.object_from_box)

    @property
    def known(self) -> np.ndarray:
        """Which frames (T,) have a pose."""
        return np.isfinite(self.poses[:, 0, 0])

    @property
    def startable(self) -> np.ndarray:
        """Which frames (T,) have a pose and show enough of the object to start on."""
        return self.known & (self.visibility >= START_VISIBILITY)

    @property
    def first_visible(self) -> int | None:
        return next(iter(np.flatnonzero(self.startable).tolist()), None)


class Sequence(ABC):
    """A video whose frames are read on demand, and whatever is known of its objects."""

    name: str
    format: str
    path: Path
    notes: Mapping[str, Any] = {}  # readings of the data that results should state
    warnings: tuple[str, ...] = ()  # what was left out, a line each
    frame_names: list[str]
    intrinsics: np.ndarray
    objects: list[ObjectTrack]

    @abstractmethod
    def frame(self, index: int) -> Frame: ...

    def timestamp(self, index: int) -> float | None:
        return None

    def camera_from_world(self, index: int) -> np.ndarray | None:
        """The camera's pose (4, 4) in metres, where the data states it. It may be ground truth, so `frame` has none."""
        return None

    def has_mask(self, index: int) -> bool:
        return False

    def mask(self, index: int) -> np.ndarray:
        """Instance ids (H, W), 0 on the background; see `ObjectTrack.mask_id`."""
        raise InputError(f"{self.path} has no masks.")

    def first_objects(self) -> list[ObjectTrack]:
        """`objects`, right for the first frame at least, where that takes much less work."""
        return self.objects

    @abstractmethod
    def files(self) -> list[Path]:
        """The files that frames and masks come from, by which caches notice a change."""

    def __len__(self) -> int:
        return len(self.frame_names)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.frame, range(len(self)))
