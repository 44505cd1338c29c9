"""Whether a frame shows a model at a pose, under light and in surroundings that the model has never met."""

from __future__ import annotations

from copy import copy
from typing import NamedTuple

import numpy as np

from geodtm.geometry.poses import transform
from geodtm.geometry.twists import diagonal_covariance
from geodtm.mapping.alignment import FINE, Alignment
from geodtm.mapping.model import ObjectModel
from geodtm.mapping.window import Window
from geodtm.records import Frame
from geodtm.registration import PosePrior
from geodtm.view import depth_noise

_MOST_GAIN, _MOST_TINT = 4.0, 1.25  # factors by which light may change the brightness, and one channel against it
_ON_SURFACE = 0.03  # diagonals, beside the sensor's noise
_FEWEST_SURFELS = 10
_PLAIN = 0.08  # the deviation of log colour that shading and noise give a plain surface
_DARK = 0.05  # added before logarithms


class Evidence(NamedTuple):
    """Shares of the side that faces the camera, unless stated."""

    matched: float  # lies close to the depth
    contradicted: float  # is seen through
    continued: float  # lies in planes that go on beyond the object
    outline: float  # of the contour that is not hidden: shows as a step
    texture: float  # of a full set of patches: is found
    miscoloured: float  # the mean distance between the model's chroma and the frame's
    pattern: float  # the correlation of their colours, from -1 to 1; near 0 if the model is plain
    contrast: float  # what `pattern` would be for a perfect picture

    @property
    def score(self) -> float:
        shape = self.matched - 2 * self.contradicted - self.continued + 0.5 * self.outline
        return shape + 0.5 * self.texture - self.miscoloured + self.pattern - 0.5 * self.contrast


class Candidate(NamedTuple):
    alignment: Alignment
    evidence: Evidence

    @property
    def pose(self) -> np.ndarray:
        return self.alignment.pose

    @property
    def score(self) -> float:
        return self.evidence.score


def verified(model: ObjectModel, frame: Frame, gains: np.ndarray, pose: np.ndarray) -> Candidate:
    """Register from a rough `pose`, with colour statistics of this frame's own. The model does not change."""
    trial = copy(model)
    trial.surfels, trial.latest = model.surfels.copy(), None
    gains = adapt(trial, frame, gains, None, pose)
    shift = model.registration.colour_shift_pixels * pose[2, 3] / frame.intrinsics[0, 0]
    prior = PosePrior(pose, np.linalg.inv(diagonal_covariance(0.2 * model.box.diagonal, 0.3)), shift)
    found = trial.align(trial.window(frame, gains, None, pose), pose, prior, FINE)
    outline, fit = found.found[1] / (found.sought[1] + 0.1), found.fit
    colour = _compared(*_paired_colours(model, found.window, found.pose))
    return Candidate(
        found, Evidence(fit.closeness, fit.contradicted, found.continued, outline, found.found[2], *colour)
    )


def adapt(model: ObjectModel, frame: Frame, gains: np.ndarray, mask: np.ndarray | None, pose: np.ndarray) -> np.ndarray:
    """Relearn the model's colour statistics here. Returns the gains that bring the frame to the model's colours."""
    stored, seen = _paired_colours(model, model.window(frame, gains, mask, pose), pose)
    if len(stored) >= _FEWEST_SURFELS:
        ratios = np.median(np.log(stored + 0.01) - np.log(seen + 0.01), axis=0)
        tint = (ratios - ratios.mean()).clip(-np.log(_MOST_TINT), np.log(_MOST_TINT))
        gains = gains * np.exp(tint + ratios.mean().clip(-np.log(_MOST_GAIN), np.log(_MOST_GAIN)))
    model.learn_colours(model.window(frame, gains, mask, pose), pose)
    return gains


def _paired_colours(model: ObjectModel, window: Window, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The colours (n, 3) of the surfels that lie on the view's surface, and the view's there."""
    view, surfels = window.view, model.surfels_for(pose)[: None if model.coloured else 0]
    points = transform(pose, surfels["point"])
    facing = np.sum(points * (surfels["normal"] @ pose[:3, :3].T), axis=1) < -0.35 * np.linalg.norm(points, axis=1)
    pixels = points @ view.intrinsics[:2].T / points[:, 2:].clip(1e-3)
    columns, rows = np.rint(pixels).clip(0, len(view.points) - 1).astype(int).T
    tolerance = _ON_SURFACE * model.box.diagonal + 3 * depth_noise(points[:, 2])
    paired = facing & (np.abs(view.points[rows, columns, 2] - points[:, 2]) < tolerance)
    return surfels["colour"][paired].clip(0), view.colours[rows[paired], columns[paired]]


def _compared(stored: np.ndarray, seen: np.ndarray) -> tuple[float, float, float]:
    """The last three fields of `Evidence`."""
    if len(stored) < _FEWEST_SURFELS:
        return 0.0, 0.0, 0.0
    both = np.log(np.stack([stored, seen]) + _DARK)
    level = both.mean(axis=2, keepdims=True)
    gaps = np.linalg.norm(np.subtract(*(both - level)), axis=1)
    # Shading changes brightness, so that counts half. A finger's colours are left out with the worst fifth.
    both = (both - level / 2)[:, gaps <= np.quantile(gaps, 0.8)]
    first, second = both - both.mean(axis=1, keepdims=True)
    own, other = np.mean(first**2), np.mean(second**2)
    contrast = own / (own + _PLAIN**2)
    return float(np.median(gaps)), contrast * np.mean(first * second) / np.sqrt(own * other + 1e-12), contrast
