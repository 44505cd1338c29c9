"""A folder of the user's own meshes, read with Open3D."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from geodtm.errors import InputError
from geodtm.optional import import_open3d
from geodtm.synthetic.meshes import Mesh, Surface, centred, joined, painted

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
    """The mesh with its textures, vertex colours or material colours, centred on its box."""
    model = import_open3d("Reading meshes").io.read_triangle_model(str(path))
    parts = [part for part in model.meshes if len(part.mesh.triangles)]
    if not parts:
        raise InputError(f"{path} cannot be read as a triangle mesh. Export it again, or move it out of the folder.")
    materials = sorted({part.material_idx for part in parts})
    images = [model.materials[index].albedo_img for index in materials]
    surfaces, uvs, tints = [], [], []
    for part in parts:
        faces, tile = np.array(part.mesh.triangles), materials.index(part.material_idx)
        surfaces.append(Surface(np.array(part.mesh.vertices), faces))
        textured = images[tile] is not None and part.mesh.has_triangle_uvs()
        uv = np.array(part.mesh.triangle_uvs).reshape(-1, 3, 2) if textured else np.full((len(faces), 3, 2), 0.5)
        uv -= np.floor(uv.mean(axis=1, keepdims=True))
        # The materials' images are stacked into one, top row first.
        uvs.append(np.stack([uv[..., 0], (tile + (1 - uv[..., 1]).clip(0, 0.999)) / len(materials)], axis=-1))
        if part.mesh.has_vertex_colors():
            tints.append(np.array(part.mesh.vertex_colors)[faces])
        else:
            colour = 1 if textured else model.materials[part.material_idx].base_color[:3]
            tints.append(np.broadcast_to(colour, (len(faces), 3, 3)))
    atlas = np.concatenate([_tile(image) for image in images])
    mesh = painted(name, centred(joined(surfaces)), atlas, np.concatenate(uvs), np.concatenate(tints))
    if not 0 < mesh.diagonal < np.inf:
        raise InputError(f"{path} has no extent, or vertices that are not finite. Move it out of the folder.")
    return mesh


def _tile(image: object | None) -> np.ndarray:
    if image is None:
        return np.ones((_TILE, _TILE, 3))
    return np.asarray(Image.fromarray(np.asarray(image)).convert("RGB").resize((_TILE, _TILE))) / 255
