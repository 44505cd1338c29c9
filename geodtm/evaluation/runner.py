"""Running trackers through sequences, telling them nothing but the first pose, size and category."""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch.distributed

from geodtm.errors import InputError, unknown
from geodtm.evaluation.metrics import FrameError, frame_error
from geodtm.evaluation.noise import PoseNoise
from geodtm.evaluation.report import Report
from geodtm.geometry.boxes import as_size
from geodtm.geometry.poses import as_rigid
from geodtm.records import EmptyStartError, Estimate, Frame, ObjectTrack, Sequence, as_array

PROTOCOLS = {
    "exact": PoseNoise(),
    "six_pack": PoseNoise(translation_m=0.02, distribution="uniform"),
    "captra": PoseNoise(rotation_deg=5, translation_m=0.03, diagonal_m=0.02),
}
_START_VISIBILITY = 0.3


def evaluate(
    make_tracker: Callable[[], Any],
    sequences: Iterable[Sequence],
    protocol: str = "exact",
    seed: int = 0,
    category: str | None = None,
) -> Report:
    """Track each annotated object from its start frame on, and score every later frame that has a true pose.

    Under `torch.distributed`, each process takes a share of the sequences and all return the whole report.

    Args:
        make_tracker: called once for each object. It returns anything with `start(frame, pose=, size=)` and
            `step(frame)`; `start` also gets `category=` and its `symmetry_axis=` if it accepts them. `step` returns
            a 4×4 pose, or an object with `.pose` and optionally `.size` and `.status`.
        protocol: the noise on the start pose: "exact", "six_pack" or "captra".
        seed: of that noise, which otherwise depends only on the names of sequence and object.
        category: score this one only.
    """
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    if seed < 0:
        raise InputError(f"The seed is {seed}, but must be 0 or more.")
    parallel = torch.distributed.is_available() and torch.distributed.is_initialized()
    rank, processes = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if parallel else (0, 1)
    scored = {
        number: _score_sequence(make_tracker, sequence, PROTOCOLS[protocol], seed, category)
        for number, sequence in enumerate(sequences)
        if number % processes == rank
    }
    if parallel:
        shares: list[Any] = [None] * processes
        torch.distributed.all_gather_object(shares, scored)
        scored = {number: errors for share in shares for number, errors in share.items()}
    errors = [error for number in sorted(scored) for error in scored[number]]
    return make_report(errors, category, name=protocol, seed=seed, start_noise=asdict(PROTOCOLS[protocol]))


def make_report(errors: list[FrameError], category: str | None, **protocol: Any) -> Report:
    if not errors:
        kind = f"of the category '{category}' " if category else ""
        raise InputError(f"There is nothing to score: no sequence has an object {kind}with true poses in two frames.")
    rules = {
        "scored_frames": "every frame after the start that has a true pose, lost or not",
        "iou": "oriented boxes; for symmetric objects the best of 20 spins",
        "overall": "frames pooled within a category, categories averaged",
    }
    return Report(errors, {**protocol, **rules})


def start_frames(sequence: Sequence, category: str | None) -> list[tuple[ObjectTrack, int]]:
    """Each object, with the first frame in which it has a pose and enough of it shows. Those with none are left out."""
    tracks = [track for track in sequence.objects if category in (None, track.category)]
    usable = [np.flatnonzero(track.known & (track.visibility >= _START_VISIBILITY)) for track in tracks]
    return [(track, int(frames[0])) for track, frames in zip(tracks, usable) if len(frames)]


def _score_sequence(
    make_tracker: Callable[[], Any], sequence: Sequence, noise: PoseNoise, seed: int, category: str | None
) -> list[FrameError]:
    starts, errors = start_frames(sequence, category), []
    steppers: dict[int, Callable[[Frame], Estimate]] = {}
    for index in range(min((first for _, first in starts), default=len(sequence)), len(sequence)):
        frame = sequence.frame(index)
        for number, (track, first) in enumerate(starts):
            if index == first:
                rng = np.random.default_rng([seed, zlib.crc32(f"{sequence.name}/{track.name}".encode())])
                error, size = noise.draw(rng, track.size)
                steppers[number] = _start(make_tracker(), frame, track.poses[first] @ error, size, track)
            elif index > first:
                estimate = steppers[number](frame)
                if track.known[index]:
                    errors.append(frame_error(sequence.name, sequence.frame_names[index], index, track, estimate))
    return errors


def _start(tracker: Any, frame: Frame, pose: np.ndarray, size: np.ndarray, track: ObjectTrack) -> Callable[[Frame], Estimate]:
    accepted = inspect.signature(tracker.start).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
    # Symmetry is known only as a fact about a category.
    facts = {"category": track.category, "symmetry_axis": track.symmetry_axis if track.category else None}
    given = {key: value for key, value in facts.items() if takes_any or key in accepted}
    try:
        tracker.start(frame, pose=pose.copy(), size=size.copy(), **given)
    except EmptyStartError:
        return lambda _: Estimate(pose, size, "lost", 0.0)

    def step(frame: Frame) -> Estimate:
        result = tracker.step(frame)
        found = as_rigid(f"The pose that the tracker gave for '{track.name}'", as_array(getattr(result, "pose", result)))
        edges = size if not hasattr(result, "pose") or getattr(result, "size", None) is None else as_array(result.size)
        return Estimate(found, as_size("The size that the tracker gave", edges), getattr(result, "status", "tracked"))

    return step
