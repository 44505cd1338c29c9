"""Tables of numbers in text files: matrices, poses and times."""

from __future__ import annotations

import json
import re
from itertools import dropwhile
from pathlib import Path
from unicodedata import normalize

import numpy as np

from geodtm.data.image_files import read_values
from geodtm.errors import InputError
from geodtm.files import reading, write_text
from geodtm.geometry.poses import as_rigid

MAX_LIST_BYTES = 64 << 20
_MAX_MATRIX_BYTES = 64 << 10
_MAX_FRAME_INTERVAL_S = 5
_MAX_CAMERA_STEP_M = 0.5
_WRONG_UNIT_RATIO = 5  # Decimetres and smaller units are off by more, and a tracker's error is far less.
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_CELL = re.compile(r"""[^\s,;\[\]()"'|]+""")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?")
# What Python prints round the numbers of an array.
_WRAPPING = re.compile(r"\b(np\.)?(array|tensor|matrix|float\d+)\(|\b(dtype|device)=[^,)]*|^\s*\w+\s*[=:]")


def read_text(path: Path, max_bytes: int = MAX_LIST_BYTES) -> str:
    """Call it inside `reading`. A comment in another code page does no harm."""
    with path.open("rb") as file:
        content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise ValueError(f"it is larger than the limit of {max_bytes >> 10} KiB")
    return content.decode(json.detect_encoding(content), "replace")


def read_lines(path: Path, max_bytes: int = MAX_LIST_BYTES) -> list[str]:
    """Those that are not blank, nor a spreadsheet's empty row."""
    return [line.strip() for line in read_text(path, max_bytes).splitlines() if line.strip(' \t,;"\x1a')]


def read_matrix(path: Path, expected: str, max_bytes: int = _MAX_MATRIX_BYTES) -> np.ndarray:
    """Numbers separated by spaces, tabs, commas or semicolons. Brackets, headings and comments are skipped."""
    if path.suffix.lower() == ".npy":
        return read_values(path).astype(float)
    with reading(path, expected):
        lines = [
            re.sub(r"(#|//|%|```).*", "", normalize("NFKC", line)).replace("\N{MINUS SIGN}", "-")
            for line in read_lines(path, max_bytes)
        ]
        text = "\n".join(_WRAPPING.sub(" ", line) for line in dropwhile(_is_heading, lines))
        rows = [[float(word) for word in cells] for row in _rows(text) if (cells := _CELL.findall(row))]
        if not rows:
            raise ValueError("it holds no numbers")
        if len({len(row) for row in rows}) != 1:
            raise ValueError(f"its rows have {[len(row) for row in rows[:9]]} numbers (use decimal points, not commas)")
    return np.array(rows)


def _is_heading(line: str) -> bool:
    """Mostly words. A row of numbers with one bad cell is none, so that the cell is reported."""
    is_number = [bool(_NUMBER.fullmatch(word)) for word in _CELL.findall(_WRAPPING.sub(" ", line))]
    return not any(is_number[:1]) and 2 * sum(is_number) <= len(is_number) and line.strip()[-1:] != "["


def _rows(text: str) -> list[str]:
    if "[" in text:
        # In nested brackets a row may run over several lines. MATLAB ends one with a semicolon.
        return re.split(r"[\];]" if re.search(r"\[\s*\[", text) else r"[\];\n]", text)
    # A comma is a decimal mark if quotes, spaces or semicolons set every number apart. No table has two columns.
    text = re.sub(r'"([-+]?\d+),(\d+([eE][-+]?\d+)?)"', r"\1.\2", text)
    if all(map(_DECIMAL_COMMA.fullmatch, text.replace(";", " ").split())):
        text = text.replace(",", ".")
    return re.split(r"[)\n]", text)


def read_pose(path: Path) -> np.ndarray:
    matrix = read_matrix(path, "a 4×4 or 3×4 pose matrix as text")
    return as_rigid(str(path), matrix.reshape(-1, 4) if 1 in matrix.shape and matrix.size in (12, 16) else matrix)


def read_trajectory(path: Path) -> list[np.ndarray | None]:
    """A camera's poses, each on a line or as a block of four lines. One that is all NaN is unknown."""
    expected = "a pose in metres for each frame, as 16 or 12 numbers on a line or as 4×4 blocks"
    table = read_matrix(path, expected, MAX_LIST_BYTES)
    with reading(path, expected):
        if table.ndim == 2 and not (table.shape[1] in (12, 16) or (table.shape[1] == 4 and len(table) % 4 == 0)):
            raise ValueError(f"it has {len(table)} rows of {table.shape[1]} numbers")
        blocks = table.reshape(-1, 3 if table.shape[-1] == 12 else 4, 4)
    poses = [
        None if np.isnan(block).all() else as_rigid(f"Pose {number} of {path}", block)
        for number, block in enumerate(blocks)
    ]
    places = np.array([pose[:3, 3] for pose in poses if pose is not None])
    if len(places) > 1 and (step := np.median(np.linalg.norm(np.diff(places, axis=0), axis=1))) > _MAX_CAMERA_STEP_M:
        raise InputError(f"{path} moves the camera by {step:.3g} a frame, as in millimetres. It should be {expected}.")
    return poses


def check_metres(
    name: str, positions: np.ndarray, expected: np.ndarray, rule: str = "a pose is camera_from_object in metres"
) -> None:
    """Raise if `positions` (N, 3) lie several times nearer or further than `expected`, at first and typically."""
    ratios = np.linalg.norm(positions, axis=1) / np.maximum(np.linalg.norm(expected, axis=1), 1e-9)
    if all(not 1 / _WRONG_UNIT_RATIO < ratio < _WRONG_UNIT_RATIO for ratio in (ratios[0], np.median(ratios))):
        raise InputError(
            f"{name} put the object {np.linalg.norm(positions[0]):.3g} m from the camera, where it is "
            f"{np.linalg.norm(expected[0]):.3g} m away. Check their unit, and the depth's: {rule}."
        )


def read_times(path: Path) -> list[float]:
    expected = "rising times in seconds, one to a line"
    table = read_matrix(path, expected, MAX_LIST_BYTES)
    times, steps = table.ravel(), np.diff(table.ravel())
    if 1 not in table.shape:
        raise InputError(f"{path} has {table.shape[1]} columns. It should be {expected}.")
    if not (np.isfinite(times).all() and (steps >= 0).all()):
        raise InputError(f"{path} has times that go backwards or are not finite. It should be {expected}.")
    if len(steps) and np.median(steps) > _MAX_FRAME_INTERVAL_S:
        raise InputError(f"{path} has frames {np.median(steps):g} apart, as in milliseconds. It should be {expected}.")
    return times.tolist()


def write_matrix(path: Path, matrix: np.ndarray) -> None:
    rows = np.reshape(matrix, (len(matrix), -1)).tolist()  # `np.savetxt` takes several times as long
    write_text(path, "".join(" ".join(f"{value:.9f}" for value in row) + "\n" for row in rows))
