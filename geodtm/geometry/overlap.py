"""The exact overlap of two oriented boxes."""

from __future__ import annotations

import numpy as np

from geodtm.jit import kernel

_COPLANAR = 1e-8


def box_ious(
    first_poses: np.ndarray, first_size: np.ndarray, second_pose: np.ndarray, second_size: np.ndarray
) -> np.ndarray:
    """Intersection over union for several poses (n, 4, 4) of the first box. Boxes are centred on their origins."""
    scale = np.linalg.norm(second_size)
    relative = np.linalg.inv(second_pose) @ first_poses
    relative[:, :3, 3] /= scale
    halves = np.stack([first_size, second_size]) / (2 * scale)
    shared = _shared_volumes(np.ascontiguousarray(relative), halves)
    return (shared / (8 * halves.prod(axis=1).sum() - shared)).clip(0, 1)


def hull_ious(
    first_poses: np.ndarray, first_size: np.ndarray, second_pose: np.ndarray, second_size: np.ndarray
) -> np.ndarray:
    """The same for the boxes' hulls along the camera's axes, which depend on the viewpoint. CAPTRA reports this."""
    first, second = np.abs(first_poses[:, :3, :3]) @ first_size, np.abs(second_pose[:3, :3]) @ second_size
    apart = np.abs(first_poses[:, :3, 3] - second_pose[:3, 3])
    shared = ((first + second) / 2 - apart).clip(0, np.minimum(first, second)).prod(axis=1)
    return shared / (first.prod(axis=1) + second.prod() - shared)


@kernel
def _shared_volumes(poses: np.ndarray, halves: np.ndarray) -> np.ndarray:
    """By the divergence theorem: a third of the sum, over the overlap's faces, of area × distance from 0."""
    volumes, planes, faces = np.zeros(len(poses)), np.empty((12, 4)), np.empty((12, 4, 3))
    for number in range(len(poses)):
        _lay_out(poses[number], halves[0], planes[:6], faces[:6])
        _lay_out(np.eye(4), halves[1], planes[6:], faces[6:])
        for face in range(12):
            polygon = faces[face].copy()
            for other in range(6, 12) if face < 6 else range(6):
                if _distance(planes[face], planes[other], -1.0) < _COPLANAR or len(polygon) < 3:
                    polygon = polygon[:0]  # the boxes only touch
                elif _distance(planes[face], planes[other], 1.0) >= _COPLANAR:
                    polygon = _clipped(polygon, planes[other])
                elif face >= 6:
                    polygon = polygon[:0]  # a shared face counts once
            volumes[number] += _area(polygon) * planes[face, 3] / 3
    return volumes


@kernel
def _distance(first: np.ndarray, second: np.ndarray, sign: float) -> float:
    total = 0.0
    for k in range(4):
        total += abs(first[k] - sign * second[k])
    return total


@kernel
def _lay_out(pose: np.ndarray, half: np.ndarray, planes: np.ndarray, faces: np.ndarray) -> None:
    """Each face's plane, as outward normal and offset, and its corners in order."""
    for face in range(6):
        axis, sign = face // 2, 2.0 * (face % 2) - 1
        u, v = (axis + 1) % 3, (axis + 2) % 3
        planes[face, 3] = half[axis]
        for k in range(3):
            planes[face, k] = sign * pose[k, axis]
            planes[face, 3] += planes[face, k] * pose[k, 3]
            for corner, (a, b) in enumerate(((1, 1), (-1, 1), (-1, -1), (1, -1))):
                middle = pose[k, 3] + sign * half[axis] * pose[k, axis]
                faces[face, corner, k] = middle + a * half[u] * pose[k, u] + b * half[v] * pose[k, v]


@kernel
def _clipped(polygon: np.ndarray, plane: np.ndarray) -> np.ndarray:
    kept, count = np.empty((2 * len(polygon), 3)), 0
    for at in range(len(polygon)):
        before = after = -plane[3]
        for k in range(3):
            before, after = before + plane[k] * polygon[at - 1, k], after + plane[k] * polygon[at, k]
        if (before <= 0) != (after <= 0):
            for k in range(3):
                kept[count, k] = polygon[at - 1, k] + (polygon[at, k] - polygon[at - 1, k]) * before / (before - after)
            count += 1
        if after <= 0:
            for k in range(3):
                kept[count, k] = polygon[at, k]
            count += 1
    return kept[:count]


@kernel
def _area(polygon: np.ndarray) -> float:
    squared = 0.0
    for k in range(3):
        u, v, twice = (k + 1) % 3, (k + 2) % 3, 0.0
        for at in range(len(polygon)):
            twice += polygon[at - 1, u] * polygon[at, v] - polygon[at - 1, v] * polygon[at, u]
        squared += twice * twice
    return np.sqrt(squared) / 2
