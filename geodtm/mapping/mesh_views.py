"""What a mesh shows from a viewpoint, in the forms that registration reads."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from geodtm.geometry.cameras import pinhole
from geodtm.geometry.poses import pose_from, transform, unit
from geodtm.mapping.keyframes import bearing
from geodtm.mapping.meshing import SURFEL_SPACING
from geodtm.mapping.surfels import CONFIRMED
from geodtm.mapping.window import CELLS
from geodtm.records import Frame
from geodtm.registration import SURFEL
from geodtm.registration.outline import CONTOUR_POINT
from geodtm.registration.texture import PATCH, find_patches, pyramid_of
from geodtm.synthetic.meshes import Mesh, Surface, face_normals, filtered
from geodtm.synthetic.render import Light, draw_depth, render
from geodtm.view import view_of_frame

_SIDE = 144  # pixels of a rendering
_NEAREST = 1.0  # diagonals from the camera to the middle; a nearer mesh is drawn from there
_UNLIT = Light(np.zeros(3), np.zeros(3), np.full(3, 1 / 0.85))  # gives the surface's own colours
_SURFEL_VIEWS, _SURFEL_SIDE = 20, 80
_SAME_SURFACE = 0.03  # diagonals
_SHARP, _SEEN_FACE = 0.6, 0.25  # cosines: between the faces at a crease, and between each and the line of sight
_TEXEL = 1 / 80  # diagonals, of a patch on a crease
_STEP = unit(np.tile(np.tanh(np.arange(-3.5, 4)), 8))
_TANGENT_PIXELS = 3  # on each side of a contour point


@dataclass(frozen=True)
class Drawing:
    """The depth (S, S) of a mesh that is centred on its origin, through a camera that looks at that."""

    pose: np.ndarray
    intrinsics: np.ndarray
    depth: np.ndarray  # 0 beside the mesh
    faces: np.ndarray  # which one each pixel shows
    diagonal: float

    def shows(self, points: np.ndarray) -> np.ndarray:
        """Which points (N, 3) of the mesh are not hidden by another part of it."""
        seen = transform(self.pose, points) @ self.intrinsics.T
        columns, rows = np.rint(seen[:, :2] / seen[:, 2:]).astype(int).clip(0, len(self.depth) - 1).T
        depth = self.depth[rows, columns]
        return (depth == 0) | (seen[:, 2] < depth + _SAME_SURFACE * self.diagonal)

    def contour(self, count: int) -> np.ndarray:
        """About `count` points, spread evenly along the silhouette and its holes."""
        import cv2  # It is slow to import, and changes the environment.

        loops, _ = cv2.findContours((self.depth > 0).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        step, taps = max(1, round(sum(map(len, loops)) / max(count, 1))), np.arange(-1, 2) * _TANGENT_PIXELS
        parts = [loop[(np.arange(0, len(loop), step)[:, None] + taps) % len(loop), 0] for loop in loops]
        before, pixels, after = np.concatenate([*parts, np.empty((0, 3, 2), int)]).transpose(1, 0, 2)
        tangents = after - before
        # Corners, tips and specks have no one normal.
        straight = np.square(tangents).sum(axis=1) >= (1.7 * _TANGENT_PIXELS) ** 2
        pixels, outwards = pixels[straight], unit(tangents[straight, ::-1] * (-1.0, 1.0))
        # The border lies half a step of the pixel grid beyond the last pixel.
        on_border = pixels + outwards * np.abs(outwards).max(axis=1, keepdims=True) / 2
        rays = _rays(on_border, self.intrinsics)
        normals = np.column_stack([outwards, -np.sum(outwards * rays[:, :2], axis=1)])
        contour, rotation = np.ones(len(pixels), CONTOUR_POINT), self.pose[:3, :3]
        contour["point"] = (rays * self.depth[pixels[:, 1], pixels[:, 0], None] - self.pose[:3, 3]) @ rotation
        contour["normal"], contour["sight"] = unit(normals) @ rotation, unit(rays) @ rotation
        return contour

    def creases(self, normals: np.ndarray, count: int) -> np.ndarray:
        """Patches on up to `count` points of sharp edges, given the faces' `normals` (F, 3).

        Light makes the two sides differ, but either may be the brighter, so each point has a patch for both cases.
        """
        here, hit = self.faces[:-1, :-1], self.depth[:-1, :-1] > 0
        changes = np.argwhere([hit & (here != other) for other in (self.faces[1:, :-1], self.faces[:-1, 1:])])
        pairs = np.stack(
            [changes[:, 1:], changes[:, 1:] + np.eye(2, dtype=int)[changes[:, 0]]]
        )  # of neighbouring pixels
        depths, sight = self.depth[pairs[..., 0], pairs[..., 1]], self.pose[2, :3]
        joined = np.abs(depths[0] - depths[1]) < _SAME_SURFACE * self.diagonal
        pairs, depths = pairs[:, joined], depths[:, joined]
        sides = normals[self.faces[pairs[..., 0], pairs[..., 1]]]
        cosines = sides @ sight
        sides *= np.sign(cosines)[..., None]
        sharp = np.flatnonzero((np.abs(cosines).min(axis=0) > _SEEN_FACE) & (sides.prod(axis=0).sum(axis=1) < _SHARP))
        chosen = sharp[np.linspace(0, len(sharp) - 1, min(count, len(sharp))).astype(int)]
        points = _rays(pairs[:, chosen, ::-1].mean(axis=0), self.intrinsics) * depths[:, chosen, None].mean(axis=0)
        patches, along = np.empty((2, len(chosen)), PATCH), unit(np.cross(*sides[:, chosen]))
        patches["point"], patches["sight"] = (points - self.pose[:3, 3]) @ self.pose[:3, :3], sight
        patches["across"], patches["down"] = _TEXEL * self.diagonal * np.stack([unit(np.cross(along, sight)), along])
        patches["texels"] = np.multiply.outer([1, -1], _STEP)[:, None]
        return patches.ravel()


def drawing_of(mesh: Mesh, diagonal: float, pose: np.ndarray) -> Drawing:
    """From the viewpoint that a camera has of the mesh at `pose`."""
    pose, intrinsics = _camera(bearing(pose), float(np.linalg.norm(pose[:3, 3])), diagonal, _SIDE)
    return Drawing(pose, intrinsics, *depth_of(mesh, pose, intrinsics, (_SIDE, _SIDE)), diagonal)


def depth_of(
    mesh: Mesh, pose: np.ndarray, intrinsics: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's depth, or 0 beside the mesh, and its face."""
    nearness, _, faces = draw_depth([(mesh, pose)], intrinsics, shape, 0)[:3]
    return np.divide(1, nearness, out=nearness, where=nearness > 0), faces


