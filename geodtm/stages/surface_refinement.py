"""`realtime`'s geometric refinement."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from geodtm.errors import unknown
from geodtm.geometry.poses import pose_from, rotation_error
from geodtm.ops import get_ops
from geodtm.records import Frame
from geodtm.stages.alignment import Level, information
from geodtm.stages.attempts import Attempts, view_at
from geodtm.stages.base import Refinement
from geodtm.stages.confidence import Cues, Doubt, looseness, presence
from geodtm.stages.pose_graph import PoseGraph
from geodtm.stages.records import Observation, Prediction
from geodtm.stages.recovery import Recovery
from geodtm.stages.resting import RestingTest
from geodtm.stages.search import likely_pose
from geodtm.stages.surface import SURELY_OBJECT, Surface
from geodtm.starting import EmptyStartError
from geodtm.view import View

_BOX_MARGIN = 0.03  # box diagonals
_FEWEST_SURFELS = 30
_TRUST, _RESTING_TRUST = 0.3, 300.0  # in the tracked motion between keyframes, as a number of matched points
_PRESENT, _SURE = 0.3, 0.6  # the presence from which the object counts as seen, and may change the surface
_LEAST_CONFIDENCE = 0.1  # in an object that is seen; realtime.yaml loses it below that
_PINNING = Level(1, 300, 0.01, 0, 0.05)


@dataclass
class _State:
    surface: Surface
    graph: PoseGraph
    resting: RestingTest
    recovery: Recovery
    rng: np.random.Generator
    view: View  # of the latest frame
    doubt: Doubt = field(default_factory=Doubt)
    presence: float = 1.0


class SurfaceRefinement(Refinement):
    """Aligns the remembered surface with the frame, in shape and colour, and judges the pose by how well it fits.

    The head's object probability decides what joins the surface. If its pose fits badly, the motion model's poses
    are tried as well, and while the object is lost, the best of `restarts` found across the frame.

    Args:
        calibration: the weight of each of the `Cues` in the logit of the confidence.
    """

    def __init__(self, restarts: int, calibration: Mapping[str, float], ops: str | None = None) -> None:
        for name in set(calibration) - set(Cues._fields):
            raise unknown("cue", name, Cues._fields)
        self.restarts, self.ops = restarts, get_ops(ops)
        self.calibration = [calibration.get(name, 0.0) for name in Cues._fields]

    def start(self, frame: Frame, observation: Observation, rng: np.random.Generator) -> _State:
        pose, size, diagonal = observation.target.pose, observation.target.size, observation.target.diagonal
        parts = Surface(size, _BOX_MARGIN), PoseGraph(diagonal), RestingTest(pose, diagonal), Recovery(pose)
        state = _State(*parts, rng, view_at(frame, pose, observation))
        self._grow(observation, state)
        if len(state.surface.surfels) < _FEWEST_SURFELS:
            # The user's box outranks a network that sees no object in it.
            self._grow(Observation(observation.target, 1.0), state)
        if len(state.surface.surfels) == 0:
            raise EmptyStartError(
                "The start box holds no surface, though there is some near it. Check the pose and the size."
            )
        return state

    def refine(
        self, frame: Frame, observation: Observation, prediction: Prediction, state: _State
    ) -> tuple[np.ndarray, float]:
        surface, recovery = state.surface, state.recovery
        attempts = Attempts(frame, observation, prediction, surface, recovery)
        if attempts.doubtful:
            self._look_further(frame, attempts, state)
        best, rest = attempts.best, None
        if (camera := prediction.camera_from_world) is not None:
            rest = attempts.at_rest(camera @ state.resting.world_from_object)
            if max(presence(best.fit), presence(rest.fit)) < _SURE:
                best = rest if state.resting.believed else best  # too little shows to put it to the test
            elif state.resting.judge(camera, rest.pose, best.pose, best.fit.merit - rest.fit.merit):
                best = rest
        state.view, state.presence = best.view, presence(best.fit, was_lost=recovery.frames_lost > 0)
        recovery.observe(best.fit, best.look, jumped=not attempts.expected(best))
        if state.presence < _PRESENT:
            return best.pose, state.presence * _LEAST_CONFIDENCE / _PRESENT
        loose, symmetric = 0.0, observation.target.symmetric
        if recovery.returning and best is not rest:
            loose = looseness(information(surface.surfels, best.view, best.pose, surface.diagonal, _PINNING), symmetric)
        state.doubt = state.doubt.after(
            loose, float(rotation_error(best.pose, prediction.pose, 1 if symmetric else None))
        )
        # Doubt alone never loses an object that is there, for no search could do better.
        return best.pose, max(self.confidence(state.doubt.cues(best.fit)), _LEAST_CONFIDENCE)

    def confidence(self, cues: Cues) -> float:
        return cues.probability(self.calibration)

    def update(self, frame: Frame, observation: Observation, state: _State) -> None:
        state.recovery.found(observation.target.pose, state.presence >= _SURE)
        # Surface added under a wrong pose would vouch for that pose ever after.
        if state.presence >= _SURE and not state.recovery.probation:
            self._grow(observation, state)

    def surface(self, state: _State) -> np.ndarray:
        return state.surface.surfels

    def _look_further(self, frame: Frame, attempts: Attempts, state: _State) -> None:
        recovery, starts = state.recovery, attempts.distinct_predictions()
        for start in starts:
            attempts.challenge(start)
            if not attempts.doubtful:
                return
        if recovery.frames_lost or recovery.probation or attempts.vanished:
            frames, around = recovery.frames_lost + recovery.probation // 2, starts[recovery.frames_lost % len(starts)]
            if recovery.probation and not recovery.frames_lost:
                around = pose_from(recovery.last_proven[:3, :3], around[:3, 3])
            found = likely_pose(frame, state.surface, around, frames, self.restarts, self.ops, state.rng)
            if found is not None:
                attempts.challenge(found)

    def _grow(self, observation: Observation, state: _State) -> None:
        points, surfels = state.surface.candidates(state.view, observation.target.pose)
        probability, labels = np.ones(len(points), np.float32), observation.object_probability
        # With a mask, the view holds nothing but the object already.
        if observation.mask is None and labels is not None and observation.points is not None and len(points):
            near = self.ops.nearest(torch.from_numpy(points[None]), torch.from_numpy(observation.points[None]), 2)
            probability = labels[near.index[0].numpy().T].mean(axis=0)
        pose, graph, own = observation.target.pose, state.graph, surfels[probability >= SURELY_OBJECT]
        is_keyframe = len(own) >= _FEWEST_SURFELS and graph.wants(pose)
        keyframe = len(graph.keyframes) if is_keyframe or not graph.keyframes else graph.nearest(pose)
        state.surface.absorb(surfels, probability, state.view, pose, keyframe)
        if is_keyframe:
            trust = _RESTING_TRUST if state.resting.believed else _TRUST
            state.surface.correct(graph.add(own, state.view, pose, trust))
