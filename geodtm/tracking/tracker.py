"""The one loop that every tracker runs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from geodtm.dtm import FrameFeatures, History
from geodtm.errors import InputError
from geodtm.geometry.boxes import as_size
from geodtm.geometry.poses import as_rigid, axis_from_y, nearest_rigid, rotation_error
from geodtm.records import EmptyStartError, Estimate, Frame, as_array
from geodtm.stages import Observation, Proposal, Target
from geodtm.tracking.pipeline import Pipeline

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

    def observation(self, target: Target) -> Observation:
        if self.proposal.object_probability is None:
            return Observation(target, float(self.proposal.score))
        points = next(iter(self.features.values())).points
        labelled = as_array(points[0]), as_array(self.proposal.object_probability[0])
        return Observation(target, float(self.proposal.score), *labelled)


@dataclass
class _Track:
    """Everything that belongs to one object."""

    trusted: Target
    object_from_box: np.ndarray | None
    box_from_target: np.ndarray
    rng: np.random.Generator
    histories: dict[str, History]
    head: Any = None
    motion: Any = None
    refinement: Any = None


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

    @torch.inference_mode()
    def start(
        self,
        frame: Frame,
        *,
        pose: Any,
        size: Any,
        category: str | None = None,
        symmetry_axis: int | None = None,
        object_from_box: Any = None,
    ) -> Estimate:
        """Begin a new track, forgetting any earlier one.

        Args:
            pose: `camera_from_object` (4, 4), in metres.
            size: the edges (3,) of the object's box, in metres.
            symmetry_axis: 0, 1 or 2 if the object is round about that axis of its box.
            object_from_box: (4, 4), if the box is not centred on the object's origin. Poses stay the object's.
        """
        category = self.pipeline.known_category(category)
        symmetry_axis = self.pipeline.categories.get(category or "") if symmetry_axis is None else symmetry_axis
        camera_from_box, box_from_target = as_rigid("pose", as_array(pose)), axis_from_y(symmetry_axis)
        if object_from_box is not None:
            object_from_box = as_rigid("object_from_box", as_array(object_from_box))
            camera_from_box = camera_from_box @ object_from_box
        edges = as_size("size", as_array(size)) @ box_from_target[:3, :3]
        target = Target(camera_from_box @ box_from_target, edges, symmetry_axis is not None, category)
        pipeline, network, self._track = self.pipeline, self.pipeline.network, None
        histories = {} if network is None else network.new_histories()
        track = _Track(target, object_from_box, box_from_target, np.random.default_rng(pipeline.seed), histories)

        observation = Observation(target, 1.0)
        if network is not None:
            passes = self._passes(frame, target, track, pipeline.loop.start_passes)
            if not passes:
                raise EmptyStartError.of(frame.depth, target.pose[:3, 3], target.diagonal)
            best = max(passes, key=lambda one: float(one.proposal.score))
            track.trusted, observation = best.before, best.observation(best.before)
            prior = best.before.as_prior().to(pipeline.device)
            track.head = network.head.start(best.proposal, prior)
            network.remember(best.features, best.proposal, prior, histories)
        track.motion = pipeline.motion.start(frame, track.trusted)
        track.refinement = pipeline.refinement.start(frame, observation, track.rng)
        self._track = track
        return _estimate(track, True, 1.0)

    @torch.inference_mode()
    def step(self, frame: Frame) -> Estimate:
        """Follow the object into the next frame."""
        pipeline, track = self.pipeline, self._track
        if track is None:
            raise InputError("The tracker has no object yet. Call start() before step().")
        prediction = pipeline.motion.predict(frame, track.motion)
        target = track.trusted.at(prediction.pose)
        last = next(reversed(self._passes(frame, target, track, pipeline.loop.passes)), None)
        observation = last.observation(last.after()) if last else Observation(target, float(pipeline.network is None))

        pose, confidence = pipeline.refinement.refine(frame, observation, prediction, track.refinement)
        if not (np.isfinite(pose).all() and np.isfinite(observation.target.size).all()):
            return _estimate(track, False, 0.0)
        final, tracked = observation.target.at(nearest_rigid(pose)), confidence >= pipeline.loop.lost_below
        if tracked or pipeline.loop.admit == "always":
            last = self._remember(frame, last, final, track)
        if tracked:
            track.trusted = final
            pipeline.motion.update(final, track.motion)
            settled = last.observation(final) if last else Observation(final, confidence)
            pipeline.refinement.update(frame, replace(settled, confidence=confidence), track.refinement)
        return _estimate(track, tracked, confidence)

    def _passes(self, frame: Frame, target: Target, track: _Track, count: int) -> list[_Pass]:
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
            passes.append(_Pass(target, features, proposal))
        return passes

    def _remember(self, frame: Frame, last: _Pass | None, final: Target, track: _Track) -> _Pass | None:
        """Store the frame under its final pose, and return the pass that was stored."""
        if last is None or _far_apart(last.after(), final):
            last = next(iter(self._passes(frame, final, track, 1)), None)
        if last is not None and (network := self.pipeline.network) is not None:
            network.remember(last.features, last.proposal, final.as_prior().to(self.pipeline.device), track.histories)
            track.head = network.head.update(last.proposal, track.head)
        return last


def _far_apart(first: Target, second: Target) -> bool:
    offset = np.linalg.norm(first.pose[:3, 3] - second.pose[:3, 3])
    return bool(offset > _STALE_OFFSET * first.diagonal or rotation_error(first.pose, second.pose) > _STALE_ANGLE)


def _estimate(track: _Track, tracked: bool, confidence: float) -> Estimate:
    pose, offset = track.trusted.pose @ track.box_from_target.T, track.object_from_box
    return Estimate(
        pose if offset is None else nearest_rigid(pose @ np.linalg.inv(offset)),
        track.box_from_target[:3, :3] @ track.trusted.size,
        "tracked" if tracked else "lost",
        float(confidence),
        None if offset is None else offset.copy(),
    )
