"""Whether a frame shows a model at a pose, under light and in surroundings that the model has never met."""

from __future__ import annotations

from copy import copy
from typing import NamedTuple

import numpy as np

from geodtm.geometry.poses import transform
from geodtm.geometry.twists import diagonal_covariance, moved_by
from geodtm.mapping.alignment import FINE
from geodtm.mapping.mesh_model import DEPTH_ERROR, MeshModel, cells_of
from geodtm.mapping.model import ObjectModel
from geodtm.mapping.surfels import CONFIRMED
from geodtm.mapping.window import Window
from geodtm.records import Frame
from geodtm.registration import PosePrior
from geodtm.view import depth_noise

_LOOSE_TURNS = np.radians([-24, -12, 12, 24])
_LEAST_OUTLINE = 0.5  # the share of the contour that is asked for, however much is hidden
_NOISE_COST = 8  # times the noise in diagonals
_FAR_OUTLINE_SAMPLES = 2  # what the outline of a learnt model is worth to the pose
_COLOUR_SHIFT_PIXELS = 3  # between colour and depth, which the model may have met elsewhere in the image
_TOUCHING, _SPILL_REACH = 0.3, 0.7  # diagonals
_OWN_COLOUR = 1.0  # log odds
_MOST_GAIN, _MOST_TINT = 3.0, 1.25  # factors by which light may change the brightness, and one channel against it
_ON_SURFACE = 0.03  # diagonals, beside the sensor's noise
_FEWEST_SURFELS = 10
_PLAIN = 0.06  # the deviation of log colour that shadows and noise give a plain surface
_OTHER_COLOUR = 0.45  # see `Evidence.miscoloured`
_OTHER_PATTERN, _CHANCE_PATTERN = 0.55, 0.12  # a correlation, and the slack that a faint pattern needs
_DARK = 0.05  # added before logarithms


class Evidence(NamedTuple):
    """Shares of the side that faces the camera, unless stated."""

    matched: float  # lies close to the depth
    missing: float  # has no depth, or is out of view
    contradicted: float  # is clearly seen through
    covered: float  # lies clearly behind something that is close enough to be a part of the object
    continued: float  # lies in planes that go on beyond the object
    coarseness: float  # see `coarseness`
    spill: float  # the area beside a mesh's silhouette that has the object's colours and depth
    outline: float  # of the contour that is not hidden: shows as a step
    texture: float  # of a full set of patches: is found
    miscoloured: float  # the median distance between the model's colours and the frame's, in logarithms
    contrast: float  # from 0 for a plain surface to 1 for a strong pattern
    pattern: float  # `contrast` times the correlation of the model's pattern with the frame's
    coloured: bool  # whether the model has colours to compare
    exact: bool  # whether its outline is a mesh's

    @property
    def presence(self) -> float:
        """Over about 1 for the object, and well under that for other things. It is 0 for a look-alike."""
        unlike = self.miscoloured > _OTHER_COLOUR or self.pattern < _OTHER_PATTERN * self.contrast - _CHANCE_PATTERN
        shape = self.matched + self.outline - self.coarseness - 2 * self.continued - self.missing / 2
        shape += 0.1 - 3 * self.contradicted - self.spill if self.exact else -4 * self.contradicted
        colour = 0.3 * self.coloured - self.miscoloured + self.pattern - self.contrast / 2 + self.texture / 2
        return 0.0 if unlike else shape + colour

    @property
    def score(self) -> float:
        """Ranks the poses of one object. They differ in details, such as a handle that should show and does not.

        A learnt outline is left out, as it fits best from its keyframe's viewpoint, whether that is true or not.
        """
        if self.exact:
            shape = self.matched + self.outline - 2 * self.spill - 3 * self.contradicted
        else:
            shape = self.matched / 2 - 7 * self.contradicted
        shape -= self.covered + 2 * self.continued
        return shape - self.miscoloured + 2 * self.pattern - self.contrast + self.texture


