"""Aligning part of a model with a window, and scoring the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geodtm.geometry.boxes import Box
from geodtm.mapping.keyframes import Features
from geodtm.mapping.settings import RegistrationSettings
from geodtm.mapping.surfels import joined
from geodtm.mapping.window import Window
from geodtm.registration import DepthTerm, Fit, OutlineTerm, PosePrior, Registration, TextureTerm, measure_fit, register
from geodtm.registration.colour import ColourStatistics
from geodtm.registration.fit import continued_share

# Schedules of reaches, in box diagonals.
FINE = (0.08, 0.05, 0.03, 0.015)
WIDE = (0.25, 0.2, 0.12, *FINE)
TERM_WEIGHTS = np.array([1, 0.5, 0.5])  # of surface, outline and texture in a score
_CHANCE = 0.1  # the share of patches that find a match on any surface
_FULL_SET = 30  # features a view from which outline or texture counts fully


class Alignment(NamedTuple):
    """A registration, and how much of the model the frame bears out there.

    Attributes:
        found, sought, total: (3,), for surface, outline and texture, as shares of a full set. `sought` is the part
            that is not hidden, and `found` the part that is as the model says.
        continued: the share of the surface whose planes go on beyond the box.
    """

    registration: Registration
    fit: Fit
    found: np.ndarray
    sought: np.ndarray
    total: np.ndarray
    continued: float
    window: Window

    @property
    def pose(self) -> np.ndarray:
        return self.registration.pose

    @property
    def score(self) -> float:
        """The share of all the model's evidence that is found."""
        return float(TERM_WEIGHTS @ self.found / (TERM_WEIGHTS @ self.total))

    @property
    def quality(self) -> float:
        """Like `score`, but of the evidence that is not hidden."""
        return float(TERM_WEIGHTS @ self.found / (TERM_WEIGHTS @ self.sought + 0.05))


def align(
    surfels: np.ndarray,
    views: Sequence[Features],
    colours: ColourStatistics,
    box: Box,
    window: Window,
    start: np.ndarray,
    prior: PosePrior,
    reaches: Sequence[float],
    settings: RegistrationSettings,
) -> Alignment:
    """Register surfels, and the outline and texture of `views`, with the window."""
    contour, patches = joined([view.contour for view in views]), joined([view.patches for view in views])
    diagonal, view = box.diagonal, window.view
    pixels = diagonal * window.frame.intrinsics[0, 0] / max(start[2, 3], diagonal)
    samples = min(settings.depth_samples, pixels / settings.depth_sample_pixels)
    depth = DepthTerm(surfels, view, window.cell_weights, settings.depth_points, samples)
    outline = OutlineTerm(contour, window.frame, colours, window.gains, diagonal, settings.outline_samples)
    texture = TextureTerm(patches, window.pyramid, view, settings.texture_samples)
    result = register([depth, outline, texture], start, [reach * diagonal for reach in reaches], prior)
    fit = measure_fit(surfels, view, window.cell_weights, result.pose, settings.tolerance_diagonals * diagonal)
    evidence = np.array(
        [
            [
                fit.score,
                result.residuals["outline"].inliers,
                max(0, result.residuals["texture"].inliers - _CHANCE * texture.expected),
            ],
            [fit.matched + fit.contradicted, outline.expected, texture.expected],
            [1, contour["weight"].sum(), len(patches)],
        ]
    )
    evidence[:, 1:] /= np.maximum(evidence[2, 1:], _FULL_SET * len(views))
    found, sought, total = evidence
    return Alignment(result, fit, found, sought, total, continued_share(surfels, view, result.pose, box), window)
