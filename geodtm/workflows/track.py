"""Tracking objects through a recording, in one pass."""

from __future__ import annotations

import time
from collections import abc, deque
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path

import numpy as np

from geodtm.config import to_yaml
from geodtm.errors import InputError
from geodtm.files import write_json, write_text
from geodtm.geometry.poses import inverse
from geodtm.interrupts import Stopped, uninterrupted
from geodtm.optional import import_rerun
from geodtm.outputs.folder import NUMBERED, data_folders, output_folder
from geodtm.outputs.ply import write_ply
from geodtm.outputs.rerun_log import RerunLog
from geodtm.outputs.track import (
    CAMERA_FILE,
    CONFIG_FILE,
    MESH_FILE,
    OBJECT_FILE,
    PLOT_FILE,
    RERUN_FILE,
    RUN_FILE,
    RUN_FORMAT,
    SURFACE_FILE,
    TRAJECTORY_FILE,
    VIDEO_FILE,
    TrackWriter,
    append_pose,
    read_table,
    run_files,
    track_files,
    write_mask,
)
from geodtm.outputs.video import VideoWriter
from geodtm.parallel import progress
from geodtm.records import Estimate, Frame
from geodtm.sources import Stream
from geodtm.sources.source import Capture, Source
from geodtm.tracking import Scene
from geodtm.tracking.masks import id_in_box
from geodtm.workflows.feed import Arrival, Feed, checked_mask
from geodtm.workflows.subjects import Subject


@dataclass
class TrackSummary:
    frames: int = 0
    lost: dict[str, int] = field(default_factory=dict)  # frames, for each object
    never_found: list[str] = field(default_factory=list)  # objects that were started from a model
    unreadable: int = 0
    masked: bool = False  # whether the recording's masks were used
    camera_given: bool = False  # whether its camera poses were
    step_ms: float = 0.0  # the median time of `Scene.step`


@dataclass
class _Followed:
    subject: Subject
    first: int
    first_name: str
    estimate: Estimate
    mask_id: int | None
    folder: str


def track_stream(
    scene: Scene,
    stream: Stream,
    subjects: abc.Sequence[Subject],
    out: Path,
    *,
    video: bool = True,
    rerun: bool = False,
    masks: bool = False,
    overwrite: bool = False,
    inputs: abc.Iterable[Path] = (),
    warn: abc.Callable[[str], None] = print,
    on_start: abc.Callable[[str, Estimate], None] = lambda *_: None,
) -> TrackSummary:
    """Write each subject's results to `out`, or with several to `out/<name>`. An unreadable frame counts as lost.

    `scene` is empty. `inputs` are the files, besides the recording, that the run was made from. They are never
    replaced. `on_start` gets each subject's name and first estimate. With `masks`, each frame's are written too.
    """
    source, warn = stream.source, cache(warn)  # each line once
    folders = [""] if len(subjects) == 1 else [subject.name for subject in subjects]
    frame_names = [NUMBERED] if source.sequence is None else source.sequence.frame_names[stream.frames]
    names = run_files(video, rerun) + [name for one in folders for name in track_files(one, frame_names, masks)]
    inputs = [*inputs, *_data_of(source), *(subject.start["model"] for subject in subjects if "model" in subject.start)]
    if rerun:
        import_rerun()
    with output_folder(out, "track", names, inputs, overwrite) as results:
        for line in source.warnings:
            warn(line)
        begin, followed = _try_starts(scene, stream, subjects, folders)
        if masks and any(track.model is None for track in scene.tracks.values()):
            raise InputError("--save-masks needs a pipeline that keeps a model of the object, such as realtime.")
        results.begin()  # earlier results go only now that every start has proved usable
        write_text(out / CONFIG_FILE, to_yaml(scene.pipeline.config))
        _describe_run(out, source, followed)
        for one in followed:
            on_start(one.subject.name, one.estimate)
        try:
            return _Run(scene, stream, followed, out, masks, warn).follow(begin, video, rerun)
        finally:
            with uninterrupted(), suppress(OSError):  # on a full disk, the first boxes stand
                _describe_run(out, source, followed)


def _data_of(source: Source) -> set[Path]:
    return set(source.files()) if source.sequence is None else data_folders([source.sequence])


