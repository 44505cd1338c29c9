"""From whatever the user knows of the first frame to the box that the stages track, and back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from geodtm.errors import InputError
from geodtm.geometry.boxes import Box, as_size
from geodtm.geometry.cameras import check_centred
from geodtm.geometry.poses import as_rigid, axis_from_y, inverse, pose_from
from geodtm.geometry.twists import adjoint
from geodtm.mapping import ObjectModel
from geodtm.mapping.storage import copied, load_model, with_symmetry
from geodtm.pictures import as_array, as_mask
from geodtm.records import Estimate, Frame
from geodtm.stages import Refined, Target
from geodtm.starting import fit_box, segment_rectangle
from geodtm.starting.checks import check_boxed_object, check_depth, check_mask, check_masked_object
from geodtm.starting.segmentation import as_rectangle
from geodtm.tracking.pipeline import Loop


@dataclass(frozen=True)
class ObjectFrame:
    """How the user's object frame relates to the stages', which is centred on the box and has any symmetry about y."""

    object_from_box: np.ndarray | None
    box_from_target: np.ndarray

    @property
    def object_from_target(self) -> np.ndarray:
        return self.box_from_target if self.object_from_box is None else self.object_from_box @ self.box_from_target

    @classmethod
    def of(cls, model: ObjectModel) -> ObjectFrame:
        upright = axis_from_y(model.symmetry_axis)
        object_from_box = model.object_from_model @ upright.T
        return cls(None if np.array_equal(object_from_box, np.eye(4)) else object_from_box, upright)

    def mark(self, model: ObjectModel, symmetric: bool) -> None:
        """Tell a new model where it lies, so that a later track can give poses in the same frame."""
        model.object_from_model = self.object_from_target.copy()
        model.symmetry_axis = int(self.box_from_target[:, 1].argmax()) if symmetric else None

    def estimate(self, target: Target, box: Box | None, refined: Refined) -> Estimate:
        """`box` is the model's, which may have been fitted again."""
        object_from_target, size, offset = self.object_from_target, target.size, self.object_from_box
        if box is not None and not (np.array_equal(box.size, size) and np.array_equal(box.pose, np.eye(4))):
            size, offset = box.size, object_from_target @ box.pose @ self.box_from_target.T
        covariance, moved = refined.covariance, adjoint(object_from_target)
        return Estimate(
            target.pose @ inverse(object_from_target),
            self.box_from_target[:3, :3] @ size,
            "tracked" if refined.present else "lost",
            float(refined.confidence),
            None if offset is None else offset.copy(),
            covariance=None if covariance is None else moved @ covariance @ moved.T,
        )


class Start(NamedTuple):
    target: Target
    object_frame: ObjectFrame
    mask: np.ndarray | None  # the first frame's
    model: ObjectModel | None = None  # the track's own
    exact: bool = True  # False if the model has yet to be found; the mask then only says where to look


def locate(
    frame: Frame,
    loop: Loop,
    pose: Any,
    size: Any,
    mask: Any,
    box: Any,
    object_from_box: Any,
    symmetry_axis: int | None,
    category: str | None,
) -> Start:
    """See `Scene.add`."""
    if (size is None and mask is None and box is None) or (size is not None and pose is None):
        raise InputError("To start, give a pose and a size, or a mask, or a 2D box, or a model.")
    if object_from_box is not None and size is None:
        raise InputError("object_from_box places a box of the given size, so it needs a pose and a size.")
    pose = None if pose is None else as_rigid("pose", as_array(pose))
    upright, symmetric = axis_from_y(symmetry_axis), symmetry_axis is not None
    mask, fitted = _checked_mask(frame, loop, mask, box), size is None
    if size is not None:
        size = as_size("size", as_array(size))
        object_from_box = None if object_from_box is None else as_rigid("object_from_box", as_array(object_from_box))
        camera_from_box = pose if object_from_box is None else pose @ object_from_box
        check_boxed_object(frame, camera_from_box, size, loop.range_m)
    else:
        camera_from_box, size = fit_box(frame, mask, None if pose is None else pose[:3, :3], symmetry_axis)
        object_from_box = None if pose is None else inverse(pose) @ camera_from_box
        if object_from_box is not None and (gap := np.linalg.norm(object_from_box[:3, 3])) > 5 * np.linalg.norm(size):
            raise InputError(f"The pose puts the object's origin {gap:.3g} m from the masked points. Is it in metres?")
    target = Target(
        camera_from_box @ upright, size @ upright[:3, :3], symmetric, category, fitted, symmetric or pose is not None
    )
    return Start(target, ObjectFrame(object_from_box, upright), mask)


