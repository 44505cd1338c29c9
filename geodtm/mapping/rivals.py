"""The ways in which a model may lie on the object that was found, until the evidence leaves one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree
from scipy.special import expit, softmax

from geodtm.geometry.poses import inverse, transform
from geodtm.mapping.detection import Detector
from geodtm.mapping.verification import Candidate, verified
from geodtm.records import Frame

_SCORE_NOISE = 0.1  # the lead in score that makes a pose e times as likely
_DECISIVE = 0.5  # a lead from which a rival is dropped
_MOST_RIVALS = 5
_LEAST_RATE = 0.3  # of the running mean of a lead
_SAME_OBJECT = 0.5  # diagonals, between two poses
_EVEN_PRESENCE, _PRESENCE_NOISE = 0.9, 0.08  # at which it is as likely as not to be the object; as `_SCORE_NOISE`
_SAME_SURFACE, _SAME_COLOUR = 0.04, 0.08  # diagonals, and levels from 0 to 1


@dataclass
class _Rival:
    motion: np.ndarray  # its pose is the leader's times this
    lead: float  # of the leader's score over its own: a mean over frames
    frames: int = 1


class Rivals:
    """The best of `candidates`, and the others on the same object that are no symmetry of the model.

    Attributes:
        pose: the leader's, in the frame of the last comparison.
        presence: the leader's best so far.
    """

    def __init__(self, detector: Detector, candidates: Sequence[Candidate]) -> None:
        self._detector, self._rivals = detector, list[_Rival]()
        self._tree = cKDTree(detector.model.surfels["point"])
        best = max(candidates, key=lambda one: one.evidence.score)
        self.pose, self.presence = best.pose, best.evidence.presence
        self._enter(best, candidates)

    @property
    def certainty(self) -> float:
        """The chance that the leader is the object, in its true pose."""
        leads = np.array([0.0, *(rival.lead for rival in self._rivals)])
        return float(softmax(-leads / _SCORE_NOISE)[0] * expit((self.presence - _EVEN_PRESENCE) / _PRESENCE_NOISE))

    def compare(self, frame: Frame, gains: np.ndarray, pose: np.ndarray, count: int, new: Sequence[Candidate]) -> None:
        """Verify the leader near `pose`, and the `count` rivals that have waited longest. `new` ones may join."""
        model, tested = self._detector.model, self._rivals[:count]
        leader, self._rivals = verified(model, frame, gains, pose), self._rivals[count:]
        self.pose, self.presence = leader.pose, max(self.presence, leader.evidence.presence)
        for rival in tested:
            other = verified(model, frame, gains, leader.pose @ rival.motion)
            rival.motion, rival.frames = inverse(leader.pose) @ other.pose, rival.frames + 1
            rival.lead += (leader.evidence.score - other.evidence.score - rival.lead) * max(1 / rival.frames, _LEAST_RATE)
            self._rivals += [rival] if self._is_open(rival) else []
        self._enter(leader, new)

    def overtaken(self, margin: float) -> bool:
        """Make the strongest rival the leader, if it is ahead by `margin` noises. Returns whether it was."""
        best = min(self._rivals, key=lambda rival: rival.lead, default=None)
        if best is None or best.lead > -margin * _SCORE_NOISE:
            return False
        self.pose, back, ahead = self.pose @ best.motion, inverse(best.motion), -best.lead
        best.motion, best.lead = np.eye(4), 0.0  # it now stands for the former leader
        for rival in self._rivals:
            rival.motion, rival.lead = back @ rival.motion, rival.lead + ahead
        return True

    def _enter(self, leader: Candidate, candidates: Sequence[Candidate]) -> None:
        for other in sorted(candidates, key=lambda one: -one.evidence.score):
            rival = _Rival(inverse(leader.pose) @ other.pose, leader.evidence.score - other.evidence.score)
            self._rivals += [rival] if self._is_open(rival) else []
        while len(self._rivals) > _MOST_RIVALS:
            self._rivals.pop(int(np.argmax([rival.lead for rival in self._rivals])))

    def _is_open(self, rival: _Rival) -> bool:
        """Whether it may yet be right, and is another answer than the leader and the other rivals."""
        known = [np.eye(4), *(other.motion for other in self._rivals)]
        if rival.lead > _DECISIVE or self._detector.gap(np.eye(4), rival.motion) > _SAME_OBJECT:
            return False
        return not any(self._detector.is_same(one, rival.motion) for one in known) and not self._is_symmetry(rival.motion)

    def _is_symmetry(self, motion: np.ndarray) -> bool:
        """Whether the motion lays the model on itself, in shape and in colour, so that no view could ever tell."""
        model = self._detector.model
        sample = model.surfels[:: 1 + len(model.surfels) // 500]
        gaps, nearest = self._tree.query(transform(motion, sample["point"]))
        changes = np.abs(model.surfels["colour"][nearest] - sample["colour"]).max(axis=1) * model.coloured
        return bool(np.quantile(gaps, 0.99) < _SAME_SURFACE * model.box.diagonal and np.quantile(changes, 0.95) < _SAME_COLOUR)
