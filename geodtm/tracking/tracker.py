"""The one loop that every tracker runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch

from geodtm.dtm import FrameFeatures, History
from geodtm.errors import InputError
from geodtm.geometry.cameras import check_centred
from geodtm.geometry.poses import nearest_rigid, rotation_error, transform
from geodtm.parallel import torch_threads
from geodtm.pictures import as_array, as_mask
from geodtm.records import Estimate, Frame
from geodtm.stages import Observation, Proposal, Target
from geodtm.starting import EmptyStartError
from geodtm.tracking.masks import masked_points, moved_to
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.start import ObjectFrame, locate
from geodtm.view import mask_at

Method = TypeVar("Method", bound=Callable)

# A crop further than this from the final pose (in radians, and box diagonals) is encoded again before it is stored.
_STALE_ANGLE, _STALE_OFFSET = 0.35, 0.2


@dataclass(frozen=True)
class _Pass:
    """One run of the network, on a crop at `before`."""

    before: Target
    features: dict[str, FrameFeatures]
    proposal: Proposal

    def after(self) -> Target:
        size = self.before.size if self.proposal.size is None else as_array(self.proposal.size[0]).astype(float)
        return replace(self.before, pose=self.before.pose @ as_array(self.proposal.correction[0]), size=size)


def _observation(last: _Pass | None, target: Target, confidence: float, mask: np.ndarray | None) -> Observation:
    if last is None or last.proposal.object_probability is None:
        return Observation(target, confidence, mask=mask)
    points = next(iter(last.features.values())).points
    return Observation(target, confidence, as_array(points[0]), as_array(last.proposal.object_probability[0]), mask)


@dataclass
class _Track:
    """Everything that belongs to one object."""

    trusted: Target
    object_frame: ObjectFrame
    rng: np.random.Generator
    histories: dict[str, History]
    head: Any = None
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
        histories = {} if network is None else network.new_histories()
        track, best = _Track(target, object_frame, np.random.default_rng(pipeline.seed), histories), None
        if network is not None:
            passes = self._passes(frame, mask, target, track, pipeline.loop.start_passes)
            if not passes:
                raise EmptyStartError(
                    "The start box holds too few points to track. Start where more of the object shows."
                )
            best = max(passes, key=lambda one: float(one.proposal.score))
            track.trusted, prior = best.before, best.before.as_prior().to(pipeline.device)
            track.head = network.head.start(best.proposal, prior)
            network.remember(best.features, best.proposal, prior, histories)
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
        last = next(reversed(self._passes(frame, mask, target, track, pipeline.loop.passes)), None)
        # An empty crop deserves no confidence, but a pipeline without a network has no reason for doubt.
        score = float(last.proposal.score) if last else float(pipeline.network is None)
        target = last.after() if last else target

        observation = _observation(last, target, score, mask)
        pose, confidence = pipeline.refinement.refine(frame, observation, prediction, track.refinement)
        if not (np.isfinite(pose).all() and np.isfinite(target.size).all()):
            return track.object_frame.estimate(track.trusted, False, 0.0)
        final, tracked = target.at(nearest_rigid(pose)), confidence >= pipeline.loop.lost_below
        if tracked or pipeline.loop.admit == "always":
            if last is None or _far_apart(target, final):
                last = next(iter(self._passes(frame, mask, final, track, 1)), None)
            self._remember(last, final, track)
        if tracked:
            track.trusted = final
            pipeline.motion.update(final, track.motion)
            pipeline.refinement.update(frame, _observation(last, final, confidence, mask), track.refinement)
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
        frames = [frame for history in list(track.histories.values())[:1] for frame in history.frames]
        placement = track.object_frame.object_from_target
        return [transform(placement, as_array(frame.points[0]) * track.trusted.diagonal) for frame in frames]

    def _started(self) -> _Track:
        if self._track is None:
            raise InputError("The tracker has no object yet. Call start() first.")
        return self._track

    def _passes(self, frame: Frame, mask: np.ndarray | None, target: Target, track: _Track, count: int) -> list[_Pass]:
        """Run the network up to `count` times, each on a crop at the last one's pose. An empty crop ends them."""
        cropper, network, device = self.pipeline.cropper, self.pipeline.network, self.pipeline.device
        passes: list[_Pass] = []
        while cropper is not None and network is not None and len(passes) < count:
            target = passes[-1].after() if passes else target
            if (crop := cropper(frame, target, track.rng)) is None:
                break
            prior = target.as_prior().to(device)
            features = network.encode(crop.to(device), prior)
            proposal = network.propose(features, prior, track.histories, track.head)
            if not proposal.correction.isfinite().all():
                break
            if mask is not None and proposal.object_probability is not None:
                labels = torch.from_numpy(mask_at(mask, as_array(crop.points[0]), frame.intrinsics))
                proposal = replace(proposal, object_probability=labels.to(proposal.object_probability)[None])
            passes.append(_Pass(target, features, proposal))
        return passes

    def _remember(self, last: _Pass | None, final: Target, track: _Track) -> None:
        if last is not None and (network := self.pipeline.network) is not None:
            network.remember(last.features, last.proposal, final.as_prior().to(self.pipeline.device), track.histories)
            track.head = network.head.update(last.proposal, track.head)


def _far_apart(first: Target, second: Target) -> bool:
    offset = np.linalg.norm(first.pose[:3, 3] - second.pose[:3, 3])
    return bool(offset > _STALE_OFFSET * first.diagonal or rotation_error(first.pose, second.pose) > _STALE_ANGLE)
