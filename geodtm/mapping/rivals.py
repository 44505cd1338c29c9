"""The ways in which a model may lie on the object that was found, until the evidence leaves one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from geodtm.geometry.poses import inverse
from geodtm.mapping.detection import SAME_OBJECT, Detector, Effort
from geodtm.mapping.symmetries import Symmetries
from geodtm.mapping.verification import Candidate, polished, verified
from geodtm.records import Frame

_SCORE_NOISE = 0.1  # the lead in score that makes a pose e times as likely
_DECISIVE = 0.5  # a lead from which a rival is dropped
_MOST_RIVALS = 5
_LEAST_RATE = 0.3  # of the running mean of a lead
_EVEN_PRESENCE, _PRESENCE_NOISE = 0.9, 0.08  # at which it is as likely as not to be the object; as `_SCORE_NOISE`


@dataclass
class _Rival:
    motion: np.ndarray  # its pose is the leader's times this
    lead: float  # of the leader's score over its own: a mean over frames
    frames: int = 1


class Rivals:
    """Those of `candidates` that lie on the likeliest object and are no symmetry of one another. The best leads.

    Attributes:
        pose: the leader's, in the frame of the last comparison.
        presences: the best among the poses, in each frame in which all were compared.
    """

    def __init__(self, detector: Detector, candidates: Sequence[Candidate]) -> None:
        self._detector, self._rivals = detector, list[_Rival]()
        self._symmetries = Symmetries(detector.model)
        nearby = max(candidates, key=lambda one: one.evidence.presence).pose
        candidates = [one for one in candidates if detector.gap(one.pose, nearby) < SAME_OBJECT]
        best = max(candidates, key=lambda one: one.evidence.score)
        self.pose, self.presences = best.pose, [max(one.evidence.presence for one in candidates)]
        self._enter(best, candidates)

    @property
    def certainty(self) -> float:
        """The chance that the leader is the object, in its true pose."""
        leads = np.array([0.0, *(rival.lead for rival in self._rivals)])
        return float(
            softmax(-leads / _SCORE_NOISE)[0] * expit((max(self.presences) - _EVEN_PRESENCE) / _PRESENCE_NOISE)
        )

    def compare_all(self, frame: Frame, gains: np.ndarray, effort: Effort) -> None:
        """In the next frame, while the object is not tracked. New rivals may join, and the best takes the lead."""
        model, new = self._detector.model, self._detector.around(frame, gains, self.pose, effort)
        followed = verified(model, frame, gains, self.pose)
        leader = polished(model, frame, gains, followed)
        others = [self._tested(frame, gains, leader, followed.pose) for _ in range(len(self._rivals))]
        self.pose = leader.pose
        self.presences.append(max(one.evidence.presence for one in [leader, *others]))
        self._enter(leader, new)
        self.overtaken(0)

    def compare_one(self, frame: Frame, gains: np.ndarray, pose: np.ndarray) -> None:
        """The leader, which has been tracked to `pose`, with the rival that has waited longest."""
        leader = verified(self._detector.model, frame, gains, pose)
        self.pose, self.presences = leader.pose, [max(*self.presences, leader.evidence.presence)]
        if self._rivals:
            self._tested(frame, gains, leader, leader.pose)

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

    def _tested(self, frame: Frame, gains: np.ndarray, leader: Candidate, origin: np.ndarray) -> Candidate:
        """Verify the first rival, from the leader's pose `origin`, and put it last if it stays."""
        rival = self._rivals.pop(0)
        other = verified(self._detector.model, frame, gains, origin @ rival.motion)
        rival.motion, rival.frames = inverse(leader.pose) @ other.pose, rival.frames + 1
        rival.lead += (leader.evidence.score - other.evidence.score - rival.lead) * max(1 / rival.frames, _LEAST_RATE)
        self._rivals += [rival] if self._is_open(rival) else []
        return other

    def _enter(self, leader: Candidate, candidates: Sequence[Candidate]) -> None:
        for other in sorted(candidates, key=lambda one: -one.evidence.score):
            rival = _Rival(inverse(leader.pose) @ other.pose, leader.evidence.score - other.evidence.score)
            self._rivals += [rival] if self._is_open(rival) else []
        while len(self._rivals) > _MOST_RIVALS:
            self._rivals.pop(int(np.argmax([rival.lead for rival in self._rivals])))

    def _is_open(self, rival: _Rival) -> bool:
        """Whether it may yet be right, and is another answer than the leader and the other rivals."""
        known = [np.eye(4), *(other.motion for other in self._rivals)]
        if rival.lead > _DECISIVE or self._detector.gap(np.eye(4), rival.motion) > SAME_OBJECT:
            return False
        return not any(self._detector.is_same(one, rival.motion) for one in known) and not self._symmetries.include(
            rival.motion
        )
