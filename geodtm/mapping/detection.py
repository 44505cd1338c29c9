"""Finding a model anywhere in a frame, at any rotation."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from geodtm.geometry.poses import rotation_error, transform
from geodtm.geometry.twists import diagonal_covariance
from geodtm.mapping.mesh_views import thinned
from geodtm.mapping.model import ObjectModel
from geodtm.mapping.point_pairs import SPACING, PairTable
from geodtm.mapping.surfels import CONFIRMED, surfels_of
from geodtm.mapping.verification import Candidate, coarseness, likeness, verified
from geodtm.records import Frame
from geodtm.registration import DepthTerm, PosePrior, measure_fit, register
from geodtm.registration.colour import BINS, bins_of
from geodtm.registration.fit import continued_share
from geodtm.view import View, depth_noise, mask_at, view_of_ball, view_of_frame

# Lengths are in box diagonals.
_FRAME_CELLS, _SITE_CELLS, _SITE_RADIUS = 128, 56, 0.8
_FEWEST_PIXELS = 24  # that the diagonal must span
_PROMINENT = 0.1  # before its surroundings, from which a point is as likely as any to be an object's
_NEAR_SEED = 0.25
_REACHES, _TOLERANCE = (0.15, 0.1, 0.06, 0.04), 0.025
_SAME_ANGLE, _SAME_PLACE = math.radians(15), 0.15
SAME_OBJECT = 0.5  # between two poses
_POSES_A_PLACE = 3  # or one thing that fits in many ways would crowd the object out
_GLANCES = 10  # poses whose pattern is compared, for each that is verified
_WORTH_VERIFYING = -0.2  # the score of a rough alignment
_MOST_SURFELS = 4000


class Effort(NamedTuple):
    sites: int  # places that are looked at
    references: int  # points of each that vote
    aligned: int  # of each site's poses, those with the most votes
    verified: int  # of all, those that fit best


class Detector:
    """Points that stand out and have the model's colours are sites. Pairs of points there vote for poses, which are
    aligned by depth. The best are verified."""

    def __init__(self, model: ObjectModel, rng: np.random.Generator, furthest: float = math.inf) -> None:
        self.model, self._rng, self._furthest = model, rng, furthest
        confirmed = model.surfels[model.surfels["weight"] >= min(CONFIRMED, model.surfels["weight"].max())]
        confirmed = confirmed[rng.permutation(len(confirmed))[:_MOST_SURFELS]]
        self._table = PairTable(confirmed, model.box.diagonal, model.coloured)
        self._colours = _histogram(bins_of(confirmed["colour"].clip(0)[None], np.ones(3)))
        self._prior = np.linalg.inv(diagonal_covariance(model.box.diagonal, 0.5))

    def anywhere(self, frame: Frame, gains: np.ndarray, mask: np.ndarray | None, effort: Effort) -> list[Candidate]:
        """Distinct poses, the most present first. `mask` says where to look."""
        sites = self._sites(frame, gains, mask, effort.sites)
        return self._best(frame, gains, mask, sites, effort, _POSES_A_PLACE if mask is None else effort.verified)

    def around(self, frame: Frame, gains: np.ndarray, pose: np.ndarray, effort: Effort) -> list[Candidate]:
        """The same, for the surface that the model covers at `pose`: it finds the other ways to lie there."""
        surfels = self.model.surfels_for(pose)
        facing = surfels["point"][surfels["normal"] @ (pose[:3, 3] @ pose[:3, :3]) < 0]
        sites = transform(pose, self._rng.choice(facing, effort.sites)) if len(facing) else facing
        return self._best(frame, gains, None, sites, effort, effort.verified)

    def is_same(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Whether two poses are near each other, apart from any spin about an axis of symmetry."""
        axis = None if self.model.symmetry_axis is None else 1
        return self.gap(first, second) < _SAME_PLACE and bool(rotation_error(first, second, axis) < _SAME_ANGLE)

    def gap(self, first: np.ndarray, second: np.ndarray) -> float:
        """Between the middles of the box at two poses, in diagonals."""
        return float(np.linalg.norm((first - second) @ self.model.box.pose[:, 3])) / self.model.box.diagonal

    def _best(
        self,
        frame: Frame,
        gains: np.ndarray,
        mask: np.ndarray | None,
        sites: Iterable[np.ndarray],
        effort: Effort,
        most_a_place: int,
    ) -> list[Candidate]:
        rough = [one for site in sites for one in self._rough(frame, gains, mask, site, effort)]
        rough = sorted(rough, key=lambda one: -one[0])[: _GLANCES * effort.verified]
        rough = [(score + likeness(self.model, frame, gains, pose), pose) for score, pose in rough if score > 0]
        poses: list[np.ndarray] = []
        for score, pose in sorted(rough, key=lambda one: -one[0]):
            if score < _WORTH_VERIFYING or len(poses) == effort.verified:
                break
            near = [other for other in poses if self.gap(pose, other) < SAME_OBJECT]
            if len(near) < most_a_place and not any(self.is_same(pose, other) for other in near):
                poses.append(pose)
        candidates = [verified(self.model, frame, gains, pose) for pose in poses]
        return sorted(candidates, key=lambda one: -one.evidence.presence)

    def _sites(self, frame: Frame, gains: np.ndarray, mask: np.ndarray | None, count: int) -> Iterator[np.ndarray]:
        import cv2  # It is slow to import, and changes the environment.

        view, diagonal = view_of_frame(frame, _FRAME_CELLS), self.model.box.diagonal
        usable = (view.normals[..., 2] != 0) & (
            view.points[..., 2] < diagonal * frame.intrinsics[0, 0] / _FEWEST_PIXELS
        )
        usable &= view.points[..., 2] < self._furthest
        # A far object is as likely as a near one, but there is little hope of telling it.
        odds = _prominence(view, diagonal) / depth_noise(view.points[..., 2])
        if self.model.coloured:
            bins = bins_of(view.colours, 255 * gains)
            ratios = np.log((self._colours + 2e-4) / (_histogram(bins) + 2e-4)).clip(-2, 2)
            odds *= np.exp(cv2.blur(ratios.take(bins), (3, 3)))
        points, odds = view.points[usable], odds[usable].astype(float)
        odds *= 1 if mask is None else mask_at(mask, points, frame.intrinsics)
        for _ in range(count if odds.any() else 0):
            yield (site := points[np.searchsorted(total := odds.cumsum(), self._rng.random() * total[-1])])
            # The next site is rather somewhere else.
            odds[np.square(points - site).sum(axis=1) < (0.5 * diagonal) ** 2] *= 0.7

    def _rough(
        self, frame: Frame, gains: np.ndarray, mask: np.ndarray | None, site: np.ndarray, effort: Effort
    ) -> Iterator[tuple[float, np.ndarray]]:
        """Scores and poses that put the model's surface near the point `site`."""
        model, diagonal, sample = self.model, self.model.box.diagonal, self._table.sample
        view = view_of_ball(frame, site.astype(float), _SITE_RADIUS * diagonal, _SITE_CELLS, mask)
        view.colours[:] *= 255 * gains
        near = np.square(view.points - site).sum(axis=2) < (_SITE_RADIUS * diagonal) ** 2
        seen = thinned(surfels_of(view, near, np.eye(4)), SPACING * diagonal)
        references = np.flatnonzero(np.square(seen["point"] - site).sum(axis=1) < (_NEAR_SEED * diagonal) ** 2)
        if not len(references):
            return
        poses, votes = self._table.poses(seen, self._rng.permutation(references)[: effort.references])
        weights, reaches = np.ones(near.shape, np.float32), [reach * diagonal for reach in _REACHES]
        depth = DepthTerm(sample, view, weights, len(sample), model.registration.depth_samples)
        for pose in poses[np.argsort(-votes)[: effort.aligned]]:
            pose = register([depth], pose, reaches, PosePrior(pose, self._prior)).pose
            fit = measure_fit(sample, view, weights, pose, _TOLERANCE * diagonal)
            # A hollow model hides much of itself.
            score = fit.closeness / (1 - fit.hidden / 2) - 2 * fit.contradicted - model.coloured * fit.discoloured / 2
            yield score - continued_share(sample, view, pose, model.box) - coarseness(model, pose), pose


