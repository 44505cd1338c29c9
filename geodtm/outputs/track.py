"""A track on disk. Every file is readable up to the last whole frame, whenever the run stops."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from geodtm.data.matrices import write_matrix
from geodtm.files import as_cell, replacing
from geodtm.records import Estimate

POSES_FOLDER, TABLE_FILE, TRAJECTORY_FILE = "poses", "track.csv", "trajectory.tum"
PLOT_FILE, MASKS_FOLDER = "trajectory.png", "masks"
SURFACE_FILE, MESH_FILE, OBJECT_FILE = "surface.ply", "mesh.ply", "object.safetensors"
RUN_FILE, RUN_FORMAT = "run.json", ("geodtm-track", 1)
VIDEO_FILE, CONFIG_FILE, RERUN_FILE, CAMERA_FILE = "overlay.mp4", "config.yaml", "recording.rrd", "camera.tum"
POSE_COLUMNS = [f"m{row}{column}" for row in range(4) for column in range(4)]
_WORLD_COLUMNS = [f"world_{name}" for name in POSE_COLUMNS]
_VELOCITY_COLUMNS = ["vx", "vy", "vz", "wx", "wy", "wz"]


def run_files(video: bool, rerun: bool) -> list[Path]:
    """The files that all objects share."""
    return [Path(name) for name in (RUN_FILE, CONFIG_FILE, CAMERA_FILE, *[VIDEO_FILE] * video, *[RERUN_FILE] * rerun)]


def track_files(folder: str, frame_names: Sequence[str], masks: bool = False) -> list[Path]:
    """Every file that one object's track may have. The guard of the output folder needs them beforehand."""
    names = [TABLE_FILE, TRAJECTORY_FILE, PLOT_FILE, SURFACE_FILE, MESH_FILE, OBJECT_FILE]
    names += [f"{POSES_FOLDER}/{name}.txt" for name in frame_names]
    names += [f"{MASKS_FOLDER}/{name}.png" for name in frame_names if masks]
    return [Path(folder, name) for name in names]


class TrackWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / POSES_FOLDER).mkdir(parents=True, exist_ok=True)
        self._add_row(["frame", "status", "confidence", *POSE_COLUMNS, "time", *_WORLD_COLUMNS, *_VELOCITY_COLUMNS])

    def write(self, frame_name: str, seconds: float, estimate: Estimate) -> None:
        """The TUM trajectory, of the object in camera space, leaves lost frames out. Call it `uninterrupted`."""
        pose_file = self.folder / POSES_FOLDER / f"{frame_name}.txt"
        write_matrix(pose_file, estimate.pose)
        numbers = *_cells(estimate.pose, 16), f"{seconds:.6f}", *_cells(estimate.world_from_object, 16)
        try:
            state = as_cell(frame_name), estimate.status, f"{estimate.confidence:.3f}"
            self._add_row([*state, *numbers, *_cells(estimate.velocity, 6)])
        except OSError:
            pose_file.unlink()
            raise
        if estimate.status == "tracked":
            append_pose(self.folder / TRAJECTORY_FILE, seconds, estimate.pose)

    def _add_row(self, cells: list[object]) -> None:
        csv.writer(line := io.StringIO()).writerow(cells)
        append(self.folder / TABLE_FILE, line.getvalue())


def append(path: Path, content: str | bytes) -> None:
    """Add all of `content`, or on a full disk none of it."""
    with path.open("ab", buffering=0) as file:
        rest, before = content.encode(errors="surrogateescape") if isinstance(content, str) else content, file.tell()
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(before)
            raise


def append_pose(path: Path, seconds: float, pose: np.ndarray) -> None:
    """Add a line to a trajectory in TUM's format."""
    values = seconds, *pose[:3, 3].tolist(), *_quaternion(pose)
    append(path, " ".join(f"{value:.6f}" for value in values).encode() + b"\n")


def _quaternion(pose: np.ndarray) -> list[float]:
    """(x, y, z, w), from the largest row of 4·q·qᵀ. SciPy's takes a tenth as long as a whole step."""
    (a, b, c), (d, e, f), (g, h, i) = pose[:3, :3].tolist()
    rows = [
        [1 + a - e - i, b + d, c + g, h - f],
        [b + d, 1 - a + e - i, f + h, c - g],
        [c + g, f + h, 1 - a - e + i, d - b],
        [h - f, c - g, d - b, 1 + a + e + i],
    ]
    row = rows[max(range(4), key=lambda at: rows[at][at])]
    return [value / math.hypot(*row) for value in row]


def _cells(values: np.ndarray | None, count: int) -> list[str]:
    return [""] * count if values is None else [f"{value:.9f}" for value in values.ravel().tolist()]


def read_table(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From `track.csv`: which frames are tracked (T,), the confidences (T,) and the poses (T, 4, 4)."""
    with (folder / TABLE_FILE).open(newline="", encoding="utf-8", errors="surrogateescape") as file:
        rows = list(csv.reader(file))[1:]
    numbers = np.array([row[2:19] for row in rows], float)
    return np.array([row[1] == "tracked" for row in rows]), numbers[:, 0], numbers[:, 1:].reshape(-1, 4, 4)


def write_mask(folder: Path, frame_name: str, mask: np.ndarray) -> None:
    """An 8-bit PNG image, 255 on the object."""
    (folder / MASKS_FOLDER).mkdir(exist_ok=True)
    with replacing(folder / MASKS_FOLDER / f"{frame_name}.png") as partial:
        partial.write_bytes(cv2.imencode(".png", mask * np.uint8(255))[1].tobytes())
