"""Point clouds and triangle meshes as binary PLY files."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from geodtm.files import replacing

_TYPES = {"float": "<f4", "uchar": "u1"}
_FACE = np.dtype([("count", "u1"), ("vertices", "<i4", 3)])


def write_ply(path: Path, geometry: np.ndarray, colours: np.ndarray, faces: np.ndarray | None = None) -> None:
    """`geometry` holds points (N, 3), or points and normals (N, 6). `colours` (N, 3) run from 0 to 1."""
    properties = [("float", name) for name in ("x", "y", "z", "nx", "ny", "nz")[: geometry.shape[1]]]
    properties += [("uchar", name) for name in ("red", "green", "blue")]
    columns = [*geometry.T, *np.round(255 * colours.T.clip(0, 1))]
    body = np.rec.fromarrays(columns, dtype=[(name, _TYPES[kind]) for kind, name in properties]).tobytes()
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(geometry)}"]
    header += [f"property {kind} {name}" for kind, name in properties]
    if faces is not None:
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        body += np.rec.fromarrays([np.full(len(faces), 3), faces], dtype=_FACE).tobytes()
    with replacing(path) as partial:
        partial.write_bytes("\n".join([*header, "end_header\n"]).encode() + body)
