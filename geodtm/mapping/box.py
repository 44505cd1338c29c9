"""Fitting an object's box again as more of it shows."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.boxes import Box, enclosing, tightest_axes, volume_along
from geodtm.mapping.surfels import CONFIRMED

_SEEN_FROM = 0.5  # a face's place is known once a line of sight has had a smaller cosine with its outward normal
_TIGHTER = 0.85  # of the volume, for other axes to be taken
_NOTICEABLE = 0.02  # diagonals


def refitted(box: Box, surfels: np.ndarray, bearings: np.ndarray) -> Box:
    """The box round the confirmed surfels, or `box` itself if that is nearly the same. `bearings` (K, 3) are the views'."""
    confirmed = surfels[surfels["weight"] >= CONFIRMED]
    confirmed = confirmed[:: 1 + len(confirmed) // 1000]
    if len(confirmed) < 30:
        return box
    points, axes = confirmed["point"].astype(float), box.pose[:3, :3]
    if not box.fixed_axes:
        other = tightest_axes(points, confirmed["normal"].astype(float), like=axes)
        axes = other if volume_along(points, other) < _TIGHTER * volume_along(points, axes) else axes
    cosines = bearings @ axes
    pose, size = enclosing(
        points, axes, np.array([cosines.max(axis=0) < -_SEEN_FROM, cosines.min(axis=0) > _SEEN_FROM])
    )
    change = max(np.abs(size - box.size).max(), np.abs(pose - box.pose)[:3, 3].max()) / box.diagonal
    return (
        box._replace(pose=pose, size=size)
        if change > _NOTICEABLE or not np.array_equal(axes, box.pose[:3, :3])
        else box
    )
