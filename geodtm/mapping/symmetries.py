"""Motions that lay a model on itself, in shape and in colour, so that no view could tell the two poses apart."""

from __future__ import annotations

import numpy as np
from scipy.spatial import cKDTree

from geodtm.geometry.poses import pose_from, rotation_error, transform, turn
from geodtm.mapping.model import ObjectModel

# Lengths are in box diagonals.
_SAMPLES, _ITERATIONS = 400, 3
_MOST_CORRECTION = np.radians(12)
_NORMAL_LENGTH = 0.02  # as which a normal counts in the search for the nearest surfel
_SAME_PLANE, _SAME_PLACE = 0.008, 0.04  # across and along the surface, for all but a hundredth of it
_SAME_COLOUR = 0.08  # from 0 to 1, for all but a twentieth


class Symmetries:
    """Tests one motion at a time."""

    def __init__(self, model: ObjectModel) -> None:
        self._surfels, self._coloured, self._diagonal = model.surfels, model.coloured, model.box.diagonal
        self._sample = model.surfels[np.random.default_rng(0).permutation(len(model.surfels))[:_SAMPLES]]
        self._tree = cKDTree(self._features(model.surfels, np.eye(4)))

    def include(self, motion: np.ndarray) -> bool:
        """`motion` (4, 4) may be a few degrees off. Point-to-plane ICP corrects that first."""
        given = motion
        for _ in range(_ITERATIONS + 1):
            gaps, nearest = self._tree.query(self._features(self._sample, motion))
            points, others = transform(motion, self._sample["point"]), self._surfels[nearest]
            errors = np.sum((others["point"] - points) * others["normal"], axis=1) / self._diagonal
            jacobian = np.hstack([others["normal"], np.cross(points / self._diagonal, others["normal"])])
            step = np.linalg.lstsq(jacobian, errors, rcond=0.05)[0]
            motion = pose_from(turn(step[3:]), step[:3] * self._diagonal) @ motion
        changes = np.abs(others["colour"] - self._sample["colour"]).max(axis=1) * self._coloured
        alike = np.quantile(np.abs(errors), 0.99) < _SAME_PLANE and np.quantile(gaps, 0.99) < _SAME_PLACE
        return bool(
            alike and rotation_error(motion, given) < _MOST_CORRECTION and np.quantile(changes, 0.95) < _SAME_COLOUR
        )

    def _features(self, surfels: np.ndarray, motion: np.ndarray) -> np.ndarray:
        normals = surfels["normal"] @ motion[:3, :3].T
        return np.hstack([transform(motion, surfels["point"]) / self._diagonal, _NORMAL_LENGTH * normals])
