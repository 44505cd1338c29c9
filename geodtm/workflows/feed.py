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
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

from geodtm.errors import InputError
from geodtm.interrupts import STOP_SIGNALS, uninterrupted
from geodtm.outputs.video import VideoWriter
from geodtm.parallel import WORKER_DIED, leave_with_parent
from geodtm.records import Estimate, Frame, Sequence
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


class Feed:
    """Call `take` and then `paint` for each frame in turn, from `begin` on. Close it to finish the video."""

    def __init__(self, sequence: Sequence, begin: int, masks: bool, video: VideoWriter | None) -> None:
        self._helper = helper = _Helper(sequence, sequence.frame(begin), masks, video)
        self._pool = (
            ProcessPoolExecutor(1, get_context("fork"), _begin, (helper,))
            if sys.platform == "linux"
            else ThreadPoolExecutor(1, initializer=_begin, initargs=(helper,))
        )
        self._ahead, self._painting = min(begin + _SLOTS - 1, len(sequence)), deque[Future]()
        self._reading = {index: self._submit(_Helper.read, index) for index in range(begin, self._ahead)}

    def take(self, index: int) -> tuple[Frame, np.ndarray | None]:
        """The frame and its instance ids, which stay valid until the next call."""
        helper, slot = self._helper, index % _SLOTS
        if self._ahead < len(helper.sequence):
            self._reading[self._ahead], self._ahead = self._submit(_Helper.read, self._ahead), self._ahead + 1
        intrinsics, timestamp, has_ids = self._reading.pop(index).result()
        return Frame(helper.rgb[slot], helper.depth[slot], intrinsics, timestamp), helper.ids[slot] if has_ids else None

    def paint(self, estimates: list[Estimate]) -> None:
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

    @uninterrupted()  # the first call forks, and the pool would be left half made
    def _submit(self, method: Callable, *arguments: Any) -> Future:
        return self._pool.submit(_call, method, *arguments)


class _Helper:
    def __init__(self, sequence: Sequence, first: Frame, masks: bool, video: VideoWriter | None) -> None:
        self.sequence, self.masks, self.video = sequence, masks, video
        self.rgb, self.depth, self.ids = map(_shared, (first.rgb, first.depth, np.empty_like(first.depth, np.int32)))
        self._latest, self._unpainted = first, deque[Frame]()

    def read(self, index: int) -> tuple[np.ndarray, float | None, bool]:
        try:
            frame, slot = self.sequence.frame(index), index % _SLOTS
            if frame.depth.shape != self.depth.shape[1:]:
                raise InputError("Its images differ in size from the first frame's.")
            if has_ids := self.masks and self.sequence.has_mask(index):
                self.ids[slot] = checked_mask(self.sequence, index, frame)
            self.rgb[slot], self.depth[slot], self._latest = frame.rgb, frame.depth, frame
            return frame.intrinsics, frame.timestamp, has_ids
        finally:
            if self.video is not None:
                self._unpainted.append(self._latest)  # an unreadable frame shows the one before

    def paint(self, estimates: list[Estimate]) -> None:
        assert self.video is not None
        self.video.write(draw(self._unpainted.popleft(), estimates))

    def close(self) -> None:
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
