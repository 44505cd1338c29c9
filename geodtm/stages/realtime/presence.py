"""Whether an alignment shows the object, judged against how well that object has agreed with its model so far."""

from __future__ import annotations

import numpy as np

from geodtm.mapping.alignment import TERM_WEIGHTS, Alignment
from geodtm.stages.realtime.settings import PresenceSettings

# What surface, outline and texture reach on a moving object. At rest they do better, which must not set the standard.
_IN_MOTION = np.array([0.75, 0.7, 0.36])
_TEXTURE_SLACK = np.array([0, 0, 0.4])  # blur and a new viewpoint can spoil all the texture of the true object
_PSEUDO_EVIDENCE = 0.06  # a share of a term's features; with fewer in sight, the term says little
_LEAST_RATE = 0.03  # of the running means
_EXPECTED, _ANYWHERE = 2.5, 14.5  # standard deviations of a frame's motion
_DOUBT_A_FRAME, _MOST_DOUBT = 0.15, 0.5  # how far a loss moves the standard towards that for any pose
_DOUBT_MEMORY = 0.7
_COLOUR_COST = 0.4  # likeness for a surface that is all discoloured, at the most doubt
_AS_USUAL = 0.92  # of the usual likeness


class Presence:
    """Running means over the object's alignments.

    Attributes:
        recent_score: of the last few frames.
        frames_lost: since the object was last seen.
    """

    def __init__(self, settings: PresenceSettings, continued: float) -> None:
        self.recent_score, self.frames_lost, self._doubt = 0.8, 0, 0.0
        self._standards = np.array([settings.matched, settings.score, settings.likeness, settings.weakest_term])
        self._agreement, self._likeness, self._continued, self._frames = _IN_MOTION, 1.0, continued, 0

    def likeness(self, alignment: Alignment) -> float:
        """The evidence that is found, as a share of what is usually found of that much."""
        # Surface that is flush with its surroundings, as a card's is, fits whether the object is there or not.
        weights = TERM_WEIGHTS * (1.05 - self._continued, 1, 1)
        usual = weights @ (self._agreement * alignment.sought) + 0.02
        return weights @ alignment.found / usual - max(0.0, alignment.continued - self._continued)

    def holds(self, alignment: Alignment, surprise: float) -> bool:
        """`surprise` is the distance from the expected pose, in standard deviations of a frame's motion.

        Part of an object fits in many places, so a surprising pose needs more evidence, and the support of every term.
        """
        doubt = self._doubt_of(surprise)
        needed = (
            self._standards[:, 0] * (1 - doubt) + self._standards[:, 1] * np.array([1, 1, self._likeness, 1]) * doubt
        )
        each = (alignment.found + _PSEUDO_EVIDENCE * self._agreement) / (alignment.sought + _PSEUDO_EVIDENCE)
        weakest, likeness = (each / self._agreement + _TEXTURE_SLACK).min(), self.likeness(alignment)
        # A look-alike of the same shape differs mostly in colour.
        likeness -= _COLOUR_COST * doubt * alignment.fit.discoloured / (alignment.fit.matched + 0.05)
        # A new background can spoil the outline, which does not matter if the rest makes up for it.
        weakest = np.inf if likeness > _AS_USUAL * self._likeness else weakest
        return bool((needed < (alignment.fit.matched, alignment.score, likeness, weakest)).all())

    def miss(self) -> None:
        self.frames_lost += 1
        self._doubt = max(self._doubt, min(self._doubt + _DOUBT_A_FRAME, _MOST_DOUBT))

    def trust(self) -> None:
        """The user has said where the object is."""
        self.frames_lost, self._doubt = 0, 0.0

    def learn(self, alignment: Alignment, surprise: float) -> None:
        # A surprising find stays on probation for a few frames.
        self._frames, self.frames_lost, self._doubt = self._frames + 1, 0, _DOUBT_MEMORY * self._doubt_of(surprise)
        rate = max(_LEAST_RATE, 1 / (self._frames + 1))
        self.recent_score += 0.3 * (alignment.score - self.recent_score)
        self._likeness += rate * (self.likeness(alignment) - self._likeness)
        self._continued += rate * (alignment.continued - self._continued)
        agreement = self._agreement + rate * (alignment.found - self._agreement * alignment.sought)
        self._agreement = agreement.clip(0.1, _IN_MOTION)

    def _doubt_of(self, surprise: float) -> float:
        """From 0 to 1: where the standard lies between that for the expected pose and that for any."""
        return min(self._doubt + max(surprise - _EXPECTED, 0) / (_ANYWHERE - _EXPECTED), 1.0)
