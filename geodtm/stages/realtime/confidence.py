"""How far a pose may be off, and from that how likely it is to be right."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RIGHT_DEG, RIGHT_CM = 15, 10  # the confidence is the chance that the pose is within these
_USUAL_DEG, _MOST_DEG = 1.5, 8


class Cues(NamedTuple):
    """The terms of the confidence's logit. `tools/calibrate.py` fits their weights."""

    constant: float
    drift: float  # the largest standard deviation of the keyframe's rotation, in degrees
    looseness: float  # the same of the pose against that keyframe, beyond what any small object shows
    unexplained: float  # the evidence that is missing, as a share of what is usually found
    contradicted: float  # the share of the surface that is seen through

    @classmethod
    def of(cls, keyframe: np.ndarray, local: np.ndarray, symmetric: bool, likeness: float, contradicted: float) -> Cues:
        """From the covariances of the keyframe, and of the pose against it."""
        rotations = np.s_[3 :: 1 + symmetric]  # the spin of a symmetric object, about y, is no error
        variances = np.linalg.eigvalsh([keyframe[rotations, rotations], local[rotations, rotations]])[:, -1]
        drift, looseness = (np.degrees(np.sqrt(variances.clip(0))) - (0, _USUAL_DEG)).clip(0, _MOST_DEG).tolist()
        return cls(1.0, drift, looseness, max(0.0, 1 - likeness), contradicted)

    def probability(self, weights: Sequence[float]) -> float:
        return (1 + math.tanh(sum(weight * cue for weight, cue in zip(weights, self)) / 2)) / 2


def filtered(previous: np.ndarray, motion: np.ndarray, information: np.ndarray) -> np.ndarray:
    """A Kalman step on the pose's covariance. It grows by the unknown `motion` wherever `information` is lacking."""
    predicted = previous + motion
    return np.linalg.solve(np.eye(6) + predicted @ information, predicted)
