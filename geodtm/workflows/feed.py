"""Decoding a recording and painting its overlay, beside the tracker.

On Linux that happens in a forked process, because a thread would take Python's lock from the tracker's many small
torch calls. Frames come back through shared memory.
"""

from __future__ import annotations

import mmap
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import cycle, dropwhile
from multiprocessing import get_context
from typing import Any, NamedTuple

import cv2
import numpy as np

from geodtm.errors import InputError
from geodtm.interrupts import STOP_SIGNALS, uninterrupted
from geodtm.outputs.video import VideoWriter
from geodtm.parallel import WORKER_DIED, leave_with_parent
from geodtm.records import Estimate, Frame, Sequence
from geodtm.sources import Stream
from geodtm.visualization import draw

_SLOTS = 4
_local = threading.local()


def checked_mask(sequence: Sequence, index: int, frame: Frame) -> np.ndarray:
    ids = sequence.mask(index)
    if ids.shape != frame.depth.shape:
        raise InputError(
            f"The mask of frame {sequence.frame_names[index]} in {sequence.path} differs in size from its colour image."
        )
    return ids


class Arrival(NamedTuple):
    """A capture as the tracker gets it. An unreadable one has no frame, but a `problem`."""

    number: int
    name: str
    time: float
    frame: Frame | None = None
    ids: np.ndarray | None = None  # valid until the next arrival
    problem: str = ""


class Feed:
    """Iterate over it from the capture `begin` on, calling `paint` for each arrival. Close it to finish the video."""

    def __init__(self, stream: Stream, begin: int, like: Frame, masks: bool, video: VideoWriter | None) -> None:
        self._source, self._helper = stream.source, _Helper(stream, begin, like, masks, video)
        self._pool = (
            ProcessPoolExecutor(1, get_context("fork"), _begin, (self._helper,))
            if sys.platform == "linux" and stream.source.can_fork
            else ThreadPoolExecutor(1, initializer=_begin, initargs=(self._helper,))
        )
        self._painting, self._opencv_threads = deque[Future](), cv2.getNumThreads()
        cv2.setNumThreads(0)  # its pool would not survive the fork, and the other cores are the tracker's
        # A camera's frame would grow old while it waited. This forks now, before the caller starts other threads.
        self._reading = deque(
            self._submit(_Helper.read, slot) for slot in range(0 if self._source.is_live else _SLOTS - 1)
        )

    def __iter__(self) -> Iterator[Arrival]:
        helper, reading, ahead = self._helper, self._reading, len(self._reading)
        for slot in cycle(range(_SLOTS)):
            reading.append(self._submit(_Helper.read, (slot + ahead) % _SLOTS))
            arrival, details, has_ids, warnings = reading.popleft().result()
            for line in warnings:
                self._source.warn(line)
            if arrival is None:
                return
            if details is not None:
                frame = Frame(helper.rgb[slot], helper.depth[slot], *details)
                arrival = arrival._replace(frame=frame, ids=helper.ids[slot] if has_ids else None)
            yield arrival

    def paint(self, estimates: dict[str, Estimate]) -> None:
        if self._helper.video is not None:
            self._painting.append(self._submit(_Helper.paint, estimates))
        while len(self._painting) > _SLOTS:
            self._painting[0].result()  # a failure stays in the queue, so that `close` reports the first one
            self._painting.popleft()

    def close(self) -> None:
        try:
            with self._pool:
                for job in [*self._painting, self._submit(_Helper.close)]:
                    job.result()
        except BrokenExecutor:
            if self._helper.video is not None:
                self._helper.video.path.unlink(missing_ok=True)
            raise OSError(WORKER_DIED) from None
        finally:
            cv2.setNumThreads(self._opencv_threads)

    @uninterrupted()  # the first call forks, and the pool would be left half made
    def _submit(self, method: Callable, *arguments: Any) -> Future:
        return self._pool.submit(_call, method, *arguments)


class _Helper:
    def __init__(self, stream: Stream, begin: int, like: Frame, masks: bool, video: VideoWriter | None) -> None:
        self.source, self.masked, self.video = stream.source, stream.source.sequence if masks else None, video
        self.rgb, self.depth, self.ids = map(_shared, (like.rgb, like.depth, np.empty_like(like.depth, np.int32)))
        self._captures = stream.captures()
        self._wanted = dropwhile(lambda capture: capture.number != begin, self._captures)
        self._latest, self._unpainted = like, deque[tuple[Frame, str]]()

    def read(self, slot: int) -> tuple[Arrival | None, tuple | None, bool, list[str]]:
        """The arrival, the rest of its `Frame`'s arguments, whether it has ids, and the source's warnings."""
        if (capture := next(self._wanted, None)) is None:
            return None, None, False, list(self.source.warnings)
        arrival, details, has_ids = Arrival(capture.number, capture.name, capture.time), None, False
        try:
            frame = capture.frame()
            if frame.depth.shape != self.depth.shape[1:]:
                raise InputError("Its images differ in size from the first frame's.")
            if self.masked is not None and (has_ids := self.masked.has_mask(capture.number)):
                self.ids[slot] = checked_mask(self.masked, capture.number, frame)
            self.rgb[slot], self.depth[slot], self._latest = frame.rgb, frame.depth, frame
            details = frame.intrinsics, frame.timestamp, frame.camera_from_world
        except InputError as error:
            arrival = arrival._replace(problem=str(error))
        if self.video is not None:
            name = "" if capture.name.lstrip("0") == str(capture.number).lstrip("0") else f" ({capture.name})"
            self._unpainted.append((self._latest, f"frame {capture.number}{name}"))  # if unreadable, the one before
        return arrival, details, has_ids, list(self.source.warnings)

    def paint(self, estimates: dict[str, Estimate]) -> None:
        assert self.video is not None
        frame, caption = self._unpainted.popleft()
        self.video.write(draw(frame, estimates, caption))

    def close(self) -> None:
        self._captures.close()
        if self.video is not None:
            self.video.close()


def _shared(like: np.ndarray) -> np.ndarray:
    return np.frombuffer(mmap.mmap(-1, _SLOTS * like.nbytes), like.dtype).reshape(_SLOTS, *like.shape)


def _begin(helper: _Helper) -> None:
    _local.helper = helper
    if threading.current_thread() is threading.main_thread():
        # On a signal, stay to finish the video; but never outlive a parent that is killed.
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        leave_with_parent()


def _call(method: Callable, *arguments: Any) -> Any:
    return method(_local.helper, *arguments)