class Candidate(NamedTuple):
    pose: np.ndarray
    evidence: Evidence
    covariance: np.ndarray


def verified(model: ObjectModel, frame: Frame, gains: np.ndarray, pose: np.ndarray) -> Candidate:
    """Register from a rough `pose`, with colour statistics of this frame's own. The model does not change."""
    trial = copy(model)
    trial.surfels, trial.latest = model.surfels.copy(), None
    if not isinstance(model, MeshModel):
        # The nearest keyframe may be far away, so its outline is measured, but hardly moves the pose.
        trial.registration = model.registration.model_copy(update={"outline_samples": _FAR_OUTLINE_SAMPLES})
    gains = adapt(trial, frame, gains, None, pose)
    shift = _COLOUR_SHIFT_PIXELS * pose[2, 3] / frame.intrinsics[0, 0]
    prior = PosePrior(pose, np.linalg.inv(diagonal_covariance(0.2 * model.box.diagonal, 0.3)), shift)
    found = trial.align(trial.window(frame, gains, None, pose), pose, prior, FINE)
    overlap, outline = (
        _overlap(model, found.window, found.pose),
        found.found[1] / (max(found.sought[1], _LEAST_OUTLINE) + 0.1),
    )
    fit = found.fit
    shape = fit.closeness, 1 - fit.matched - fit.contradicted - fit.hidden, overlap.contradicted, overlap.covered
    place = found.continued, coarseness(model, found.pose)
    spill = _spill(trial, found.window, found.pose) if isinstance(trial, MeshModel) else 0.0
    looks = spill, outline, found.found[2], *_compared(*overlap[2:])
    evidence = Evidence(*shape, *place, *looks, model.coloured, isinstance(model, MeshModel))
    return Candidate(found.pose, evidence, found.registration.covariance)


def polished(model: ObjectModel, frame: Frame, gains: np.ndarray, candidate: Candidate) -> Candidate:
    """The best of some turns about the axis that is pinned least. Registration misses a handle that is out of reach."""
    variances, axes = np.linalg.eigh(candidate.covariance[3:, 3:])
    turn = candidate.covariance[:, 3:] @ axes[:, -1] / variances[-1]
    others = (verified(model, frame, gains, moved_by(candidate.pose, angle * turn)) for angle in _LOOSE_TURNS)
    return max(candidate, *others, key=lambda one: one.evidence.score)


def likeness(model: ObjectModel, frame: Frame, gains: np.ndarray, pose: np.ndarray) -> float:
    """From -1.5 to 0.5: what the pattern alone says at a glance. It is 0 for a plain model."""
    if not model.coloured:
        return 0.0
    _, contrast, pattern = _compared(*_overlap(model, model.window(frame, gains, None, pose), pose)[2:])
    return pattern - contrast / 2


def coarseness(model: ObjectModel, pose: np.ndarray) -> float:
    """About the share of a model that fits by chance, as the sensor's noise at that distance hides its shape."""
    return _NOISE_COST * depth_noise(pose[2, 3]) / model.box.diagonal


def adapt(model: ObjectModel, frame: Frame, gains: np.ndarray, mask: np.ndarray | None, pose: np.ndarray) -> np.ndarray:
    """Relearn the model's colour statistics here. Returns the gains that bring the frame to the model's colours."""
    stored, seen = _overlap(model, model.window(frame, gains, mask, pose), pose)[2:4]
    if len(stored) >= _FEWEST_SURFELS:
        ratios = np.median(np.log(stored + 0.01) - np.log(seen + 0.01), axis=0)
        tint = (ratios - ratios.mean()).clip(-np.log(_MOST_TINT), np.log(_MOST_TINT))
        gains = gains * np.exp(tint + ratios.mean().clip(-np.log(_MOST_GAIN), np.log(_MOST_GAIN)))
    model.learn_colours(model.window(frame, gains, mask, pose), pose)
    return gains


