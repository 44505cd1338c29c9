"""Pose hypotheses at any rotation, from point-pair features (Drost et al. 2010) whose votes are weighted by colour."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.poses import inverse, pose_from, turn, unit
from geodtm.geometry.vectors import dot, load, rotated, transformed
from geodtm.jit import kernel, lean
from geodtm.mapping.mesh_views import thinned

SPACING = 0.06  # diagonals, between points and between the bins of a pair's length
_MOST_POINTS = 600
_LENGTHS, _ANGLES, _TURNS = round(1 / SPACING), 12, 32  # bins
_KEYS = _LENGTHS * _ANGLES**3
_OPPOSED = -0.7  # the cosine between normals that are never seen together
_MOST_VOTES = 200  # of one pair; a commoner feature is sampled
_CHROMA, _BRIGHTNESS = 0.3, 1.0  # the differences, the second in logarithms, at which colours are half alike
_UNLIKE = 0.1  # what a vote counts with no likeness of colour


class PairTable:
    """Every pair of a sample of `surfels`, sorted by its length and its three angles."""

    def __init__(self, surfels: np.ndarray, diagonal: float, coloured: bool) -> None:
        sample = thinned(surfels, SPACING * diagonal)
        self.sample = sample[np.linspace(0, len(sample) - 1, min(len(sample), _MOST_POINTS)).astype(int)]
        self._frames, self._step, self._coloured = _frames(self.sample), SPACING * diagonal, coloured
        self._tones, self._table = self._tones_of(self.sample), _tabled(self.sample, self._frames, self._step)

    def poses(self, seen: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of the `references` among surfels in camera space, the likeliest pose (4, 4) and its votes."""
        frames, tones = _frames(seen[references]), (self._tones, self._tones_of(seen))
        points, turns, votes = _vote(seen, references, frames, self._step, *self._table, *tones).T
        spins = pose_from(turn(np.outer(turns * 2 * np.pi / _TURNS, [1, 0, 0])))
        return inverse(frames) @ spins @ self._frames[points.astype(int)], votes

    def _tones_of(self, surfels: np.ndarray) -> np.ndarray:
        """Colours (N, 3) in which a unit is a clear difference. Light changes brightness far more than chroma."""
        colours = surfels["colour"] * np.float32(self._coloured)
        level = colours.mean(axis=1, keepdims=True) + np.float32(0.12)
        chroma = (colours[:, ::2] - colours.mean(axis=1, keepdims=True)) / level
        return np.hstack([chroma / np.float32(_CHROMA), np.log(np.abs(level)) / np.float32(_BRIGHTNESS)])


def _frames(surfels: np.ndarray) -> np.ndarray:
    """(N, 4, 4): poses that put each surfel at the origin, facing along x."""
    normals = unit(surfels["normal"].astype(float))
    across = unit(np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)]))
    return inverse(pose_from(np.stack([normals, across, np.cross(normals, across)], axis=2), surfels["point"]))


@lean
def _angle_bin(cosine: float) -> int:
    # Bins are centred on 0° and 90°, which are the commonest angles.
    return min(int(np.arccos(min(max(cosine, -1.0), 1.0)) * _ANGLES / np.pi + 0.5), _ANGLES - 1)


@lean
def _feature(frame: np.ndarray, second: np.void, step: float) -> tuple[int, float]:
    """A pair's key, or -1 if it is of no use; and its turn about the first normal, in bins."""
    offset, normal = transformed(frame, load(second["point"])), rotated(frame, load(second["normal"]))
    length = np.sqrt(dot(offset, offset))
    if not (step < length < _LENGTHS * step and normal[0] > _OPPOSED):
        return -1, 0.0
    key = int(length / step)
    for cosine in (offset[0] / length, dot(offset, normal) / length, normal[0]):
        key = key * _ANGLES + _angle_bin(cosine)
    return key, np.arctan2(offset[2], offset[1]) * _TURNS / (2 * np.pi)


@kernel
def _tabled(sample: np.ndarray, frames: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A counting sort. Returns where each key's pairs start, their two points, and their turns."""
    count = len(sample)
    keys, turns = np.empty(count * count, np.int32), np.empty(count * count, np.float32)
    starts = np.zeros(_KEYS + 2, np.int32)
    for at in range(count * count):
        keys[at], turns[at] = _feature(frames[at // count], sample[at % count], step)
        starts[keys[at] + 2] += keys[at] >= 0
    for key in range(_KEYS):
        starts[key + 2] += starts[key + 1]
    pairs, sorted_turns = np.empty((starts[-1], 2), np.uint16), np.empty(starts[-1], np.float32)
    for at in range(count * count):
        if keys[at] >= 0:
            place = starts[keys[at] + 1]
            pairs[place, 0], pairs[place, 1], sorted_turns[place] = at // count, at % count, turns[at]
            starts[keys[at] + 1] += 1
    return starts, pairs, sorted_turns


@lean
def _likeness(first: np.ndarray, a: int, second: np.ndarray, b: int) -> float:
    x, y, z = first[a, 0] - second[b, 0], first[a, 1] - second[b, 1], first[a, 2] - second[b, 2]
    return _UNLIKE + 1 / (1 + x * x + y * y + z * z)


@kernel
def _vote(
    seen: np.ndarray,
    references: np.ndarray,
    frames: np.ndarray,
    step: float,
    starts: np.ndarray,
    pairs: np.ndarray,
    turns: np.ndarray,
    tones: np.ndarray,
    seen_tones: np.ndarray,
) -> np.ndarray:
    """(R, 3): the model's point, the turn and the votes of each reference's highest peak."""
    peaks, votes = np.zeros((len(references), 3)), np.empty((len(tones), _TURNS), np.float32)
    for number in range(len(references)):
        votes[:] = 0
        for second in range(len(seen)):
            key, angle = _feature(frames[number], seen[second], step)
            count = starts[key + 1] - starts[key] if key >= 0 else 0
            skip = 1 + count // _MOST_VOTES
            # A common feature, as of two points on one plane, says little.
            weight = skip / np.sqrt(count + 20)
            for at in range(starts[key] + second % skip, starts[key] + count, skip):
                column = int(angle - turns[at] + 2 * _TURNS) % _TURNS
                votes[pairs[at, 0], column] += weight * _likeness(tones, pairs[at, 1], seen_tones, second)
        for point in range(len(tones)):
            alike = _likeness(tones, point, seen_tones, references[number])
            for column in range(_TURNS):
                low, high = votes[point, column - 1], votes[point, column]
                if alike * (low + high) > peaks[number, 2]:
                    peaks[number, 0], peaks[number, 1] = point, column - 0.5 + high / (low + high)
                    peaks[number, 2] = alike * (low + high)
    return peaks
