"""A folder of the user's own meshes, read with Open3D."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from geodtm.errors import InputError
from geodtm.optional import import_open3d
from geodtm.synthetic.meshes import Mesh, Surface, centred, painted
from geodtm.synthetic.textures import WHITE

SUFFIXES = (".obj", ".ply", ".stl", ".glb", ".gltf", ".off")
_TILE = 512


def list_meshes(folder: Path) -> list[Path]:
    found = sorted(path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES and path.name[0] != ".")
    if not found:
        raise InputError(f"{folder} holds no meshes. Give a folder with files ending in {', '.join(SUFFIXES)}.")
    return found


def meshes_of_split(paths: list[Path], split: str) -> list[Path]:
    """Every tenth mesh goes to `val`, and another tenth to `test`. Fewer than three meshes serve every split."""
    if len(paths) < 3:
        return paths
    owners = {1: "val", 2: "test"}
    return [path for index, path in enumerate(paths) if owners.get(index % 10, "train") == split]


@lru_cache(maxsize=64)
def load_mesh(path: Path, name: str) -> Mesh:
    """The mesh with its textures or vertex colours, centred on its box."""
    read = import_open3d("Reading meshes").io.read_triangle_mesh(str(path), enable_post_processing=True)
    vertices, faces = np.array(read.vertices), np.array(read.triangles)
    if len(faces) == 0 or not 0 < np.ptp(vertices, axis=0).max() < np.inf:
        raise InputError(f"{path} cannot be read as a triangle mesh. Export it again, or move it out of the folder.")
    uv, atlas = np.full((len(faces), 3, 2), 0.5), WHITE
    if read.has_triangle_uvs() and len(read.textures):
        # The materials' images are stacked into one. Open3D stores them bottom row first, as v runs.
        atlas = np.concatenate([_tile(image) for image in read.textures])
        uv = np.array(read.triangle_uvs).reshape(-1, 3, 2)
        uv -= np.floor(uv.mean(axis=1, keepdims=True))
        tiles = np.array(read.triangle_material_ids)[:, None] if read.has_triangle_material_ids() else 0
        uv[..., 1] = (tiles + uv[..., 1].clip(0, 0.999)) / len(read.textures)
    tint = np.array(read.vertex_colors)[faces] if read.has_vertex_colors() else 1
    return painted(name, centred(Surface(vertices, faces)), atlas, uv, tint)


def _tile(image: Any) -> np.ndarray:
    if image.is_empty():
        return np.ones((_TILE, _TILE, 3))
    return np.asarray(Image.fromarray(np.asarray(image)).convert("RGB").resize((_TILE, _TILE))) / 255
