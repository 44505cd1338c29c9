"""How likely a pose is to be within 10° and 10 cm, given how the remembered surface fits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from geodtm.stages.alignment import Fit

_LONG_LOSS = 2  # frames
_CORRECTION_MEMORY = 0.9


def presence(fit: Fit, was_lost: bool = False) -> float:
    """High when much of the surface is seen where expected, little is seen through, and the colours agree."""
    discoloured = fit.discoloured / (fit.matched + 0.05)
    logit = 12 * min(fit.matched, 0.5) - 12 * fit.contradicted - 8 * max(0, discoloured - 0.3) - 2.5 - 2.5 * was_lost
    return _sigmoid(logit)


@dataclass
class Doubt:
    """What a good fit cannot rule out: a turn that the shape and colours leave free, now or at any time before."""

    cues: dict[str, float] = field(default_factory=dict)  # of the latest frame
    drift: float = 0.0
    guessed: float = 0.0
    strain: float = 0.0

    def observe(self, fit: Fit, information: np.ndarray, resting: bool, frames_lost: int, turned: float) -> None:
        """`information` (6, 6) is the alignment's, and `turned` the angle by which it overruled the motion model."""
        covariance = np.linalg.inv(information / (information[:3, :3].trace() + 10) + 1e-5 * np.eye(6))
        looseness = 0.0 if resting else float(np.linalg.eigvalsh(covariance[3:, 3:])[-1]) / 1000
        self.drift += looseness
        self.guessed = max(self.guessed, looseness * (frames_lost > _LONG_LOSS))
        self.strain = max(turned, _CORRECTION_MEMORY * self.strain)
        self.cues = {
            "constant": 1.0,
            "closeness": fit.closeness,
            "contradicted": fit.contradicted,
            "discoloured": fit.discoloured / (fit.matched + 0.05),
            "looseness": math.log1p(looseness),
            "drift": math.log1p(self.drift),
            "guessed": math.log1p(self.guessed),
            "strain": min(self.strain, 0.5),
        }

    def confidence(self, weights: Mapping[str, float]) -> float:
        return _sigmoid(sum(weights.get(name, 0) * cue for name, cue in self.cues.items()))


def _sigmoid(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2
