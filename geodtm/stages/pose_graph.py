"""Keyframes of one object, whose poses are refined together whenever one is added."""

from __future__ import annotations

import math

import numpy as np

from geodtm.geometry.poses import pose_from, turn, turn_between, unit
from geodtm.stages.alignment import Level, align, information, measure_fit
from geodtm.stages.surface import moved
from geodtm.view import View

# Lengths are in box diagonals.
_SPACING, _OVERLAP = math.cos(math.radians(18)), math.cos(math.radians(65))
_MAX_KEYFRAMES, _MAX_PARTNERS, _SURFELS = 64, 5, 500
_LEVELS = (Level(4, 250, 0.06, 1, 0.04), Level(4, 500, 0.01, 0, 0.04))
_STIFFNESS, _TOLERANCE = (1e-3, 1.5e-4), 0.02
_LEAST_MATCHED, _MOST_CONTRADICTED, _LARGEST_CORRECTION = 0.5, 0.15, 0.35


class PoseGraph:
    """Each edge is the alignment of an earlier keyframe with a later one's view, weighted by what that pins down.

    A keyframe's surfels are kept in object space, so correcting its pose moves them. The first one never moves.
    """

    def __init__(self, diagonal: float) -> None:
        self.diagonal = diagonal
        self.keyframes: list[np.ndarray] = []
        self._bearings = np.empty((0, 3))
        # The normal equations in every keyframe's correction, about the present poses.
        self._matrix, self._vector = np.zeros((0, 0)), np.zeros(0)

    def nearest(self, pose: np.ndarray) -> int:
        """The keyframe with the most similar viewpoint."""
        return int(np.argmax(self._bearings @ _bearing(pose)))

    def wants(self, pose: np.ndarray) -> bool:
        return len(self.keyframes) < _MAX_KEYFRAMES and bool((self._bearings @ _bearing(pose) < _SPACING).all())

    def add(self, surfels: np.ndarray, view: View, pose: np.ndarray, trust: float) -> np.ndarray:
        """Add the keyframe whose object-space `surfels` (n, 9) come from `view` at `pose`, and refine all of them.

        `trust` weighs the tracked motion from the nearest keyframe against one matched point. Returns each
        keyframe's correction (K, 4, 4), a motion in object space.
        """
        new, likeness = len(self.keyframes), self._bearings @ _bearing(pose)
        self._matrix, self._vector = np.pad(self._matrix, (0, 6)), np.pad(self._vector, (0, 6))
        if new:
            self._tie(self.nearest(pose), new, trust * np.eye(6), np.zeros(6))
        # The earliest come first, because they are what undoes drift.
        for old in np.flatnonzero(likeness > _OVERLAP)[:_MAX_PARTNERS].tolist():
            self._compare(old, new, view, pose)
        self.keyframes.append(surfels[:: 1 + len(surfels) // _SURFELS].copy())
        self._bearings = np.vstack([self._bearings, _bearing(pose)])

        twists = np.concatenate([np.zeros(6), np.linalg.solve(self._matrix[6:, 6:], self._vector[6:])])
        self._vector -= self._matrix @ twists
        shifts, turns = twists.reshape(-1, 2, 3).swapaxes(0, 1)
        corrections = pose_from(turn(turns), shifts * self.diagonal)
        self.keyframes = [moved(keyframe, correction) for keyframe, correction in zip(self.keyframes, corrections)]
        return corrections

    def _compare(self, old: int, new: int, view: View, pose: np.ndarray) -> None:
        surfels = self.keyframes[old]
        found = align(surfels, view, pose, self.diagonal, _LEVELS, _STIFFNESS)
        fit, motion = measure_fit(surfels, view, found, _TOLERANCE * self.diagonal), np.linalg.inv(pose) @ found
        twist = np.concatenate([motion[:3, 3] / self.diagonal, turn_between(motion, np.eye(4))[0]])
        if (
            fit.merit > _LEAST_MATCHED
            and fit.contradicted < _MOST_CONTRADICTED
            and np.abs(twist).max() < _LARGEST_CORRECTION
        ):
            self._tie(old, new, information(surfels, view, found, self.diagonal, _LEVELS[-1]), twist)

    def _tie(self, old: int, new: int, weight: np.ndarray, twist: np.ndarray) -> None:
        """Ask that the old keyframe's correction, less the new one's, be `twist`."""
        places = np.r_[6 * old : 6 * old + 6, 6 * new : 6 * new + 6]
        self._matrix[np.ix_(places, places)] += np.kron([[1, -1], [-1, 1]], weight)
        self._vector[places] += np.kron([1, -1], weight @ twist)


def _bearing(pose: np.ndarray) -> np.ndarray:
    return unit(pose[:3, 3] @ pose[:3, :3])
