"""What every source of frames gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from geodtm.data.recording import Recording
from geodtm.records import USUAL_RATE, Frame, Sequence


@dataclass(frozen=True)
class Capture:
    """A frame that has not been decoded yet, so that skipping it is cheap. `number` counts from 0 in its source."""

    number: int
    timestamp: float | None
    decode: Callable[[], Frame]
    camera_from_world: np.ndarray | None = None
    own_name: str | None = None

    @property
    def name(self) -> str:
        return f"{self.number:06d}" if self.own_name is None else self.own_name

    @property
    def time(self) -> float:
        return self.number / USUAL_RATE if self.timestamp is None else self.timestamp

    def frame(self) -> Frame:
        frame = self.decode()
        frame.timestamp, frame.camera_from_world = self.timestamp, self.camera_from_world
        return frame


class Source(ABC):
    """Frames in the order of their recording.

    Attributes:
        notes: readings of the data that results should state.
        sequence: the same frames with random access, masks and annotations, where the source has that.
        count: about how many frames there are, if that is known.
        has_camera_poses: whether it states the camera's poses, as a sensor gave them and not as ground truth.
        warnings: what was left out, a line each. Reading may add more.
    """

    format: str
    notes: Mapping[str, Any] = {}
    sequence: Sequence | None = None
    count: int | None = None
    has_camera_poses = False
    is_live = False
    can_fork = True  # whether a forked process can read it
    decodes_in_threads = False  # whether several of its captures can be decoded at once

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.resolve().name
        self.warnings: list[str] = []

    @abstractmethod
    def captures(self) -> Generator[Capture, None, None]:
        """From the beginning, at each call."""

    def files(self) -> list[Path]:
        return [self.path]

    def warn(self, line: str) -> None:
        if line not in self.warnings:
            self.warnings.append(line)

    def warn_of_truncation(self, file: Path) -> None:
        self.warn(f"{file} is truncated or damaged. Only the frames before the break are read.")


class SequenceSource(Source):
    sequence: Sequence

    def __init__(self, sequence: Sequence, has_camera_poses: bool = False) -> None:
        self.sequence, self.has_camera_poses, self.count = sequence, has_camera_poses, len(sequence)
        self.path, self.name, self.format = sequence.path, sequence.name, sequence.format
        self.warnings, self.notes = list(sequence.warnings), sequence.notes
        self.decodes_in_threads = isinstance(sequence, Recording)

    def captures(self, numbers: range | None = None) -> Generator[Capture, None, None]:
        sequence = self.sequence
        for number in range(len(sequence)) if numbers is None else numbers:
            pose = sequence.camera_from_world(number) if self.has_camera_poses else None
            name = sequence.frame_names[number]
            yield Capture(number, sequence.timestamp(number), partial(sequence.frame, number), pose, name)

    def files(self) -> list[Path]:
        return self.sequence.files()
