"""Tracking objects through a recording, in one pass."""

from __future__ import annotations

import time
from collections import abc
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from geodtm.config import to_yaml
from geodtm.errors import InputError
from geodtm.files import write_json, write_text
from geodtm.optional import import_rerun
from geodtm.outputs.folder import data_folders, output_folder
from geodtm.outputs.messages import warnings_of
from geodtm.outputs.rerun_log import RerunLog
from geodtm.outputs.track import (
    CONFIG_FILE,
    PLOT_FILE,
    RERUN_FILE,
    RUN_FILE,
    RUN_FORMAT,
    SURFACE_FILE,
    VIDEO_FILE,
    TrackWriter,
    read_table,
    run_files,
    track_files,
    write_surface,
)
from geodtm.outputs.video import VideoWriter
from geodtm.parallel import progress
from geodtm.records import Estimate, Sequence
from geodtm.tracking import Tracker
from geodtm.tracking.masks import id_in_box
from geodtm.workflows.feed import Feed, checked_mask
from geodtm.workflows.subjects import Subject

_USUAL_RATE = 30.0


@dataclass
class TrackSummary:
    frames: int = 0
    lost: dict[str, int] = field(default_factory=dict)  # frames, for each object
    unreadable: int = 0
    masked: bool = False  # whether the recording's masks were used
    step_ms: float = 0.0  # the median time of `Tracker.step`


@dataclass
class _Followed:
    subject: Subject
    tracker: Tracker
    estimate: Estimate
    mask_id: int | None
    folder: str


def track_sequence(
    tracker: Tracker,
    sequence: Sequence,
    subjects: abc.Sequence[Subject],
    out: Path,
    *,
    video: bool = True,
    rerun: bool = False,
    overwrite: bool = False,
    inputs: abc.Iterable[Path] = (),
    warn: abc.Callable[[str], None] = print,
    on_start: abc.Callable[[str, Estimate], None] = lambda *_: None,
) -> TrackSummary:
    """Write each subject's results to `out`, or with several to `out/<name>`. An unreadable frame counts as lost.

    `inputs` are the files, besides the recording, that the run was made from. They are never replaced.
    `on_start` gets each subject's name and first estimate.
    """
    folders = [""] if len(subjects) == 1 else [subject.name for subject in subjects]
    names = run_files(video, rerun)
    for subject, folder in zip(subjects, folders):
        names += track_files(folder, sequence.frame_names[subject.first :])
    if rerun:
        import_rerun()
    with output_folder(out, "track", names, [*inputs, *data_folders([sequence])], overwrite) as results:
        for line in warnings_of([sequence]):
            warn(line)
        followed = [_start(tracker.spawn(), sequence, subject, folder) for subject, folder in zip(subjects, folders)]
        results.begin()  # earlier results go only now that the start has proved usable
        _describe_run(out, tracker, sequence, followed)
        for one in followed:
            on_start(one.subject.name, one.estimate)
        return _follow(sequence, followed, out, video, rerun, warn)


def _follow(
    sequence: Sequence, followed: list[_Followed], out: Path, video: bool, rerun: bool, warn: abc.Callable[[str], None]
) -> TrackSummary:
    writers = [TrackWriter(out / one.folder) for one in followed]
    summary = TrackSummary(lost={one.subject.name: 0 for one in followed}, masked=any(one.mask_id for one in followed))
    begin, seconds = min(one.subject.first for one in followed), []
    clock, rate = 0.0, _frame_rate(sequence, begin)
    with ExitStack() as stack:
        overlay = VideoWriter(out / VIDEO_FILE, rate) if video else None
        feed = stack.enter_context(closing(Feed(sequence, begin, summary.masked, overlay)))
        log = stack.enter_context(closing(RerunLog(out / RERUN_FILE))) if rerun else None
        for index in progress(range(begin, len(sequence)), "Tracking"):
            try:
                frame, ids = feed.take(index)
            except InputError as error:
                warn(f"Frame {sequence.frame_names[index]} is marked lost: {error}")
                frame, summary.unreadable = None, summary.unreadable + 1
            clock = frame.timestamp if frame and frame.timestamp is not None else clock + (index > begin) / rate
            active = [(one, writer) for one, writer in zip(followed, writers) if index >= one.subject.first]
            for one, writer in active:
                if frame is None:
                    one.estimate = replace(one.estimate, status="lost", confidence=0.0)
                elif index > one.subject.first:
                    mask = None if ids is None or one.mask_id is None else ids == one.mask_id
                    began = time.perf_counter()
                    one.estimate = one.tracker.step(frame, mask)
                    seconds.append(time.perf_counter() - began)
                summary.lost[one.subject.name] += one.estimate.status == "lost"
                writer.write(sequence.frame_names[index], clock, one.estimate)
            feed.paint([one.estimate for one, _ in active])
            if log is not None and frame is not None:
                log.log_frame(index, deepcopy(frame))  # Rerun writes later, when the feed has reused the arrays
                for one, _ in active:
                    log.log_object(one.subject.name, one.estimate, one.tracker.history_points())
    for one in followed:
        _finish(out / one.folder, one.tracker)
    return replace(summary, frames=len(sequence) - begin, step_ms=1000 * float(np.median(seconds or [0])))


def _start(tracker: Tracker, sequence: Sequence, subject: Subject, folder: str) -> _Followed:
    frame, mask_id = sequence.frame(subject.first), None
    try:
        estimate = tracker.start(frame, **subject.start)
    except InputError as error:
        whose = f"'{subject.name}' " if folder else ""
        raise InputError(
            f"Cannot start {whose}on frame {sequence.frame_names[subject.first]} of {sequence.path}. {error}"
        ) from error
    later = range(subject.first + 1, len(sequence))
    if tracker.pipeline.loop.masks and sequence.has_mask(subject.first) and any(map(sequence.has_mask, later)):
        mask_id = id_in_box(frame, checked_mask(sequence, subject.first, frame), estimate)
    return _Followed(subject, tracker, estimate, mask_id, folder)


def _describe_run(out: Path, tracker: Tracker, sequence: Sequence, followed: list[_Followed]) -> None:
    objects = [
        {
            "name": one.subject.name,
            "folder": one.folder,
            "first_frame": sequence.frame_names[one.subject.first],
            "size": one.estimate.size.tolist(),
            "object_from_box": None if one.estimate.object_from_box is None else one.estimate.object_from_box.tolist(),
            "mask_id": one.mask_id,
        }
        for one in followed
    ]
    write_json(
        out / RUN_FILE, *RUN_FORMAT, {"recording": str(sequence.path), **sequence.notes, "objects": objects}, indent=1
    )
    write_text(out / CONFIG_FILE, to_yaml(tracker.pipeline.config))


def _finish(folder: Path, tracker: Tracker) -> None:
    from geodtm.visualization.plots import plot_track  # Matplotlib is slow to import, and the poses come first

    if len(surfels := tracker.surface()):
        write_surface(folder / SURFACE_FILE, surfels)
    plot_track(folder / PLOT_FILE, *read_table(folder))


def _frame_rate(sequence: Sequence, begin: int) -> float:
    times = [sequence.timestamp(index) for index in range(begin, min(len(sequence), begin + 30))]
    if None in times or len(times) < 2:
        return _USUAL_RATE
    return float(np.clip(1 / max(np.median(np.diff(np.array(times))), 1e-3), 1, 120))