def _histogram(bins: np.ndarray) -> np.ndarray:
    """Blurred most along brightness, which other light changes most."""
    counts = np.bincount(bins.ravel(), minlength=math.prod(BINS)).reshape(BINS).astype(np.float32)
    return gaussian_filter(counts / bins.size, (1.5, 0.8, 0.8), truncate=2).ravel()


def _prominence(view: View, diagonal: float) -> np.ndarray:
    """From near 0 to 1: how far each cell lies before its surroundings, over the width that the object has there."""
    import cv2  # It is slow to import, and changes the environment.

    depth = view.points[..., 2]
    # Inverse depth is linear over a plane, so a table has no prominence.
    inverse_depth, seen = np.divide(1, depth, out=np.zeros_like(depth), where=depth > 0), (depth > 0).astype(np.float32)
    octaves = np.log2(diagonal * view.intrinsics[0, 0] * inverse_depth + 1).round().clip(2, 6)
    surroundings = np.zeros_like(depth)
    for octave in range(2, 7):
        window, chosen = (2**octave + 1,) * 2, octaves == octave
        surroundings[chosen] = (cv2.blur(seen, window) / cv2.blur(inverse_depth, window).clip(1e-6))[chosen]
    return ((surroundings - depth) / (_PROMINENT * diagonal)).clip(0.03, 1)