def _spill(model: MeshModel, window: Window, pose: np.ndarray) -> float:
    """Only a mesh is known to be complete, so that what lies beside it is unexplained."""
    import cv2  # It is slow to import, and changes the environment.

    within = model.depth_in(window, pose) > 0
    beside = cv2.dilate(within.view(np.uint8), np.ones((3, 3), np.uint8)) == 0
    near = np.linalg.norm(window.view.points - pose[:3, 3], axis=2) < _SPILL_REACH * model.box.diagonal
    alike = model.colours.against_all.take(window.bins) > _OWN_COLOUR
    return float(np.sum(beside & near & alike) / (within.sum() + 1))


class _Overlap(NamedTuple):
    contradicted: float
    covered: float
    stored: np.ndarray  # the colours (n, 3) of the surfels that lie on the view's surface; none if they are unknown
    seen: np.ndarray  # the view's there
    normals: np.ndarray


def _overlap(model: ObjectModel, window: Window, pose: np.ndarray) -> _Overlap:
    view, surfels, diagonal = window.view, model.surfels_for(pose), model.box.diagonal
    points = transform(pose, surfels["point"])
    facing = np.sum(points * (surfels["normal"] @ pose[:3, :3].T), axis=1) < -0.35 * np.linalg.norm(points, axis=1)
    facing &= surfels["weight"] >= CONFIRMED
    surfels, points = surfels[facing], points[facing]
    rows, columns = np.clip(cells_of(window, pose, surfels["point"]), 1, len(view.points) - 2)
    # Depth is ragged at a border, so a surfel disagrees with it only if it does so with all nine cells.
    depths = view.points[rows[:, None] + np.arange(9) // 3 - 1, columns[:, None] + np.arange(9) % 3 - 1, 2]
    gaps = np.where(depths > 0, depths - points[:, 2:], np.nan)
    tolerance, count = _ON_SURFACE * diagonal + 2 * depth_noise(points[:, 2]), len(points) + 1
    tolerance += DEPTH_ERROR * points[:, 2] * isinstance(model, MeshModel)
    least, most = np.fmin.reduce(gaps, axis=1), np.fmax.reduce(gaps, axis=1)
    paired = (np.abs(gaps[:, 4]) < tolerance) & model.coloured
    return _Overlap(
        np.sum(least > tolerance) / count,
        np.sum((most < -tolerance) & (most > -_TOUCHING * diagonal)) / count,
        surfels["colour"][paired].clip(0),
        view.colours[rows[paired], columns[paired]],
        surfels["normal"][paired],
    )


def _compared(stored: np.ndarray, seen: np.ndarray, normals: np.ndarray) -> tuple[float, float, float]:
    """The last three fields of `Evidence`."""
    if len(stored) < _FEWEST_SURFELS:
        return 0.0, 0.0, 0.0
    both = np.log(np.stack([stored, seen]) + _DARK)
    level = both.mean(axis=2, keepdims=True)
    gaps = np.linalg.norm(np.subtract(*(both - level)), axis=1)
    miscoloured = np.median(gaps) + abs(np.median(level[0] - level[1]))
    # Shadows change brightness, so that counts half. A finger's colours are left out with the worst fifth.
    kept = gaps <= np.quantile(gaps, 0.8)
    colours, lighting = np.hstack((both - level / 2)[:, kept]), np.column_stack([normals[kept], np.ones(kept.sum())])
    # What follows the normal may be shading, and is no pattern.
    first, second = np.hsplit(colours - lighting @ np.linalg.lstsq(lighting, colours, rcond=1e-3)[0], 2)
    own, other = np.mean(first**2), np.mean(second**2)
    contrast = own / (own + _PLAIN**2)
    return float(miscoloured), contrast, contrast * np.mean(first * second) / np.sqrt(own * other + 1e-12)
