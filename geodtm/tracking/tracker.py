"""The one loop that every tracker runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch

from geodtm.errors import InputError
from geodtm.geometry.cameras import check_centred
from geodtm.geometry.poses import nearest_rigid, transform
from geodtm.parallel import torch_threads
from geodtm.pictures import as_mask
from geodtm.records import Estimate, Frame
from geodtm.stages import Observation, Target
from geodtm.starting import EmptyStartError
from geodtm.tracking.masks import masked_points, moved_to
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.rollout import Memory, Pass, Rollout, StoredFrame
from geodtm.tracking.start import ObjectFrame, locate

Method = TypeVar("Method", bound=Callable)


def _observation(
    last: Pass | StoredFrame | None, target: Target, confidence: float, mask: np.ndarray | None
) -> Observation:
    if last is None or last.object_probability is None:
        return Observation(target, confidence, mask=mask)
    return Observation(target, confidence, last.points, last.object_probability, mask)


@dataclass
class _Track:
    """Everything that belongs to one object."""

    trusted: Target
    object_frame: ObjectFrame
    rng: np.random.Generator
    learnt: tuple[Rollout, Memory] | None = None
    motion: Any = None
    refinement: Any = None


def _inference(method: Method) -> Method:
    """Without gradients, and for a small network on one thread: waking a second takes longer than its layers do."""

    @wraps(method)
    def wrapped(tracker: Tracker, *arguments: Any, **options: Any) -> Estimate:
        with torch.inference_mode(), torch_threads(1 if tracker.pipeline.is_small else torch.get_num_threads()):
            return method(tracker, *arguments, **options)

    return cast(Method, wrapped)


class Tracker:
    """Follows one object: motion prior, crop, encoder, temporal module, head, refinement, history."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self._track: _Track | None = None

    @classmethod
    def from_config(cls, source: str | Path = "realtime", overrides: Sequence[str] = ()) -> Tracker:
        """From a shipped pipeline's name, a YAML file, a training run's folder or a weights file.

        `overrides` are Hydra's, such as `"history.length=6"` or `"refinement=none"`.
        """
        return cls(Pipeline.trained(source, [overrides] if isinstance(overrides, str) else overrides))

    def spawn(self) -> Tracker:
        """A tracker for another object, with the same weights but its own state and random generator."""
        return Tracker(self.pipeline)

    @_inference
    def start(
        self,
        frame: Frame,
        *,
        pose: Any = None,
        size: Any = None,
        mask: Any = None,
        box: Any = None,
        category: str | None = None,
        symmetry_axis: int | None = None,
        object_from_box: Any = None,
    ) -> Estimate:
        """Begin a new track from `pose` and `size`, from `mask` or from `box`, forgetting any earlier track.

        Args:
            pose: `camera_from_object` (4, 4), in metres. Given with a mask or box, it only fixes the object's frame.
            size: the edges (3,) of the object's box, in metres.
            mask: (H, W), non-zero on the object.
            box: a rectangle (x0, y0, x1, y1) round the object, in pixels.
            symmetry_axis: 0, 1 or 2 if the object is round about that axis of its box.
            object_from_box: (4, 4), if the box is not centred on the object's origin. Poses stay the object's.
        """
        self.pipeline = pipeline = self.pipeline.for_category(category)
        network, self._track = pipeline.network, None
        if pipeline.loop.centred_camera:
            check_centred(frame.intrinsics, frame.depth.shape)
        category = pipeline.known_category(category)
        symmetry_axis = pipeline.categories.get(category or "") if symmetry_axis is None else symmetry_axis
        target, object_frame, mask = locate(frame, pose, size, mask, box, object_from_box, symmetry_axis, category)
        track, best = _Track(target, object_frame, np.random.default_rng(pipeline.seed)), None
        if network is not None and pipeline.cropper is not None:
            rollout = Rollout(network, pipeline.cropper, pipeline.device)
            track.learnt = rollout, rollout.new_memory(track.rng)
            if (best := rollout.start(frame, target, mask, track.learnt[1], pipeline.loop.start_passes)) is None:
                raise EmptyStartError(
                    "The start box holds too few points to track. Start where more of the object shows."
                )
            track.trusted = best.before
        track.motion = pipeline.motion.start(frame, track.trusted)
        track.refinement = pipeline.refinement.start(frame, _observation(best, track.trusted, 1.0, mask), track.rng)
        self._track = track
        return object_frame.estimate(track.trusted, True, 1.0)

    @_inference
    def step(self, frame: Frame, mask: Any = None) -> Estimate:
        """Follow the object into the next frame. A `mask` (H, W) says which pixels it covers; an empty one, none."""
        pipeline, track = self.pipeline, self._started()
        mask = as_mask(mask, frame.depth.shape) if mask is not None and pipeline.loop.masks else None
        prediction = pipeline.motion.predict(frame, track.motion)
        target = track.trusted.at(prediction.pose)
        if mask is not None:
            if len(points := masked_points(frame, mask)) == 0:
                return track.object_frame.estimate(track.trusted, False, 0.0)
            target = moved_to(points, target)
            prediction = replace(prediction, pose=target.pose)
        last = stored = None
        if track.learnt is not None:
            rollout, memory = track.learnt
            (last,) = rollout.run(frame, [target], [mask], [memory], pipeline.loop.passes)
        # An empty crop deserves no confidence, but a pipeline without a network has no reason for doubt.
        score = last.score if last else float(pipeline.network is None)
        target = last.after if last else target

        observation = _observation(last, target, score, mask)
        pose, confidence = pipeline.refinement.refine(frame, observation, prediction, track.refinement)
        if not (np.isfinite(pose).all() and np.isfinite(target.size).all()):
            return track.object_frame.estimate(track.trusted, False, 0.0)
        final, tracked = target.at(nearest_rigid(pose)), confidence >= pipeline.loop.lost_below
        if track.learnt is not None and (tracked or pipeline.loop.admit == "always"):
            (stored,) = rollout.remember(frame, [last], [final], [mask], [memory])
        if tracked:
            track.trusted = final
            pipeline.motion.update(final, track.motion)
            pipeline.refinement.update(frame, _observation(stored, final, confidence, mask), track.refinement)
        return track.object_frame.estimate(track.trusted, tracked, confidence)

    def surface(self) -> np.ndarray:
        """The fused surface (M, 9) in the object's frame: points, normals, and colours from 0 to 1.

        It is empty if the pipeline keeps none.
        """
        track = self._started()
        surfels, placement = self.pipeline.refinement.surface(track.refinement), track.object_frame.object_from_target
        return np.hstack([transform(placement, surfels[:, :3]), surfels[:, 3:6] @ placement[:3, :3].T, surfels[:, 6:]])

    def history_points(self) -> list[np.ndarray]:
        """The points (N, 3) of each frame in the history, oldest first, aligned in the object's frame."""
        track = self._started()
        clouds = [] if track.learnt is None else track.learnt[1].points()
        return [transform(track.object_frame.object_from_target, one * track.trusted.diagonal) for one in clouds]

    def _started(self) -> _Track:
        if self._track is None:
            raise InputError("The tracker has no object yet. Call start() first.")
        return self._track
