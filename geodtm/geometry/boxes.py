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
_LEAST_DEPTH = 0.8  # of the shorter other edge, for an edge whose far end is hidden
_BEHIND = 0.45  # the cosine between a line of sight and the outward normal of a face that it cannot place
_HEADINGS = np.radians(np.arange(0, 90, 3))[:, None, None]
_FACE_WEIGHT = 2.5  # against the logarithm of the volume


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


def enclosing(
    points: np.ndarray, axes: np.ndarray, unseen: np.ndarray, middle: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pose and size of a box with these `axes` round nearly all points.

    `unseen` (2, 3) marks the low and high faces whose place the points cannot show. Each is put at least as far
    from the guessed `middle` (3,) as the opposite face is, and a shallow box is deepened there.
    """
    spare = int(len(points) * _OUTLIERS / 100)
    ends = np.sort(points @ axes, axis=0)[[spare, -1 - spare]]
    extents = ends[1] - ends[0]
    for side, axis in np.argwhere(unseen):
        mirrored = 2 * (2 * side - 1) * (middle @ axes[:, axis] - ends[1 - side, axis])
        edge = max(extents[axis], mirrored, _LEAST_DEPTH * np.delete(extents, axis).min())
        ends[side, axis] += (2 * side - 1) * (edge - extents[axis])
    extents = ends[1] - ends[0]
    return pose_from(axes, axes @ ends.mean(axis=0)), extents + 2 * _PADDING * np.linalg.norm(extents)


def unseen_faces(bearings: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """(2, 3): the low and high faces that lie behind the object along every line of sight in `bearings` (K, 3)."""
    cosines = bearings @ axes
    return np.array([cosines.max(axis=0) < -_BEHIND, cosines.min(axis=0) > _BEHIND])


def likely_axes(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Directions (5, 3) that may be a box's: the principal axes, a cylinder's axis, and a flat face's normal."""
    centred, normals = points - points.mean(axis=0), _sample(normals, 100)
    agreeing = normals @ normals.T > 0.95
    face = normals[agreeing[agreeing.sum(axis=0).argmax()]]
    principal, spread, flat = np.linalg.eigh([part.T @ part for part in (centred, normals, face)])[1]
    return np.vstack([principal.T, spread[:, 0], flat[:, 2]])


def tightest_axes(points: np.ndarray, normals: np.ndarray, ups: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The axes of least `misfit` that include one of `ups` (U, 3), named and signed to lie nearest to `like`."""
    first = unit(np.cross(ups, np.eye(3)[np.abs(ups).argmin(axis=1)]))
    second, cos, sin = np.cross(first, ups), np.cos(_HEADINGS), np.sin(_HEADINGS)
    columns = np.broadcast_arrays(cos * first + sin * second, ups, cos * second - sin * first)
    options = np.stack(columns, axis=-1).reshape(-1, 3, 3)
    return aligned_with(options[misfit(points, normals, options).argmin()], like)


def misfit(points: np.ndarray, normals: np.ndarray, options: np.ndarray) -> np.ndarray:
    """For each of the axes (R, 3, 3), the logarithm of the box's volume, less a reward for faces that lie along it.

    Volume alone would put a slanted box round the three faces of a cube that one view shows.
    """
    extents = np.ptp(_along(_sample(points, 250), options), axis=0)
    padded = extents + 2 * _PADDING * np.linalg.norm(extents, axis=0) + 1e-6
    return np.log(padded).sum(axis=0) - _FACE_WEIGHT * squareness(_sample(normals, 120), options)


def aligned_with(axes: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Of the 24 rotations that give the same box as `axes`, the nearest to `like`."""
    options = axes @ _BOX_SYMMETRIES
    return options[np.einsum("nij,ij->n", options, like).argmax()]


def squareness(directions: np.ndarray, options: np.ndarray) -> np.ndarray:
    """1 if every direction lies along an axis, and 0.6 if they are random."""
    return np.square(np.square(_along(directions, options))).sum(axis=(0, 1)) / len(directions)


def _along(vectors: np.ndarray, options: np.ndarray) -> np.ndarray:
    """(N, 3, R): the coordinates of the vectors in each of the axes."""
    columns = options.transpose(1, 2, 0).reshape(3, -1)
    return (vectors.astype(np.float32) @ columns.astype(np.float32)).reshape(len(vectors), 3, -1)


def _sample(rows: np.ndarray, most: int) -> np.ndarray:
    # Steps of the golden ratio do not fall in with the rows of a grid.
    return rows if len(rows) <= most else rows[(np.arange(most) * 0.6180339887 % 1 * len(rows)).astype(int)]
