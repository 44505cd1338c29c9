"""Matrices in text files: a row to a line."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from geodtm.errors import InputError
from geodtm.files import reading, replacing
from geodtm.geometry.cameras import as_intrinsics
from geodtm.geometry.poses import as_rigid

_MAX_BYTES = 65536
_SEPARATORS = str.maketrans(",;[]\"'", "      ")


def read_matrix(path: Path, expected: str) -> np.ndarray:
    """Numbers separated by spaces, tabs, commas or semicolons. Brackets, blank lines and # comments are skipped."""
    with reading(path, expected):
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES} bytes")
        text = path.read_text(encoding="utf-8-sig").replace("\N{MINUS SIGN}", "-")
        lines = [line.partition("#")[0].translate(_SEPARATORS).split() for line in text.splitlines()]
        rows = [[float(word) for word in line] for line in lines if line]
    if len({len(row) for row in rows}) != 1:
        raise InputError(
            f"{path} has rows of {[len(row) for row in rows]} numbers. It should be {expected}, with decimal points."
        )
    return np.array(rows)


def read_intrinsics(path: Path) -> np.ndarray:
    return as_intrinsics(str(path), read_matrix(path, "a 3×3 camera matrix in UTF-8 text"))


def read_pose(path: Path) -> np.ndarray:
    return as_rigid(str(path), read_matrix(path, "a 4×4 camera_from_object matrix in UTF-8 text"))


def write_matrix(path: Path, matrix: np.ndarray) -> None:
    with replacing(path) as partial:
        np.savetxt(partial, matrix, fmt="%.9f")
