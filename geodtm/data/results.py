"""A track on disk: `poses/<frame name>.txt` and `track.csv`, readable up to the last frame at any moment."""

from __future__ import annotations

import csv
from pathlib import Path

from geodtm.data.matrices import write_matrix
from geodtm.records import Estimate

POSES_FOLDER, TABLE_FILE = "poses", "track.csv"
_POSE_COLUMNS = [f"m{row}{column}" for row in range(4) for column in range(4)]


class TrackWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / POSES_FOLDER).mkdir(parents=True)
        self._file = (folder / TABLE_FILE).open("w", buffering=1, newline="", encoding="utf-8")
        self._table = csv.writer(self._file)
        self._table.writerow(["frame", "status", "confidence", *_POSE_COLUMNS])

    def write(self, frame_name: str, estimate: Estimate) -> None:
        write_matrix(self.folder / POSES_FOLDER / f"{frame_name}.txt", estimate.pose)
        pose = (f"{value:.9f}" for value in estimate.pose.ravel())
        self._table.writerow([as_cell(frame_name), estimate.status, f"{estimate.confidence:.3f}", *pose])

    def close(self) -> None:
        self._file.close()


def as_cell(text: str) -> str:
    """A name as a CSV cell that no spreadsheet takes for a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
