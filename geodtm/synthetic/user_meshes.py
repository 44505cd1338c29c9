"""The user's own mesh files."""

from __future__ import annotations

import io
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from geodtm.errors import InputError
from geodtm.files import reading
from geodtm.geometry.poses import transform
from geodtm.synthetic.meshes import Mesh, TexturedSurface, centred, joined

SUFFIXES = (".obj", ".ply", ".stl", ".glb", ".gltf", ".off")
MAX_BYTES, MAX_TRIANGLES = 500_000_000, 5_000_000
_ATLAS_SIDE, _LEAST_TILE = 1024, 64  # pixels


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
    read = read_mesh(path)
    return replace(read, vertices=centred(read).vertices).painted(name)


def read_mesh(path: Path) -> TexturedSurface:
    """All triangles of a file, in its own frame and unit. A material's flat colour is seldom true, and is left out."""
    import trimesh  # it takes half a second

    # Its parsers raise whatever they run into.
    with reading(path, f"a triangle mesh ({', '.join(SUFFIXES)})", Exception):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB. Simplify the mesh.")
        kind, beside = path.suffix[1:].lower(), trimesh.resolvers.FilePathResolver(str(path))
        scene = trimesh.load_scene(_plain_text(path) if kind == "obj" else str(path), kind, beside, process=False)
        nodes = [(scene.geometry[name], pose) for pose, name in map(scene.graph.get, scene.graph.nodes_geometry)]
        nodes = [(part, pose) for part, pose in nodes if isinstance(part, trimesh.Trimesh) and len(part.faces)]
        if not 0 < (count := sum(len(part.faces) for part, _ in nodes)) <= MAX_TRIANGLES:
            raise ValueError(f"it holds {count:,} triangles, and the limits are 1 and {MAX_TRIANGLES:,}")
        mesh = _merged([_coloured(part, pose) for part, pose in nodes])
        check_mesh(mesh)
    return mesh


def check_mesh(mesh: TexturedSurface) -> None:
    """Raise a `ValueError` unless it is safe to draw."""
    if not (mesh.faces.size and mesh.faces.min() >= 0 and mesh.faces.max() < len(mesh.vertices)):
        raise ValueError("its faces name vertices that it does not hold")
    if not all(np.isfinite(values).all() for values in (mesh.vertices, mesh.uv, mesh.tint)):
        raise ValueError("its vertices hold NaN or infinity")
    if not mesh.image.size:
        raise ValueError("its texture is empty")
    if not np.ptp(mesh.bounds, axis=0).any():
        raise ValueError("all its vertices lie at one point")


def _plain_text(path: Path) -> io.BytesIO:
    """trimesh would silently skip a line that begins with a byte order mark or white space, and so shift the faces."""
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\t", " ")
    return io.BytesIO(re.sub("\n +", "\n", text).encode())


def _coloured(part: Any, pose: np.ndarray) -> TexturedSurface:
    visual, count = part.visual, len(part.vertices)
    uv, tint = np.full((count, 2), 0.5, np.float32), np.ones((count, 3), np.float32)
    material = getattr(visual, "material", None)
    image = getattr(material, "image", None) or getattr(material, "baseColorTexture", None)
    if image is not None and visual.uv is not None and len(visual.uv) == count:
        image, uv[:] = image.convert("RGB"), visual.uv[:, :2]
        image.thumbnail((_ATLAS_SIDE, _ATLAS_SIDE), Image.Resampling.BOX)
    else:
        image = Image.new("RGB", (1, 1), "white")
    if visual.kind == "vertex":
        tint[:] = visual.vertex_colors[:, :3] / np.float32(255)
    elif visual.kind == "face":
        tint[part.faces] = visual.face_colors[:, None, :3] / np.float32(255)
    vertices = transform(pose, np.asarray(part.vertices))
    return TexturedSurface(vertices, np.asarray(part.faces), uv, tint, np.asarray(image)[::-1].copy())


def _merged(parts: list[TexturedSurface]) -> TexturedSurface:
    """The parts' images are stacked into one, along v."""
    if len(parts) == 1:
        return parts[0]
    side = min(max(max(part.image.shape[:2]) for part in parts), max(_LEAST_TILE, int(_ATLAS_SIDE / len(parts) ** 0.5)))
    tiles = [np.asarray(Image.fromarray(part.image).resize((side, side), Image.Resampling.BOX)) for part in parts]
    uv, surface = np.concatenate([part.uv for part in parts]), joined(parts)
    tile = np.repeat(np.arange(len(parts)), [len(part.uv) for part in parts])
    wrapped = np.where(uv[:, 1] == 1, 1, uv[:, 1] % 1)
    uv[:, 1] = (tile + wrapped * (1 - 1 / side)) / len(parts)
    tint = np.concatenate([part.tint for part in parts])
    return TexturedSurface(surface.vertices, surface.faces, uv, tint, np.concatenate(tiles))
