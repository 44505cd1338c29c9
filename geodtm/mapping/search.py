"""Looking for a model across a frame."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import uniform_filter

from geodtm.geometry.poses import pose_from, transform, turn, unit
from geodtm.geometry.twists import diagonal_covariance
from geodtm.mapping.model import ObjectModel
from geodtm.mapping.window import Window
from geodtm.records import Frame
from geodtm.registration import DepthTerm, OutlineTerm, PosePrior, measure_fit, register
from geodtm.registration.fit import continued_share
from geodtm.view import mask_at, view_of_frame

# Lengths are in box diagonals.
_CELL, _CELL_RANGE = 0.05, (48, 160)
_REACHES, _TOLERANCE = (0.25, 0.2, 0.1, 0.06), 0.04
_PROMINENT = 0.1  # before its surroundings, from which a point is as likely as any to be an object's
_SURFELS = 200
FURTHEST = 1.7  # times the expected depth; further away, depth is so coarse that a small surface fits anywhere
_AFTER_A_PAN = 0.1  # the odds of any place at the same range, against the expected place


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
    """The best of `tries` rough alignments, each started on a point that may be the object's.

    `spread` says how far from the `expected` pose it may be, in box diagonals and in radians.
    """
    diagonal, sample = model.box.diagonal, model.surfels[:: 1 + len(model.surfels) // _SURFELS].copy()
    cells = max(frame.depth.shape) * max(expected[2, 3], diagonal) / (frame.intrinsics[0, 0] * _CELL * diagonal)
    window = Window(frame, view_of_frame(frame, int(np.clip(cells, *_CELL_RANGE))), gains, model.colours)
    points, odds = _seeds(model, window, expected[:3, 3], spread[0])
    odds *= 1 if mask is None else mask_at(mask, points, frame.intrinsics)
    if not (odds.any() and len(sample) and tries):
        return None

    view, settings = window.view, model.registration
    depth = DepthTerm(sample, view, window.cell_weights, _SURFELS, settings.depth_samples)
    information, best, best_score = np.linalg.inv(diagonal_covariance(diagonal, 0.3)), None, -np.inf
    for point in rng.choice(points, tries, p=odds / odds.sum()):
        # It has moved without turning, or the camera has panned, after which it shows the same side.
        pan = np.cross(unit(expected[:3, 3]), unit(point)) * (rng.random() < 0.7)
        pose = pose_from(turn(pan + rng.normal(0, rng.random() * spread[1], 3)) @ expected[:3, :3])
        facing = sample["point"][sample["normal"] @ (point @ pose[:3, :3]) < 0]
        pose[:3, 3] = point - transform(pose, facing).sum(axis=0) / max(1, len(facing))
        contour = model.keyframes_for(pose)[0].contour
        outline = OutlineTerm(contour, frame, model.colours, gains, diagonal, settings.outline_samples)
        found = register([depth, outline], pose, [reach * diagonal for reach in _REACHES], PosePrior(pose, information))
        score = measure_fit(sample, view, window.cell_weights, found.pose, _TOLERANCE * diagonal).score
        score += found.residuals["outline"].inliers / (len(contour) + 10)
        score -= continued_share(sample, view, found.pose, model.box)
        if score > best_score:
            best, best_score = found.pose, score
    return best


def _seeds(model: ObjectModel, window: Window, expected: np.ndarray, spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Points (n, 3) and their odds: high if they have the object's colours, stand out, and lie where it could be."""
    view, diagonal = window.view, model.box.diagonal
    distance, depth = max(expected[2], diagonal), view.points[..., 2]
    side = max(1, int(diagonal * view.intrinsics[0, 0] / distance))
    seeds = np.flatnonzero((view.normals[..., 2] != 0) & (depth < FURTHEST * distance))
    points = view.points.reshape(-1, 3)[seeds].astype(float)

    def round_seeds(image: np.ndarray, width: int) -> np.ndarray:
        return uniform_filter(image.astype(np.float32), max(1, width)).take(seeds)

    # Inverse depth is linear over a plane, so a table has no prominence.
    inverse_depth = np.divide(1, depth, out=np.zeros_like(depth), where=depth > 0)
    surroundings = round_seeds(depth > 0, side) / np.maximum(round_seeds(inverse_depth, side), 1e-9)
    prominence = ((surroundings - points[:, 2]) / (_PROMINENT * diagonal)).clip(0.03, 1)
    likeness = np.exp(1.5 * round_seeds(model.colours.against_all.take(window.bins).clip(-3, 3), side // 4))
    offsets = np.linalg.norm(points - expected, axis=1) / (diagonal * (0.5 + spread))
    ranges = (np.linalg.norm(points, axis=1) / np.linalg.norm(expected) - 1) / 0.15
    return points, prominence * likeness * (1 / (1 + (2 * offsets) ** 3) + _AFTER_A_PAN * np.exp(-(ranges**2)))
