"""Small motions of a pose in its own frame. A twist (6,) is a translation, then a rotation vector."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.vectors import add, cross, dot, load, rotated, scaled, store, transformed, untransformed
from geodtm.jit import kernel


@kernel
def moved_by(pose: np.ndarray, twist: np.ndarray) -> np.ndarray:
    """`pose` after a translation along its own axes, and a rotation about its own origin."""
    vector = load(twist[3:])
    angle = np.sqrt(dot(vector, vector)) + 1e-30
    axis, moved = scaled(vector, 1 / angle), pose.copy()
    for k in range(3):
        column = 1.0 * (k == 0), 1.0 * (k == 1), 1.0 * (k == 2)
        side = cross(axis, column)
        store(moved[:, k], rotated(pose, add(add(column, side, np.sin(angle)), cross(axis, side), 1 - np.cos(angle))))
    store(moved[:, 3], transformed(pose, load(twist)))
    return moved


@kernel
def twist_between(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The twist for which `moved_by(start, twist)` is `end`."""
    relative, twist = np.empty((3, 3)), np.empty(6)
    for i in range(3):
        for j in range(3):
            relative[i, j] = dot(load(start[:, i]), load(end[:, j]))
    axis = relative[2, 1] - relative[1, 2], relative[0, 2] - relative[2, 0], relative[1, 0] - relative[0, 1]
    sine, cosine = np.sqrt(dot(axis, axis)) / 2, (relative[0, 0] + relative[1, 1] + relative[2, 2] - 1) / 2
    if cosine < 0 and sine < 1e-6:
        # At half a turn the antisymmetric part vanishes, and R + I is twice the axis times itself.
        k = 0
        for j in (1, 2):
            k = j if relative[j, j] > relative[k, k] else k
        relative[k, k] += 1
        axis = load(relative[k])
    store(twist, untransformed(start, load(end[:, 3])))
    store(twist[3:], scaled(axis, np.arctan2(sine, cosine) / np.sqrt(dot(axis, axis) + 1e-60)))
    return twist


def adjoint(b_from_a: np.ndarray) -> np.ndarray:
    """The matrix (6, 6) that expresses a small twist of frame a as one of frame b, when both move as one body."""
    (x, y, z), matrix = b_from_a[:3, 3].tolist(), np.zeros((6, 6))
    matrix[:3, :3] = matrix[3:, 3:] = b_from_a[:3, :3]
    matrix[:3, 3:] = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) @ b_from_a[:3, :3]
    return matrix


def diagonal_covariance(translation: float, rotation: float) -> np.ndarray:
    """(6, 6), from standard deviations in metres and radians."""
    return np.diag([translation**2] * 3 + [rotation**2] * 3)
