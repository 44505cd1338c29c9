"""The model of an object whose mesh is given."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from geodtm.errors import InputError
from geodtm.geometry.boxes import Box
from geodtm.geometry.poses import axis_from_y, inverse, pose_from, transform, unit
from geodtm.mapping.alignment import FINE, Alignment, align
from geodtm.mapping.keyframes import Features, Keyframe, bearing, free_depth
from geodtm.mapping.mesh_views import depth_of, drawing_of, patches_of, surfels_on
from geodtm.mapping.model import ObjectModel
from geodtm.mapping.segmentation import Labels, colour_samples, object_probability, prior_odds
from geodtm.mapping.settings import MappingSettings, RegistrationSettings
from geodtm.mapping.surfels import CONFIRMED
from geodtm.mapping.window import Window
from geodtm.registration import SURFEL, PosePrior
from geodtm.registration.colour import ColourStatistics
from geodtm.registration.outline import CONTOUR_POINT
from geodtm.registration.texture import PATCH, find_patches
from geodtm.synthetic.meshes import Mesh, Surface, TexturedSurface, face_normals
from geodtm.view import depth_noise

Seen = TypeVar("Seen", bound=Features)
_DIAGONALS_M = (0.005, 3.0)  # of a mesh that is in metres
_OUTLINE_DETAIL, _TEXTURE_DETAIL = (5_000, 1 / 64), (60_000, 1 / 160)  # from so many faces, cluster at such diagonals
_THINNEST = 0.01  # diagonals, of the box
_PLAIN = 0.005  # the deviation under which a mesh's colours are a default, and not the object's
_SAME_VIEW = math.cos(math.radians(2))
_KEPT_VIEWS = 8
_ON_SURFACE = 0.05  # diagonals, beside the sensor's noise
DEPTH_ERROR = 0.008  # of the distance: how far a consumer sensor's depth may be off over a whole object
_OFFSET_RATE = 0.3
_WELL_RESOLVED = 100  # times the sensor's noise: the diagonal from which depth counts in full
_OUTLINE_WORTH, _LEARNT_TEXTURE_WORTH = 5, 0.5  # against a learnt model's; learnt patches carry the errors of poses
_NO_TURN = np.diag([0, 0, 0, 1e7, 1e7, 1e7])  # information
_ACROSS_CREASE = np.array([-7, 0, 7])  # texels, as far as a patch is sought
_HIDDEN_POWER = 3  # of the visible share of the outline, in the information
_OCCLUDER_MEMORY = 15  # views
_PATCH_SIDES = (64, 256)  # pixels that the diagonal may span when the texture is drawn
_FEWEST_CELLS = 30
_NO_CONTOUR, _NO_PATCHES, _NO_SURFELS = (np.empty(0, kind) for kind in (CONTOUR_POINT, PATCH, SURFEL))


def in_metres(mesh: TexturedSurface, scale: float | None, name: str | Path) -> TexturedSurface:
    if scale is not None and not (isinstance(scale, (int, float, np.number)) and 0 < scale < math.inf):
        raise InputError(f"The model's scale must be a positive number of metres for each unit, but is {scale!r}.")
    extent = float(np.linalg.norm(np.ptp(mesh.bounds, axis=0)))
    if not _DIAGONALS_M[0] <= (diagonal := extent * (scale or 1)) <= _DIAGONALS_M[1]:
        cause = "probably in millimetres" if scale is None and diagonal > 1 else "not in metres"
        raise InputError(
            f"{name} is {diagonal:.4g} across{'' if scale is None else ' at that scale'}, so it is {cause}: an object "
            f"must measure {_DIAGONALS_M[0]:g} to {_DIAGONALS_M[1]:g} m. Give the metres in one unit as model_scale "
            "(--model-scale): 0.001 for millimetres, 0.01 for centimetres."
        )
    return mesh if scale is None else replace(mesh, vertices=mesh.vertices * scale)


def cells_of(window: Window, pose: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns (...) of the model's points (..., 3), held within the window."""
    seen = transform(pose, points) @ window.view.intrinsics.T
    cells = np.rint(seen[..., :2] / seen[..., 2:].clip(1e-3)).clip(0, len(window.bins) - 1).astype(int)
    return cells[..., 1], cells[..., 0]


