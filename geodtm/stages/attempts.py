"""Aligning the remembered surface with one frame from several starts, and keeping the most believable."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from geodtm.geometry.poses import pose_from, rotation_error
from geodtm.records import Frame
from geodtm.stages.alignment import Fit, Level, align, measure_fit
from geodtm.stages.records import Observation, Prediction
from geodtm.stages.recovery import Look, Recovery
from geodtm.stages.surface import Surface
from geodtm.view import View, view_of_ball

# Lengths are in box diagonals.
_CELLS, _VIEW_RADIUS, _VIEW_SLACK, _TOLERANCE = 64, 0.7, 0.15, 0.02
_FINE = (Level(3, 300, 0.05, 1, 0.07), Level(5, 800, 0.008, 0, 0.07))
_WIDE = (Level(5, 120, 0.2, 5), Level(3, 160, 0.08, 2), *_FINE)
# Real colour is blurred and out of step with depth, so a resting object, which the scene steadies, heeds it less.
_STEADIED = tuple(level._replace(colour=0.025) for level in _FINE)
_FREE, _RESTING = (1e-3, 1.5e-4), (0.02, 0.1)  # stiffness of translation and rotation
_GOOD_MERIT, _POOR_MERIT, _CLEARLY_BETTER, _NEARLY_AS_GOOD = 0.55, 0.4, 0.08, 0.03
_JUMP_OFFSET, _JUMP_ANGLE = 0.25, math.radians(25)
_SEEN_THROUGH, _TURN_COST = 0.2, 0.08  # a share of the surface; merit for each radian


class Attempt(NamedTuple):
    pose: np.ndarray
    fit: Fit
    look: Look
    view: View


def view_at(frame: Frame, pose: np.ndarray, observation: Observation) -> View:
    return view_of_ball(frame, pose[:3, 3], _VIEW_RADIUS * observation.target.diagonal, _CELLS, observation.mask)


class Attempts:
    """`best` begins as the alignment from the head's pose."""

    def __init__(
        self, frame: Frame, observation: Observation, prediction: Prediction, surface: Surface, recovery: Recovery
    ) -> None:
        self._frame, self._observation, self._surface, self._recovery = frame, observation, surface, recovery
        self._predicted = [prediction.pose, *prediction.alternatives]
        self._usual_view = view_at(frame, observation.target.pose, observation)
        self.best = self._attempt(observation.target.pose, _FINE, _FREE)

    @property
    def doubtful(self) -> bool:
        if self._recovery.probation:
            return not self._recovery.proves(self.best.fit, self.best.look)
        return self.best.fit.merit < _GOOD_MERIT

    @property
    def vanished(self) -> bool:
        """The object is not where it should be, and has not merely gone behind something."""
        return self.best.fit.contradicted > _SEEN_THROUGH and self.best.fit.merit < _POOR_MERIT

    def distinct_predictions(self) -> list[np.ndarray]:
        distinct: list[np.ndarray] = []
        for pose in self._predicted:
            if all(self._offset(pose, other) > 0.05 for other in distinct):
                distinct.append(pose)
        return distinct

    def challenge(self, start: np.ndarray) -> None:
        """Align from `start`, and take the result if it is believable and clearly better."""
        other = self._attempt(start, _WIDE, _FREE)
        distance = min(self._offset(other.pose, pose) for pose in self._predicted)
        believable = self.expected(other) or self._recovery.convinces(
            other.fit, other.look, distance, self.best.fit.hidden
        )
        if believable and self._worth(other) > self._worth(self.best) + _CLEARLY_BETTER:
            self.best = other

    def at_rest(self, pose: np.ndarray) -> Attempt:
        """The alignment that keeps close to `pose`; or to its rotation alone, as odometry's translation is poorer."""
        held = self._attempt(pose, _STEADIED, _RESTING)
        if held.fit.merit < self.best.fit.merit - _NEARLY_AS_GOOD and self._offset(pose, self.best.pose) < _JUMP_OFFSET:
            shifted = self._attempt(pose_from(pose[:3, :3], self.best.pose[:3, 3]), _STEADIED, _RESTING)
            return max(held, shifted, key=lambda attempt: attempt.fit.merit)
        return held

    def expected(self, attempt: Attempt) -> bool:
        return any(
            self._offset(attempt.pose, pose) < _JUMP_OFFSET and rotation_error(attempt.pose, pose) < _JUMP_ANGLE
            for pose in self._predicted
        )

    def _attempt(self, start: np.ndarray, levels: tuple[Level, ...], stiffness: tuple[float, float]) -> Attempt:
        surfels, diagonal, observation = self._surface.surfels, self._surface.diagonal, self._observation
        near = self._offset(start, observation.target.pose) < _VIEW_SLACK
        view = self._usual_view if near else view_at(self._frame, start, observation)
        pose = align(surfels, view, start, diagonal, levels, stiffness)
        fit = measure_fit(surfels, view, pose, _TOLERANCE * diagonal)
        return Attempt(pose, fit, Look.of(self._surface, view, pose, fit), view)

    def _worth(self, attempt: Attempt) -> float:
        """After a loss, of two poses that fit alike, the one that has turned less is the likelier."""
        turned = float(rotation_error(attempt.pose, self._recovery.last_proven)) if self._recovery.probation else 0
        return attempt.fit.merit - _TURN_COST * turned

    def _offset(self, first: np.ndarray, second: np.ndarray) -> float:
        return math.dist(first[:3, 3], second[:3, 3]) / self._surface.diagonal