def _try_starts(
    scene: Scene, stream: Stream, subjects: abc.Sequence[Subject], folders: list[str]
) -> tuple[Capture, list[_Followed]]:
    """Add the earliest objects to `scene`, and try each later one in a scene of its own. Also returns their frame."""
    usual = stream.first().number
    firsts = [usual if subject.first is None else subject.first for subject in subjects]
    captures, followed, sequence = stream.find(firsts), [], stream.source.sequence
    begin = next(iter(captures.values()))
    # Until the first stated pose, odometry would put the objects in another world.
    scene.camera_is_given = stream.source.has_camera_poses
    frame_at = lru_cache(1)(lambda number: _timed(captures[number].frame(), captures[number].time, stream.step))
    for subject, first, folder in zip(subjects, firsts, folders):
        frame, name, mask_id = frame_at(first), captures[first].name, None
        home = scene if first == begin.number else Scene(scene.pipeline)
        try:
            estimate = home.add(subject.name, frame, **subject.start)
        except InputError as error:
            whose = f"'{subject.name}' " if folder else ""
            raise InputError(f"Cannot start {whose}on frame {name} of {stream.source.path}. {error}") from error
        if sequence is not None and stream.numbers and scene.pipeline.loop.masks and sequence.has_mask(first):
            later = stream.numbers[stream.numbers.index(first) + 1 :]
            if any(map(sequence.has_mask, later)):
                mask_id = _mask_id(frame, checked_mask(sequence, first, frame), subject, estimate)
        followed.append(_Followed(subject, first, name, estimate, mask_id, folder))
    return begin, followed


def _mask_id(frame: Frame, ids: np.ndarray, subject: Subject, estimate: Estimate) -> int | None:
    """Which of the recording's masks is the object's: the one in its box, or until it has one, under its hint."""
    if estimate.placed:
        return id_in_box(frame, ids, estimate)
    return (int(np.median(ids[subject.start["mask"]])) or None) if "mask" in subject.start else None


def _timed(frame: Frame, seconds: float, step: int) -> Frame:
    """The tracker's clock has to allow for skipped frames, and to run forwards."""
    if step != 1:
        frame.timestamp = seconds if step > 0 else -seconds
    return frame


