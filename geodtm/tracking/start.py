"""From whatever the user knows of the first frame to the box that the stages track, and back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from geodtm.errors import InputError
from geodtm.geometry.boxes import as_size
from geodtm.geometry.poses import as_rigid, axis_from_y, nearest_rigid
from geodtm.pictures import as_array, as_mask
from geodtm.records import Estimate, Frame
from geodtm.stages import Target
from geodtm.starting import check_start, fit_box, segment_rectangle


@dataclass(frozen=True)
class ObjectFrame:
    """How the user's object frame relates to the stages', which is centred on the box and has any symmetry about y."""

    object_from_box: np.ndarray | None
    box_from_target: np.ndarray

    @property
    def object_from_target(self) -> np.ndarray:
        return self.box_from_target if self.object_from_box is None else self.object_from_box @ self.box_from_target

    def estimate(self, target: Target, tracked: bool, confidence: float) -> Estimate:
        pose, offset = target.pose @ self.box_from_target.T, self.object_from_box
        return Estimate(
            pose if offset is None else nearest_rigid(pose @ np.linalg.inv(offset)),
            self.box_from_target[:3, :3] @ target.size,
            "tracked" if tracked else "lost",
            float(confidence),
            None if offset is None else offset.copy(),
        )


def locate(
    frame: Frame,
    pose: Any,
    size: Any,
    mask: Any,
    box: Any,
    object_from_box: Any,
    symmetry_axis: int | None,
    category: str | None,
) -> tuple[Target, ObjectFrame, np.ndarray | None]:
    """See `Tracker.start`. Also returns the first frame's mask, if there is one."""
    if mask is not None and box is not None:
        raise InputError("Give a mask or a box, not both.")
    if (size is None and mask is None and box is None) or (size is not None and pose is None):
        raise InputError("To start, give a pose and a size, or a mask, or a 2D box.")
    if object_from_box is not None and size is None:
        raise InputError("object_from_box places a box of the given size, so it needs a pose and a size.")
    pose = None if pose is None else as_rigid("pose", as_array(pose))
    mask = (
        segment_rectangle(frame, box) if box is not None else None if mask is None else as_mask(mask, frame.depth.shape)
    )
    if mask is not None and not mask.any():
        raise InputError("The mask is empty. It should be non-zero on the object and zero elsewhere.")
    if size is not None:
        size = as_size("size", as_array(size))
        object_from_box = None if object_from_box is None else as_rigid("object_from_box", as_array(object_from_box))
        camera_from_box = pose if object_from_box is None else pose @ object_from_box
    else:
        camera_from_box, size = fit_box(frame, mask, None if pose is None else pose[:3, :3])
        object_from_box = None if pose is None else np.linalg.inv(pose) @ camera_from_box
        if object_from_box is not None and (gap := np.linalg.norm(object_from_box[:3, 3])) > 5 * np.linalg.norm(size):
            raise InputError(f"The pose puts the object's origin {gap:.3g} m from the masked points. Is it in metres?")
    check_start(frame, camera_from_box, size)
    upright = axis_from_y(symmetry_axis)
    target = Target(camera_from_box @ upright, size @ upright[:3, :3], symmetry_axis is not None, category)
    return target, ObjectFrame(object_from_box, upright), mask
