"""Catching a start whose units or camera are wrong."""

from __future__ import annotations

import numpy as np

from geodtm.errors import InputError
from geodtm.geometry.boxes import inside
from geodtm.geometry.poses import transform
from geodtm.records import Frame
from geodtm.view import view_of_ball

_NEAREST, _FURTHEST = 0.03, 50.0  # metres, between which a depth camera's median reading lies
_MARGIN = 0.2  # box diagonals
_FEWEST_PIXELS = 4
_UNITS = "Check that depth, pose and size are all in metres (--depth-scale gives the depth images' units per metre)"


class EmptyStartError(InputError):
    """The first frame shows nothing where the object is said to be."""


def check_depth_unit(frame: Frame) -> float:
    """The frame's median depth, which has to be plausible as metres."""
    sample = frame.depth[:: 1 + len(frame.depth) // 256, :: 1 + len(frame.depth) // 256]
    depths = sample[np.isfinite(sample) & (sample > 0)]
    if len(depths) == 0:
        raise EmptyStartError("The first frame has no depth at all. Start on a later frame.")
    if not _NEAREST < (median := float(np.median(depths))) < _FURTHEST:
        raise EmptyStartError(f"The first frame's median depth is {median:.3g} m, so its unit is wrong. {_UNITS}.")
    return median


def check_start(frame: Frame, camera_from_box: np.ndarray, size: np.ndarray) -> None:
    median, centre, diagonal = check_depth_unit(frame), camera_from_box[:3, 3], float(np.linalg.norm(size))
    box_from_camera = np.linalg.inv(camera_from_box)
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
        return
    raise EmptyStartError(
        f"The start box {problem}. It is {diagonal:.3g} m across and centred at {centre.round(3).tolist()} m, and the "
        f"frame's median depth is {median:.3g} m. {_UNITS}, and that the pose maps the object to the camera."
    )
