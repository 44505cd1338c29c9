"""Boxes, given by their three edge lengths and centred on the origin."""

from __future__ import annotations

from itertools import combinations, product

import numpy as np
from numpy.typing import ArrayLike

from geodtm.errors import InputError, check_shape

_SIGNS = np.array(list(product((-1, 1), repeat=3)))
EDGES = np.array([(a, b) for a, b in combinations(range(8), 2) if (_SIGNS[a] != _SIGNS[b]).sum() == 1])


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
