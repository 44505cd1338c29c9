"""Scoring poses that any tracker wrote to disk."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from geodtm.data.matrices import check_metres, read_lines, read_pose
from geodtm.data.pairing import partners
from geodtm.errors import InputError
from geodtm.evaluation.metrics import FrameError, frame_error
from geodtm.evaluation.report import Report
from geodtm.evaluation.runner import make_report, start_frames
from geodtm.files import reading
from geodtm.outputs.track import POSES_FOLDER, TABLE_FILE
from geodtm.records import Estimate, ObjectTrack, Sequence

_SUBFOLDERS = (POSES_FOLDER, "ob_in_cam")  # geodtm's, and FoundationPose's
_STATUS = re.compile(r"""["']*(.+?)"?[,;\t] *"?(tracked|lost)\b""")


def evaluate_poses(folder: Path, sequences: Iterable[Sequence], category: str | None = None) -> Report:
    """Score `folder/<sequence>/<object>/<frame>.txt`, 4×4 `camera_from_object` matrices, with the true box sizes.

    The sequence's or the object's level may be left out where there is only one, and the files may lie in `poses/`.
    """
    sequences, errors = list(sequences), []
    for sequence in sequences:
        home = _level(folder, sequence.name, len(sequences) == 1)
        starts = start_frames(sequence, category)
        for track, first in starts:
            errors += score_track(sequence, track, first, _level(home, track.name, len(starts) == 1))
    notes = {key: value for sequence in sequences for key, value in sequence.notes.items()}
    return make_report(errors, category, name="pose files", poses=str(folder), **notes)


def score_track(sequence: Sequence, track: ObjectTrack, first: int, folder: Path) -> list[FrameError]:
    """A frame is lost if `track.csv` says so, or if it has no file; then it is scored at the last pose there was."""
    folder = next((folder / name for name in _SUBFOLDERS if (folder / name).is_dir()), folder)
    files = [folder / f"{name}.txt" for name in sequence.frame_names]
    if not any(file.exists() for file in files):
        raise InputError(
            f"{folder} holds no poses for '{track.name}' of '{sequence.name}'. Expected files like {files[-1]}."
        )
    poses = {index: read_pose(files[index]) for index in range(first, len(sequence)) if files[index].exists()}
    if compared := [index for index in poses if track.known[index]]:
        found, true = np.array([[poses[index][:3, 3], track.object_pose(index)[:3, 3]] for index in compared]).swapaxes(
            0, 1
        )
        check_metres(f"The poses in {folder}", found, true)
    lost = _lost_frames(folder.parent / TABLE_FILE, sequence.frame_names) if folder.name == POSES_FOLDER else set()
    pose, errors = track.object_pose(first), []
    offset = np.eye(4) if track.object_from_box is None else track.object_from_box
    for index, name in list(enumerate(sequence.frame_names))[first:]:
        pose = poses.get(index, pose)
        if index > first and track.known[index]:
            estimate = Estimate(pose @ offset, track.size, "tracked" if index in poses and name not in lost else "lost")
            errors.append(frame_error(sequence.name, name, index, track, estimate))
    return errors


def _lost_frames(table: Path, frame_names: list[str]) -> set[str]:
    """Rows are found by number too, because a spreadsheet saves frame 000005 as 5."""
    with reading(table, "the table that `geodtm track` writes"):
        rows = [match for line in (read_lines(table) if table.exists() else []) if (match := _STATUS.match(line))]
    status = {row[1]: row[2] for row in rows}
    return {name for name, listed in partners(frame_names, status).items() if status[listed] == "lost"}


def _level(folder: Path, name: str, optional: bool) -> Path:
    return folder if optional and not (folder / name).is_dir() else folder / name