@dataclass(eq=False)
class _View:
    sight: np.ndarray
    distance: float
    outline: Keyframe
    visible: np.ndarray  # indices of surfels


class MeshModel(ObjectModel):
    """Its shape is the mesh's and never changes. Its outline and creases are drawn afresh for each viewpoint.

    It learns the colours of its surfels, and keyframes that hold texture alone.

    Attributes:
        given: the mesh, in the object's frame.
    """

    def __init__(
        self,
        given: TexturedSurface,
        symmetry_axis: int | None,
        mapping: MappingSettings,
        registration: RegistrationSettings,
    ) -> None:
        (low, high), upright = given.bounds, axis_from_y(symmetry_axis)
        size = np.maximum(high - low, _THINNEST * np.linalg.norm(high - low)) @ upright[:3, :3]
        super().__init__(Box(np.eye(4), size, False, True), mapping, registration)
        self.given, self.symmetry_axis = given, symmetry_axis
        self.object_from_model = pose_from(translation=(low + high) / 2) @ upright
        fine = self._simplified(given, *_TEXTURE_DETAIL)
        self._fine, self._coarse = self._drawable(fine), self._drawable(self._simplified(fine, *_OUTLINE_DETAIL))
        self._normals = unit(face_normals(Surface(self._coarse.vertices, self._coarse.faces)))
        self.surfels = surfels_on(self._fine)
        if len(self.surfels) < _FEWEST_CELLS:
            raise InputError("The mesh has next to no surface: its triangles are specks or lines. Export it again.")
        self.coloured = self._textured = bool(self.surfels["colour"].std(axis=0).max() > _PLAIN)
        self._depth_offset = 0.0  # metres by which the sensor puts the surface behind the mesh
        self._occluded = np.zeros(self.colours.occluding.shape, int)
        self._views: list[_View] = []
        self._textures: list[Features] = []

    def mesh(self) -> TexturedSurface:
        return self.given

    def keyframes_for(self, pose: np.ndarray) -> list[Keyframe]:
        """The mesh's outline from this viewpoint, with what the network stored of a keyframe near it."""
        outline, near = self._view(pose).outline, self._near(self.keyframes, pose, 1.5)
        return [replace(outline, encoded=near.encoded) if near else outline]

    def surfels_for(self, pose: np.ndarray) -> np.ndarray:
        return self.surfels[self._view(pose).visible]

    def depth_in(self, window: Window, pose: np.ndarray) -> np.ndarray:
        """(H, W): the mesh's depth in the window's cells, and 0 beside it."""
        return depth_of(self._coarse, pose, window.view.intrinsics, window.bins.shape)[0]

    def align(self, window: Window, start: np.ndarray, prior: PosePrior, reaches: Sequence[float]) -> Alignment:
        """Stereo depth rounds a small object off and tilts it by tens of degrees, but still tells where it is.

        Such an object is first moved without turning. Then it is turned at that distance, with little heed of depth.
        """
        noise = depth_noise(start[2, 3])
        if (resolved := self.box.diagonal / (_WELL_RESOLVED * noise)) >= 1:
            found = self._align(window, start, prior, reaches, 1.0)
            same_outline = bearing(found.pose) @ self._view(start).sight > _SAME_VIEW
            return found if same_outline else self._align(window, found.pose, prior, FINE[1:], 1.0)
        unturned = prior._replace(pose=start, information=prior.information + _NO_TURN)
        moved = self._align(window, start, unturned, reaches, resolved)
        sight, ray, distance, expected = (
            bearing(moved.pose),
            unit(moved.pose[:3, 3]),
            np.zeros((6, 6)),
            prior.pose.copy(),
        )
        distance[:3, :3] = moved.fit.matched * np.outer(sight, sight) / noise**2
        expected[:3, 3] += ray * (ray @ (moved.pose - expected)[:3, 3])
        held = prior._replace(pose=expected, information=prior.information + distance)
        found = self._align(window, moved.pose, held, FINE, resolved**3)
        # What is left of a hidden outline is easily confused with the occluder's, and depth cannot check it.
        found.registration.hessians[:] *= min(max(found.sought[1], 0.3), 1.0) ** _HIDDEN_POWER
        # The distance was measured, so it counts as the frame's information.
        found.registration.hessians[0, :6, :6] += distance
        found.registration.prior_information = prior.information
        return found

    def learn(
        self,
        window: Window,
        pose: np.ndarray,
        labels: Labels | None,
        covariance: np.ndarray | None = None,
        known: bool = False,
    ) -> None:
        rates = self.mapping.object_colour_rate, self.mapping.background_colour_rate
        mask, view = self._segmented(window, pose, labels, rates) > 0.5, window.view
        if (area := int(np.count_nonzero(mask))) < _FEWEST_CELLS:
            return
        self._paint(window, pose, mask)
        # What lies on the object squeezes the outline, and once it has, it no longer shows as an occluder.
        self._occluded = np.where(self.colours.occluding, _OCCLUDER_MEMORY, self._occluded - 1)
        self.colours.occluding = self.colours.occluding | (self._occluded > 0)
        patches = find_patches(mask, view, window.pyramid, pose, self.mapping.patches)
        self.latest = Features(pose, _NO_CONTOUR, patches)
        if len(self.keyframes) < self.mapping.max_keyframes and self._is_novel(pose, area):
            free = free_depth(view.points[..., 2])
            self.latest = Keyframe(pose, _NO_CONTOUR, patches, _NO_SURFELS, area, free, view.intrinsics)
            self.restore([*self.keyframes, self.latest])

    def learn_colours(self, window: Window, pose: np.ndarray) -> None:
        self.colours = ColourStatistics()
        for _ in range(2):
            probability = self._segmented(window, pose, None, (1.0, 1.0))
        self._paint(window, pose, probability > 0.5)

    def _align(
        self, window: Window, start: np.ndarray, prior: PosePrior, reaches: Sequence[float], depth_share: float
    ) -> Alignment:
        learnt = dict.fromkeys([self._near(self.keyframes, start, 1.5), self.latest])
        views: list[Features] = [self._uncovered(window, start), *(view for view in learnt if view is not None)]
        if self._textured:
            views.append(self._texture(window, start))
        surfels = self.surfels_for(start)
        surfels["point"] += self._depth_offset * bearing(start)
        how = window, start, prior, reaches, self._settings(start[2, 3], depth_share)
        return align(surfels, views, self.colours, self.box, *how)

    def _uncovered(self, window: Window, pose: np.ndarray) -> Features:
        """The outline, and the creases with the object's colours all round. An occluder's edge would pass for one."""
        outline = self._view(pose).outline
        creases = outline.patches
        around = creases["point"] + _ACROSS_CREASE[:, None, None] * creases["across"]
        own = self.colours.against_all.take(window.bins[cells_of(window, pose, around)]) > 0
        return Features(outline.pose, outline.contour, creases[own.all(axis=0)])

    def _settings(self, depth: float, depth_share: float) -> RegistrationSettings:
        """A learnt surface shares the sensor's distortions, and a mesh does not. Its outline, though, is exact."""
        usual, diagonal = self.registration, self.box.diagonal
        changes = {
            "depth_samples": usual.depth_samples * depth_share,
            "outline_samples": usual.outline_samples * _OUTLINE_WORTH,
            "texture_samples": usual.texture_samples * (1 if self._textured else _LEARNT_TEXTURE_WORTH),
            "tolerance_diagonals": usual.tolerance_diagonals + DEPTH_ERROR * abs(depth) / diagonal,
        }
        return usual.model_copy(update=changes)

    def _segmented(
        self, window: Window, pose: np.ndarray, labels: Labels | None, rates: tuple[float, float]
    ) -> np.ndarray:
        """Each cell's object probability. Only what lies on the mesh can be the object. The histograms learn."""
        import cv2  # It is slow to import, and changes the environment.

        view, diagonal = window.view, self.box.diagonal
        depth, drawn = view.points[..., 2], self.depth_in(window, pose)
        odds, outside = prior_odds(window, pose, pose, self.box.size / 2 + _ON_SURFACE * diagonal, labels, [])
        within, nearer = drawn > 0, (drawn - depth) / (_ON_SURFACE * diagonal + 3 * depth_noise(drawn))
        on_mesh, hiding = within & (np.abs(nearer) < 1), within & (nearer >= 1) & (depth > 0)
        if on_mesh.any():
            offset, limit = float(np.median((depth - drawn)[on_mesh])), DEPTH_ERROR * pose[2, 3]
            self._depth_offset += _OFFSET_RATE * (min(max(offset, -limit), limit) - self._depth_offset)
        # A cell of the box that is clear of the silhouette is near the object, but no part of it.
        clear = cv2.dilate(within.view(np.uint8), np.ones((3, 3), np.uint8)) == 0
        outside = np.where(clear | hiding, np.maximum(outside, 0.1), np.where(on_mesh, 0, 0.01)).astype(np.float32)
        covered = np.where(hiding, -1, CONFIRMED * on_mesh).astype(np.float32)
        probability = object_probability(
            odds, outside, self.colours.against_near.take(window.bins), covered, view.normals
        )
        self.colours.learn(window.bins, colour_samples(probability, odds, outside, covered), rates)
        return probability

    def _paint(self, window: Window, pose: np.ndarray, mask: np.ndarray) -> None:
        """Average the view's colours into the surfels. Without colours of their own, unseen ones take the mean."""
        view, surfels, visible = window.view, self.surfels, self._view(pose).visible
        rows, columns = cells_of(window, pose, surfels["point"][visible])
        own = mask[rows, columns]
        if not own.any():
            return
        at, colours = visible[own], view.colours[rows[own], columns[own]]
        if not self._textured:
            surfels["colour"][surfels["weight"] == CONFIRMED], self.coloured = colours.mean(axis=0), True
        views = surfels["weight"][at] - CONFIRMED + 1
        surfels["colour"][at] += (colours - surfels["colour"][at]) / (views[:, None] + self._textured)
        surfels["weight"][at] = CONFIRMED + np.minimum(views, self.mapping.max_surfel_weight)

    def _view(self, pose: np.ndarray) -> _View:
        sight, distance = bearing(pose), math.hypot(*pose[:3, 3])
        for view in reversed(self._views):
            if view.sight @ sight > _SAME_VIEW and abs(distance - view.distance) < 0.1 * distance:
                return view
        drawing, points = drawing_of(self._coarse, self.box.diagonal, pose), self.surfels["point"]
        facing = np.flatnonzero(np.sum(self.surfels["normal"] * (points + distance * sight), axis=1) < 0)
        creases = _NO_PATCHES if self._textured else drawing.creases(self._normals, self.mapping.patches // 2)
        contour, free = drawing.contour(2 * self.mapping.contour_points), np.zeros((1, 1), np.float32)
        outline = Keyframe(pose, contour, creases, _NO_SURFELS, 0, free, drawing.intrinsics)
        self._views = [
            *self._views[-_KEPT_VIEWS:],
            _View(sight, distance, outline, facing[drawing.shows(points[facing])]),
        ]
        return self._views[-1]

    def _texture(self, window: Window, pose: np.ndarray) -> Features:
        """Patches of the mesh's own texture, as fine as the camera shows it."""
        if (near := self._near(self._textures, pose, 1)) is None:
            side = window.pyramid.intrinsics[0, 0] * self.box.diagonal / max(pose[2, 3], self.box.diagonal)
            patches = patches_of(self._fine, pose, int(np.clip(side, *_PATCH_SIDES)), self.mapping.patches)
            self._textures = [*self._textures[-_KEPT_VIEWS:], near := Features(pose, _NO_CONTOUR, patches)]
        return near

    def _near(self, views: Sequence[Seen], pose: np.ndarray, spacings: float) -> Seen | None:
        sight, least = bearing(pose), math.cos(spacings * math.radians(self.mapping.keyframe_spacing_deg))
        return next((view for view in views if bearing(view.pose) @ sight > least), None)

    def _simplified(self, mesh: TexturedSurface, faces: int, spacing: float) -> TexturedSurface:
        return mesh.simplified(spacing * self.box.diagonal) if len(mesh.faces) > faces else mesh

    def _drawable(self, mesh: TexturedSurface) -> Mesh:
        return replace(mesh, vertices=transform(inverse(self.object_from_model), mesh.vertices)).painted("")
