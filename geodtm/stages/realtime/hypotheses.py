"""Aligning a model with one frame from several starts, and keeping the most believable result."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from geodtm.geometry.twists import diagonal_covariance, moved_by, twist_between
from geodtm.mapping import ObjectModel
from geodtm.mapping.alignment import FINE, WIDE, Alignment
from geodtm.mapping.search import likely_pose
from geodtm.mapping.window import Window
from geodtm.records import Frame
from geodtm.registration import PosePrior
from geodtm.stages.realtime.presence import Presence
from geodtm.stages.realtime.settings import HypothesisSettings

_SHARED_WINDOW = 0.15  # box diagonals by which a start may lie from the middle of its window
_DISTINCT = 0.7  # standard deviations of a frame's motion, within which two starts would give one result
_SURPRISE_COST = 0.03  # score for each unit of log surprise


class Hypothesis(NamedTuple):
    alignment: Alignment
    surprise: float  # its distance from the nearest expected pose, in standard deviations of a frame's motion
    present: bool
    worth: float  # its score, less the cost of being unexpected


class Hypotheses:
    """The alignments that are tried on one frame.

    Args:
        expected: the motion model's poses, likeliest first.
        colour_shift: metres by which colour may be out of step with depth.
        resting: from 0 to 1, how far the rotation expected of a resting object applies.
    """

    def __init__(
        self,
        model: ObjectModel,
        presence: Presence,
        settings: HypothesisSettings,
        frame: Frame,
        gains: np.ndarray,
        mask: np.ndarray | None,
        expected: Sequence[np.ndarray],
        colour_shift: float,
        resting: float,
    ) -> None:
        self._model, self._presence, self._settings, self._images = model, presence, settings, (frame, gains, mask)
        self._expected, self._colour_shift = expected, colour_shift
        degrees = settings.motion_deg * (settings.resting_motion_deg / settings.motion_deg) ** resting
        self.motion = diagonal_covariance(settings.motion_diagonals * model.box.diagonal, math.radians(degrees))
        self._information, self._windows = np.diag(1 / self.motion.diagonal()), list[tuple[np.ndarray, Window]]()

    @cached_property
    def predicted(self) -> Hypothesis:
        """From the motion model's likeliest pose."""
        return self.aligned(self._expected[0], FINE)

    def suffices(self, hypothesis: Hypothesis) -> bool:
        """Whether it shows the object about as well as the last few frames did."""
        usual = self._presence.recent_score - self._settings.score_drop
        return bool(hypothesis.present and hypothesis.alignment.score > usual)

    def best(self, proposed: np.ndarray | None, restarts: int, rng: np.random.Generator) -> Hypothesis:
        """From the prediction and the network's pose; if the score has dropped, from others; else from a search."""
        settings, best = self._settings, self.predicted
        if proposed is not None and self._distance(proposed, best.alignment.pose) > _DISTINCT:
            best = max(best, self.aligned(proposed, FINE, self._expected[0]), key=lambda one: one.worth)
        for other, reaches in self._alternatives(best.alignment):
            if self.suffices(best):
                break
            challenger = self.aligned(other, reaches)
            best = challenger if challenger.worth > best.worth + settings.score_margin else best
        if best.present:
            return best
        # It can have got further, and turned more, the longer it has been lost.
        frames = self._presence.frames_lost + 1
        spread = min(3 * settings.motion_diagonals * frames, 10), min(0.25 + 0.03 * frames, 0.6)
        return max(best, self.searched(spread, restarts, rng), key=lambda one: one.worth)

    def searched(self, spread: tuple[float, float], restarts: int, rng: np.random.Generator) -> Hypothesis:
        """From the best place within `spread`, in box diagonals and radians, of the expected pose."""
        start = likely_pose(self._model, *self._images, self._expected[0], spread, restarts, rng)
        return self.aligned(self._expected[0] if start is None else start, WIDE)

    def aligned(self, start: np.ndarray, reaches: Sequence[float], prior_pose: np.ndarray | None = None) -> Hypothesis:
        """What the frame leaves free stays as in `prior_pose`, which is `start` by default."""
        prior = PosePrior(start if prior_pose is None else prior_pose, self._information, self._colour_shift)
        alignment = self._model.align(self._window(start), start, prior, reaches)
        surprise = min(self._distance(pose, alignment.pose) for pose in self._expected)
        present = self._presence.holds(alignment, surprise)
        return Hypothesis(
            alignment, surprise, present, present + alignment.score - _SURPRISE_COST * math.log1p(surprise**2 / 2)
        )

    def _alternatives(self, first: Alignment) -> Iterator[tuple[np.ndarray, Sequence[float]]]:
        """The motion model's poses, then `first` turned each way about the axis that it pins least."""
        for at, pose in enumerate(self._expected):
            if all(self._distance(pose, other) > _DISTINCT for other in self._expected[:at]):
                yield pose, WIDE
        covariance = first.registration.covariance
        variances, axes = np.linalg.eigh(covariance[3:, 3:])
        twist = covariance[:, 3:] @ axes[:, -1] / variances[-1] * math.radians(self._settings.loose_turn_deg)
        for sign in (1, -1):
            yield moved_by(first.pose, sign * twist), FINE

    def _distance(self, first: np.ndarray, second: np.ndarray) -> float:
        """In standard deviations of a frame's motion."""
        gap = twist_between(first, second)
        return math.sqrt(gap @ self._information @ gap)

    def _window(self, pose: np.ndarray) -> Window:
        for centre, window in self._windows:
            if math.dist(centre, pose[:3, 3]) < _SHARED_WINDOW * self._model.box.diagonal:
                return window
        self._windows.append((pose[:3, 3], self._model.window(*self._images, pose)))
        return self._windows[-1][1]
