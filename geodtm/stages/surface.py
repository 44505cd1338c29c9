"""The remembered surface of one object."""

from __future__ import annotations

import numpy as np

from geodtm.jit import kernel, lean
from geodtm.stages.alignment import cell_of, placed
from geodtm.view import View, depth_noise

_VOXEL = 0.028  # box diagonals
_MAX_SURFELS = 5000
_SETTLED = 30.0  # the weight after which a surfel stops moving, so that it cannot drift along with the track
_TOLERANCE = 0.04  # box diagonals
_FACING = 0.3
SURELY_OBJECT, _SURELY_NOT = 0.75, 0.25


def moved(surfels: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Surfels (M, 9) after one motion (4, 4), or one each (M, 4, 4)."""
    turned = surfels[:, :6].reshape(-1, 2, 3) @ motion[..., :3, :3].swapaxes(-1, -2)
    return np.hstack([turned[:, 0] + motion[..., :3, 3], turned[:, 1], surfels[:, 6:]]).astype(np.float32)


class Surface:
    """Surfels in object space, at most one to a voxel, averaged over views and removed when seen through.

    Each belongs to the keyframe that was nearest when it was first seen, and moves with it.
    """

    def __init__(self, size: np.ndarray, margin: float) -> None:
        self.diagonal = float(np.linalg.norm(size))
        self.half = size / 2 + margin * self.diagonal
        self._slots = np.full(np.ceil(2 * self.half / (_VOXEL * self.diagonal)).astype(int) + 1, -1, np.int32)
        self._surfels = np.zeros((_MAX_SURFELS, 9), np.float32)
        self._weights = np.zeros(_MAX_SURFELS)
        self._homes = np.zeros((_MAX_SURFELS, 4), np.int64)  # voxel, and keyframe
        self._count = 0

    @property
    def surfels(self) -> np.ndarray:
        """(M, 9): points, normals and colours."""
        return self._surfels[: self._count]

    def candidates(self, view: View, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The view's points in the box: in camera space (n, 3), and as surfels in object space (n, 9)."""
        points, normals, colours = (part.reshape(-1, 3) for part in (view.points, view.normals, view.colours))
        return _in_box(points, normals, colours, pose, self.half)

    def absorb(
        self, surfels: np.ndarray, object_probability: np.ndarray, view: View, pose: np.ndarray, keyframe: int = 0
    ) -> None:
        """Merge in the candidates that are the object, and wear down what the others or the view contradict."""
        store = self._surfels, self._weights, self._homes, self._slots
        self._homes[self._count :, 3] = keyframe
        self._count = _merge(*store, self._count, surfels, object_probability, self.half, _VOXEL * self.diagonal)
        self._count = _carve(*store, self._count, view.points, view.intrinsics, pose, _TOLERANCE * self.diagonal)

    def correct(self, corrections: np.ndarray) -> None:
        """Move each keyframe's surfels by its correction (K, 4, 4). Where two then share a voxel, the earlier stays."""
        keyframes = self._homes[: self._count, 3]
        surfels = moved(self.surfels, corrections[keyframes])
        voxels = ((surfels[:, :3] + self.half) / (_VOXEL * self.diagonal)).astype(int)
        keys = np.ravel_multi_index(tuple(voxels.T), self._slots.shape, mode="clip")
        order = np.argsort(keyframes, kind="stable")
        keys, firsts = np.unique(keys[order], return_index=True)
        kept, self._count = order[firsts], len(keys)
        homes = np.column_stack([*np.unravel_index(keys, self._slots.shape), keyframes[kept]])
        self._surfels[: len(kept)], self._weights[: len(kept)], self._homes[: len(kept)] = (
            surfels[kept],
            self._weights[kept],
            homes,
        )
        self._slots.fill(-1)
        self._slots.flat[keys] = np.arange(len(kept))


@kernel
def _in_box(
    points: np.ndarray, normals: np.ndarray, colours: np.ndarray, pose: np.ndarray, half: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    chosen, surfels, count = np.empty_like(points), np.empty((len(points), 9), np.float32), 0
    for at in range(len(points)):
        within = normals[at, 2] != 0
        x, y, z = points[at, 0] - pose[0, 3], points[at, 1] - pose[1, 3], points[at, 2] - pose[2, 3]
        for k in range(3):
            chosen[count, k], surfels[count, k] = points[at, k], x * pose[0, k] + y * pose[1, k] + z * pose[2, k]
            surfels[count, 3 + k] = (
                normals[at, 0] * pose[0, k] + normals[at, 1] * pose[1, k] + normals[at, 2] * pose[2, k]
            )
            surfels[count, 6 + k] = colours[at, k]
            within &= abs(surfels[count, k]) < half[k]
        count += within
    return chosen[:count], surfels[:count]


@kernel
def _worn(weight: float) -> float:
    return max(0.0, 0.7 * weight - 1)


@lean
def _carve(
    surfels: np.ndarray,
    weights: np.ndarray,
    homes: np.ndarray,
    slots: np.ndarray,
    count: int,
    points: np.ndarray,
    intrinsics: np.ndarray,
    pose: np.ndarray,
    tolerance: float,
) -> int:
    for at in range(count - 1, -1, -1):
        point, _, facing = placed(surfels, at, pose)
        row, column = cell_of(point, intrinsics, points) if facing > _FACING else (-1, -1)
        if 0 < row < points.shape[0] - 1 and 0 < column < points.shape[1] - 1:
            # All four neighbours must agree, or rounding would eat the outline away.
            seen = min(points[row - 1, column, 2], points[row + 1, column, 2], points[row, column, 2])
            seen = min(points[row, column - 1, 2], points[row, column + 1, 2], seen)
            if seen > point[2] + tolerance + 3 * depth_noise(point[2]):
                weights[at] = _worn(weights[at])
        if weights[at] <= 0:
            count -= 1
            slots[homes[count, 0], homes[count, 1], homes[count, 2]] = at
            slots[homes[at, 0], homes[at, 1], homes[at, 2]] = -1
            weights[at] = weights[count]
            for part in range(9):
                surfels[at, part], homes[at, part % 4] = surfels[count, part], homes[count, part % 4]
    return count


@lean
def _merge(
    surfels: np.ndarray,
    weights: np.ndarray,
    homes: np.ndarray,
    slots: np.ndarray,
    count: int,
    new: np.ndarray,
    object_probability: np.ndarray,
    half: np.ndarray,
    voxel: float,
) -> int:
    for row in range(len(new)):
        i, j, k = (
            int((new[row, 0] + half[0]) / voxel),
            int((new[row, 1] + half[1]) / voxel),
            int((new[row, 2] + half[2]) / voxel),
        )
        at = _surfel_along_normal(surfels, slots, new, row, half, voxel)
        if object_probability[row] < SURELY_OBJECT:
            if at >= 0 and object_probability[row] < _SURELY_NOT:
                weights[at] = _worn(weights[at])
        elif at >= 0 and weights[at] < _SETTLED:
            weights[at] += 1
            for part in range(9):
                surfels[at, part] += (new[row, part] - surfels[at, part]) / weights[at]
            length = np.sqrt(surfels[at, 3] ** 2 + surfels[at, 4] ** 2 + surfels[at, 5] ** 2)
            surfels[at, 3], surfels[at, 4], surfels[at, 5] = (
                surfels[at, 3] / length,
                surfels[at, 4] / length,
                surfels[at, 5] / length,
            )
        elif at < 0 and slots[i, j, k] < 0 and count < len(surfels):
            weights[count], slots[i, j, k] = 1, count
            for part in range(9):
                surfels[count, part] = new[row, part]
            homes[count, 0], homes[count, 1], homes[count, 2] = i, j, k
            count += 1
    return count


@lean
def _surfel_along_normal(
    surfels: np.ndarray, slots: np.ndarray, new: np.ndarray, row: int, half: np.ndarray, voxel: float
) -> int:
    """A surfel that faces the same way, here or a voxel along the normal, so that noise builds no second skin."""
    for step in (0.0, -0.9, 0.9):
        i = int((new[row, 0] + half[0]) / voxel + step * new[row, 3])
        j = int((new[row, 1] + half[1]) / voxel + step * new[row, 4])
        k = int((new[row, 2] + half[2]) / voxel + step * new[row, 5])
        at = slots[min(i, slots.shape[0] - 1), min(j, slots.shape[1] - 1), min(k, slots.shape[2] - 1)]
        if at >= 0 and surfels[at, 3] * new[row, 3] + surfels[at, 4] * new[row, 4] + surfels[at, 5] * new[row, 5] > 0.3:
            return at
    return -1
