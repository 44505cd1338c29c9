"""How far a pose may be off, and from that how likely it is to be right."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geodtm.mapping.alignment import Alignment


class Cues(NamedTuple):
    """The terms of the confidence's logit. `tools/calibrate.py` fits their weights."""

    constant: float
    spread: float  # the logarithm of the largest standard deviation of the rotation, in degrees
    unexplained: float  # the share of the visible evidence that the model does not bear out
    contradicted: float  # the share of the surface that is seen through
    hidden: float  # the share of the surface that is not matched

    @classmethod
    def of(cls, alignment: Alignment, covariance: np.ndarray, symmetric: bool) -> Cues:
        rotations = np.s_[3 :: 1 + symmetric]  # the spin of a symmetric object, about y, is no error
        spread = math.degrees(math.sqrt(np.linalg.eigvalsh(covariance[rotations, rotations])[-1]))
        fit = alignment.fit
        return cls(1.0, math.log1p(spread), 1 - alignment.quality, fit.contradicted, 1 - fit.matched)

    def probability(self, weights: Sequence[float]) -> float:
        return (1 + math.tanh(sum(weight * cue for weight, cue in zip(weights, self)) / 2)) / 2


def propagated(previous: np.ndarray, motion: np.ndarray, information: np.ndarray, keyframe: np.ndarray) -> np.ndarray:
    """The covariance of a pose, one frame after `previous`.

    Along motions that the registration's `information` pins, the pose is as good as the `keyframe` that it is tied
    to. Along the others it keeps its earlier error, and adds that of the unknown `motion`.
    """
    posterior = np.linalg.inv(information + np.linalg.inv(motion))
    gain = posterior @ information
    rest = np.eye(6) - gain
    return rest @ previous @ rest.T + gain @ keyframe @ gain.T + posterior
