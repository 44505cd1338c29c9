"""Poses from NOCS coordinate maps."""

from __future__ import annotations

import numpy as np
import torch

from geodtm.geometry.cameras import back_project
from geodtm.geometry.fits import fit_rigid, fit_small_motion
from geodtm.geometry.se3 import transform_points

_FEWEST_PIXELS, _FITTED_PIXELS, _DRAWS = 64, 1000, 64
_DEPTH_WEIGHT = 0.002


def fit_pose(
    coordinates: np.ndarray, depth: np.ndarray, region: np.ndarray, diagonal: float, intrinsics: np.ndarray
) -> np.ndarray | None:
    """The pose of the object in `region` (H, W) of a uint8 map, or None if too little of it shows.

    RANSAC on rigid fits, the scale being known, and then a robust fit to the pixels' rays.
    """
    rows, columns = np.nonzero(region & (depth > 0))
    if len(rows) < _FEWEST_PIXELS:
        return None
    rng = np.random.default_rng(0)
    chosen = rng.permutation(len(rows))[:_FITTED_PIXELS]
    rows, columns = rows[chosen], columns[chosen]
    source = torch.from_numpy((coordinates[rows, columns] / 255 - 0.5) * [1, 1, -1] * diagonal)
    target = torch.from_numpy(
        back_project(np.stack([columns, rows], axis=1).astype(float), depth[rows, columns].astype(float), intrinsics)
    )

    def agreement(poses: torch.Tensor) -> torch.Tensor:
        misses = (source @ poses[..., :3, :3].mT + poses[..., None, :3, 3] - target).square().sum(-1)
        return 1 / (1 + misses / (0.05 * diagonal) ** 2) ** 2

    draws = torch.from_numpy(rng.integers(len(rows), size=(_DRAWS, 5)))
    poses = fit_rigid(source[draws], target[draws])
    pose = poses[agreement(poses).sum(1).argmax()]
    if agreement(pose).mean() < 0.15:
        return None
    # The map was drawn from the pose, so it is exact across the line of sight, where depth is not along it.
    rays, damping = torch.nn.functional.normalize(target, dim=1), torch.full((6,), 1e-9, dtype=torch.float64)
    for _ in range(8):
        placed = transform_points(pose[None], source[None])[0]
        weights = 1 / (1 + torch.linalg.cross(placed, rays).square().sum(1) / (0.02 * diagonal) ** 2)
        along = _DEPTH_WEIGHT * agreement(pose) - weights
        pose = fit_small_motion(placed[None], target[None], rays[None], along[None], weights[None], damping)[0] @ pose
    return pose.numpy()
