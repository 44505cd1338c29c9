"""Choosing the points that the network sees."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from geodtm.config import limits
from geodtm.jit import kernel
from geodtm.ops import get_ops
from geodtm.records import Frame
from geodtm.stages.base import Cropper
from geodtm.stages.records import Crop, Target
from geodtm.view import view_of_ball

_FEWEST_POINTS = 8
_BOX_MARGIN = 0.06  # diagonals; what lies this near the box counts as in it
_GROWTHS = 1.1 ** np.arange(11)


class WindowCrop(Cropper):
    """`points` points from a region round the object, in a window of `cells` × `cells`. Too few are repeated.

    Args:
        box_share: of the points, which come from the object's box itself if it holds that many; 0 favours no part.
    """

    def __init__(self, points: limits.Points, cells: limits.Cells, box_share: limits.Share = 0) -> None:
        self.points, self.cells, self.box_share = points, cells, box_share

    def __call__(self, frame: Frame, target: Target, rng: np.random.Generator) -> Crop | None:
        view = view_of_ball(frame, target.pose[:3, 3], self.radius(target), self.cells)
        points = view.points.reshape(-1, 3)
        pose = np.ascontiguousarray(target.pose, float)
        candidates = _within(points, pose, *self.region(target))
        if len(candidates) < _FEWEST_POINTS:
            return None
        parts = [(candidates, self.points)]
        if self.box_share:
            boxed = _within(points[candidates], pose, target.size / 2 + _BOX_MARGIN * target.diagonal, np.inf)
            if 0 < len(boxed) < self.box_share * len(candidates):
                rest, even = np.delete(candidates, boxed), self.points * len(boxed) // len(candidates)
                count = max(even, min(len(boxed), int(self.box_share * self.points)))
                parts = [(candidates[boxed], count), (rest, self.points - count)]
        chosen = np.concatenate([part[self.sample(points[part], count, rng)] for part, count in parts if count])
        cells = np.stack(np.divmod(chosen, self.cells), axis=1)
        arrays = points[chosen], view.normals.reshape(-1, 3)[chosen], cells, view.colours, view.points[..., 2]
        return Crop(*(torch.from_numpy(array[None]) for array in arrays))

    def radius(self, target: Target) -> float:
        """Of the ball that the window covers."""
        raise NotImplementedError

    def region(self, target: Target) -> tuple[np.ndarray, float]:
        """Points are taken from where a box of these half-sides (3,) and a ball of this radius overlap."""
        raise NotImplementedError

    def sample(self, points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """One index from each of `count` equal runs of `points`, which leaves fewer gaps than a free draw."""
        starts = np.arange(count + 1) * len(points) // count
        return starts[:-1] + (rng.random(count) * np.diff(starts)).astype(int)


class BoxCrop(WindowCrop):
    """`realtime`'s region: the object's box, grown by `margin` box diagonals."""

    def __init__(self, points: limits.Points, cells: limits.Cells, margin: limits.Margin) -> None:
        super().__init__(points, cells)
        self.margin = margin

    def radius(self, target: Target) -> float:
        return (0.5 + self.margin) * target.diagonal

    def region(self, target: Target) -> tuple[np.ndarray, float]:
        return target.size / 2 + self.margin * target.diagonal, np.inf


class CubeCrop(WindowCrop):
    """6-PACK's region: a cube whose half-side is 0.65 of the box's longest edge."""

    HALF_SIDE = 0.65

    def radius(self, target: Target) -> float:
        return float(np.sqrt(3) * self.HALF_SIDE * target.size.max())

    def region(self, target: Target) -> tuple[np.ndarray, float]:
        return np.full(3, self.HALF_SIDE * target.size.max()), np.inf


class BallCrop(WindowCrop):
    """CAPTRA's region, by farthest-point sampling: a ball of 0.6 diagonals or 5 cm, which grows while it is empty."""

    def __init__(
        self, points: limits.Points, cells: limits.Cells, box_share: limits.Share = 0, ops: str | None = None
    ) -> None:
        super().__init__(points, cells, box_share)
        self.ops = get_ops(ops)

    def __call__(self, frame: Frame, target: Target, rng: np.random.Generator) -> Crop | None:
        for growth in _GROWTHS:
            if (crop := super().__call__(frame, replace(target, size=growth * target.size), rng)) is not None:
                return crop
        return None

    def radius(self, target: Target) -> float:
        return max(0.6 * target.diagonal, 0.05)

    def region(self, target: Target) -> tuple[np.ndarray, float]:
        return np.full(3, np.inf), self.radius(target)

    def sample(self, points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        pool = rng.permutation(len(points))[: 5 * count]
        spread = self.ops.farthest(torch.from_numpy(points[pool][None]), count)[0].numpy()
        return np.resize(pool[spread], count)


@kernel
def _within(points: np.ndarray, pose: np.ndarray, half_sides: np.ndarray, reach: float) -> np.ndarray:
    found, count = np.empty(len(points), np.int64), 0
    for at in range(len(points)):
        x, y, z = points[at, 0] - pose[0, 3], points[at, 1] - pose[1, 3], points[at, 2] - pose[2, 3]
        within = (points[at, 2] > 0) & (x * x + y * y + z * z <= reach * reach)
        for axis in range(3):
            within &= abs(x * pose[0, axis] + y * pose[1, axis] + z * pose[2, axis]) <= half_sides[axis]
        found[count] = at
        count += within
    return found[:count]
