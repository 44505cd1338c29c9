"""Choosing the points that the network sees."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from geodtm.errors import InputError
from geodtm.geometry.boxes import inside
from geodtm.geometry.poses import transform
from geodtm.ops import get_ops
from geodtm.records import Frame
from geodtm.stages.base import Cropper
from geodtm.stages.records import Crop, Target
from geodtm.view import view_of_ball

_FEWEST_POINTS = 8


class WindowCrop(Cropper):
    """`points` points from a region round the object, in a window of `cells` × `cells`. Too few are repeated."""

    def __init__(self, points: int, cells: int) -> None:
        if min(points, cells) < _FEWEST_POINTS:
            raise InputError(f"A crop needs at least {_FEWEST_POINTS} points and {_FEWEST_POINTS} cells.")
        self.points, self.cells = points, cells

    def __call__(self, frame: Frame, target: Target, rng: np.random.Generator) -> Crop | None:
        view = view_of_ball(frame, target.pose[:3, 3], self.radius(target), self.cells)
        points = view.points.reshape(-1, 3)
        points_object = transform(np.linalg.inv(target.pose).astype(np.float32), points)
        candidates = np.flatnonzero((points[:, 2] > 0) & self.contains(points_object, target))
        if len(candidates) < _FEWEST_POINTS:
            return None
        chosen = candidates[self.sample(points[candidates], rng)]
        cells = np.stack(np.divmod(chosen, self.cells), axis=1)
        parts = points[chosen], view.normals.reshape(-1, 3)[chosen], cells, view.colours, view.points[..., 2]
        return Crop(*(torch.from_numpy(part[None]) for part in parts))

    def radius(self, target: Target) -> float:
        """Of the ball that the window covers."""
        raise NotImplementedError

    def contains(self, points_object: np.ndarray, target: Target) -> np.ndarray:
        raise NotImplementedError

    def sample(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One index from each of N equal runs of `points`, which leaves fewer gaps than a free draw."""
        starts = np.arange(self.points + 1) * len(points) // self.points
        return starts[:-1] + (rng.random(self.points) * np.diff(starts)).astype(int)


class BoxCrop(WindowCrop):
    """`realtime`'s region: the object's box, grown by `margin` box diagonals."""

    def __init__(self, points: int, cells: int, margin: float) -> None:
        super().__init__(points, cells)
        self.margin = margin

    def radius(self, target: Target) -> float:
        return (0.5 + self.margin) * target.diagonal

    def contains(self, points_object: np.ndarray, target: Target) -> np.ndarray:
        return inside(points_object, target.size, self.margin * target.diagonal)


class CubeCrop(WindowCrop):
    """6-PACK's region: a cube whose half-side is 0.65 of the box's longest edge."""

    HALF_SIDE = 0.65

    def radius(self, target: Target) -> float:
        return float(np.sqrt(3) * self.HALF_SIDE * target.size.max())

    def contains(self, points_object: np.ndarray, target: Target) -> np.ndarray:
        return inside(points_object, np.full(3, 2 * self.HALF_SIDE * target.size.max()))


class BallCrop(WindowCrop):
    """CAPTRA's region, by farthest-point sampling: a ball of 0.6 diagonals or 5 cm, which grows while it is empty."""

    def __init__(self, points: int, cells: int, ops: str | None = None) -> None:
        super().__init__(points, cells)
        self.ops = get_ops(ops)

    def __call__(self, frame: Frame, target: Target, rng: np.random.Generator) -> Crop | None:
        for growth in 1.1 ** np.arange(11):
            if (crop := super().__call__(frame, replace(target, size=growth * target.size), rng)) is not None:
                return crop
        return None

    def radius(self, target: Target) -> float:
        return max(0.6 * target.diagonal, 0.05)

    def contains(self, points_object: np.ndarray, target: Target) -> np.ndarray:
        return np.einsum("ij,ij->i", points_object, points_object) <= self.radius(target) ** 2

    def sample(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        pool = rng.permutation(len(points))[: 5 * self.points]
        spread = self.ops.farthest(torch.from_numpy(points[pool][None]), self.points)[0].numpy()
        return np.resize(pool[spread], self.points)
