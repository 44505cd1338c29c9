"""Running trackers through sequences, telling them nothing but the start that the protocol allows."""

from __future__ import annotations

import inspect
import os
import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import torch.distributed

from geodtm.errors import InputError, unknown
from geodtm.evaluation.noise import PoseNoise
from geodtm.evaluation.report import Report
from geodtm.evaluation.scoring import Scores, TrackScorer, make_report, start_frames
from geodtm.geometry.boxes import as_size
from geodtm.geometry.poses import as_rigid, inverse
from geodtm.parallel import run_jobs
from geodtm.pictures import as_array
from geodtm.records import Estimate, Frame, ObjectTrack, Sequence
from geodtm.starting import EmptyStartError
from geodtm.tracking import Scene, Tracker
from geodtm.tracking.scene import MAX_OBJECTS

PROTOCOLS = {
    "exact": PoseNoise(),
    "masks": PoseNoise(),
    "first_mask": PoseNoise(),
    "model": PoseNoise(),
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
            that also gives `step` each frame's true mask, as `mask=`. With "first_mask", `start` gets only `mask=`,
            and returns its first pose, which is aligned with the true one. With "model", it gets `pose=`, and the
            data's mesh as `model=` and `model_scale=`.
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
    facts: dict[str, Any] = {
        "name": protocol,
        "seed": seed,
        "start_noise": PROTOCOLS[protocol].model_dump(),
        "masks": protocol == "masks",
    }
    facts.update(aligned=protocol == "first_mask", tracks=len(starts), failed_starts=sum(map(bool, starts)))
    return make_report(outcomes, category, **facts)


def _for_any(make_tracker: Callable[[], Any], category: str | None) -> Any:
    return make_tracker()


def noisy_start(
    sequence: Sequence, track: ObjectTrack, first: int, protocol: str, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pose and size that a tracker is started with."""
    rng = np.random.default_rng([seed, zlib.crc32(os.fsencode(f"{sequence.name}/{track.name}"))])
    error, size = PROTOCOLS[protocol].draw(rng, track.size)
    return track.poses[first] @ error, size


def _score_sequence(
    make_tracker: Callable[[str | None], Any], sequence: Sequence, protocol: str, seed: int, category: str | None
) -> Scores:
    scores, followers = Scores(notes=dict(sequence.notes)), _Followers(protocol)
    scorers = [TrackScorer(scores, sequence, *start) for start in start_frames(sequence, category)]
    for index in range(min((scorer.first for scorer in scorers), default=len(sequence)), len(sequence)):
        frame = sequence.frame(index)
        estimates = followers.step(frame, sequence.mask(index) if protocol == "masks" else None)
        for number, scorer in enumerate(scorers):
            if index == scorer.first:
                start = Estimate(*noisy_start(sequence, scorer.track, index, protocol, seed), "lost", 0.0)
                failure = followers.add(str(number), make_tracker(scorer.track.category), frame, start, scorer)
                scores.start_failures.append(failure)
                scorer.score(index, start if failure else Estimate(start.pose, start.size))
            elif index > scorer.first:
                scorer.score(index, estimates[str(number)])
    return scores


class _Followers:
    """The trackers of one sequence. An object that offers nothing to start on is lost for the whole track."""

    def __init__(self, protocol: str) -> None:
        self.protocol = protocol
        self.scenes: list[Scene] = []
        self.trackers: dict[str, Any] = {}  # those that are not geodtm's own
        self.truths: dict[str, ObjectTrack] = {}
        self.starts: dict[str, Estimate] = {}
        self.offsets: dict[str, np.ndarray] = {}  # the true box in a tracker's object frame, where that is another

    def add(self, key: str, tracker: Any, frame: Frame, start: Estimate, scorer: TrackScorer) -> str:
        """Returns why the object could not be started, or ""."""
        track, given = scorer.track, self._given(start, scorer)
        self.truths[key], self.starts[key] = track, start
        # Symmetry is known only as a fact about a category, and names an axis of the true frame.
        axis = track.symmetry_axis if track.category and "pose" in given else None
        facts: dict = {"category": track.category, "symmetry_axis": axis}
        try:
            if type(tracker) is Tracker:  # a subclass may have methods of its own
                first = self._scene_for(tracker).add(key, frame, **given, **facts)
            else:
                accepted = inspect.signature(tracker.start).parameters
                takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
                first = tracker.start(
                    frame, **given, **{name: facts[name] for name in facts if takes_any or name in accepted}
                )
                self.trackers[key] = tracker
        except InputError as error:
            if not (isinstance(error, EmptyStartError) or "mask" in given):
                raise
            return str(error)
        if "mask" in given:
            self.offsets[key] = inverse(_checked(first, track.name, start.size).pose) @ start.pose
        elif "model" in given:
            self.offsets[key] = scorer.object_from_box
        return ""

    def step(self, frame: Frame, ids: np.ndarray | None) -> dict[str, Estimate]:
        masks = {} if ids is None else {key: ids == track.mask_id for key, track in self.truths.items()}
        results: dict[str, Any] = dict(self.starts)
        for scene in self.scenes:
            if scene.tracks:
                results.update(scene.step(frame, {key: masks.get(key) for key in scene.tracks}))
        for key, tracker in self.trackers.items():
            results[key] = tracker.step(frame, **({"mask": masks[key]} if masks else {}))
        found = {key: _checked(result, self.truths[key].name, self.starts[key].size) for key, result in results.items()}
        for key, offset in self.offsets.items():
            found[key] = replace(found[key], pose=found[key].pose @ offset, size=self.truths[key].size)
        return found

    def _given(self, start: Estimate, scorer: TrackScorer) -> dict[str, Any]:
        """What the protocol tells a tracker of its object."""
        sequence, track, model = scorer.sequence, scorer.track, scorer.model
        if self.protocol == "first_mask":
            return {"mask": sequence.mask(scorer.first) == track.mask_id}
        if self.protocol != "model":
            return {"pose": start.pose.copy(), "size": start.size.copy()}
        if model is None or model.mesh is None:
            raise InputError(f"The protocol 'model' needs a mesh of '{track.name}', and {sequence.path} has none.")
        return {"pose": track.object_pose(scorer.first), "model": model.mesh, "model_scale": model.mesh_scale}

    def _scene_for(self, tracker: Tracker) -> Scene:
        for scene in self.scenes:
            if scene.pipeline is tracker.pipeline and len(scene.tracks) < MAX_OBJECTS:
                return scene
        self.scenes.append(Scene(tracker.pipeline))
        return self.scenes[-1]


def _checked(result: Any, name: str, first_size: np.ndarray) -> Estimate:
    size = getattr(result, "size", None) if hasattr(result, "pose") else None
    confidence = getattr(result, "confidence", None)
    return Estimate(
        as_rigid(f"The pose that the tracker gave for '{name}'", as_array(getattr(result, "pose", result))),
        first_size if size is None else as_size(f"The size that the tracker gave for '{name}'", as_array(size)),
        getattr(result, "status", "tracked"),
        float(confidence) if isinstance(confidence, Real) else 1.0,
    )
