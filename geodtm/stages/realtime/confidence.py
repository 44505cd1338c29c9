"""How far a pose may be off, and from that how likely it is to be right."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geodtm.mapping.alignment import Alignment

_RATE = 0.2  # of a running mean


class Cues(NamedTuple):
    """The terms of the confidence's logit. `tools/calibrate.py` fits their weights."""

    constant: float
    spread: float  # log(1 + the largest standard deviation of the rotation, in degrees)
    unexplained: float  # the share of the visible evidence that the model has not borne out, over recent frames
    contradicted: float  # the share of the surface that is seen through

    def after(self, alignment: Alignment, covariance: np.ndarray, symmetric: bool) -> Cues:
        rotations = np.s_[3 :: 1 + symmetric]  # the spin of a symmetric object, about y, is no error
        spread = math.degrees(math.sqrt(np.linalg.eigvalsh(covariance[rotations, rotations])[-1]))
        unexplained = self.unexplained + _RATE * (1 - alignment.quality - self.unexplained)
        return Cues(1.0, math.log1p(spread), unexplained, alignment.fit.contradicted)

    def probability(self, weights: Sequence[float]) -> float:
        return (1 + math.tanh(sum(weight * cue for weight, cue in zip(weights, self)) / 2)) / 2


def filtered(previous: np.ndarray, motion: np.ndarray, information: np.ndarray) -> np.ndarray:
    """A Kalman step on the pose's covariance. It grows by the unknown `motion` wherever `information` is lacking."""
    predicted = previous + motion
    return np.linalg.solve(np.eye(6) + predicted @ information, predicted)
