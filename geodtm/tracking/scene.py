"""The one loop that every tracker runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geodtm.errors import InputError, unknown
from geodtm.mapping import ObjectModel
from geodtm.parallel import torch_threads
from geodtm.pictures import as_mask
from geodtm.records import USUAL_RATE, Estimate, Frame
from geodtm.stages import Target
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.rollout import Pass, StoredFrame
from geodtm.tracking.start import locate, locate_again, locate_model
from geodtm.tracking.track import Track

MAX_OBJECTS = 100
_RESTING_STEPS = 3  # resting objects that get a full step in each frame


class Scene:
    """Follows the camera and any number of named objects through one video.

    Attributes:
        tracks: each object's state, by name.
        camera_from_world: (4, 4) in the latest frame, or None while the scene does not tell. The world is that of the
            frames' own camera poses, or else the first frame's camera.
        camera_is_given: whether odometry is off. It becomes true at the first frame that brings a camera pose; set it
            beforehand if the first frames may lack theirs, so that the world never changes.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.tracks: dict[str, Track] = {}
        self.camera_from_world: np.ndarray | None = None
        self._camera: Any = None  # that stage's state
        self.camera_is_given = False
        self._time: float | None = None

    @classmethod
    def from_config(cls, source: str | Path = "realtime", overrides: Sequence[str] = ()) -> Scene:
        """From a shipped pipeline's name, a YAML file, a training run's folder or a weights file.

        `overrides` are Hydra's, such as `"history.length=6"` or `"refinement=none"`.
        """
        return cls(Pipeline.trained(source, [overrides] if isinstance(overrides, str) else overrides))

    def step(self, frame: Frame, masks: Mapping[str, Any] | None = None) -> dict[str, Estimate]:
        """Follow every object into the next frame. A mask (H, W) says which pixels one covers, if any."""
        given = self._checked(masks or {}, frame)
        with self._inference():
            frame, time = self._advance(frame)
            waiting = [track for name, track in self._resting()[_RESTING_STEPS:] if name not in given]
            waiting = [track for track in waiting if track.wait(frame, time)]
            stepped = {name: track for name, track in self.tracks.items() if track not in waiting}
            expected = {track: track.predict(frame, given.get(name)) for name, track in stepped.items()}
            passes = _run_networks(frame, expected)
            finals = {track: track.refine(frame, passes.get(track)) for track in expected}
            stored = _remember(frame, finals, passes)
            for track in expected:
                track.update(frame, time, stored.get(track))
        return {name: track.estimate for name, track in self.tracks.items()}

    def add(
        self,
        name: str,
        frame: Frame,
        *,
        pose: Any = None,
        size: Any = None,
        mask: Any = None,
        box: Any = None,
        category: str | None = None,
        symmetry_axis: int | None = None,
        object_from_box: Any = None,
        model: ObjectModel | str | Path | None = None,
        model_scale: float | None = None,
    ) -> Estimate:
        """Start an object on the first or the latest frame, from `pose` and `size`, `mask`, `box` or `model`.

        Args:
            pose: `camera_from_object` (4, 4), in metres. Given with a mask or box, it only fixes the object's frame.
            size: the edges (3,) of the object's box, in metres.
            mask: (H, W), non-zero on the object.
            box: a rectangle (x0, y0, x1, y1) round the object, in pixels.
            symmetry_axis: 0, 1 or 2 if the object is round about that axis of its box.
            object_from_box: (4, 4), if the box is not centred on the object's origin. Poses stay the object's.
            model: a saved object, a mesh file or an `ObjectModel`, which is copied. Poses are in its frame. Without a
                `pose` the object is lost until it is found, and `mask` or `box` say where to look.
            model_scale: metres for each unit of a mesh file.
        """
        if name in self.tracks:
            raise InputError(
                f"The scene already has an object '{name}'. Correct it, remove it, or choose another name."
            )
        if len(self.tracks) >= MAX_OBJECTS:
            raise InputError(f"A scene holds at most {MAX_OBJECTS} objects.")
        pipeline = self.pipeline.for_category(category)
        category = pipeline.known_category(category)
        symmetry_axis = pipeline.categories.get(category or "") if symmetry_axis is None else symmetry_axis
        with self._inference():
            given = frame, pipeline.loop, pose, size, mask, box, object_from_box, symmetry_axis, category
            from_model = model is not None or model_scale is not None
            start = locate_model(model, model_scale, *given) if from_model else locate(*given)
            # A start that fails must not make its frame the scene's first.
            trial = copy(self)
            frame, time = trial._latest(frame)
            self.tracks[name] = Track(pipeline, frame, time, start)
            vars(self).update(vars(trial))
        return self.tracks[name].estimate

    def correct(self, name: str, frame: Frame, *, pose: Any = None, mask: Any = None, box: Any = None) -> Estimate:
        """Say where an object is in the latest frame, by its pose, a mask or a rectangle. Its model and frame stay."""
        track = self._track(name)
        with self._inference():
            place = locate_again(frame, track.pipeline.loop, track.estimate, pose, mask, box)
            return track.correct(*self._latest(frame), *place)

    def remove(self, name: str) -> None:
        self._track(name)
        del self.tracks[name]

    def model(self, name: str) -> ObjectModel | None:
        """What has been learnt of an object so far; None if the pipeline keeps no model."""
        return self._track(name).model

    def mask(self, name: str, frame: Frame) -> np.ndarray | None:
        """Booleans (H, W): where an object shows in the latest frame. Empty while it is lost; None without a model."""
        track = self._track(name)
        if track.model is not None and track.estimate.status == "lost":
            return np.zeros(frame.depth.shape, bool)
        return track.pipeline.refinement.mask(frame, track.refinement)

    def _track(self, name: str) -> Track:
        if name not in self.tracks:
            raise unknown("object", name, self.tracks)
        return self.tracks[name]

    def _resting(self) -> list[tuple[str, Track]]:
        """The objects at rest. Those that have waited longest come first."""
        return sorted((item for item in self.tracks.items() if item[1].resting), key=lambda item: -item[1].waited)

    def _checked(self, masks: Mapping[str, Any], frame: Frame) -> dict[str, np.ndarray]:
        heeded = [name for name, mask in masks.items() if self._track(name).pipeline.loop.masks and mask is not None]
        return {name: as_mask(masks[name], frame.depth.shape) for name in heeded}

    def _latest(self, frame: Frame) -> tuple[Frame, float]:
        return self._advance(frame) if self._time is None else (self._placed(frame), self._time)

    def _advance(self, frame: Frame) -> tuple[Frame, float]:
        """Follow the camera into a new frame. Returns the frame with the camera's pose, and its time."""
        # Odometry's world would not be the given one, so it stops at the first given pose.
        self.camera_is_given |= frame.camera_from_world is not None
        if self.camera_is_given:
            camera = frame.camera_from_world
        elif self._time is None:
            self._camera, camera = self.pipeline.camera.start(frame), np.eye(4)
        else:
            camera = self.pipeline.camera.follow(frame, [track.boxed for track in self.tracks.values()], self._camera)
        self.camera_from_world = None if camera is None else camera.copy()
        usual = 0.0 if self._time is None else self._time + 1 / USUAL_RATE
        self._time = usual if frame.timestamp is None else frame.timestamp
        return self._placed(frame), self._time

    def _placed(self, frame: Frame) -> Frame:
        placed = copy(frame)
        placed.camera_from_world = None if self.camera_from_world is None else self.camera_from_world.copy()
        return placed

    @contextmanager
    def _inference(self) -> Iterator[None]:
        """Without gradients, and for a small network on one thread: waking a second takes longer than its layers do."""
        with torch.inference_mode(), torch_threads(1 if self.pipeline.is_small else torch.get_num_threads()):
            yield