def patches_of(mesh: Mesh, pose: np.ndarray, side: int, count: int) -> np.ndarray:
    """The most distinct patches of the texture, when the mesh's diagonal spans `side` pixels."""
    import cv2  # It is slow to import, and changes the environment.

    pose, intrinsics = _camera(bearing(pose), float(np.linalg.norm(pose[:3, 3])), mesh.diagonal, side)
    drawn = render([(mesh, pose)], intrinsics, (side, side), _UNLIT, 0)
    frame = Frame(cv2.GaussianBlur(drawn.colour, (3, 3), 0.7).clip(0, 1), drawn.depth, intrinsics)
    view, pyramid = view_of_frame(frame, CELLS), pyramid_of(frame, np.array([(0, 0), (side, side)]), side)
    return find_patches(view.points[..., 2] > 0, view, pyramid, pose, count)


def surfels_on(mesh: Mesh) -> np.ndarray:
    """Evenly spread over what can be seen from outside. Normals face the viewer, however the faces are wound."""
    diagonal, normals = mesh.diagonal, unit(face_normals(Surface(mesh.vertices, mesh.faces)))
    blurred, parts, cosines = filtered(mesh, SURFEL_SPACING * diagonal / 4), [], []
    for sight in _spread_directions(_SURFEL_VIEWS):
        pose, intrinsics = _camera(sight, 3 * diagonal, diagonal, _SURFEL_SIDE)
        drawn = render([(blurred, pose)], intrinsics, (_SURFEL_SIDE, _SURFEL_SIDE), _UNLIT, 0)
        assert drawn.face is not None
        hit = drawn.depth > 0
        rays, part = _rays(np.argwhere(hit)[:, ::-1], intrinsics), np.zeros(hit.sum(), SURFEL)
        part["point"] = (rays * drawn.depth[hit, None] - pose[:3, 3]) @ pose[:3, :3]
        cosine = normals[drawn.face[hit]] @ sight
        part["normal"] = normals[drawn.face[hit]] * -np.sign(cosine[:, None])
        part["colour"], part["weight"] = drawn.colour[hit], CONFIRMED
        parts.append(part)
        cosines.append(np.abs(cosine))
    return thinned(np.concatenate(parts)[np.argsort(-np.concatenate(cosines))], SURFEL_SPACING * diagonal)


def thinned(surfels: np.ndarray, spacing: float) -> np.ndarray:
    """The first surfel in each cube of a grid, for each of the six directions that it may face."""
    normals = surfels["normal"]
    facing = np.concatenate([normals, -normals], axis=1).argmax(axis=1)
    cells = np.floor(surfels["point"] / spacing).astype(np.int64)
    return surfels[np.unique(cells @ (6 << 32, 6 << 16, 6) + facing, return_index=True)[1]]


def _spread_directions(count: int) -> np.ndarray:
    """Unit vectors (count, 3) on a Fibonacci spiral."""
    heights, angles = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    radii = np.sqrt(1 - heights**2)
    return np.stack([radii * np.cos(angles), radii * np.sin(angles), heights], axis=1)


def _camera(sight: np.ndarray, distance: float, diagonal: float, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The mesh's pose and the intrinsics, for a square image that just holds the ball round it."""
    (x, y, z), distance = sight.tolist(), max(distance, _NEAREST * diagonal)
    sign = 1.0 if z >= 0 else -1.0
    a = -1 / (sign + z)  # any two axes across the line of sight, after Duff et al. 2017
    rotation = [[1 + sign * x * x * a, sign * x * y * a, -sign * x], [x * y * a, sign + y * y * a, -y], [x, y, z]]
    focal, middle = (side - 4) * np.sqrt((distance / diagonal) ** 2 - 0.25), (side - 1) / 2
    return pose_from(rotation, [0, 0, distance]), pinhole(focal, focal, middle, middle)


def _rays(pixels: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    return np.column_stack([(pixels - intrinsics[:2, 2]) / intrinsics[0, 0], np.ones(len(pixels))])
