"""Running trackers through sequences, telling them nothing but the first pose, size and category."""

from __future__ import annotations

import inspect
import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch.distributed

from geodtm.errors import InputError, unknown
from geodtm.evaluation.metrics import FrameError, frame_error
from geodtm.evaluation.noise import PoseNoise
from geodtm.evaluation.report import Report
from geodtm.geometry.boxes import as_size
from geodtm.geometry.poses import as_rigid
from geodtm.parallel import run_jobs
from geodtm.pictures import as_array
from geodtm.records import Estimate, Frame, ObjectTrack, Sequence
from geodtm.starting import EmptyStartError
from geodtm.tracking import Scene, Tracker
from geodtm.tracking.scene import MAX_OBJECTS

PROTOCOLS = {
    "exact": PoseNoise(),
    "masks": PoseNoise(),
    "six_pack": PoseNoise(translation_m=0.02, distribution="uniform"),
    "captra": PoseNoise(rotation_deg=5, translation_m=0.03, diagonal_m=0.02),
}


def evaluate(
    make_tracker: Callable[[], Any],
    sequences: Iterable[Sequence],
    protocol: str = "exact",
    seed: int = 0,
    category: str | None = None,
    workers: int = 1,
) -> Report:
    """Track each annotated object from its start frame on, and score every later frame that has a true pose.

    Under `torch.distributed`, each process takes a share of the sequences and all return the whole report.

    Args:
        make_tracker: called once for each object. It returns anything with `start(frame, pose=, size=)` and
            `step(frame)`; `start` also gets `category=` and its `symmetry_axis=` if it accepts them. `step` returns
            a 4×4 pose, or an object with `.pose` and optionally `.size` and `.status`. Plain `Tracker`s with the same
            weights, as from `spawn`, are not started themselves: their objects share one `Scene` in each sequence.
        protocol: the noise on the start pose: "exact", "six_pack" or "captra". "masks" is "exact", and the only one
            that also gives `step` each frame's true mask, as `mask=`.
        seed: of that noise, which otherwise depends only on the names of sequence and object.
        category: score this one only.
        workers: processes that share the sequences. With more than one, `make_tracker` must be picklable.
    """
    return evaluate_by_category(partial(_for_any, make_tracker), sequences, protocol, seed, category, workers)


def evaluate_by_category(
    make_tracker: Callable[[str | None], Any],
    sequences: Iterable[Sequence],
    protocol: str,
    seed: int,
    category: str | None,
    workers: int,
) -> Report:
    """As `evaluate`, but `make_tracker` is told each object's category."""
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    if seed < 0:
        raise InputError(f"The seed is {seed}, but must be 0 or more.")
    parallel = torch.distributed.is_available() and torch.distributed.is_initialized()
    rank, processes = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if parallel else (0, 1)
    own = dict(islice(enumerate(sequences), rank, None, processes))
    jobs = [(make_tracker, sequence, protocol, seed, category) for sequence in own.values()]
    scored = dict(zip(own, run_jobs(_score_sequence, jobs, "Evaluating", workers)))
    if parallel:
        shares: list[Any] = [None] * processes
        torch.distributed.all_gather_object(shares, scored)
        scored = {number: outcome for share in shares for number, outcome in share.items()}
    outcomes = [scored[number] for number in sorted(scored)]
    starts = [failure for outcome in outcomes for failure in outcome.start_failures]
    if starts and all(starts):
        raise InputError(f"No object could be started. {starts[0]}")
    facts = {
        "name": protocol,
        "seed": seed,
        "start_noise": PROTOCOLS[protocol].model_dump(),
        "masks": protocol == "masks",
    }
    facts.update({key: value for outcome in outcomes for key, value in outcome.notes.items()})
    errors = [error for outcome in outcomes for error in outcome.errors]
    return make_report(errors, category, **facts, tracks=len(starts), failed_starts=sum(map(bool, starts)))


def _for_any(make_tracker: Callable[[], Any], category: str | None) -> Any:
    return make_tracker()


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
    for track in tracks:
        if not np.isfinite(track.size).all():
            raise InputError(f"'{track.name}' of {sequence.path} has no size. Add the data set's models or its masks.")
    return [(track, track.first_visible) for track in tracks if track.first_visible is not None]


