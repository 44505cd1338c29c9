"""A track on disk. Every file is readable up to the last whole frame, whenever the run stops."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from geodtm.data.matrices import write_matrix
from geodtm.files import as_cell, replacing
from geodtm.interrupts import uninterrupted
from geodtm.records import Estimate

POSES_FOLDER, TABLE_FILE, TRAJECTORY_FILE = "poses", "track.csv", "trajectory.tum"
PLOT_FILE, SURFACE_FILE = "trajectory.png", "surface.ply"
RUN_FILE, RUN_FORMAT = "run.json", ("geodtm-track", 1)
VIDEO_FILE, CONFIG_FILE, RERUN_FILE, CAMERA_FILE = "overlay.mp4", "config.yaml", "recording.rrd", "camera.tum"
POSE_COLUMNS = [f"m{row}{column}" for row in range(4) for column in range(4)]
_WORLD_COLUMNS = [f"world_{name}" for name in POSE_COLUMNS]
_VELOCITY_COLUMNS = ["vx", "vy", "vz", "wx", "wy", "wz"]
_PLY_TYPES = {"float": "<f4", "uchar": "u1"}
_PLY_PROPERTIES = [
    *(("float", name) for name in ("x", "y", "z", "nx", "ny", "nz")),
    *(("uchar", name) for name in ("red", "green", "blue")),
]


def run_files(video: bool, rerun: bool) -> list[Path]:
    """The files that all objects share."""
    return [Path(name) for name in (RUN_FILE, CONFIG_FILE, CAMERA_FILE, *[VIDEO_FILE] * video, *[RERUN_FILE] * rerun)]


def track_files(folder: str, frame_names: Iterable[str]) -> list[Path]:
    """Every file that one object's track may have. The guard of the output folder needs them beforehand."""
    poses = (f"{POSES_FOLDER}/{name}.txt" for name in frame_names)
    return [Path(folder, name) for name in (TABLE_FILE, TRAJECTORY_FILE, PLOT_FILE, SURFACE_FILE, *poses)]


class TrackWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / POSES_FOLDER).mkdir(parents=True, exist_ok=True)
        self._add_row(["frame", "status", "confidence", *POSE_COLUMNS, "time", *_WORLD_COLUMNS, *_VELOCITY_COLUMNS])

    @uninterrupted()
    def write(self, frame_name: str, seconds: float, estimate: Estimate) -> None:
        """The TUM trajectory, of the object in camera space, leaves lost frames out."""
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
    before = path.stat().st_size if path.exists() else 0
    try:
        with path.open("ab") as file:
            file.write(content.encode(errors="surrogateescape") if isinstance(content, str) else content)
    except OSError:
        if path.exists():
            os.truncate(path, before)
        raise


def append_pose(path: Path, seconds: float, pose: np.ndarray) -> None:
    """Add a line to a trajectory in TUM's format."""
    values = seconds, *pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()
    append(path, " ".join(f"{value:.6f}" for value in values).encode() + b"\n")


def _cells(values: np.ndarray | None, count: int) -> list[str]:
    return [""] * count if values is None else [f"{value:.9f}" for value in values.ravel()]


def read_table(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From `track.csv`: which frames are tracked (T,), the confidences (T,) and the poses (T, 4, 4)."""
    with (folder / TABLE_FILE).open(newline="", encoding="utf-8", errors="surrogateescape") as file:
        rows = list(csv.reader(file))[1:]
    numbers = np.array([row[2:19] for row in rows], float)
    return np.array([row[1] == "tracked" for row in rows]), numbers[:, 0], numbers[:, 1:].reshape(-1, 4, 4)


def write_surface(path: Path, surfels: np.ndarray) -> None:
    """Points, normals and colours (M, 9) as a binary PLY point cloud."""
    columns = [*surfels[:, :6].T, *np.round(255 * surfels[:, 6:].T.clip(0, 1))]
    vertices = np.rec.fromarrays(columns, dtype=[(name, _PLY_TYPES[kind]) for kind, name in _PLY_PROPERTIES])
    properties = (f"property {kind} {name}" for kind, name in _PLY_PROPERTIES)
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(surfels)}", *properties, "end_header\n"]
    with replacing(path) as partial:
        partial.write_bytes("\n".join(header).encode() + vertices.tobytes())