def _run_networks(frame: Frame, expected: Mapping[Track, Target | None]) -> dict[Track, Pass | None]:
    passes: dict[Track, Pass | None] = {}
    for rollout, tracks, *inputs in _batches(expected):
        passes.update(zip(tracks, rollout.run(frame, *inputs, tracks[0].pipeline.loop.passes)))
    return passes


def _remember(
    frame: Frame, finals: Mapping[Track, Target | None], passes: Mapping[Track, Pass | None]
) -> dict[Track, StoredFrame | None]:
    stored: dict[Track, StoredFrame | None] = {}
    for rollout, tracks, *inputs in _batches(finals):
        own, anchors = [passes.get(track) for track in tracks], [track.anchor() for track in tracks]
        stored.update(zip(tracks, rollout.remember(frame, own, *inputs, anchors)))
    return stored


def _batches(targets: Mapping[Track, Target | None]) -> Iterator[tuple]:
    """For each network, the tracks that have a target, with their targets, masks and memories.

    There is one network, unless the objects' categories call for different weights.
    """
    for pipeline in dict.fromkeys(track.pipeline for track in targets):
        tracks = [track for track, target in targets.items() if track.pipeline is pipeline and target is not None]
        if tracks and (rollout := pipeline.rollout) is not None:
            yield rollout, tracks, *map(list, zip(*((targets[track], track.mask, track.memory) for track in tracks)))
