"""Single poses as NumPy 4×4 matrices, for bookkeeping. `se3` has the batched, differentiable forms."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from geodtm.errors import InputError, check_shape, unknown

# Poses typed with two decimals are off by this much; a scale or shear that matters is off by more.
_ROUNDING = 0.02
_SKEW = np.cross(np.eye(3), np.eye(3)[:, None]).reshape(3, 9)  # a vector times this is its cross-product matrix


def pose_from(rotation: ArrayLike | None = None, translation: ArrayLike = (0, 0, 0)) -> np.ndarray:
    """Poses (..., 4, 4) from rotation matrices (..., 3, 3) and translations (..., 3), which broadcast."""
    rotation, translation = np.asarray(np.eye(3) if rotation is None else rotation), np.asarray(translation)
    pose = np.zeros((*np.broadcast(rotation[..., 0, 0], translation[..., 0]).shape, 4, 4))
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = rotation, translation, 1
    return pose


def turn(rotation_vector: ArrayLike) -> np.ndarray:
    """Rotation matrices (..., 3, 3) from axes scaled by their angles (..., 3)."""
    vectors = np.asarray(rotation_vector, float)
    angle = np.sqrt(np.square(vectors).sum(axis=-1))[..., None, None] + 1e-30
    skew = (vectors @ _SKEW).reshape(*vectors.shape, 3) / angle
    return np.eye(3) + np.sin(angle) * skew + (1 - np.cos(angle)) * skew @ skew


def turn_between(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For poses (..., 4, 4), the turn from `second` to `first`: its axis scaled by the sine, and its angle."""
    relative = (first[..., :3, :3] @ second[..., :3, :3].swapaxes(-1, -2)).reshape(
        *np.broadcast(first, second).shape[:-2], 9
    )
    axis = relative @ _SKEW.T / 2
    return axis, np.arctan2(np.sqrt(np.square(axis).sum(axis=-1)), (relative[..., ::4].sum(axis=-1) - 1) / 2)


def inverse(pose: np.ndarray) -> np.ndarray:
    """The inverse of rigid poses (..., 4, 4)."""
    inverted = np.array(pose, float)
    inverted[..., :3, :3] = pose[..., :3, :3].swapaxes(-1, -2)
    inverted[..., :3, 3:] = -inverted[..., :3, :3] @ pose[..., :3, 3:]
    return inverted


def transform(b_from_a: np.ndarray, points_a: np.ndarray) -> np.ndarray:
    return points_a @ b_from_a[:3, :3].T + b_from_a[:3, 3]


def nearest_rigid(pose: np.ndarray) -> np.ndarray:
    """The pose with its rotation block projected onto the rotations, so that rounding cannot build up."""
    left, _, right = np.linalg.svd(pose[:3, :3])
    left[:, 2] *= np.sign(np.linalg.det(left @ right))
    return pose_from(left @ right, pose[:3, 3])


def as_rigid(name: str, matrix: ArrayLike) -> np.ndarray:
    """A user's 4×4 or 3×4 pose as an exactly rigid 4×4, or an error that says what is wrong with it."""
    pose = np.array(matrix, float)
    if pose.shape == (3, 4):
        pose = np.vstack([pose, [0, 0, 0, 1]])
    check_shape(name, pose.shape, (4, 4))
    if not np.isfinite(pose).all():
        raise InputError(f"{name} holds NaN or infinity.")
    if not np.allclose(pose[3], [0, 0, 0, 1], atol=1e-6):
        raise InputError(f"{name} has the last row {pose[3].tolist()}, not [0, 0, 0, 1]. Is it transposed?")
    rigid = nearest_rigid(pose)
    if np.abs(rigid - pose).max() > _ROUNDING:
        raise InputError(f"{name} is not rigid: its upper 3×3 block scales, shears or mirrors. Give a pure rotation.")
    return rigid


def angle_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The angle between vectors (..., 3), accurate near 0 and π."""
    return np.arctan2(np.linalg.norm(np.cross(first, second), axis=-1), np.sum(first * second, axis=-1))


def rotation_error(first: np.ndarray, second: np.ndarray, symmetry_axis: int | None = None) -> np.ndarray:
    """The angle between the rotations of poses (..., 4, 4); with a symmetry, the angle between their axes."""
    if symmetry_axis is not None:
        return angle_between(first[..., :3, symmetry_axis], second[..., :3, symmetry_axis])
    return turn_between(first, second)[1]


def axis_from_y(symmetry_axis: int | None) -> np.ndarray:
    """The pose that permutes the axes so that +y lands on `symmetry_axis`."""
    if symmetry_axis not in (None, 0, 1, 2):
        raise unknown("symmetry axis", symmetry_axis, [0, 1, 2, None])
    return pose_from(np.roll(np.eye(3), 0 if symmetry_axis is None else symmetry_axis - 1, axis=0))


def look_at(eye: np.ndarray, target: np.ndarray) -> np.ndarray:
    """`world_from_camera` (..., 4, 4) for upright cameras at `eye` that face `target`, in a world with z up."""
    forward = unit(target - eye)
    right = unit(np.cross(forward, [0, 0, 1]))
    return pose_from(np.stack([right, np.cross(forward, right), forward], axis=-1), eye)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-20)
