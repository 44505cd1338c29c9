"""Arithmetic on single points and poses, for Numba kernels. Vectors are tuples, which cost no allocation."""

from __future__ import annotations

import numpy as np

from geodtm.jit import lean

Vector = tuple[float, float, float]


@lean
def load(values: np.ndarray) -> Vector:
    return np.float64(values[0]), np.float64(values[1]), np.float64(values[2])  # type: ignore[return-value]


@lean
def store(values: np.ndarray, vector: Vector) -> None:
    values[0], values[1], values[2] = vector


@lean
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@lean
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@lean
def scaled(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@lean
def add(a: Vector, b: Vector, factor: float) -> Vector:
    """a + factor · b."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@lean
def normalised(a: Vector) -> Vector:
    return scaled(a, 1 / np.sqrt(dot(a, a) + 1e-30))


@lean
def rotated(pose: np.ndarray, a: Vector) -> Vector:
    return dot(load(pose[0]), a), dot(load(pose[1]), a), dot(load(pose[2]), a)


@lean
def unrotated(pose: np.ndarray, a: Vector) -> Vector:
    return add(add(scaled(load(pose[0]), a[0]), load(pose[1]), a[1]), load(pose[2]), a[2])


@lean
def transformed(pose: np.ndarray, point: Vector) -> Vector:
    return add(rotated(pose, point), load(pose[:, 3]), 1.0)


@lean
def untransformed(pose: np.ndarray, point: Vector) -> Vector:
    return unrotated(pose, add(point, load(pose[:, 3]), -1.0))


@lean
def pixel_of(point: Vector, intrinsics: np.ndarray) -> tuple[float, float]:
    """(u, v); far outside any image for a point behind the camera."""
    if point[2] < 1e-3:
        return -1e6, -1e6
    return (
        intrinsics[0, 0] * point[0] / point[2] + intrinsics[0, 2],
        intrinsics[1, 1] * point[1] / point[2] + intrinsics[1, 2],
    )


@lean
def cell_of(point: Vector, intrinsics: np.ndarray, shape: tuple) -> tuple[int, int]:
    """The row and column that a point projects to, or (-1, -1) outside an image of this shape."""
    u, v = pixel_of(point, intrinsics)
    return (int(v + 0.5), int(u + 0.5)) if 0 <= v + 0.5 < shape[0] and 0 <= u + 0.5 < shape[1] else (-1, -1)


@lean
def ray_of(u: float, v: float, intrinsics: np.ndarray) -> Vector:
    """The point at depth 1 that projects to a pixel."""
    return (u - intrinsics[0, 2]) / intrinsics[0, 0], (v - intrinsics[1, 2]) / intrinsics[1, 1], 1.0
