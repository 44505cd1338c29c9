"""The model of one object."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from geodtm.geometry.boxes import Box
from geodtm.geometry.poses import transform
from geodtm.geometry.twists import diagonal_covariance, moved_by, twist_between
from geodtm.mapping.alignment import FINE, WIDE, Alignment, align
from geodtm.mapping.box import refitted
from geodtm.mapping.keyframes import Features, Keyframe, bearing, free_depth
from geodtm.mapping.meshing import ColouredSurface, fused_mesh
from geodtm.mapping.pose_graph import PoseGraph
from geodtm.mapping.segmentation import Labels, colour_samples, object_probability, prior_odds
from geodtm.mapping.settings import MappingSettings, RegistrationSettings
from geodtm.mapping.snapshot import snapshot_of
from geodtm.mapping.surfels import CONFIRMED, coverage, fuse, joined, move_with_keyframes, surfels_of
from geodtm.mapping.window import CELLS, RADIUS, Window
from geodtm.records import Frame
from geodtm.registration import SURFEL, PosePrior
from geodtm.registration.colour import ColourStatistics
from geodtm.registration.outline import find_contour
from geodtm.registration.texture import find_patches
from geodtm.synthetic.meshes import TexturedSurface
from geodtm.view import view_of_ball

_FEWEST_CELLS = 30  # of the object, for a view to be learnt from
_GIVEN_MARGIN = 0.03  # box diagonals by which surface may lie outside the user's box
_FITTED_MARGIN = 0.1  # the same for a fitted box, which grows through it
_JOINS = 0.85  # the object probability from which a cell becomes a surfel
_WITNESSES = 6  # keyframes that are asked for empty space
_MUCH_MORE = 1.4  # times the area
_KEYFRAME_SURFELS = 500
_OVERLAP = math.cos(math.radians(50))  # between viewpoints that share enough to be aligned
_PARTNERS = 6  # earlier keyframes with which a new one is aligned
_EDGE_QUALITY, _EDGE_SCORE = 0.5, 0.3  # that such an alignment needs to enter the pose graph


class ObjectModel:
    """Surfels, keyframes, colour statistics and a box, in one frame that never moves.

    Attributes:
        surfels: records with a `point`, `normal`, `colour` and `weight`.
        keyframes: views about `keyframe_spacing_deg` apart. They hold the outline and texture that poses are tied to.
        latest: the outline and texture of the last frame that was learnt from.
        box: its pose in the model's frame, and its size.
        object_from_model: where that frame lies in the object's, in which the user is given poses.
        symmetry_axis: the user's; in the model's frame it is y.
        coloured: whether the surfels' colours are known.
    """

    def __init__(self, box: Box, mapping: MappingSettings, registration: RegistrationSettings) -> None:
        self.box, self.mapping, self.registration = box, mapping, registration
        self.surfels, self.colours = np.empty(0, SURFEL), ColourStatistics()
        self.keyframes: list[Keyframe] = []
        self.latest: Features | None = None
        self.graph, self._bearings = PoseGraph(), np.empty((0, 3))
        self.object_from_model, self.coloured = np.eye(4), True
        self.symmetry_axis: int | None = None

    def save(self, path: str | Path) -> None:
        """Write a `geodtm-object` file, from which a later track can start in the same object frame."""
        from geodtm.mapping.storage import save_model

        save_model(self, Path(path))

    @staticmethod
    def load(path: str | Path, scale: float | None = None) -> ObjectModel:
        """From a saved object, or from a mesh, whose coordinates times `scale` are metres."""
        from geodtm.mapping.storage import load_model

        return load_model(Path(path), scale)

    def mesh(self) -> ColouredSurface | TexturedSurface | None:
        """`vertices` in the object's frame, `faces` and vertex `colours`; None if too little has been seen."""
        fused = fused_mesh(self)
        return fused and replace(fused, vertices=transform(self.object_from_model, fused.vertices))

    def restore(self, keyframes: list[Keyframe]) -> None:
        """Take the keyframes of a saved model."""
        self.keyframes, self._bearings = keyframes, np.reshape([bearing(one.pose) for one in keyframes], (-1, 3))

    def surface(self) -> np.ndarray:
        """(M, 9): the surfels' points, normals, and colours from 0 to 1."""
        return np.hstack([self.surfels["point"], self.surfels["normal"], self.surfels["colour"].clip(0, 1)])

    def window(
        self, frame: Frame, gains: np.ndarray, mask: np.ndarray | None, pose: np.ndarray, cells: int = CELLS
    ) -> Window:
        view = view_of_ball(frame, transform(pose, self.box.pose[:3, 3]), RADIUS * self.box.diagonal, cells, mask)
        return Window(frame, view, gains, self.colours, mask is not None)

    def keyframes_for(self, pose: np.ndarray) -> list[Keyframe]:
        """The earliest keyframe with a similar viewpoint, which has drifted least, and the most similar of the rest."""
        cosines = self._bearings @ bearing(pose)
        similar = min(math.cos(1.5 * math.radians(self.mapping.keyframe_spacing_deg)), cosines.max())
        earliest = int((cosines >= similar).argmax())
        cosines[earliest] = -1
        return [self.keyframes[at] for at in [earliest, int(cosines.argmax())][: 1 + (cosines.max() > _OVERLAP)]]

    def surfels_for(self, pose: np.ndarray) -> np.ndarray:
        """The surfels that may be in sight at `pose`."""
        return self.surfels

    def align(self, window: Window, start: np.ndarray, prior: PosePrior, reaches: Sequence[float]) -> Alignment:
        views = [view for view in dict.fromkeys([*self.keyframes_for(start), self.latest]) if view is not None]
        return align(self.surfels, views, self.colours, self.box, window, start, prior, reaches, self.registration)

    def learn(
        self,
        window: Window,
        pose: np.ndarray,
        labels: Labels | None,
        covariance: np.ndarray | None = None,
        known: bool = False,
    ) -> None:
        """Take in a view. Its pose has this `covariance` against the nearest keyframe, or if `known`, the first."""
        view, first, covered = window.view, not self.keyframes, coverage(self.surfels, window.view, pose)
        probability = self._segment(window, pose, labels, covered)
        mask, settings = probability > 0.5, self.mapping
        area = int(np.count_nonzero(mask))
        if area < _FEWEST_CELLS and not first:
            return
        images = mask, view, window.frame, self.colours, window.gains
        contour = find_contour(*images, pose, self.box.diagonal, settings.contour_points)
        patches = find_patches(mask, view, window.pyramid, pose, settings.patches)
        self.latest = Features(pose, contour, patches)
        if is_keyframe := len(self.keyframes) < settings.max_keyframes and (known or self._is_novel(pose, area)):
            own = surfels_of(view, mask, pose, weight=CONFIRMED)
            own, free = own[:: 1 + len(own) // _KEYFRAME_SURFELS].copy(), free_depth(view.points[..., 2])
            snapshot = snapshot_of(window, probability)
            self.latest = Keyframe(pose, contour, patches, own, area, free, view.intrinsics, snapshot)
            self._add_keyframe(self.latest, window, covariance, known)
            pose = self.latest.pose
        kept = fuse(self.surfels, view, probability, pose, settings.max_surfel_weight)
        owner = int((self._bearings @ bearing(pose)).argmax())
        joining, weight = (mask, CONFIRMED) if first else ((probability > _JOINS) & (covered <= 0), 1.0)
        new = surfels_of(view, joining, pose, owner, weight)
        self.surfels = joined([kept, new[: max(0, settings.max_surfels - len(kept))]])
        if is_keyframe and self.box.fitted and not first:
            self.box = refitted(self.box, self.surfels, self._bearings)

    def learn_colours(self, window: Window, pose: np.ndarray) -> None:
        """Replace the colour statistics by this view's, as the object has been found in other surroundings."""
        covered = coverage(self.surfels, window.view, pose)
        known = Labels(window.view.points[::3, ::3].reshape(-1, 3), 0.3 + 0.65 * (covered[::3, ::3].ravel() > 0))
        self.colours = ColourStatistics()
        self._segment(window, pose, known, covered, afresh=True)

    def _segment(
        self, window: Window, pose: np.ndarray, labels: Labels | None, covered: np.ndarray, afresh: bool = False
    ) -> np.ndarray:
        """Each cell's object probability. The colour statistics learn from it."""
        first, witnesses = afresh or not self.keyframes, self.keyframes[:: 1 + len(self.keyframes) // _WITNESSES]
        margin = _FITTED_MARGIN if self.box.fitted and not first else _GIVEN_MARGIN
        half_sides = self.box.size / 2 + margin * self.box.diagonal
        odds, outside = prior_odds(window, pose, pose @ self.box.pose, half_sides, labels, witnesses)
        rates = (1.0, 1.0) if first else (self.mapping.object_colour_rate, self.mapping.background_colour_rate)
        # On the first frame there are no statistics yet, so they and the mask are found in turn.
        for _ in range(3 if first else 1):
            colour_odds = self.colours.against_near.take(window.bins)
            probability = object_probability(odds, outside, colour_odds, covered, window.view.normals)
            self.colours.learn(window.bins, colour_samples(probability, odds, outside, covered), rates)
        return probability

    def _is_novel(self, pose: np.ndarray, area: int) -> bool:
        """Whether this is a new viewpoint, or shows much more than the keyframes that are near it."""
        near = self._bearings @ bearing(pose) > math.cos(math.radians(self.mapping.keyframe_spacing_deg))
        return all(area > _MUCH_MORE * self.keyframes[at].area for at in np.flatnonzero(near))

    def _add_keyframe(self, keyframe: Keyframe, window: Window, covariance: np.ndarray | None, known: bool) -> None:
        """Align earlier keyframes with the new one's view, then refine them all, and move the surfels with them."""
        new, cosines, pose = len(self.keyframes), self._bearings @ bearing(keyframe.pose), keyframe.pose
        self.graph.add_node()
        self.keyframes.append(keyframe)
        if covariance is not None:
            self.graph.add_edge(0 if known else int(cosines.argmax()), new, np.zeros(6), np.linalg.inv(covariance))
            loose = np.linalg.inv(diagonal_covariance(0.1 * self.box.diagonal, 0.15))
            shift = self.registration.colour_shift_pixels * pose[2, 3] / window.frame.intrinsics[0, 0]
            how = window, pose, PosePrior(pose, loose, shift), WIDE if known else FINE, self.registration
            # The earliest come first, because they are what undoes drift.
            for old in np.flatnonzero(cosines > _OVERLAP)[:_PARTNERS].tolist():
                found = align(self.keyframes[old].surfels, [self.keyframes[old]], self.colours, self.box, *how)
                if found.quality > _EDGE_QUALITY and found.score > _EDGE_SCORE:
                    self.graph.add_edge(old, new, twist_between(pose, found.pose), found.registration.information)
            twists, keyframe.covariance = self.graph.optimise()
            motions = np.array([moved_by(np.eye(4), twist) for twist in twists])
            for one, motion in zip(self.keyframes, motions):
                one.correct(motion)
            move_with_keyframes(self.surfels, motions)
        self._bearings = np.array([bearing(one.pose) for one in self.keyframes])