class _Run:
    def __init__(
        self,
        scene: Scene,
        stream: Stream,
        followed: list[_Followed],
        out: Path,
        masks: bool,
        warn: abc.Callable[[str], None],
    ) -> None:
        self.scene, self.stream, self.out, self.saves_masks, self.warn = scene, stream, out, masks, warn
        self.followed = {one.subject.name: one for one in followed}
        self.writers = {name: TrackWriter(out / one.folder) for name, one in self.followed.items()}
        self.summary = TrackSummary(
            lost=dict.fromkeys(self.followed, 0),
            masked=any(one.mask_id for one in followed),
            camera_given=stream.source.has_camera_poses,
        )
        self.seconds = deque[float](maxlen=10_000)

    def follow(self, begin: Capture, video: bool, rerun: bool) -> TrackSummary:
        stream, self.shape = self.stream, (like := begin.frame()).depth.shape
        with ExitStack() as stack:
            overlay = VideoWriter(self.out / VIDEO_FILE, min(max(stream.rate(), 1), 120)) if video else None
            with uninterrupted():  # a helper that nobody closes would keep the process alive
                feed = stack.enter_context(closing(Feed(stream, begin.number, like, self.summary.masked, overlay)))
            log = stack.enter_context(closing(RerunLog(self.out / RERUN_FILE))) if rerun else None
            if not stream.source.is_live:  # Matplotlib is slow to import, and the first step is slow too
                feed.delegate(import_module, "geodtm.visualization.plots")
            try:
                for arrival in progress(feed, "Tracking", stream.count):
                    self._take(arrival, feed, log)
            except (Stopped, KeyboardInterrupt):
                if stream.source.is_live:  # which has no other end
                    self._finish(feed)
                raise
            for line in stream.warnings:
                self.warn(line)
            self._finish(feed)
        never_found = [name for name, one in self.followed.items() if not one.estimate.placed]
        return replace(self.summary, never_found=never_found, step_ms=1000 * float(np.median(self.seconds or [0])))

    def _take(self, arrival: Arrival, feed: Feed, log: RerunLog | None) -> None:
        estimates, frame, scene = self._estimates(arrival), arrival.frame, self.scene
        masks = {name: None if frame is None else scene.mask(name, frame) for name in estimates if self.saves_masks}
        with uninterrupted():
            self._write(arrival, estimates, masks)
            feed.paint(estimates)
        if log is not None and frame is not None:
            log.log_frame(arrival.number, frame)
            for name, estimate in estimates.items():
                log.log_object(name, estimate, scene.tracks[name].history_points())

    def _finish(self, feed: Feed) -> None:
        folders = {self.writers[name].folder: track for name, track in self.scene.tracks.items()}
        for folder in folders:
            feed.delegate(_plot, folder)
        for folder, track in folders.items():
            if len(surfels := track.surface()):
                write_ply(folder / SURFACE_FILE, surfels[:, :6], surfels[:, 6:])
            if track.model is not None and len(surfels):
                track.model.save(folder / OBJECT_FILE)
                if (mesh := track.model.mesh()) is not None:
                    write_ply(folder / MESH_FILE, mesh.vertices, mesh.colours, mesh.faces)
                else:
                    self.warn(f"There is no {folder / MESH_FILE}, as too little of the object was seen.")

    def _estimates(self, arrival: Arrival) -> dict[str, Estimate]:
        scene, followed = self.scene, self.followed
        if arrival.frame is None:
            self.warn(f"Frame {arrival.name} is marked lost: {arrival.problem}")
            self.summary.unreadable += 1
            return {name: _lost(followed[name].estimate) for name in scene.tracks}
        frame, ids = _timed(arrival.frame, arrival.time, self.stream.step), arrival.ids
        if self.summary.frames:  # the first frame's objects are in the scene already
            marked = [name for name in scene.tracks if ids is not None and followed[name].mask_id is not None]
            masks, began = {name: ids == followed[name].mask_id for name in marked}, time.perf_counter()
            scene.step(frame, masks)
            self.seconds.append(time.perf_counter() - began)
            for name, one in followed.items():
                if one.first == arrival.number:
                    scene.add(name, frame, **one.subject.start)
        return {name: track.estimate for name, track in scene.tracks.items()}

    def _write(self, arrival: Arrival, estimates: dict[str, Estimate], masks: dict[str, np.ndarray | None]) -> None:
        for name, mask in masks.items():
            write_mask(self.writers[name].folder, arrival.name, np.zeros(self.shape, bool) if mask is None else mask)
        for name, estimate in estimates.items():
            self.followed[name].estimate = estimate
            if self.stream.step < 0 and estimate.velocity is not None:
                estimate = replace(estimate, velocity=0 - estimate.velocity)  # in the recording's own time
            self.writers[name].write(arrival.name, arrival.time, estimate)
            self.summary.lost[name] += estimate.status == "lost"
        if arrival.frame is not None and self.scene.camera_from_world is not None:
            append_pose(self.out / CAMERA_FILE, arrival.time, inverse(self.scene.camera_from_world))
        self.summary.frames += 1


def _plot(folder: Path) -> None:
    from geodtm.visualization.plots import plot_track

    if (folder / TRAJECTORY_FILE).exists():
        plot_track(folder / PLOT_FILE, *read_table(folder))


def _lost(last: Estimate) -> Estimate:
    return replace(last, status="lost", confidence=0.0, velocity=None if last.velocity is None else np.zeros(6))


def _describe_run(out: Path, source: Source, followed: list[_Followed]) -> None:
    objects = [
        {
            "name": one.subject.name,
            "folder": one.folder,
            "first_frame": one.first_name,
            "size": one.estimate.size.tolist(),
            "object_from_box": None if one.estimate.object_from_box is None else one.estimate.object_from_box.tolist(),
            "mask_id": one.mask_id,
            "model": str(one.subject.start["model"]) if "model" in one.subject.start else None,
        }
        for one in followed
    ]
    world = "given" if source.has_camera_poses else "first camera"
    facts = {"recording": str(source.path), **source.notes, "world": world, "objects": objects}
    write_json(out / RUN_FILE, *RUN_FORMAT, facts, indent=1)
