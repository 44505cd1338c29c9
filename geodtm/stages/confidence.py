"""How likely a pose is to be within 10° and 10 cm, given how the remembered surface fits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from geodtm.stages.alignment import Fit

_STRAIN_MEMORY, _GUESS_MEMORY = 0.9, 0.995


def presence(fit: Fit, was_lost: bool = False) -> float:
    """High when much of the surface is seen where expected, little is seen through, and the colours agree."""
    against = 12 * fit.contradicted + 8 * max(0, fit.discoloured_share - 0.3) + 2.5 * was_lost
    return _sigmoid(12 * min(fit.matched, 0.5) - against - 2.5)


class Cues(NamedTuple):
    """The terms of the confidence's logit. `tools/calibrate.py` fits their weights."""

    constant: float = 1.0
    contradicted: float = 0.0  # the share of the surface that is seen through
    discoloured: float = 0.0  # of what matches, the share that has another colour
    guessed: float = 0.0  # how free shape and colours left the turn when the object was found again
    strain: float = 0.0  # how far the motion model was overruled of late

    def probability(self, weights: Sequence[float]) -> float:
        return _sigmoid(sum(weight * cue for weight, cue in zip(weights, self)))


@dataclass(frozen=True)
class Doubt:
    """What a good fit cannot rule out, because it happened in earlier frames."""

    guessed: float = 0.0
    strain: float = 0.0

    def after(self, looseness: float, turned: float) -> Doubt:
        """One frame on, whose pose was `turned` by this angle from the prediction."""
        return Doubt(max(_GUESS_MEMORY * self.guessed, looseness), max(_STRAIN_MEMORY * self.strain, turned))

    def cues(self, fit: Fit) -> Cues:
        return Cues(1.0, fit.contradicted, fit.discoloured_share, math.log1p(self.guessed), min(self.strain, 0.5))


def looseness(information: np.ndarray, symmetric: bool = False) -> float:
    """The variance of the turn that an alignment's `information` (6, 6) pins least; about 1 where it begins to slip."""
    covariance = np.linalg.inv(information / (information[:3, :3].trace() + 10) + 1e-5 * np.eye(6))
    turns = np.s_[3 :: 1 + symmetric]  # the spin of a symmetric object, about y, is no error
    return float(np.linalg.eigvalsh(covariance[turns, turns])[-1]) / 1000


def _sigmoid(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2
