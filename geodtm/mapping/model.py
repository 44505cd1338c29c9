"""The model of one object."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from geodtm.geometry.boxes import Box
from geodtm.geometry.poses import transform
from geodtm.geometry.twists import diagonal_covariance, moved_by, twist_between
from geodtm.mapping.alignment import FINE, Alignment, align
from geodtm.mapping.box import refitted
from geodtm.mapping.keyframes import Features, Keyframe, bearing, free_depth
from geodtm.mapping.pose_graph import PoseGraph
from geodtm.mapping.segmentation import Labels, colour_samples, object_probability, prior_odds
from geodtm.mapping.settings import MappingSettings, RegistrationSettings
from geodtm.mapping.surfels import CONFIRMED, coverage, fuse, joined, move_with_keyframes, surfels_of
from geodtm.mapping.window import Window
from geodtm.records import Frame
from geodtm.registration import SURFEL, PosePrior
from geodtm.registration.colour import ColourStatistics
from geodtm.registration.outline import find_contour
from geodtm.registration.texture import find_patches

_FEWEST_CELLS = 30
_MARGINS = {False: 0.03, True: 0.1}  # box diagonals by which surface may lie outside a given box, or a fitted one
_JOINS = 0.85  # the object probability from which a cell becomes a surfel
_PARTNERS, _OVERLAP = 4, math.cos(math.radians(50))  # of a new keyframe
_WITNESSES = 6  # keyframes that are asked for empty space


class ObjectModel:
    """Surfels, keyframes, colour statistics and a box, in one frame that never moves.

    Attributes:
        surfels: records with a `point`, `normal`, `colour` and `weight`.
        keyframes: views about `keyframe_spacing_deg` apart. They hold the outline and texture that poses are tied to.
        latest: the outline and texture of the last frame that was learnt from.
        box: its pose in the model's frame, and its size.
    """

    def __init__(self, box: Box, mapping: MappingSettings, registration: RegistrationSettings) -> None:
        self.box, self.mapping, self.registration = box, mapping, registration
        self.surfels, self.colours = np.empty(0, SURFEL), ColourStatistics()
        self.keyframes: list[Keyframe] = []
        self.latest: Features | None = None
        self._graph, self._bearings = PoseGraph(), np.empty((0, 3))

    def surface(self) -> np.ndarray:
        """(M, 9): the surfels' points, normals, and colours from 0 to 1."""
        return np.hstack([self.surfels["point"], self.surfels["normal"], self.surfels["colour"].clip(0, 1)])

    def window(self, frame: Frame, pose: np.ndarray, gains: np.ndarray, mask: np.ndarray | None) -> Window:
        return Window.around(frame, transform(pose, self.box.pose[:3, 3]), self.box.diagonal, gains, self.colours, mask)

    def keyframes_for(self, pose: np.ndarray) -> list[Keyframe]:
        """The earliest keyframe with a similar viewpoint, which has drifted least, and the most similar of the rest."""
        cosines = self._bearings @ bearing(pose)
        similar = cosines >= min(math.cos(math.radians(1.5 * self.mapping.keyframe_spacing_deg)), cosines.max())
        earliest = int(similar.argmax())
        cosines[earliest] = -1
        return [self.keyframes[at] for at in [earliest, int(cosines.argmax())][: 1 + (cosines.max() > _OVERLAP)]]

    def align(self, window: Window, start: np.ndarray, prior: PosePrior, reaches: Sequence[float]) -> Alignment:
        views: list[Features] = [*self.keyframes_for(start)]
        if self.latest is not None and self.registration.latest and self.latest.pose is not self.keyframes[-1].pose:
            views.append(self.latest)
        return self._align(self.surfels, views, window, start, prior, reaches)

    def learn(
        self, window: Window, pose: np.ndarray, labels: Labels | None, covariance: np.ndarray | None = None
    ) -> np.ndarray:
        """Take in a view whose pose has this `covariance` against the nearest keyframe. Returns the refined pose."""
        view, covered = window.view, coverage(self.surfels, window.view, pose)
        probability = self.probability = self._segment(window, pose, labels, covered)
        mask = probability > 0.5
        area = int(np.count_nonzero(mask))
        if self.keyframes and area < _FEWEST_CELLS:
            return pose
        log_odds, diagonal = self.colours.against_all, self.box.diagonal
        contour = find_contour(
            mask, view, window.frame, log_odds, window.gains, pose, diagonal, self.mapping.contour_points
        )
        self.latest = Features(pose, contour, find_patches(mask, view, window.pyramid, pose, self.mapping.patches))
        if self._wants_keyframe(pose, area):
            own = surfels_of(view, mask, pose, weight=CONFIRMED)
            parts = own[:: 1 + len(own) // 500].copy(), area, free_depth(view.points[..., 2]), view.intrinsics
            self.latest = Keyframe(*vars(self.latest).values(), *parts)
            self._add_keyframe(self.latest, window, covariance)
            pose = self.latest.pose
        kept = fuse(self.surfels, view, probability, pose, self.mapping.max_surfel_weight)
        owner, first = int((self._bearings @ bearing(pose)).argmax()), not len(self.surfels)
        new = surfels_of(
            view, (probability > (0.5 if first else _JOINS)) & (covered == 0), pose, owner, CONFIRMED if first else 1.0
        )
        self.surfels = joined([kept, new[: self.mapping.max_surfels - len(kept)]])
        if self.latest is self.keyframes[-1] and self.box.fitted and not first:
            self.box = refitted(self.box, self.surfels, self._bearings)
        return pose

    def pin(self, window: Window, pose: np.ndarray, covariance: np.ndarray) -> None:
        """Take in a view whose pose is known, so that keyframes which have drifted are drawn back."""

    def _segment(self, window: Window, pose: np.ndarray, labels: Labels | None, covered: np.ndarray) -> np.ndarray:
        """Each cell's object probability. The colour statistics learn from it."""
        margin, first = _MARGINS[self.box.fitted and bool(self.keyframes)], not self.keyframes
        witnesses = self.keyframes[:: 1 + len(self.keyframes) // _WITNESSES]
        half_sides = self.box.size / 2 + margin * self.box.diagonal
        odds, outside = prior_odds(window.view, pose, pose @ self.box.pose, half_sides, labels, witnesses)
        rates = (1.0, 1.0) if first else (self.mapping.object_colour_rate, self.mapping.background_colour_rate)
        # On the first frame there are no statistics yet, so they and the mask are found in turn.
        for _ in range(3 if first else 1):
            colour_odds = self.colours.against_near.take(window.bins)
            probability = object_probability(odds, outside, colour_odds, covered, window.view.normals)
            self.colours.learn(window.bins, colour_samples(probability, odds, outside, 0.02), rates)
        return probability

    def _wants_keyframe(self, pose: np.ndarray, area: int) -> bool:
        """Whether this is a new viewpoint, or shows much more than the keyframes that are near it."""
        near = np.flatnonzero(
            self._bearings @ bearing(pose) > math.cos(math.radians(self.mapping.keyframe_spacing_deg))
        )
        return len(self.keyframes) < self.mapping.max_keyframes and all(
            area > 1.4 * self.keyframes[at].area for at in near
        )

    def _add_keyframe(self, keyframe: Keyframe, window: Window, covariance: np.ndarray | None) -> None:
        """Align earlier keyframes with the new one's view, then refine them all, and move the surfels with them."""
        new, cosines, pose = len(self.keyframes), self._bearings @ bearing(keyframe.pose), keyframe.pose
        self._graph.add_node()
        self.keyframes.append(keyframe)
        if covariance is not None:
            loose = np.linalg.inv(diagonal_covariance(0.1 * self.box.diagonal, 0.15))
            self._graph.add_edge(int(cosines.argmax()), new, np.zeros(6), np.linalg.inv(covariance))
            # The earliest come first, because they are what undoes drift.
            for old in np.flatnonzero(cosines > _OVERLAP)[:_PARTNERS].tolist():
                other = self.keyframes[old]
                found = self._align(other.surfels, [other], window, pose, PosePrior(pose, loose, 0.001), FINE)
                if found.quality > 0.5 and found.score > 0.3:
                    self._graph.add_edge(old, new, twist_between(pose, found.pose), found.registration.information)
            twists, keyframe.covariance = self._graph.optimise()
            motions = np.array([moved_by(np.eye(4), twist) for twist in twists])
            for one, motion in zip(self.keyframes, motions):
                one.correct(motion)
            move_with_keyframes(self.surfels, motions)
        self._bearings = np.array([bearing(one.pose) for one in self.keyframes])

    def _align(
        self,
        surfels: np.ndarray,
        views: Sequence[Features],
        window: Window,
        start: np.ndarray,
        prior: PosePrior,
        reaches: Sequence[float],
    ) -> Alignment:
        odds, diagonal = self.colours.against_all, self.box.diagonal
        return align(surfels, views, odds, window, start, prior, reaches, diagonal, self.registration)
