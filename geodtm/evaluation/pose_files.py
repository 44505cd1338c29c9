"""Scoring poses that any tracker wrote to disk."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from geodtm.data.matrices import read_pose
from geodtm.errors import InputError
from geodtm.evaluation.metrics import FrameError, frame_error
from geodtm.evaluation.report import Report
from geodtm.evaluation.runner import make_report, start_frames
from geodtm.outputs.track import POSES_FOLDER
from geodtm.records import Estimate, ObjectTrack, Sequence

_SUBFOLDERS = (POSES_FOLDER, "ob_in_cam")  # geodtm's, and FoundationPose's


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
    """A frame without a file is lost, and is scored at the last pose that there was."""
    folder = next((folder / name for name in _SUBFOLDERS if (folder / name).is_dir()), folder)
    files = [folder / f"{name}.txt" for name in sequence.frame_names]
    if not any(file.exists() for file in files):
        raise InputError(
            f"{folder} holds no poses for '{track.name}' of '{sequence.name}'. Expected files like {files[-1]}."
        )
    pose, errors = track.object_pose(first), []
    offset = np.eye(4) if track.object_from_box is None else track.object_from_box
    for index in range(first, len(sequence)):
        pose = read_pose(files[index]) if (written := files[index].exists()) else pose
        if index > first and np.isfinite(track.poses[index]).all():
            estimate = Estimate(pose @ offset, track.size, "tracked" if written else "lost")
            errors.append(frame_error(sequence.name, sequence.frame_names[index], index, track, estimate))
    return errors


def _level(folder: Path, name: str, optional: bool) -> Path:
    return folder if optional and not (folder / name).is_dir() else folder / name
