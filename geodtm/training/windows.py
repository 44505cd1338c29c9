"""Small windows round each object, stored once so that training decodes no images."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from collections.abc import Sequence as Items
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from geodtm.errors import check_shape
from geodtm.files import fingerprint, reading, replacing
from geodtm.geometry.cameras import ball_window, window_intrinsics
from geodtm.parallel import World, run_jobs
from geodtm.records import Frame, ObjectTrack, Sequence
from geodtm.training.settings import WindowSettings

_FORMAT = ("geodtm-windows", 2)  # part of each file's name, so another version is simply made afresh
_DEPTH_UNIT = 0.0005
_PARTS = ("rgb", "depth", "mask")  # each holds the pixels of all of a sequence's windows, end to end


@dataclass(frozen=True)
class StoredTrack:
    track: ObjectTrack
    file: Path
    places: np.ndarray  # (T, 3): each window's first pixel in the file, its height and its width
    cameras: np.ndarray  # (T, 3, 3)

    def read(self, frames: Items[int]) -> list[tuple[Frame, np.ndarray]]:
        """Each of the frames' windows, as a frame of its own, with the object's mask."""
        windows = []
        with _opened(self.file) as file:
            parts = [file.get_slice(name) for name in _PARTS]
            for (first, *shape), camera in zip(self.places[frames].tolist(), self.cameras[frames]):
                rgb, depth, mask = (part[first : first + shape[0] * shape[1]].reshape(*shape, -1) for part in parts)
                windows.append((Frame(rgb, depth * np.float32(_DEPTH_UNIT), camera), mask[..., 0]))
        return windows


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    with (
        reading(file, "a cache entry; delete it to have it made again", SafetensorError),
        safe_open(file, "np") as opened,
    ):
        yield opened


def store_windows(
    sequences: Items[Sequence], settings: WindowSettings, cache: Path, category: str | None
) -> list[StoredTrack]:
    """Make whatever `cache` lacks, and return every track of `category`, or of any."""
    cache.mkdir(parents=True, exist_ok=True)
    wanted, jobs = [], []
    for sequence in sequences:
        if numbers := [at for at, track in enumerate(sequence.objects) if category in (None, track.category)]:
            labels = [(track.mask_id, _digest(track.poses), _digest(track.size)) for track in sequence.objects]
            key = fingerprint(sequence.files(), sequence.name, _digest(sequence.intrinsics), labels, settings, _FORMAT)
            file = cache / f"windows-{key}.safetensors"
            wanted.append((sequence, numbers, file))
            jobs += [] if file.exists() else [(sequence, settings, file)]
    # The processes of a distributed run start at different places, and so share the work.
    world = World.from_environment()
    first = len(jobs) * world.rank // world.size
    run_jobs(_store_sequence, jobs[first:] + jobs[:first], "Storing crops", None)
    tracks = []
    for sequence, numbers, file in wanted:
        with _opened(file) as opened:
            places, cameras = opened.get_tensor("places"), opened.get_tensor("cameras")
        tracks += [StoredTrack(sequence.objects[at], file, places[at], cameras[at]) for at in numbers]
    return tracks


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(values.tobytes()).hexdigest()


def _store_sequence(sequence: Sequence, settings: WindowSettings, file: Path) -> None:
    if file.exists():
        return
    shape = len(sequence.objects), len(sequence)
    places, cameras, pixels, used = np.zeros((*shape, 3), np.int64), np.zeros((*shape, 3, 3)), [], 0
    for index, frame in enumerate(sequence):
        ids = sequence.mask(index)
        check_shape(f"The mask of frame {sequence.frame_names[index]} in {sequence.path}", ids.shape, frame.depth.shape)
        for number, track in enumerate(sequence.objects):
            if track.known[index]:
                radius = settings.radius * float(np.linalg.norm(track.size))
                rgb, depth, mask, cameras[number, index] = _window(
                    frame, ids, track.mask_id, track.poses[index, :3, 3], radius, settings.pixels
                )
                places[number, index], used = (used, *depth.shape), used + depth.size
                pixels.append((rgb.reshape(-1, 3), depth.ravel(), mask.ravel()))
    tensors = {name: np.concatenate(parts) for name, parts in zip(_PARTS, zip(*pixels))}
    with replacing(file) as partial:
        partial.write_bytes(save({**tensors, "places": places, "cameras": cameras}))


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
