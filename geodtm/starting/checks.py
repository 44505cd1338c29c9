"""The checks that every start passes: of the depth's unit, of a mask or a box, and that an object is there."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
from scipy.spatial import cKDTree

from geodtm.errors import InputError
from geodtm.geometry.boxes import corners, inside
from geodtm.geometry.cameras import project
from geodtm.geometry.poses import inverse, transform
from geodtm.pictures import normalisation_in
from geodtm.records import Frame
from geodtm.starting.patch import Patch, rectangle_round
from geodtm.view import view_of_ball

_MARGIN = 0.2  # box diagonals by which a given pose may be off
_FEWEST_PIXELS = 5  # across an object
_SMALLEST_FLAT = 0.025  # metres across, below which a piece of a larger surface is a dot
_LEAST_SHARE = 0.1  # of the cells, that must have depth, and that must stand out
_LEAST_SPREAD = 0.15  # of the rectangle round an object, over which its depth must be spread
_COLOUR_STEP = 0.04  # in `Patch.colours`: 17 grey levels of 255
_UNITS = "Check that depth, pose and size are all in metres (--depth-scale gives the depth images' units per metre)"


class EmptyStartError(InputError):
    """The frame shows nothing that can be tracked where the object is said to be."""


def check_depth(frame: Frame, range_m: tuple[float, float]) -> None:
    """The frame's depth must be in metres, and some of it must lie in the working range."""
    if not len(depths := _readings(frame)):
        raise EmptyStartError("The frame has no depth at all. Start on a later frame.")
    # A working range that ends by 1 m says that such small values are meant.
    if range_m[1] > 1 and (cause := normalisation_in(frame.depth)):
        raise InputError(
            f"The frame's depth holds no distances: {cause}. Give z in metres. If that is what it holds, say so with "
            f"the setting 'loop.range_m=[{range_m[0]:g},1]'."
        )
    if not ((range_m[0] <= depths) & (depths <= range_m[1])).any():
        _check_range("The scene", float(np.median(depths)), range_m)


def check_mask(mask: np.ndarray) -> None:
    if not mask.any():
        raise InputError("The mask is empty. It should be non-zero on the object and zero elsewhere.")
    if np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean() > 0.8:
        raise InputError(
            f"The mask covers {mask.mean():.0%} of the image and most of its border, so it is inverted or marks the "
            "background. It should be non-zero on the object and zero elsewhere."
        )
    if (area := np.count_nonzero(mask)) < _FEWEST_PIXELS**2:
        raise EmptyStartError(f"The mask is a mere dot of {area} pixels. It should cover the whole object.")


def check_masked_object(
    frame: Frame, mask: np.ndarray, range_m: tuple[float, float], rectangle: np.ndarray | None
) -> None:
    """`rectangle` is the user's, if the mask was found in one."""
    patch = Patch(frame, rectangle_round(mask) if rectangle is None else rectangle)
    _check_object(patch, patch.cells_of(mask), "mask" if rectangle is None else "rectangle", range_m)


def check_boxed_object(
    frame: Frame, camera_from_box: np.ndarray, size: np.ndarray, range_m: tuple[float, float]
) -> None:
    centre, diagonal, box_from_camera = camera_from_box[:3, 3], float(np.linalg.norm(size)), inverse(camera_from_box)
    points = view_of_ball(frame, centre, (0.5 + _MARGIN) * diagonal, 64).points.reshape(-1, 3)
    if inside(box_from_camera[:3, 3], size):
        problem = "holds the camera itself"
    elif centre[2] <= 0:
        problem = "is behind the camera, whose z axis points forward"
    elif frame.intrinsics[0, 0] * diagonal / centre[2] < _FEWEST_PIXELS:
        problem = f"is under {_FEWEST_PIXELS} pixels across"
    elif not inside(transform(box_from_camera, points[points[:, 2] > 0]), size, _MARGIN * diagonal).any():
        problem = "has no depth in it"
    else:
        ends = transform(camera_from_box, corners(size))
        pixels = project(np.maximum(ends, [-np.inf, -np.inf, 0.2 * centre[2]]), frame.intrinsics)
        low, high = np.clip([pixels.min(axis=0), pixels.max(axis=0)], 0, frame.depth.shape[::-1]) - 0.5
        patch = Patch(frame, np.concatenate([low, np.maximum(high, low + 2)]))
        local = transform(box_from_camera, patch.points)
        with suppress(EmptyStartError):
            return _check_object(patch, patch.shown & inside(local, size), "start box", range_m)
        return _check_object(patch, patch.shown & inside(local, size, _MARGIN * diagonal), "start box", range_m)
    median = np.median(_readings(frame))
    raise EmptyStartError(
        f"The start box {problem}. It is {diagonal:.3g} m across and centred at {centre.round(3).tolist()} m, and the "
        f"frame's median depth is {median:.3g} m. {_UNITS}, and that the pose maps the object to the camera."
    )


