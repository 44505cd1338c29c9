"""`realtime`'s geometric refinement."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from geodtm.geometry.poses import rotation_error
from geodtm.ops import get_ops
from geodtm.records import Frame
from geodtm.stages.alignment import Fit, Level, align, information, measure_fit
from geodtm.stages.base import Refinement
from geodtm.stages.confidence import Doubt, presence
from geodtm.stages.pose_graph import PoseGraph
from geodtm.stages.records import Observation, Prediction
from geodtm.stages.resting import RestingTest
from geodtm.stages.search import likely_pose
from geodtm.stages.surface import SURELY_OBJECT, Surface
from geodtm.starting import EmptyStartError
from geodtm.view import View, view_of_ball

# Lengths are in box diagonals.
_CELLS, _VIEW_RADIUS, _VIEW_SLACK = 64, 0.7, 0.15
_BOX_MARGIN, _TOLERANCE = 0.03, 0.02
_FINE = (Level(3, 300, 0.05, 1, 0.02), Level(5, 800, 0.008, 0, 0.02))
_WIDE = (Level(5, 120, 0.2, 5), Level(3, 160, 0.08, 2), *_FINE)
_FREE, _RESTING = (1e-3, 1.5e-4), (0.02, 0.1)  # stiffness of translation and rotation
_GOOD_MERIT, _SURPRISING_MERIT, _CLEARLY_BETTER = 0.55, 0.4, 0.08
_JUMP_OFFSET, _JUMP_ANGLE = 0.25, math.radians(25)
_BRIEF_LOSS, _PROBATION, _PROVEN_MERIT = 2, 20, 0.68  # frames, frames, and the merit that ends the probation
_FEWEST_SURFELS = 30
_TRUST, _RESTING_TRUST = 0.3, 300.0  # in the tracked motion between keyframes, as a number of matched points
_PRESENT, _SURE = 0.3, 0.6  # the presence from which the object counts as seen, and may change the surface
_PINNING = Level(1, 300, 0.01, 0, 0.02)


class _Attempt(NamedTuple):
    pose: np.ndarray
    fit: Fit
    view: View


@dataclass
class _State:
    surface: Surface
    graph: PoseGraph
    resting: RestingTest
    rng: np.random.Generator
    view: View  # of the latest frame
    doubt: Doubt = field(default_factory=Doubt)
    presence: float = 1.0
    frames_lost: int = 0
    probation: int = 0  # tracked frames for which a pose found after a loss may still give way to a better one


class SurfaceRefinement(Refinement):
    """Aligns the remembered surface with the frame, in shape and colour, and judges the pose by how well it fits.

    The head's object probability decides what joins the surface. If its pose fits badly, the motion model's poses
    are tried as well, and while the object is lost, the best of `restarts` found across the frame.
    """

    def __init__(self, restarts: int, calibration: Mapping[str, float], ops: str | None = None) -> None:
        self.restarts, self.calibration, self.ops = restarts, calibration, get_ops(ops)

    def start(self, frame: Frame, observation: Observation, rng: np.random.Generator) -> _State:
        pose, size, diagonal = observation.target.pose, observation.target.size, observation.target.diagonal
        state = _State(
            Surface(size, _BOX_MARGIN),
            PoseGraph(diagonal),
            RestingTest(pose, diagonal),
            rng,
            _view(frame, pose, observation),
        )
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
        surfels, proposed, diagonal = state.surface.surfels, observation.target.pose, state.surface.diagonal
        usual_view = _view(frame, proposed, observation)

        def attempt(start: np.ndarray, levels: tuple[Level, ...], stiffness: tuple[float, float] = _FREE) -> _Attempt:
            view = usual_view if _offset(start, proposed) < _VIEW_SLACK * diagonal else _view(frame, start, observation)
            pose = align(surfels, view, start, diagonal, levels, stiffness)
            return _Attempt(pose, measure_fit(surfels, view, pose, _TOLERANCE * diagonal), view)

        best = attempt(proposed, _FINE)
        others = self._other_starts(frame, prediction, state)
        enough = _PROVEN_MERIT if state.probation else _GOOD_MERIT
        while best.fit.merit < enough and (start := next(others, None)) is not None:
            other = attempt(start, _WIDE)
            expected = any(_near(other.pose, pose, diagonal) for pose in (prediction.pose, *prediction.alternatives))
            # Part of an object fits in many places, so an unexpected pose has to fit well, in colour too.
            credible = expected or other.fit.merit - other.fit.discoloured > _SURPRISING_MERIT
            if credible and other.fit.merit > best.fit.merit + _CLEARLY_BETTER:
                best = other
        rest = None
        if (camera := prediction.camera_from_world) is not None:
            rest = attempt(camera @ state.resting.world_from_object, _FINE, _RESTING)
            if max(presence(best.fit), presence(rest.fit)) < _SURE:
                best = rest if state.resting.believed else best  # too little shows to put it to the test
            elif state.resting.judge(camera, rest.pose, best.pose, best.fit.merit - rest.fit.merit):
                best = rest
        state.view = best.view
        if state.frames_lost > _BRIEF_LOSS:
            state.probation = _PROBATION
        state.probation = 0 if best.fit.merit >= _PROVEN_MERIT else max(0, state.probation - 1)
        state.presence, resting = presence(best.fit, was_lost=state.frames_lost > 0), best is rest
        confidence = state.presence
        if state.presence >= _PRESENT:
            pinned = information(surfels, best.view, best.pose, diagonal, _PINNING)
            turned = float(rotation_error(best.pose, prediction.pose))
            state.doubt.observe(best.fit, pinned, resting, state.frames_lost, turned)
            # Doubt alone never loses an object that is there, for no search could do better.
            confidence = max(_PRESENT, state.doubt.confidence(self.calibration))
        state.frames_lost += 1  # until `update` says otherwise
        return best.pose, confidence

    def update(self, frame: Frame, observation: Observation, state: _State) -> None:
        state.frames_lost = 0
        # Surface added under a wrong pose would vouch for that pose ever after.
        if state.presence >= _SURE and not state.probation:
            self._grow(observation, state)

    def surface(self, state: _State) -> np.ndarray:
        return state.surface.surfels

    def _other_starts(self, frame: Frame, prediction: Prediction, state: _State) -> Iterator[np.ndarray]:
        surfels, diagonal = state.surface.surfels, state.surface.diagonal
        tried: list[np.ndarray] = []
        for pose in (prediction.pose, *prediction.alternatives):
            if all(_offset(pose, other) > 0.05 * diagonal for other in tried):
                tried.append(pose)
                yield pose
        if state.frames_lost or state.probation:
            frames, around = state.frames_lost + state.probation // 2, tried[state.frames_lost % len(tried)]
            found = likely_pose(frame, surfels, around, diagonal, frames, self.restarts, self.ops, state.rng)
            if found is not None:
                yield found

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
            state.surface.correct(
                graph.add(own, state.view, pose, _RESTING_TRUST if state.resting.believed else _TRUST)
            )


def _view(frame: Frame, pose: np.ndarray, observation: Observation) -> View:
    return view_of_ball(frame, pose[:3, 3], _VIEW_RADIUS * observation.target.diagonal, _CELLS, observation.mask)


def _offset(first: np.ndarray, second: np.ndarray) -> float:
    return math.dist(first[:3, 3], second[:3, 3])


def _near(first: np.ndarray, second: np.ndarray, diagonal: float) -> bool:
    return _offset(first, second) < _JUMP_OFFSET * diagonal and bool(rotation_error(first, second) < _JUMP_ANGLE)