def noisy_start(
    sequence: Sequence, track: ObjectTrack, first: int, protocol: str, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pose and size that a tracker is started with."""
    rng = np.random.default_rng([seed, zlib.crc32(os.fsencode(f"{sequence.name}/{track.name}"))])
    error, size = PROTOCOLS[protocol].draw(rng, track.size)
    return track.poses[first] @ error, size


@dataclass
class _Outcome:
    notes: Mapping[str, Any]
    errors: list[FrameError] = field(default_factory=list)
    start_failures: list[str] = field(default_factory=list)  # for each track, why it could not start, or ""


def _score_sequence(
    make_tracker: Callable[[str | None], Any], sequence: Sequence, protocol: str, seed: int, category: str | None
) -> _Outcome:
    starts, outcome, followers = start_frames(sequence, category), _Outcome(dict(sequence.notes)), _Followers()
    for index in range(min((first for _, first in starts), default=len(sequence)), len(sequence)):
        frame, ids = sequence.frame(index), sequence.mask(index) if protocol == "masks" else None
        estimates = followers.step(frame, ids)
        for number, (track, first) in enumerate(starts):
            if index == first:
                start = Estimate(*noisy_start(sequence, track, first, protocol, seed), "lost", 0.0)
                failure = followers.add(str(number), make_tracker(track.category), frame, start, track)
                outcome.start_failures.append(failure)
            elif index > first and track.known[index]:
                name = sequence.frame_names[index]
                outcome.errors.append(frame_error(sequence.name, name, index, track, estimates[str(number)]))
    return outcome


class _Followers:
    """The trackers of one sequence. An object that offers nothing to start on is lost for the whole track."""

    def __init__(self) -> None:
        self.scenes: list[Scene] = []
        self.trackers: dict[str, Any] = {}  # those that are not geodtm's own
        self.truths: dict[str, ObjectTrack] = {}
        self.starts: dict[str, Estimate] = {}

    def add(self, key: str, tracker: Any, frame: Frame, start: Estimate, track: ObjectTrack) -> str:
        """Returns why the object could not be started, or ""."""
        self.truths[key], self.starts[key] = track, start
        placed: dict = {"pose": start.pose.copy(), "size": start.size.copy()}
        # Symmetry is known only as a fact about a category.
        facts: dict = {"category": track.category, "symmetry_axis": track.symmetry_axis if track.category else None}
        try:
            if type(tracker) is Tracker:  # a subclass may have methods of its own
                self._scene_for(tracker).add(key, frame, **placed, **facts)
            else:
                accepted = inspect.signature(tracker.start).parameters
                takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
                tracker.start(frame, **placed, **{name: facts[name] for name in facts if takes_any or name in accepted})
                self.trackers[key] = tracker
        except EmptyStartError as error:
            return str(error)
        return ""

    def step(self, frame: Frame, ids: np.ndarray | None) -> dict[str, Estimate]:
        masks = {} if ids is None else {key: ids == track.mask_id for key, track in self.truths.items()}
        results: dict[str, Any] = dict(self.starts)
        for scene in self.scenes:
            if scene.tracks:
                results.update(scene.step(frame, {key: masks.get(key) for key in scene.tracks}))
        for key, tracker in self.trackers.items():
            results[key] = tracker.step(frame, **({"mask": masks[key]} if masks else {}))
        return {key: _checked(result, self.truths[key].name, self.starts[key].size) for key, result in results.items()}

    def _scene_for(self, tracker: Tracker) -> Scene:
        for scene in self.scenes:
            if scene.pipeline is tracker.pipeline and len(scene.tracks) < MAX_OBJECTS:
                return scene
        self.scenes.append(Scene(tracker.pipeline))
        return self.scenes[-1]


def _checked(result: Any, name: str, first_size: np.ndarray) -> Estimate:
    size = getattr(result, "size", None) if hasattr(result, "pose") else None
    return Estimate(
        as_rigid(f"The pose that the tracker gave for '{name}'", as_array(getattr(result, "pose", result))),
        first_size if size is None else as_size(f"The size that the tracker gave for '{name}'", as_array(size)),
        getattr(result, "status", "tracked"),
    )
