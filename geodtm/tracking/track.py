"""One object's state, and its share of each step."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from geodtm.geometry.boxes import Box
from geodtm.geometry.poses import inverse, nearest_rigid, transform
from geodtm.geometry.twists import diagonal_covariance, twist_between
from geodtm.mapping import ObjectModel
from geodtm.records import Estimate, Frame
from geodtm.stages import Observation, Prediction, Refined, Target
from geodtm.starting import EmptyStartError
from geodtm.tracking.masks import masked_points, moved_to
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.rollout import Anchor, Pass, StoredFrame
from geodtm.tracking.start import Start

# The first pose defines the frame, and has no error. This keeps the matrix invertible.
_FIRST_COVARIANCE = diagonal_covariance(1e-4, 1e-3)


class Track:
    """Everything that belongs to one object. A `Scene` calls `predict`, `refine` and `update` on each frame.

    Attributes:
        estimate: the latest result.
        target: the last trusted pose, in the stages' frame: that of the first box, with any symmetry about y.
        model: what has been learnt of the object, in that frame; None if the pipeline keeps none.
        memory: the network's history; None if the pipeline has no network.
        uses_network: whether the latest frame needed the network.
        waited: frames since its last full step.
        motion, refinement: the states of those stages.
        placed: False from a start with a model until the object is found. `target` is then only a guess.
    """

    def __init__(self, pipeline: Pipeline, frame: Frame, time: float, start: Start) -> None:
        self.pipeline, self.object_frame = pipeline, start.object_frame
        self.target, self.mask, self.uses_network, self.waited = start.target, start.mask, True, 0
        self.rng = np.random.default_rng(pipeline.seed)
        self.model: ObjectModel | None = start.model
        self.memory = None if pipeline.rollout is None else pipeline.rollout.new_memory(self.rng)
        self._last_seen: tuple[float, np.ndarray] | None = None  # the time and `world_from_object`
        self._stored: tuple[StoredFrame, np.ndarray] | None = None  # the network's last frame, and the pose in it
        if start.model is None:
            self._begin(frame)
        else:
            given = Observation(self.target, 1.0, mask=self.mask), start.model, start.exact
            self.refinement, self._refined = pipeline.refinement.resume(frame, *given, self.rng)
            self._restart(frame)
        self._prediction = Prediction(self.target.pose)
        self.estimate = self._tracked(frame, time) if self._refined.present else self._lost()

    @property
    def boxed(self) -> Target:
        """`target` with today's box."""
        return self._boxed(self.target)

    @property
    def resting(self) -> bool:
        return self._refined.present and self._refined.resting

    def wait(self, frame: Frame, time: float) -> bool:
        """Carry a resting object along with the world, in place of a step. False if it may have moved."""
        if (pose := self.pipeline.refinement.still_at(frame, self.refinement)) is None:
            return False
        self.target, self.waited, self.uses_network = self.target.at(pose), self.waited + 1, False
        self.pipeline.motion.predict(frame, self.motion)
        self.pipeline.motion.update(self.target, self.motion)
        self.estimate = self._tracked(frame, time)
        return True

    def predict(self, frame: Frame, mask: np.ndarray | None) -> Target | None:
        """Where the network should look; None if it is not needed, or the mask says that the object is hidden."""
        self._prediction, self.mask, self.waited = self.pipeline.motion.predict(frame, self.motion), mask, 0
        expected, visible = self._boxed(self.target.at(self._prediction.pose)), self.placed
        if visible and mask is not None and (visible := len(points := masked_points(frame, mask)) > 0):
            expected = moved_to(points, expected)
            self._prediction = replace(self._prediction, pose=self._unboxed(expected).pose)
        observation = Observation(self.target.at(self._prediction.pose), 1.0, mask=mask)
        needed = self.pipeline.refinement.needs_network(frame, observation, self._prediction, self.refinement)
        self.uses_network = needed
        return expected if visible and needed else None

    def refine(self, frame: Frame, last: Pass | None) -> Target | None:
        """The box under which the frame enters the history, or None if it does not."""
        pipeline, loop = self.pipeline, self.pipeline.loop
        target = self._unboxed(last.after) if last else self.target.at(self._prediction.pose)
        # An empty crop deserves no confidence, but a pipeline without a network has no reason for doubt.
        hidden = self.mask is not None and not self.mask.any()
        observation = self._observation(last, target, last.score if last else float(self.memory is None))
        refined = Refined(*pipeline.refinement.refine(frame, observation, self._prediction, self.refinement))
        usable = not hidden and np.isfinite(refined.pose).all() and np.isfinite(target.size).all()
        self._refined = refined._replace(present=usable and refined.present and refined.confidence >= loop.lost_below)
        if not usable:
            self._refined = self._refined._replace(confidence=0.0)
            return None
        final = target.at(nearest_rigid(refined.pose))
        self.target = final if self._refined.present else self.target
        if refined.jumped:
            self._restart(frame)
        admitted = (self._refined.present or loop.admit == "always") and self.uses_network
        return self._boxed(final) if admitted and self.placed and not refined.jumped else None

    def anchor(self) -> Anchor | None:
        """The model's keyframe for the oldest place of a history of keyframes."""
        if self.model is None or not self.pipeline.anchors_history:
            return None
        keyframe = self.model.keyframes_for(self.target.pose)[0]
        if keyframe.encoded is None:
            return None
        stored, camera_from_keyframe = keyframe.encoded
        return Anchor(stored, self._boxed(self.target.at(camera_from_keyframe @ keyframe.pose)))

    def update(self, frame: Frame, time: float, stored: StoredFrame | None) -> Estimate:
        """Let the stages learn from the final pose, unless the object is lost."""
        if not self._refined.present:
            self.estimate = self._lost()
            return self.estimate
        observation = self._observation(stored, self.target, self._refined.confidence)
        self.pipeline.motion.update(self.target, self.motion)
        box = self._box
        self.pipeline.refinement.update(frame, observation, self.refinement)
        self._note(stored)
        self._keep_with_keyframe()
        if self._box is not box:
            self._restart_history(frame)
        self.estimate = self._tracked(frame, time)
        return self.estimate

    def correct(self, frame: Frame, time: float, pose: np.ndarray | None, mask: np.ndarray | None) -> Estimate:
        """Go on from the object's `pose`, or from wherever the object fits in `mask`."""
        self.mask, refinement = mask, self.pipeline.refinement
        if pose is not None:
            target = self.target.at(pose @ self.object_frame.object_from_target)
        else:
            assert mask is not None
            target = self._unboxed(moved_to(masked_points(frame, mask), self.boxed))
        observation = Observation(target, 1.0, mask=mask)
        self._refined = refinement.correct(frame, observation, pose is not None, self.refinement)
        self._restart(frame)
        self.estimate = self._tracked(frame, time) if self._refined.present else self._lost()
        return self.estimate

    def surface(self) -> np.ndarray:
        """The fused surface (M, 9) in the object's frame: points, normals, and colours from 0 to 1."""
        surfels, placement = self.pipeline.refinement.surface(self.refinement), self.object_frame.object_from_target
        return np.hstack([transform(placement, surfels[:, :3]), surfels[:, 3:6] @ placement[:3, :3].T, surfels[:, 6:]])

    def history_points(self) -> list[np.ndarray]:
        """The points (N, 3) of each frame in the history, oldest first, aligned in the object's frame."""
        box = self._boxed(self.target.at(self.object_frame.object_from_target))
        return [transform(box.pose, points * box.diagonal) for points in (self.memory.points() if self.memory else [])]

    @property
    def _box(self) -> Box | None:
        return None if self.model is None else self.model.box

    def _begin(self, frame: Frame) -> None:
        """Start the stages on an object of which only the box is known."""
        pipeline, first, self.placed = self.pipeline, None, True
        if pipeline.rollout is not None and self.memory is not None:
            first = pipeline.rollout.start(frame, self.target, self.mask, self.memory, pipeline.loop.start_passes)
            if first is None:
                raise EmptyStartError(
                    "The start box holds too few points to track. Start where more of the object shows."
                )
            self.target = first.before
        self.motion = pipeline.motion.start(frame, self.target)
        self.refinement = pipeline.refinement.start(frame, self._observation(first, self.target, 1.0), self.rng)
        self.model = pipeline.refinement.model(self.refinement)
        if self.model is not None:
            self.object_frame.mark(self.model, self.target.symmetric)
        self._note(None if self.memory is None else self.memory.latest)
        self._keep_with_keyframe()
        self._refined = Refined(self.target.pose, 1.0, None if self.model is None else _FIRST_COVARIANCE)

    def _restart(self, frame: Frame) -> None:
        """Go on from the refinement's pose, which no motion led to."""
        self.target, self._last_seen = self.target.at(nearest_rigid(self._refined.pose)), None
        self.motion = self.pipeline.motion.start(frame, self.target)
        self.placed = self._refined.present or self._refined.jumped
        if self.placed:
            self._restart_history(frame)

    def _boxed(self, target: Target) -> Target:
        if self.model is None or not self.model.box.fitted:
            return target
        return replace(target, pose=target.pose @ self.model.box.pose, size=self.model.box.size)

    def _unboxed(self, target: Target) -> Target:
        if self.model is None or not self.model.box.fitted:
            return target
        return self.target.at(target.pose @ inverse(self.model.box.pose))

    def _observation(self, seen: Pass | StoredFrame | None, target: Target, confidence: float) -> Observation:
        if seen is None or seen.object_probability is None:
            return Observation(target, confidence, mask=self.mask)
        return Observation(target, confidence, seen.points, seen.object_probability, self.mask)

    def _note(self, stored: StoredFrame | None) -> None:
        self._stored = self._stored if stored is None else (stored, self.target.pose)

    def _keep_with_keyframe(self) -> None:
        """A new keyframe takes the network's last frame, and the camera's motion between the two."""
        if self.model is None or self._stored is None or self.model.latest not in self.model.keyframes[-1:]:
            return
        (stored, pose), keyframe = self._stored, self.model.keyframes[-1]
        keyframe.encoded = keyframe.encoded or (stored, pose @ inverse(self.target.pose))

    def _restart_history(self, frame: Frame) -> None:
        """Stored frames are aligned in the box, so they do not outlast a change of it."""
        if self.pipeline.rollout is not None and self.memory is not None:
            self.pipeline.rollout.start(frame, self.boxed, self.mask, self.memory, 1)
            self._note(self.memory.latest)
            if anchor := self.anchor():
                self.pipeline.rollout.anchor(self.memory, anchor)

    def _lost(self) -> Estimate:
        lost = self.object_frame.estimate(self.target, self._box, self._refined)
        if self._last_seen is None:
            return replace(lost, placed=self.placed)
        velocity = None if self.estimate.world_from_object is None else np.zeros(6)
        return replace(lost, world_from_object=self._last_seen[1].copy(), velocity=velocity)

    def _tracked(self, frame: Frame, time: float) -> Estimate:
        estimate = self.object_frame.estimate(self.target, self._box, self._refined)
        if frame.camera_from_world is None:
            return estimate
        world, velocity = inverse(frame.camera_from_world) @ estimate.pose, np.zeros(6)
        if self._last_seen is not None and time > self._last_seen[0]:
            then, before = self._last_seen
            velocity = (twist_between(before, world).reshape(2, 3) @ before[:3, :3].T).ravel() / (time - then)
        self._last_seen = time, world.copy()
        return replace(estimate, world_from_object=world, velocity=velocity)