def _check_object(patch: Patch, members: np.ndarray, name: str, range_m: tuple[float, float]) -> None:
    """An object has depth of its own, and differs from its surroundings in depth or in colour."""
    seen, raised = members & patch.measured, np.abs(patch.heights) > patch.roughness
    if _is_hole(patch, seen & raised, raised):
        raise EmptyStartError(
            f"The {name} has no object with depth in it. Clear, shiny, black and very near things give no depth."
        )
    if seen.any():
        _check_range("The object", float(np.median(patch.points[seen, 2])), range_m)
    if (seen & raised).sum() > _LEAST_SHARE * seen.sum():
        raised = ~_flush_with(patch, seen)
        if (seen & raised).sum() > _LEAST_SHARE * seen.sum():
            return
    if name == "mask" and patch.span < _SMALLEST_FLAT:
        raise EmptyStartError(
            f"The mask is a mere dot, {1000 * patch.span:.0f} mm across, on a larger surface. It should cover the "
            "whole object."
        )
    around = patch.colours[patch.shown & ~raised & ~members & ((patch.outwardness > 1) | (name == "mask"))]
    if seen.any() and len(around) < 30:
        return
    if seen.any():
        steps, _ = cKDTree(around).query(patch.colours[seen], [1 + len(around) // 50])
        if np.mean(steps > _COLOUR_STEP) > _LEAST_SHARE:
            return
    raise EmptyStartError(
        f"The {name} has no object in it: nothing there differs from its surroundings, in depth or in colour. It "
        "should hold the whole object, not a dot or a part of it, in the frame on which tracking starts."
    )


def _is_hole(patch: Patch, members: np.ndarray, raised: np.ndarray) -> bool:
    """Whether the middle has no depth, and what is left is a neighbour's or a scrap, and not spread out."""
    middle, around = (patch.measured[patch.shown & part] for part in (patch.outwardness < 0.5, patch.outwardness > 1))
    if patch.measured.any() and middle.sum() * len(around) >= 0.4 * around.sum() * len(middle):
        return False
    labels = patch.pieces(raised & patch.measured)
    own = patch.pixels[members & (np.bincount(labels, members) > 0.8 * np.bincount(labels))[labels]]
    if len(own) < _LEAST_SHARE * len(middle) + 3:
        return True
    spread = 12 * np.sqrt(abs(np.linalg.det(np.cov(own.T))))  # the area of an oblong with the same scatter
    return bool(spread < _LEAST_SPREAD * np.prod(patch.rectangle[2:] - patch.rectangle[:2]))


def _flush_with(patch: Patch, seen: np.ndarray) -> np.ndarray:
    """The cells on the plane of the `seen` ones, if most of their surroundings lie on it too, as on a wall."""
    flush = seen
    for _ in range(4):
        centred = patch.points - patch.points[flush].mean(axis=0)
        normal = np.linalg.eigh(centred[flush].T @ centred[flush])[1][:, 0]
        if not (flush := patch.measured & (np.abs(centred @ normal) < patch.roughness)).any():
            break
    beyond = patch.measured & ~seen
    return flush & ((flush & beyond).sum() > 0.6 * beyond.sum())


def _check_range(subject: str, distance: float, range_m: tuple[float, float]) -> None:
    if not range_m[0] <= distance <= range_m[1]:
        raise EmptyStartError(
            f"{subject} is {distance:.4g} m away, outside the working range of {range_m[0]:g} to {range_m[1]:g} m, so "
            f"a unit is probably wrong. {_UNITS}. If the distance is right, widen the setting loop.range_m."
        )


def _readings(frame: Frame) -> np.ndarray:
    return frame.depth[np.isfinite(frame.depth) & (frame.depth > 0)]
