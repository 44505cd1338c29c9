"""Boxes, given by their three edge lengths and centred on the origin."""

from __future__ import annotations

from itertools import combinations, permutations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geodtm.errors import InputError, check_shape
from geodtm.geometry.poses import pose_from, unit

_SIGNS = np.array(list(product((-1, 1), repeat=3)))
EDGES = np.array([(a, b) for a, b in combinations(range(8), 2) if (_SIGNS[a] != _SIGNS[b]).sum() == 1])
_MIRRORINGS = np.array([np.eye(3)[list(order)] * signs for order in permutations(range(3)) for signs in _SIGNS])
_BOX_SYMMETRIES = _MIRRORINGS[np.linalg.det(_MIRRORINGS) > 0]
_OUTLIERS = 0.5  # per cent of the points at each end of an axis
_PADDING = 0.02  # of the diagonal, on each side


class Box(NamedTuple):
    """A box that is placed in some frame."""

    pose: np.ndarray
    size: np.ndarray
    fitted: bool = False  # whether it is geodtm's guess, which may be improved, and not the user's
    fixed_axes: bool = False  # whether a better fit must keep its rotation

    @property
    def diagonal(self) -> float:
        return float(np.sqrt(self.size @ self.size))


def as_size(name: str, edges: ArrayLike) -> np.ndarray:
    size = np.array(edges, float)
    check_shape(name, size.shape, (3,))
    if not (np.isfinite(size).all() and (size > 0).all()):
        raise InputError(f"{name} must be three positive edge lengths in metres, but is {size.tolist()}.")
    return size


def corners(size: np.ndarray) -> np.ndarray:
    """The corners (8, 3), indexed 4·x + 2·y + z with 0 for the low side."""
    return _SIGNS * size / 2


def inside(points_object: np.ndarray, size: np.ndarray, margin: float = 0) -> np.ndarray:
    """Which points (..., 3) lie in the box grown by `margin` on every side."""
    within = np.abs(points_object) <= size / 2 + margin
    return within[..., 0] & within[..., 1] & within[..., 2]


def enclosing(points: np.ndarray, axes: np.ndarray, unseen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pose and size of a box with these `axes` round nearly all points.

    `unseen` (2, 3) marks the low and high faces whose place the points cannot show. A shallow box is deepened there.
    """
    ends = np.percentile(points @ axes, [_OUTLIERS, 100 - _OUTLIERS], axis=0)
    extents = ends[1] - ends[0]
    for side, axis in np.argwhere(unseen):
        ends[side, axis] += (2 * side - 1) * max(0, 0.7 * np.delete(extents, axis).min() - extents[axis])
    extents = ends[1] - ends[0]
    return pose_from(axes, axes @ ends.mean(axis=0)), extents + 2 * _PADDING * np.linalg.norm(extents)


def tightest_axes(points: np.ndarray, normals: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The axes of a small box round the points, named and signed to lie nearest to the axes `like`.

    Each of the principal axes is tried as one of them, and so is the commonest normal, which belongs to a flat face.
    """
    tried = normals[:: 1 + len(normals) // 100]
    agreeing = normals @ tried.T > 0.97
    commonest = normals[agreeing[:, agreeing.sum(axis=0).argmax()]].sum(axis=0)
    ups = [*np.linalg.eigh(np.cov(points.T))[1].T, *([unit(commonest)] if commonest.any() else [])]
    return aligned_with(min((axes_about(points, up) for up in ups), key=lambda axes: volume_along(points, axes)), like)


def axes_about(points: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Axes with y along `up`, turned about it to the smallest footprint."""
    first = unit(np.cross(up, np.eye(3)[np.abs(up).argmin()]))
    angles = np.radians(np.arange(0, 180, 3))[:, None]
    headings = np.cos(angles) * first + np.sin(angles) * np.cross(first, up)
    x = headings[np.ptp(headings @ points.T, axis=1).reshape(2, -1).prod(axis=0).argmin()]
    return np.stack([x, up, np.cross(x, up)], axis=1)


def aligned_with(axes: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Of the 24 rotations that give the same box as `axes`, the nearest to `like`."""
    options = axes @ _BOX_SYMMETRIES
    return options[np.einsum("nij,ij->n", options, like).argmax()]


def volume_along(points: np.ndarray, axes: np.ndarray) -> float:
    return float(np.ptp(axes.T @ points.T, axis=1).prod())
