"""How far a pose may be off, and from that how likely it is to be right."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RIGHT_DEG, RIGHT_CM = 15, 10  # the confidence is the chance that the pose is within these
_MOST_DRIFT_DEG = 8
_OPTIMISM = 2.5  # by which the solver understates a standard deviation, since errors repeat from frame to frame


class Cues(NamedTuple):
    """The terms of the confidence's logit. `tools/calibrate.py` fits their weights."""

    constant: float
    drift: float  # the largest standard deviation of the keyframe's rotation, in degrees
    unexplained: float  # the evidence that is missing, as a share of what is usually found
    contradicted: float  # the share of the surface that is seen through

    @classmethod
    def of(cls, keyframe: np.ndarray, symmetric: bool, likeness: float, contradicted: float) -> Cues:
        """`keyframe` is the covariance of the keyframe that the pose is tied to."""
        return cls(1.0, min(_spread_deg(keyframe, symmetric), _MOST_DRIFT_DEG), max(0.0, 1 - likeness), contradicted)

    def probability(self, weights: Sequence[float]) -> float:
        return (1 + math.tanh(sum(weight * cue for weight, cue in zip(weights, self)) / 2)) / 2


def chance_of_no_slip(covariance: np.ndarray, symmetric: bool) -> float:
    """That the pose has not slipped about the axis that is pinned least, which would leave no trace in the cues."""
    return math.erf(RIGHT_DEG / (math.sqrt(2) * _OPTIMISM * _spread_deg(covariance, symmetric) + 1e-9))


def _spread_deg(covariance: np.ndarray, symmetric: bool) -> float:
    rotations = np.s_[3 :: 1 + symmetric]  # the spin of a symmetric object, about y, is no error
    return math.degrees(math.sqrt(max(np.linalg.eigvalsh(covariance[rotations, rotations])[-1], 0)))


def filtered(previous: np.ndarray, motion: np.ndarray, information: np.ndarray) -> np.ndarray:
    """A Kalman step on the pose's covariance. It grows by the unknown `motion` wherever `information` is lacking."""
    predicted = previous + motion
    return np.linalg.solve(np.eye(6) + predicted @ information, predicted)
