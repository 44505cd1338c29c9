"""Fitting an object's box again as more of it shows."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.boxes import Box, enclosing, likely_axes, misfit, tightest_axes, unseen_faces
from geodtm.mapping.surfels import CONFIRMED

_FEWEST_SURFELS, _MOST_SURFELS = 30, 1000
_BETTER = 0.2  # the fall in misfit for which other axes are taken
_NOTICEABLE = 0.03  # diagonals


def refitted(box: Box, surfels: np.ndarray, bearings: np.ndarray) -> Box:
    """The box round the confirmed surfels, or `box` itself if that is nearly the same or is the user's.

    `bearings` (K, 3) are the keyframes' lines of sight. Each axis keeps its name and its sign.
    """
    confirmed = np.flatnonzero(surfels["weight"] >= CONFIRMED)
    if not box.fitted or len(confirmed) < _FEWEST_SURFELS:
        return box
    confirmed = confirmed[:: 1 + len(confirmed) // _MOST_SURFELS]
    points, normals = (surfels[field][confirmed].astype(float) for field in ("point", "normal"))
    axes, turned = box.pose[:3, :3], False
    if not box.fixed_axes:
        other = tightest_axes(points, normals, np.vstack([likely_axes(points, normals), axes[:, 1]]), like=axes)
        before, after = misfit(points, normals, np.array([axes, other]))
        if turned := after < before - _BETTER:
            axes = other
    pose, size = enclosing(points, axes, unseen_faces(bearings, axes), box.pose[:3, 3])
    face_shifts = np.abs(size - box.size) / 2 + np.abs((pose - box.pose)[:3, 3] @ axes)
    return box._replace(pose=pose, size=size) if turned or face_shifts.max() > _NOTICEABLE * box.diagonal else box
