"""Aligning part of a model with a window, and scoring the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geodtm.mapping.keyframes import Features
from geodtm.mapping.settings import RegistrationSettings
from geodtm.mapping.surfels import joined
from geodtm.mapping.window import Window
from geodtm.registration import DepthTerm, Fit, OutlineTerm, PosePrior, Registration, TextureTerm, measure_fit, register

# Schedules of reaches, in box diagonals.
FINE = (0.08, 0.05, 0.03, 0.015)
WIDE = (0.25, 0.2, 0.12, *FINE)
_FULL_SET = 100  # features from which outline or texture counts fully


class Agreement(NamedTuple):
    """Of one term's features, as shares of a full set: those found where the pose puts them, and those sought."""

    found: float
    sought: float
    total: float

    @property
    def missing(self) -> float:
        return self.sought - self.found


class Alignment(NamedTuple):
    registration: Registration
    fit: Fit
    outline: Agreement
    texture: Agreement
    window: Window

    @property
    def pose(self) -> np.ndarray:
        return self.registration.pose

    @property
    def score(self) -> float:
        """The share of all the model's evidence that the frame bears out, less what it contradicts."""
        features = self.outline.found + self.texture.found
        return (self.fit.score + 0.5 * features) / (1 + 0.5 * (self.outline.total + self.texture.total))

    @property
    def quality(self) -> float:
        """Like `score`, but of the evidence that is not hidden."""
        shown = self.fit.matched + self.fit.contradicted + 0.5 * (self.outline.sought + self.texture.sought)
        return (self.fit.score + 0.5 * (self.outline.found + self.texture.found)) / (shown + 0.05)


def align(
    surfels: np.ndarray,
    views: Sequence[Features],
    log_odds: np.ndarray,
    window: Window,
    start: np.ndarray,
    prior: PosePrior,
    reaches: Sequence[float],
    diagonal: float,
    settings: RegistrationSettings,
) -> Alignment:
    """Register surfels, and the outline and texture of `views`, with the window. `log_odds` are the colour bins'."""
    contour, patches = joined([view.contour for view in views]), joined([view.patches for view in views])
    depth = DepthTerm(surfels, window.view, window.cell_weights, settings.depth_points, settings.depth_samples)
    outline = OutlineTerm(contour, window.frame, log_odds, window.gains, diagonal, settings.outline_samples)
    texture = TextureTerm(patches, window.pyramid, window.view, settings.texture_samples)
    found = register([depth, outline, texture], start, [reach * diagonal for reach in reaches], prior)
    fit = measure_fit(surfels, window.view, window.cell_weights, found.pose, settings.tolerance_diagonals * diagonal)
    agreements = (
        Agreement(
            *(value / max(count, _FULL_SET) for value in (found.residuals[term.name].inliers, term.expected, count))
        )
        for term, count in ((outline, float(contour["weight"].sum())), (texture, len(patches)))
    )
    return Alignment(found, fit, *agreements, window)
