"""Looking for a model across a frame."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.poses import pose_from, transform, turn
from geodtm.geometry.twists import diagonal_covariance
from geodtm.mapping.model import ObjectModel
from geodtm.mapping.window import Window
from geodtm.records import Frame
from geodtm.registration import DepthTerm, OutlineTerm, PosePrior, measure_fit, register
from geodtm.view import mask_at, view_of_frame

# Lengths are in box diagonals.
_CELL, _CELL_RANGE = 0.05, (48, 160)
_REACHES, _TOLERANCE = (0.25, 0.2, 0.1, 0.06), 0.04
_SURFELS = 200
_FURTHEST = 1.7  # times the expected depth; further away, depth is so coarse that a small surface fits anywhere


def likely_pose(
    model: ObjectModel,
    frame: Frame,
    gains: np.ndarray,
    mask: np.ndarray | None,
    expected: np.ndarray,
    spread: tuple[float, float],
    tries: int,
    rng: np.random.Generator,
) -> np.ndarray | None:
    """The best of `tries` rough alignments, each started on a point that has the object's colours.

    `spread` says how far from the `expected` pose it may be, in box diagonals and in radians.
    """
    diagonal, sample = model.box.diagonal, model.surfels[:: 1 + len(model.surfels) // _SURFELS].copy()
    distance = max(expected[2, 3], diagonal)
    cells = max(frame.depth.shape) * distance / (frame.intrinsics[0, 0] * _CELL * diagonal)
    window = Window(frame, view_of_frame(frame, int(np.clip(cells, *_CELL_RANGE))), gains, model.colours)
    seeds = np.flatnonzero((window.view.normals[..., 2] != 0) & (window.view.points[..., 2] < _FURTHEST * distance))
    points = window.view.points.reshape(-1, 3)[seeds]
    offsets = np.linalg.norm(points - expected[:3, 3], axis=1) / (diagonal * (0.5 + spread[0]))
    likeness = np.exp(model.colours.against_all.take(window.bins.take(seeds)).clip(-4, 3))
    odds = (
        likeness / (1 + (2 * offsets) ** 3) * (offsets < 2 if mask is None else mask_at(mask, points, frame.intrinsics))
    )
    if not (odds.any() and len(sample) and tries):
        return None

    depth = DepthTerm(sample, window.view, window.cell_weights, _SURFELS, model.registration.depth_samples)
    information, best, best_score = np.linalg.inv(diagonal_covariance(diagonal, 0.3)), None, -np.inf
    for point in rng.choice(points, tries, p=odds / odds.sum()):
        pose = pose_from(turn(rng.normal(0, rng.random() * spread[1], 3)) @ expected[:3, :3])
        facing = sample["point"][sample["normal"] @ (point @ pose[:3, :3]) < 0]
        pose[:3, 3] = point - transform(pose, facing).sum(axis=0) / max(1, len(facing))
        contour, samples = model.keyframes_for(pose)[0].contour, model.registration.outline_samples
        outline = OutlineTerm(contour, frame, model.colours, gains, diagonal, samples)
        found = register([depth, outline], pose, [reach * diagonal for reach in _REACHES], PosePrior(pose, information))
        score = measure_fit(sample, window.view, window.cell_weights, found.pose, _TOLERANCE * diagonal).score
        score += found.residuals["outline"].inliers / (len(contour) + 10)
        if score > best_score:
            best, best_score = found.pose, score
    return best
