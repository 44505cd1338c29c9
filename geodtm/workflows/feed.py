"""Decoding a recording and painting its overlay, beside the tracker.

On Linux that happens in a forked process, because a thread would take Python's lock from the tracker's many small
torch calls. Frames come back through shared memory. Requests go through a plain pipe, as an executor's own threads
would cost the tracker a millisecond a frame.
"""

from __future__ import annotations

import mmap
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import cycle, dropwhile
from multiprocessing import Pipe, get_context
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cv2
import numpy as np

from geodtm.errors import InputError
from geodtm.interrupts import STOP_SIGNALS
from geodtm.outputs.video import VideoWriter
from geodtm.parallel import WORKER_DIED, leave_with_parent, usable_cores
from geodtm.records import Estimate, Frame, Sequence
from geodtm.sources import Stream
from geodtm.sources.source import Capture
from geodtm.visualization import draw

_SLOTS = 4
_MOST_DECODERS = 3  # threads; two PNG images take about three times as long as a step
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
    """Iterate over it from the capture `begin` on, calling `paint` for each arrival. Close it to finish its work."""

    def __init__(self, stream: Stream, begin: int, like: Frame, masks: bool, video: VideoWriter | None) -> None:
        self._source, self._helper = stream.source, _Helper(stream, begin, like, masks, video)
        (requests, self._requests), (self._replies, replies) = Pipe(duplex=False), Pipe(duplex=False)
        forked = sys.platform == "linux" and stream.source.can_fork
        ends = self._helper, requests, replies
        self._pool = (
            ProcessPoolExecutor(1, get_context("fork"), _begin, (*ends, self._requests))
            if forked
            else ThreadPoolExecutor(1, initializer=_begin, initargs=ends)
        )
        self._opencv_threads = cv2.getNumThreads()
        cv2.setNumThreads(0)  # its pool would not survive the fork, and the other cores are the tracker's
        self._outcome = self._pool.submit(_serve)  # this forks, before the caller starts other threads
        for end in (requests, replies) if forked else ():
            end.close()
        self._ahead = 0 if self._source.is_live else _SLOTS - 1  # a camera's frame would grow old while it waited
        for slot in range(self._ahead):
            self._ask(_Helper.read, slot)

    def __iter__(self) -> Iterator[Arrival]:
        helper = self._helper
        for slot in cycle(range(_SLOTS)):
            self._ask(_Helper.read, (slot + self._ahead) % _SLOTS)
            try:
                arrival, details, has_ids, warnings = self._replies.recv()
            except EOFError:
                self._outcome.result()
                raise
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
            self._ask(_Helper.paint, estimates)

    def delegate(self, function: Callable, *arguments: Any) -> None:
        """Have a module's function called beside the caller. A failure is raised later, by `close` at the latest."""
        self._ask(_Helper.call, function, *arguments)

    def close(self) -> None:
        self._requests.close()
        try:
            with closing(self._replies), self._pool:
                self._outcome.result()
        except BrokenExecutor:
            if self._helper.video is not None:
                self._helper.video.path.unlink(missing_ok=True)
            raise OSError(WORKER_DIED) from None
        finally:
            cv2.setNumThreads(self._opencv_threads)

    def _ask(self, method: Callable, *arguments: Any) -> None:
        with suppress(BrokenPipeError):  # the helper has failed, and its outcome tells why
            self._requests.send((method, arguments))


class _Helper:
    def __init__(self, stream: Stream, begin: int, like: Frame, masks: bool, video: VideoWriter | None) -> None:
        self.source, self.masked, self.video = stream.source, stream.source.sequence if masks else None, video
        self.rgb, self.depth, self.ids = map(_shared, (like.rgb, like.depth, np.empty_like(like.depth, np.int32)))
        self.arrivals = self._arrivals(stream, begin)
        self._latest, self._unpainted = like, deque[tuple[Frame, str]]()

    def read(self, slot: int) -> tuple[Arrival | None, tuple | None, bool, list[str]]:
        """The arrival, the rest of its `Frame`'s arguments, whether it has ids, and the source's warnings."""
        if (arrival := next(self.arrivals, None)) is None:
            return None, None, False, list(self.source.warnings)
        number, name, frame, details = arrival.number, arrival.name, arrival.frame, None
        if frame is not None:
            self.rgb[slot], self.depth[slot], self._latest = frame.rgb, frame.depth, frame
            details = frame.intrinsics, frame.timestamp, frame.camera_from_world
        if arrival.ids is not None:
            self.ids[slot] = arrival.ids
        if self.video is not None:
            name = "" if name.lstrip("0") == str(number).lstrip("0") else f" ({name})"
            self._unpainted.append((self._latest, f"frame {number}{name}"))  # if unreadable, the one before
        return arrival._replace(frame=None, ids=None), details, arrival.ids is not None, list(self.source.warnings)

    def paint(self, estimates: dict[str, Estimate]) -> None:
        assert self.video is not None
        frame, caption = self._unpainted.popleft()
        self.video.write(draw(frame, estimates, caption))

    def call(self, function: Callable, *arguments: Any) -> None:
        function(*arguments)

    def _arrivals(self, stream: Stream, begin: int) -> Generator[Arrival, None, None]:
        with closing(stream.captures()) as captures, ThreadPoolExecutor(min(usable_cores(), _MOST_DECODERS)) as pool:
            wanted, decoding = dropwhile(lambda capture: capture.number != begin, captures), deque[Future]()
            if not self.source.decodes_in_threads:
                yield from map(self._decoded, wanted)
            for capture in wanted:
                decoding.append(pool.submit(self._decoded, capture))
                if len(decoding) > _MOST_DECODERS:
                    yield decoding.popleft().result()
            yield from map(Future.result, decoding)

    def _decoded(self, capture: Capture) -> Arrival:
        arrival = Arrival(capture.number, capture.name, capture.time)
        try:
            frame, ids = capture.frame(), None
            if frame.depth.shape != self.depth.shape[1:]:
                raise InputError("Its images differ in size from the first frame's.")
            if self.masked is not None and self.masked.has_mask(capture.number):
                ids = checked_mask(self.masked, capture.number, frame)
        except InputError as error:
            return arrival._replace(problem=str(error))
        return arrival._replace(frame=frame, ids=ids)


def _shared(like: np.ndarray) -> np.ndarray:
    return np.frombuffer(mmap.mmap(-1, _SLOTS * like.nbytes), like.dtype).reshape(_SLOTS, *like.shape)


def _begin(helper: _Helper, requests: Connection, replies: Connection, parents_end: Connection | None = None) -> None:
    _local.ends = helper, requests, replies
    if parents_end is not None:
        parents_end.close()  # or the requests would never end
        # On a signal, stay to finish the video; but never outlive a parent that is killed.
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        leave_with_parent()


def _serve() -> None:
    """Until the requests end, or one fails. Only reading is answered."""
    helper, requests, replies = _local.ends
    with ExitStack() as stack:
        for one in filter(None, (helper.video, helper.arrivals, requests, replies)):
            stack.callback(one.close)
        while True:
            try:
                method, arguments = requests.recv()
            except (EOFError, OSError):  # the latter if a signal cut a request short
                return
            if (reply := method(helper, *arguments)) is not None:
                replies.send(reply)
