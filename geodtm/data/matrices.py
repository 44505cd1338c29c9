"""Matrices in text files: a row to a line."""

from __future__ import annotations

import json
import re
from pathlib import Path

import numpy as np

from geodtm.errors import InputError
from geodtm.files import reading, replacing
from geodtm.geometry.cameras import as_intrinsics
from geodtm.geometry.poses import as_rigid

_MAX_BYTES = 65536
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")


def read_matrix(path: Path, expected: str, max_bytes: int = _MAX_BYTES) -> np.ndarray:
    """Numbers separated by spaces, tabs, commas or semicolons. Brackets, blank lines and # comments are skipped."""
    with reading(path, expected):
        if path.stat().st_size > max_bytes:
            raise ValueError(f"it is larger than {max_bytes} bytes")
        text = re.sub(r"#.*|[\[\"]", " ", path.read_text(encoding="utf-8-sig").replace("\N{MINUS SIGN}", "-"))
        # Spreadsheets that part their cells with semicolons or tabs may write decimal commas.
        if re.search(r"[;\t]", text) and all(map(_DECIMAL_COMMA.fullmatch, text.replace(";", " ").split())):
            text = text.replace(",", ".")
        lines = [re.sub("[,;]", " ", line).split() for line in text.replace("]", "\n").splitlines()]
        rows = [[float(word) for word in line] for line in lines if line]
        if not rows:
            raise ValueError("it holds no numbers")
        if len({len(row) for row in rows}) != 1:
            raise ValueError(f"its rows have {[len(row) for row in rows[:9]]} numbers (use decimal points, not commas)")
    return np.array(rows)


def read_intrinsics(path: Path) -> np.ndarray:
    """From a 3×3 matrix as text, or from Open3D's JSON, whose matrix is column-major."""
    if path.suffix.lower() == ".json":
        with reading(path, "Open3D's camera JSON, with the nine numbers of intrinsic_matrix"):
            return as_intrinsics(str(path), np.reshape(json.loads(path.read_bytes())["intrinsic_matrix"], (3, 3)).T)
    return as_intrinsics(str(path), read_matrix(path, "a 3×3 camera matrix in UTF-8 text"))


def read_pose(path: Path) -> np.ndarray:
    matrix = read_matrix(path, "a 4×4 or 3×4 pose matrix in UTF-8 text")
    return as_rigid(str(path), matrix.reshape(-1, 4) if matrix.shape in [(1, 12), (1, 16)] else matrix)


def read_times(path: Path, frames: int) -> list[float]:
    expected = f"{frames} rising times in seconds, one to a line, in UTF-8 text"
    times = read_matrix(path, expected, _MAX_BYTES + 100 * frames).ravel()
    if len(times) != frames:
        raise InputError(f"{path} holds {len(times)} numbers. It should be {expected}.")
    if not (np.isfinite(times).all() and (np.diff(times) >= 0).all()):
        raise InputError(f"{path} has times that go backwards or are not finite. It should be {expected}.")
    return times.tolist()


def write_matrix(path: Path, matrix: np.ndarray) -> None:
    with replacing(path) as partial:
        np.savetxt(partial, matrix, fmt="%.9f")
