"""The chosen frames of a source."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from itertools import islice

import numpy as np

from geodtm.errors import InputError
from geodtm.records import USUAL_RATE, Frame
from geodtm.sources.source import Capture, SequenceSource, Source

_FRAMES = re.compile(r"(-?\d{1,15})?:(-?\d{1,15})?(?::(-?\d{1,15})?)?")


def as_slice(frames: str | slice | None) -> slice:
    if isinstance(frames, str):
        if (match := _FRAMES.fullmatch("".join(frames.split()))) is None:
            raise InputError(f"The frames '{frames}' are not START:STOP or START:STOP:STEP, as in 100:200, 50: or ::2.")
        frames = slice(*(None if part is None else int(part) for part in match.groups()))
    if frames is not None and frames.step == 0:
        raise InputError("The step between frames cannot be 0.")
    return frames or slice(None)


class Stream:
    """Iterate over it for the `Frame`s. Each pass reads the source in order, and holds only a few frames.

    Attributes:
        numbers: which frames of the source are read, if it has random access.
    """

    def __init__(self, source: Source, frames: str | slice | None = None) -> None:
        self.source, self.frames = source, as_slice(frames)
        self.step = self.frames.step or 1
        self.numbers = None if source.sequence is None else range(len(source.sequence))[self.frames]
        if self.numbers is None and min(self.frames.start or 0, self.frames.stop or 0, self.step) < 0:
            raise InputError(
                f"{source.path} can only be read forwards, so its frames cannot be counted from the end or taken "
                "backwards. That needs a folder of images."
            )
        if self.numbers is not None and not self.numbers:
            raise InputError(f"{source.path} has none of the chosen frames: it has {source.count}, counted from 0.")
        self._taken: Iterator[Frame] | None = None
        self._running: tuple[Capture, Generator[Capture, None, None]] | None = None

    @property
    def warnings(self) -> list[str]:
        return self.source.warnings

    @property
    def count(self) -> int | None:
        """About how many frames there are, if that is known."""
        total = self.frames.stop if self.source.count is None else self.source.count
        return None if total is None else len(range(total)[self.frames])

    def __iter__(self) -> Iterator[Frame]:
        """From the beginning, or from where `next` has got to."""
        frames, self._taken = self._taken or self._frames(), None
        return frames

    def __next__(self) -> Frame:
        self._taken = self._taken or self._frames()
        return next(self._taken)

    def _frames(self) -> Iterator[Frame]:
        """Warnings are logged as they arise. A frame that cannot be decoded raises an `InputError`."""
        said = 0
        with closing(self.captures()) as captures:
            while True:
                capture = next(captures, None)
                for line in self.warnings[said:]:
                    logging.getLogger("geodtm").warning(line)
                said = len(self.warnings)
                if capture is None:
                    return
                yield capture.frame()

    def captures(self) -> Generator[Capture, None, None]:
        """A file starts afresh. A camera goes on from the frame that `first` gave."""
        (first, rest), self._running = self._running or self._begin(), None
        with closing(rest):
            yield first
            del first
            yield from rest

    def first(self) -> Capture:
        first, rest = self._running or self._begin()
        if self.source.is_live:
            self._running = first, rest
        else:
            rest.close()
        return first

    def find(self, numbers: Collection[int]) -> dict[int, Capture]:
        """The captures of these numbers, in the stream's order."""
        found = {(first := self.first()).number: first}
        if set(numbers) - set(found):
            if self.source.is_live:
                raise InputError("With a live camera, every object starts on the first frame.")
            with closing(self.captures()) as captures:
                wanted = (capture for capture in captures if capture.number in numbers)
                found = {capture.number: capture for capture in islice(wanted, len(set(numbers)))}
        if missing := set(numbers) - set(found):
            raise InputError(f"Frame {min(missing)} is not among the frames that are read from {self.source.path}.")
        return {number: capture for number, capture in found.items() if number in numbers}

    def rate(self) -> float:
        """Frames a second, going by the first ones."""
        if not self.source.is_live:
            with closing(self.captures()) as captures:
                if len(times := [capture.time for capture in islice(captures, 15)]) > 1:
                    return 1 / max(float(np.median(np.abs(np.diff(times)))), 1e-3)
        return USUAL_RATE / abs(self.step)

    def close(self) -> None:
        """Stop a camera that `first` has started."""
        if self._running is not None:
            self._running[1].close()
            self._running = None

    def _begin(self) -> tuple[Capture, Generator[Capture, None, None]]:
        captures = self._chosen()
        if (first := next(captures, None)) is None:
            which = "no frames" if self.frames == slice(None) else "none of the chosen frames"
            raise InputError(" ".join([f"{self.source.path} has {which}.", *self.warnings]))
        return first, captures

    def _chosen(self) -> Generator[Capture, None, None]:
        if isinstance(self.source, SequenceSource):
            yield from self.source.captures(self.numbers)
        else:
            with closing(self.source.captures()) as captures:
                yield from islice(captures, self.frames.start, self.frames.stop, self.step)
