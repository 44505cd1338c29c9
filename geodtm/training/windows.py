"""Small windows round each object, stored once so that training decodes no images."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Sequence as Items
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from geodtm.errors import check_shape
from geodtm.files import fingerprint, reading, replacing
from geodtm.geometry.cameras import ball_window, window_intrinsics
from geodtm.parallel import run_jobs
from geodtm.records import Frame, ObjectTrack, Sequence
from geodtm.training.settings import WindowSettings

_FORMAT = ("geodtm-windows", 1)  # part of each file's name, so another version is simply made afresh
_DEPTH_UNIT = 0.0005
_PARTS = ("rgb", "depth", "mask", "intrinsics")


@dataclass(frozen=True)
class StoredTrack:
    track: ObjectTrack
    file: Path
    number: int  # among its sequence's objects

    def read(self, frames: Items[int]) -> list[tuple[Frame, np.ndarray]]:
        """Each of the frames' windows, as a frame of its own, with the object's mask."""
        expected = "a cache entry; delete it to have it made again"
        with reading(self.file, expected, SafetensorError):
            file = _opened(self.file)
            parts = [[file.get_tensor(f"{self.number}/{at}/{part}") for part in _PARTS] for at in frames]
        return [(Frame(rgb, depth * np.float32(_DEPTH_UNIT), camera), mask) for rgb, depth, mask, camera in parts]


@lru_cache(maxsize=32)
def _opened(file: Path) -> Any:
    """A long sequence's file lists thousands of tensors, which is too much to parse for every clip."""
    return safe_open(str(file), "np")


def store_windows(
    sequences: Items[Sequence], settings: WindowSettings, cache: Path, category: str | None
) -> list[StoredTrack]:
    """Make whatever `cache` lacks, and return every track of `category`, or of any."""
    cache.mkdir(parents=True, exist_ok=True)
    tracks, jobs = [], []
    for sequence in sequences:
        if numbers := [at for at, track in enumerate(sequence.objects) if category in (None, track.category)]:
            labels = [(track.mask_id, _digest(track.poses), _digest(track.size)) for track in sequence.objects]
            key = fingerprint(sequence.files(), sequence.name, _digest(sequence.intrinsics), labels, settings, _FORMAT)
            file = cache / f"windows-{key}.safetensors"
            tracks += [StoredTrack(sequence.objects[number], file, number) for number in numbers]
            jobs += [] if file.exists() else [(sequence, settings, file)]
    # The processes of a distributed run start at different places, and so share the work.
    first = len(jobs) * int(os.environ.get("RANK", 0)) // int(os.environ.get("WORLD_SIZE", 1))
    run_jobs(_store_sequence, jobs[first:] + jobs[:first], "Storing crops", None)
    return tracks


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(values.tobytes()).hexdigest()


def _store_sequence(sequence: Sequence, settings: WindowSettings, file: Path) -> None:
    if file.exists():
        return
    tensors = {}
    for index, frame in enumerate(sequence):
        ids = sequence.mask(index)
        check_shape(f"The mask of frame {sequence.frame_names[index]} in {sequence.path}", ids.shape, frame.depth.shape)
        for number, track in enumerate(sequence.objects):
            if track.known[index]:
                radius = settings.radius * float(np.linalg.norm(track.size))
                parts = _window(frame, ids, track.mask_id, track.poses[index, :3, 3], radius, settings.pixels)
                tensors.update({f"{number}/{index}/{name}": part for name, part in zip(_PARTS, parts)})
    with replacing(file) as partial:
        partial.write_bytes(save(tensors))


def _window(
    frame: Frame, ids: np.ndarray, mask_id: int, centre: np.ndarray, radius: float, pixels: int
) -> list[np.ndarray]:
    """Every few pixels of the ball's image, so that the geometry stays exact."""
    middle, half_side = ball_window(centre, radius, frame.intrinsics)
    stride, last = max(1, math.ceil(2 * half_side / pixels)), np.array(ids.shape[::-1]) - 1
    (left, top), (right, bottom) = (np.clip(middle + side * half_side, 0, last).astype(int) for side in (-1, 1))
    part = np.s_[top : bottom + 1 : stride, left : right + 1 : stride]
    steps = np.round(frame.depth[part] / _DEPTH_UNIT)
    depth = np.where((steps > 0) & (steps < 2**16), steps, 0).astype(np.uint16)
    intrinsics = window_intrinsics(frame.intrinsics, (left, top), stride)
    return [np.ascontiguousarray(frame.rgb[part]), depth, ids[part] == mask_id, intrinsics]
