"""TUM RGB-D: `rgb.txt` and `depth.txt` list images by time. It has no object annotations."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from itertools import dropwhile
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from geodtm.data.camera_files import Camera, find_camera
from geodtm.data.matrices import MAX_LIST_BYTES, read_lines, read_matrix
from geodtm.data.options import ReadOptions
from geodtm.data.pairing import nearest
from geodtm.data.recording import Recording, pair_images
from geodtm.files import reading
from geodtm.geometry.cameras import pinhole
from geodtm.geometry.poses import inverse, pose_from

_ROW = re.compile(r"""["']?(-?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)["']?[\s,;]+["']?(.+?)["']?[\s,;]*(?:\s#.*)?""")
_KINECT_SIZE = (640, 480)


class TumSequence(Recording):
    """Colour and depth images are paired one to one by time. A frame has its depth image's time."""

    format = "tum"

    @staticmethod
    def recognises(path: Path) -> bool:
        return (path / "rgb.txt").exists() and (path / "depth.txt").exists()

    def __init__(self, path: Path, options: ReadOptions) -> None:
        description = options.description("tum")
        (rgb, rgb_times, header), (depth, times, _) = _read_list(path / "rgb.txt"), _read_list(path / "depth.txt")
        self._max_offset = description["max_offset_s"]
        pairs = nearest(rgb_times, times, self._max_offset)
        shots, warnings = pair_images(rgb, depth, path, pairs)
        shots = {name: replace(shot, timestamp=times[pairs[name]]) for name, shot in shots.items()}
        named = [values for name, values in description["cameras"].items() if name in header + path.resolve().name]
        default = Camera(
            path / "rgb.txt", pinhole(*named[0]) if named else None, _KINECT_SIZE, description["depth_scale"]
        )
        super().__init__(path, shots, find_camera(path, options, default), warnings)
        self.objects = []

    def camera_from_world(self, index: int) -> np.ndarray | None:
        """The pose in `groundtruth.txt` that is nearest in time, if one is near enough."""
        offsets = np.abs(self._trajectory[:, 0] - self.shots[index].timestamp)
        if offsets.min(initial=np.inf) > self._max_offset:
            return None
        row = self._trajectory[offsets.argmin()]
        return inverse(pose_from(Rotation.from_quat(row[4:]).as_matrix(), row[1:4]))

    @cached_property
    def _trajectory(self) -> np.ndarray:
        listing, expected = self.path / "groundtruth.txt", "lines of 'timestamp tx ty tz qx qy qz qw'"
        rows = read_matrix(listing, expected, MAX_LIST_BYTES) if listing.exists() else np.zeros((0, 8))
        with reading(listing, expected):
            if rows.shape[1] != 8 or not np.allclose(np.linalg.norm(rows[:, 4:], axis=1), 1, atol=0.01):
                raise ValueError("its rows are not times with poses")
        return rows


def _read_list(listing: Path) -> tuple[dict[str, Path], dict[str, float], str]:
    """The images by name in order of time, the times of those that exist, and the text above them."""
    with reading(listing, "lines of 'timestamp path'"):
        lines = read_lines(listing)
        body = list(dropwhile(lambda line: not _ROW.fullmatch(line), lines))
        rows = []
        for line in (line for line in body if line[0] != "#"):
            if (match := _ROW.fullmatch(line)) is None:
                raise ValueError(f"it has the line '{line[:80]}'")
            rows.append((float(match[1].replace(",", ".")), listing.parent / match[2].replace("\\", "/")))
        if not rows:
            raise ValueError("it lists no images")
        files = {file.stem: file for _, file in sorted(rows)}
        if len(files) < len({file for _, file in rows}):
            raise ValueError("it lists different images of the same name")
        if not (times := {file.stem: time for time, file in rows if file.exists()}):
            raise ValueError(f"none of its images exists, such as {rows[0][1]}")
    return files, times, " ".join(lines[: len(lines) - len(body)])