def locate_model(
    source: Any,
    scale: float | None,
    frame: Frame,
    loop: Loop,
    pose: Any,
    size: Any,
    mask: Any,
    box: Any,
    object_from_box: Any,
    symmetry_axis: int | None,
    category: str | None,
) -> Start:
    """See `Scene.add`."""
    if size is not None or object_from_box is not None:
        raise InputError("A model brings its own box, so leave out size and object_from_box.")
    if not isinstance(source, (str, PathLike)) and scale is not None:
        raise InputError("model_scale converts a mesh file to metres, so it needs model= to name one.")
    if not isinstance(source, (str, PathLike, ObjectModel)):
        raise InputError(f"model must be a path or an ObjectModel, but is a {type(source).__name__}.")
    mask = _checked_mask(frame, loop, mask, box) if pose is not None else _hint(frame, loop, mask, box)
    model = copied(source) if isinstance(source, ObjectModel) else load_model(Path(source), scale)
    model = with_symmetry(model, symmetry_axis)
    if pose is None:
        camera_from_model = pose_from(model.object_from_model[:3, :3], [0, 0, 3 * model.box.diagonal])
    else:
        camera_from_model = as_rigid("pose", as_array(pose)) @ model.object_from_model
        check_boxed_object(frame, camera_from_model @ model.box.pose, model.box.size, loop.range_m)
    symmetric, fitted = model.symmetry_axis is not None, model.box.fitted
    target = Target(camera_from_model, model.box.size, symmetric, category, fitted, model.box.fixed_axes)
    return Start(target, ObjectFrame.of(model), mask, model, pose is not None)


def locate_again(
    frame: Frame, loop: Loop, last: Estimate, pose: Any, mask: Any, box: Any
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """See `Scene.correct`. `last` gives the object's box. Returns the pose and the mask."""
    if pose is None and mask is None and box is None:
        raise InputError("To correct an object, give a pose, a mask or a 2D box.")
    mask = _checked_mask(frame, loop, mask, box)
    if pose is not None:
        last = replace(last, pose=as_rigid("pose", as_array(pose)))
        check_boxed_object(frame, last.camera_from_box, last.size, loop.range_m)
    return None if pose is None else last.pose, mask


def _hint(frame: Frame, loop: Loop, mask: Any, box: Any) -> np.ndarray | None:
    """Check the frame. Returns the pixels in which to look, where there need be no object yet."""
    if mask is not None and box is not None:
        raise InputError("Give a mask or a box, not both.")
    _checked_mask(frame, loop, None, None)
    if box is not None:
        left, top, right, bottom = np.ceil(as_rectangle(box, frame.depth.shape)).astype(int)
        mask = np.zeros(frame.depth.shape, bool)
        mask[top:bottom, left:right] = True
    elif mask is not None:
        check_mask(mask := as_mask(mask, frame.depth.shape))
    return mask


def _checked_mask(frame: Frame, loop: Loop, mask: Any, box: Any) -> Any:
    """Check the frame. Returns the mask that was given or that lies in the rectangle `box`, or None without either."""
    if loop.centred_camera:
        check_centred(frame.intrinsics, frame.depth.shape)
    if mask is not None and box is not None:
        raise InputError("Give a mask or a box, not both.")
    rectangle = None if box is None else as_rectangle(box, frame.depth.shape)
    if mask is not None:
        check_mask(mask := as_mask(mask, frame.depth.shape))
    check_depth(frame, loop.range_m)
    if box is not None:
        mask = segment_rectangle(frame, box)
    if mask is not None:
        check_masked_object(frame, mask, loop.range_m, rectangle)
    return mask
