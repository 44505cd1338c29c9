"""Tracking one object through a recording."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from geodtm.config import to_yaml
from geodtm.data.results import POSES_FOLDER, TABLE_FILE, TrackWriter
from geodtm.errors import InputError
from geodtm.parallel import progress
from geodtm.records import Frame, Sequence
from geodtm.tracking import Tracker
from geodtm.visualization import draw
from geodtm.visualization.video import VideoWriter
from geodtm.workflows.outputs import check_free, clear

VIDEO_FILE, CONFIG_FILE = "overlay.mp4", "config.yaml"
RESULTS = (POSES_FOLDER, TABLE_FILE, VIDEO_FILE, CONFIG_FILE)
_RESULTS_HEADER = "# geodtm-track version 1\n"
_READ_AHEAD = 4


@dataclass(frozen=True)
class TrackSummary:
    frames: int
    lost: int
    step_ms: float  # the median time of `Tracker.step`


def track_sequence(
    tracker: Tracker, sequence: Sequence, out: Path, video: bool = True, overwrite: bool = False, **start: Any
) -> TrackSummary:
    """Write the poses, the table, the config and the overlay to `out`. `start` is passed to `Tracker.start`."""
    check_free(out, RESULTS, overwrite)
    if (out / POSES_FOLDER).exists() and not (out / TABLE_FILE).exists():
        raise InputError(f"{out / POSES_FOLDER} was not written by geodtm, so it is not replaced. Choose a new folder.")
    first = sequence.frame(0)
    # Earlier results go only once the start has proved usable.
    estimate = tracker.start(first, **start)
    clear(out, RESULTS)
    (out / CONFIG_FILE).write_text(_RESULTS_HEADER + to_yaml(tracker.pipeline.config), encoding="utf-8")
    seconds, lost = [], 0
    with ExitStack() as stack:
        results = stack.enter_context(closing(TrackWriter(out)))
        overlay = stack.enter_context(closing(VideoWriter(out / VIDEO_FILE)))
        frames = stack.enter_context(closing(_read_ahead(sequence)))
        for index, (name, frame) in enumerate(progress(zip(sequence.frame_names, frames), "Tracking", len(sequence))):
            if frame.depth.shape != first.depth.shape:
                raise InputError(f"Frame '{name}' of {sequence.name} differs in size from the first. Remove it.")
            if index > 0:
                began = time.perf_counter()
                estimate = tracker.step(frame)
                seconds.append(time.perf_counter() - began)
            lost += estimate.status == "lost"
            results.write(name, estimate)
            if video:
                overlay.write(draw(frame, [estimate]))
    return TrackSummary(len(sequence), lost, 1000 * median(seconds or [0]))


def _read_ahead(sequence: Sequence) -> Generator[Frame, None, None]:
    """The frames in order, decoded in another thread while the caller works."""
    with ThreadPoolExecutor(1) as reader:
        pending: deque[Future[Frame]] = deque()
        for index in range(len(sequence)):
            pending.append(reader.submit(sequence.frame, index))
            if len(pending) > _READ_AHEAD:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
