"""The 3D models that come with a data set."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from geodtm.data.matrices import MAX_LIST_BYTES, read_matrix
from geodtm.files import reading

MESH_SUFFIXES = (".obj", ".ply", ".stl", ".glb", ".gltf", ".off")


class TrueModel(NamedTuple):
    """An object's true shape, in the data's own object frame."""

    name: str
    points: np.ndarray  # (N, 3) in metres, over which ADD is averaged
    mesh: Path | None = None
    mesh_scale: float | None = None  # metres per unit of `mesh`, if that is not 1


def read_points(path: Path) -> np.ndarray:
    """(N, 3): a mesh's vertices, or the rows of an `.xyz` file."""
    expected = "a mesh, or an .xyz file with a point on each line"
    with reading(path, expected, Exception):  # trimesh's parsers raise whatever they run into
        if path.suffix.lower() == ".xyz":
            points = read_matrix(path, expected, MAX_LIST_BYTES)[:, :3]
        elif path.suffix.lower() == ".obj":  # trimesh would repeat the vertices on a texture's seams
            with path.open("rb") as lines:
                points = np.array([line.split()[1:4] for line in lines if line.startswith((b"v ", b"v\t"))], float)
        else:
            import trimesh

            points = np.array(trimesh.load(str(path), process=False, skip_materials=True).vertices, float)  # type: ignore[attr-defined]
        if points.shape[1:] != (3,) or len(points) == 0 or not np.isfinite(points).all():
            raise ValueError("it holds no points of three finite numbers each")
    return points
