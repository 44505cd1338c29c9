"""Scoring poses that any tracker wrote to disk."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from geodtm.data.matrices import check_metres, read_lines, read_pose
from geodtm.data.pairing import in_order, partners
from geodtm.errors import InputError
from geodtm.evaluation.metrics import FrameError
from geodtm.evaluation.pose_tables import read_pose_table
from geodtm.evaluation.report import Report
from geodtm.evaluation.scoring import Scores, TrackScorer, make_report, start_frames
from geodtm.files import reading
from geodtm.geometry.poses import inverse
from geodtm.outputs.track import POSES_FOLDER, TABLE_FILE
from geodtm.records import Estimate, ObjectTrack, Sequence

_SUBFOLDERS = (POSES_FOLDER, "ob_in_cam")  # geodtm's, and FoundationPose's
_STATUS = re.compile(r"""["']*(.+?)"?[,;\t] *"?(tracked|lost)\b""")


def evaluate_poses(
    source: Path, sequences: Iterable[Sequence], category: str | None = None, align: bool = False
) -> Report:
    """Score a table of poses, or the 4×4 `camera_from_object` matrices `source/<sequence>/<object>/<frame>.txt`.

    The sequence's or the object's level may be left out where there is only one, and the files may lie in `poses/`.
    With `align`, the poses are in an object frame of the tracker's own, which its first pose ties to the true one.
    """
    sequences, scored = list(sequences), []
    table = read_pose_table(source, sequences) if source.is_file() else None
    for sequence in sequences:
        scored.append(scores := Scores(notes=sequence.notes))
        home, starts = _level(source, sequence.name, len(sequences) == 1), start_frames(sequence, category)
        for track, first in starts:
            scorer = TrackScorer(scores, sequence, track, first)
            if table is None:
                _score_folder(scorer, _level(home, track.name, len(starts) == 1), align)
            else:  # a table may come from a detector, which was given no start
                _score(scorer, table.get((sequence.name, track.name), {}), np.eye(4), source, align)
    return make_report(scored, category, name="pose files", poses=str(source), aligned=align)


def score_track(sequence: Sequence, track: ObjectTrack, first: int, folder: Path) -> list[FrameError]:
    """The errors of one object's pose files."""
    _score_folder(TrackScorer(scores := Scores(), sequence, track, first), folder, align=False)
    return scores.errors


def _score_folder(scorer: TrackScorer, folder: Path, align: bool) -> None:
    """A frame is lost if `track.csv` says so, or if it has no file."""
    sequence, track, names = scorer.sequence, scorer.track, scorer.sequence.frame_names
    folder = next((folder / name for name in _SUBFOLDERS if (folder / name).is_dir()), folder)
    listed = {file.stem: file for file in folder.glob("[!.]*.txt")}
    files = {index: listed[name] for index, name in enumerate(names) if name in listed}
    if not files and len(listed) == len(names):  # by position, as YCBInEOAT's scripts pair them
        files = dict(enumerate(listed[name] for name in in_order(listed)))
    if not files:
        raise InputError(
            f"{folder} holds no poses for '{track.name}' of '{sequence.name}'. "
            f"Expected files like {folder / names[-1]}.txt."
        )
    lost = _lost_frames(folder.parent / TABLE_FILE, names) if folder.name == POSES_FOLDER else set()
    estimates = {
        index: Estimate(read_pose(file), track.size, "lost" if names[index] in lost else "tracked")
        for index, file in files.items()
        if index >= scorer.first
    }
    _score(scorer, estimates, track.object_pose(scorer.first), folder, align)


def _score(
    scorer: TrackScorer, estimates: Mapping[int, Estimate], start: np.ndarray, source: Path, align: bool
) -> None:
    """A frame without an estimate is lost, and scored at the last pose there was, or else at `start`."""
    track, known, offset = scorer.track, scorer.track.known, scorer.object_from_box
    frames, own = range(scorer.first, len(known)), offset
    if compared := [at for at in frames if known[at] and at in estimates and estimates[at].status == "tracked"]:
        found = np.array([estimates[at].pose for at in compared])
        true = np.array([track.object_pose(at) for at in compared])
        # A frame of the tracker's own may begin at the camera, and then its poses show no unit.
        if not align or np.linalg.norm(found[0, :3, 3]) > np.linalg.norm(true[0, :3, 3]):
            check_metres(f"The poses in {source}", found[:, :3, 3], true[:, :3, 3])
        own = inverse(found[0]) @ true[0] @ offset if align else offset
    last = Estimate(start @ offset, track.size)
    for index in frames:
        if (given := estimates.get(index)) is None:
            last = replace(last, status="lost", confidence=0.0)
        else:
            last = replace(given, pose=given.pose @ own, size=track.size if align else given.size)
        scorer.score(index, last)


def _lost_frames(table: Path, frame_names: list[str]) -> set[str]:
    """Rows are found by number too, because a spreadsheet saves frame 000005 as 5."""
    with reading(table, "the table that `geodtm track` writes"):
        rows = [match for line in (read_lines(table) if table.exists() else []) if (match := _STATUS.match(line))]
    status = {row[1]: row[2] for row in rows}
    return {name for name, listed in partners(frame_names, status).items() if status[listed] == "lost"}


def _level(folder: Path, name: str, optional: bool) -> Path:
    return folder if optional and not (folder / name).is_dir() else folder / name
