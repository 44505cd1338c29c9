"""Textured triangle meshes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from geodtm.geometry.poses import transform, unit

_CREASE_COSINE = 0.85


@dataclass(frozen=True)
class Surface:
    vertices: np.ndarray  # (V, 3)
    faces: np.ndarray  # (F, 3)

    def moved(self, pose: np.ndarray) -> Surface:
        return replace(self, vertices=transform(pose, self.vertices))


@dataclass(frozen=True)
class TexturedSurface(Surface):
    """A mesh as files hold it, with a colour of tint × texture at each vertex. It is white if it has none."""

    uv: np.ndarray  # float32 (V, 2)
    tint: np.ndarray  # float32 (V, 3), from 0 to 1
    image: np.ndarray  # uint8 (H, W, 3), with its first row at v = 0

    @cached_property
    def bounds(self) -> np.ndarray:
        """(2, 3). Column by column is ten times as fast as along the first axis."""
        return np.array([(column.min(), column.max()) for column in self.vertices.T]).T

    @property
    def colours(self) -> np.ndarray:
        """(V, 3), from 0 to 1."""
        columns, rows = (self.uv % 1 * np.subtract(self.image.shape[1::-1], 1e-3)).astype(int).T
        return self.tint * self.image[rows, columns] / 255

    def painted(self, name: str) -> Mesh:
        return painted(name, self, self.image / np.float32(255), self.uv[self.faces], self.tint[self.faces])

    def simplified(self, spacing: float) -> TexturedSurface:
        """Vertex clustering: all vertices in a cube of this side move to their mean, and collapsed faces go."""
        cells = ((self.vertices - self.bounds[0]) / spacing).astype(np.int32)
        cell = np.ravel_multi_index(tuple(cells.T), (np.ptp(self.bounds, axis=0) / spacing).astype(int) + 1)
        a, b, c = cell[self.faces.T]
        used, faces = np.unique(self.faces[(a != b) & (b != c) & (c != a)], return_inverse=True)
        sums = np.stack([np.bincount(cell, part)[cell[used]] for part in self.vertices.T], axis=1)
        means = sums / np.bincount(cell)[cell[used], None]
        return TexturedSurface(means, faces.reshape(-1, 3), self.uv[used], self.tint[used], self.image)


@dataclass(frozen=True)
class Mesh:
    """A surface ready to draw, centred on its box.

    `corners` (F, 3, 8) holds each face corner's normal, texture coordinate and tint; its colour is tint × texture.
    """

    name: str
    vertices: np.ndarray
    faces: np.ndarray
    corners: np.ndarray
    texture: np.ndarray  # float32 (H, W, 3), from 0 to 1; it repeats
    gloss: float = 0.0
    symmetry_axis: int | None = None
    category: str | None = None
    shininess: int = 16  # the higher, the smaller the highlights
    bilinear: bool = False  # whether the texture is interpolated

    @property
    def size(self) -> np.ndarray:
        return np.ptp(self.vertices, axis=0)

    @property
    def diagonal(self) -> float:
        return float(np.linalg.norm(self.size))

    def with_diagonal(self, diagonal: float) -> Mesh:
        return replace(self, vertices=self.vertices * (diagonal / self.diagonal))


def sheet(grid: np.ndarray) -> Surface:
    """Triangles over a grid of points (rows, columns, 3) whose columns wrap round."""
    rows, columns = grid.shape[:2]
    here = np.arange(rows * columns).reshape(rows, columns)
    beside = np.roll(here, -1, axis=1)
    quads = np.stack([here[:-1], beside[:-1], beside[1:], here[1:]], axis=-1).reshape(-1, 4)
    return Surface(grid.reshape(-1, 3), np.concatenate([quads[:, [0, 1, 2]], quads[:, [0, 2, 3]]]))


def joined(parts: Sequence[Surface]) -> Surface:
    starts = np.cumsum([0, *(len(part.vertices) for part in parts)])
    faces = [part.faces + start for part, start in zip(parts, starts)]
    return Surface(np.concatenate([part.vertices for part in parts]), np.concatenate(faces))


def centred(surface: Surface) -> Surface:
    return replace(surface, vertices=surface.vertices - (surface.vertices.min(0) + surface.vertices.max(0)) / 2)


def face_normals(surface: Surface) -> np.ndarray:
    """(F, 3), as long as twice the face's area."""
    a, b, c = surface.vertices[surface.faces.T]
    return np.cross(b - a, c - a)


def surface_points(rng: np.random.Generator, mesh: Mesh, count: int) -> np.ndarray:
    """Points (count, 3) spread evenly over the mesh."""
    areas = np.linalg.norm(face_normals(Surface(mesh.vertices, mesh.faces)), axis=1)
    corners = mesh.vertices[mesh.faces[rng.choice(len(areas), count, p=areas / areas.sum())]]
    return np.einsum("nk,nkj->nj", rng.dirichlet(np.ones(3), count), corners)


def filtered(mesh: Mesh, pixel_size: float) -> Mesh:
    """With a texture that is interpolated, and whose detail is no finer than `pixel_size` on the surface."""
    rows, columns = mesh.texture.shape[:2]
    if rows * columns == 1:
        return mesh
    a, b = ((mesh.corners[:, k, 3:5] - mesh.corners[:, 0, 3:5]).T for k in (1, 2))
    texels = np.abs(a[0] * b[1] - a[1] * b[0]) * rows * columns
    areas = np.linalg.norm(face_normals(Surface(mesh.vertices, mesh.faces)), axis=1)[texels > 0]
    scale, texture = np.sqrt((areas.sum() + 1e-9) / (texels.sum() + 1e-9)) / pixel_size, mesh.texture
    if scale < 1:
        size = max(round(columns * scale), 2), max(round(rows * scale), 2)
        image = Image.fromarray(np.round(texture * 255).astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
        texture = np.asarray(image, np.float32) / 255
    return replace(mesh, texture=texture, bilinear=True)


def box_projection(surface: Surface, period: float) -> np.ndarray:
    """Texture coordinates (F, 3, 2): each face is projected along the axis that it faces most."""
    normals = face_normals(surface)
    axis = np.abs(normals).argmax(axis=1)
    side = 2 * axis + (np.take_along_axis(normals, axis[:, None], 1)[:, 0] > 0)
    across = np.array([[2, 1], [0, 2], [0, 1]])[axis]
    flat = np.take_along_axis(surface.vertices[surface.faces], across[:, None, :], axis=2)
    return flat / period + side[:, None, None] * np.array([0.37, 0.61])


def painted(name: str, surface: Surface, texture: np.ndarray, uv: np.ndarray, tint: np.ndarray | float = 1) -> Mesh:
    """A mesh with smooth normals except at creases. `uv` is (F, 3, 2), and `tint` broadcasts to (F, 3, 3)."""
    flat = face_normals(surface)
    summed = [np.bincount(surface.faces.ravel(), np.repeat(part, 3), len(surface.vertices)) for part in flat.T]
    smooth, flat = unit(np.stack(summed, axis=1))[surface.faces], unit(flat)[:, None]
    corners = np.empty((len(surface.faces), 3, 8), np.float32)
    corners[..., :3] = np.where(np.sum(smooth * flat, axis=2, keepdims=True) > _CREASE_COSINE, smooth, flat)
    corners[..., 3:5], corners[..., 5:] = uv, tint
    return Mesh(name, surface.vertices, surface.faces.astype(np.int64), corners, texture.astype(np.float32))
