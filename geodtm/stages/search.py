"""Looking for a lost object across the whole frame."""

from __future__ import annotations

import numpy as np
import torch

from geodtm.geometry.poses import pose_from, transform, turn
from geodtm.ops import Ops
from geodtm.records import Frame
from geodtm.stages.alignment import Level, align, measure_fit
from geodtm.stages.recovery import continued_share
from geodtm.stages.surface import Surface
from geodtm.view import view_of_frame

# Lengths are in box diagonals.
_CELL, _FEWEST_CELLS, _MOST_CELLS = 0.05, 48, 160
_LEVELS = (Level(4, 80, 0.25, 3), Level(3, 100, 0.1, 1))
_STIFFNESS, _TOLERANCE = (1e-3, 1e-3), 0.04
_SURFELS, _COLOUR_SPREAD = 256, 0.06
_SEEDS, _ANYWHERE = 1500, 0.25  # the odds of a far place against a near one, after a long loss
_TOP_SPEED, _FURTHEST = 0.3, 1.7  # a frame; times the expected depth


def likely_pose(
    frame: Frame,
    surface: Surface,
    expected: np.ndarray,
    frames: int,
    tries: int,
    ops: Ops,
    rng: np.random.Generator,
) -> np.ndarray | None:
    """The best of `tries` rough alignments, each started on a point that has the object's colours.

    The more `frames` have passed, the wider the range of places and rotations round the `expected` pose.
    """
    surfels, diagonal = surface.surfels, surface.diagonal
    cell_pixels = frame.intrinsics[0, 0] * _CELL * diagonal / max(expected[2, 3], diagonal)
    view = view_of_frame(frame, int(np.clip(max(frame.depth.shape) / cell_pixels, _FEWEST_CELLS, _MOST_CELLS)))
    # Far away, depth is so coarse that a small surface fits almost anywhere.
    distances, depths = np.linalg.norm(view.points - expected[:3, 3], axis=2) / diagonal, view.points[..., 2]
    possible = (distances < 1 + _TOP_SPEED * frames) & (depths < _FURTHEST * max(expected[2, 3], diagonal))
    seeds, doubt = np.flatnonzero(possible & (view.normals[..., 2] != 0)), min(1, frames / 15)
    if len(seeds) == 0 or len(surfels) == 0 or tries == 0:
        return None
    seeds = rng.choice(seeds, _SEEDS)
    points, colours = view.points.reshape(-1, 3)[seeds], view.colours.reshape(-1, 3)[seeds]
    sample = surfels[:: 1 + len(surfels) // _SURFELS]
    unlike = (
        ops.nearest(torch.from_numpy(colours[None]), torch.from_numpy(sample[None, :, 6:]), 4)
        .distance[0, :, -1]
        .numpy()
    )
    nearness = 1 / (1 + (distances.ravel()[seeds] / (0.5 + doubt)) ** 4)
    odds = (nearness + _ANYWHERE * doubt) / (1 + (unlike / _COLOUR_SPREAD) ** 4)

    best, best_merit = None, -np.inf
    for point in rng.choice(points, tries, p=odds / odds.sum()):
        pose = pose_from(turn(rng.normal(0, rng.random() * (0.15 + 0.35 * doubt), 3)) @ expected[:3, :3])
        facing = sample[sample[:, 3:6] @ (point @ pose[:3, :3]) < 0]
        pose[:3, 3] = point - transform(pose, facing[:, :3]).sum(axis=0) / max(1, len(facing))
        pose = align(sample, view, pose, diagonal, _LEVELS, _STIFFNESS)
        fit = measure_fit(sample, view, pose, _TOLERANCE * diagonal)
        if (merit := fit.merit - continued_share(surface, view, pose)) > best_merit:
            best, best_merit = pose, merit
    return best
