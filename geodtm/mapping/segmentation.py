"""Which cells of a view show the object: from the network's labels, colour, the model, and space known to be empty."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geodtm.geometry.vectors import cell_of, load, transformed, untransformed
from geodtm.jit import kernel, lean, summing
from geodtm.mapping.keyframes import Keyframe
from geodtm.mapping.surfels import CONFIRMED
from geodtm.mapping.window import Window
from geodtm.view import depth_noise

# The most that each cue counts, in log odds.
_LABEL_ODDS, _COLOUR_ODDS, _MODEL_ODDS, _EMPTY_ODDS = 4, 3.0, 1.5, 3.0
_MASK_ODDS = 6.0
_FOREIGN = -1.5  # log odds apart from colour, below which a cell in the box is something else
_UNLABELLED = 0.85  # the object probability of a point in the box, where there is no network
_EMPTY_MARGIN = 1.5  # cells, beside the sensor's noise
# Box diagonals beyond the box: from where a cell is no part of it, and up to where it is near.
_CLEAR, _NEAR = 0.02, 0.35


class Labels(NamedTuple):
    """The network's view: points (N, 3) in camera space, and how likely each is to be the object's."""

    points: np.ndarray
    probability: np.ndarray


def prior_odds(
    window: Window,
    pose: np.ndarray,
    camera_from_box: np.ndarray,
    half_sides: np.ndarray,
    labels: Labels | None,
    keyframes: Sequence[Keyframe],
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's log odds apart from colour, and its distance outside the box in diagonals (NaN without depth)."""
    view, (points, probability) = window.view, labels or (np.zeros((1, 3)), np.full(1, _UNLABELLED))
    columns = np.vstack([points.T, probability]).astype(np.float32)
    odds, outside = _label_odds(view.points, camera_from_box, half_sides, columns)
    if window.masked:
        return np.where(view.normals[..., 2] != 0, np.float32(_MASK_ODDS), np.float32(-_MASK_ODDS)), outside
    for keyframe in keyframes:
        _mark_empty(view.points, pose, keyframe.pose, keyframe.free_depth, keyframe.intrinsics, odds, outside)
    return odds, outside


@kernel
def object_probability(
    odds: np.ndarray, outside: np.ndarray, colour_odds: np.ndarray, covered: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    """All cues together, averaged a little over neighbours in the box."""
    summed, probability = np.zeros(odds.shape, np.float32), np.zeros(odds.shape, np.float32)
    for row in range(len(odds)):
        for column in range(odds.shape[1]):
            colour = min(max(colour_odds[row, column], -_COLOUR_ODDS), _COLOUR_ODDS)
            model = _MODEL_ODDS * min(max(covered[row, column] / CONFIRMED, 0), 1)
            # The limit keeps a cell from outvoting its neighbours.
            summed[row, column] = min(max(odds[row, column] + colour + model, -_LABEL_ODDS), _LABEL_ODDS)
    for row in range(1, len(odds) - 1):
        for column in range(1, odds.shape[1] - 1):
            if outside[row, column] <= 0 and normals[row, column, 2] != 0:
                total, count = 2.0 * summed[row, column], 2
                for r, c in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
                    if outside[r, c] <= 0:
                        total, count = total + summed[r, c], count + 1
                # Neighbours may fill a gap in the cues, but not overrule a cell that is known to be foreign.
                mean = min(total / count, summed[row, column]) if odds[row, column] < _FOREIGN else total / count
                probability[row, column] = 1 / (1 + np.exp(-mean))
    return probability


@kernel
def colour_samples(probability: np.ndarray, odds: np.ndarray, outside: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """How much each cell counts (4, H, W) in each histogram of `ColourStatistics`.

    The surroundings are told by place alone, so that a colour once taken for theirs does not confirm itself.
    """
    weights = np.zeros((4, *odds.shape), np.float32)
    for row in range(2, len(odds) - 2):
        for column in range(2, odds.shape[1] - 2):
            weights[0, row, column] = max(4 * probability[row, column] - 3, 0)
            if probability[row, column] < 0.5:
                gap, apart = outside[row, column], 0.0
                for r in (row - 2, row, row + 2):
                    for c in (column - 2, column, column + 2):
                        apart = max(apart, probability[r, c])
                foreign = gap > _CLEAR or (gap <= 0 and odds[row, column] < _FOREIGN)
                weights[1, row, column] = (foreign or np.isnan(gap)) * (1 if apart < 0.5 else 0.5 * foreign)
                weights[2, row, column] = foreign and gap < _NEAR
                weights[3, row, column] = probability[row, column] < 0.3 and not 0 <= covered[row, column] < CONFIRMED
    return weights


@kernel
def _label_odds(
    points: np.ndarray, camera_from_box: np.ndarray, half_sides: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    odds, outside = np.zeros(points.shape[:2], np.float32), np.full(points.shape[:2], np.nan, np.float32)
    diagonal = 2 * np.sqrt(half_sides[0] ** 2 + half_sides[1] ** 2 + half_sides[2] ** 2)
    blur = np.float32((0.03 * diagonal) ** 2)
    for row in range(len(odds)):
        for column in range(points.shape[1]):
            x, y, z = points[row, column, 0], points[row, column, 1], points[row, column, 2]
            if z > 0:
                a, b, c = untransformed(camera_from_box, load(points[row, column]))
                outside[row, column] = (
                    max(abs(a) - half_sides[0], abs(b) - half_sides[1], abs(c) - half_sides[2]) / diagonal
                )
            if outside[row, column] <= 0:
                share = _interpolated(labels, x, y, z, blur)
                odds[row, column] = min(max(np.log((share + 1e-3) / (1.001 - share)), -_LABEL_ODDS), _LABEL_ODDS)
    return odds, outside


@summing
def _interpolated(labels: np.ndarray, x: float, y: float, z: float, blur: np.float32) -> np.float32:
    total = yes = np.float32(1e-20)
    for at in range(labels.shape[1]):
        a, b, c = labels[0, at] - x, labels[1, at] - y, labels[2, at] - z
        near = blur / (blur + a * a + b * b + c * c)
        total, yes = total + near * near * near, yes + near * near * near * labels[3, at]
    return yes / total


@lean
def _mark_empty(
    points: np.ndarray,
    pose: np.ndarray,
    keyframe_pose: np.ndarray,
    free_depth: np.ndarray,
    intrinsics: np.ndarray,
    odds: np.ndarray,
    outside: np.ndarray,
) -> None:
    """What lies where a keyframe saw empty space has not moved with the object, however sure its label is."""
    for row in range(len(odds)):
        for column in range(odds.shape[1]):
            if outside[row, column] <= 0:
                point = transformed(keyframe_pose, untransformed(pose, load(points[row, column])))
                r, c = cell_of(point, intrinsics, free_depth.shape)
                margin = _EMPTY_MARGIN * point[2] / intrinsics[0, 0] + 3 * depth_noise(point[2])
                if r >= 0 and free_depth[r, c] > point[2] + margin:
                    odds[row, column] = max(min(odds[row, column], 1) - _EMPTY_ODDS, -_EMPTY_ODDS - 1)
