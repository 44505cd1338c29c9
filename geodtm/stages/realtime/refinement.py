"""`realtime`'s refinement: register the object's model with the frame, judge the result, and learn from it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field

from geodtm.config import Settings
from geodtm.errors import unknown
from geodtm.geometry.boxes import Box
from geodtm.geometry.twists import diagonal_covariance, moved_by, twist_between
from geodtm.mapping import MappingSettings, ObjectModel, RegistrationSettings
from geodtm.mapping.alignment import FINE, WIDE, Alignment
from geodtm.mapping.search import likely_pose
from geodtm.mapping.segmentation import Labels
from geodtm.records import Frame
from geodtm.registration import PosePrior
from geodtm.registration.colour import Exposure
from geodtm.stages.base import Refinement
from geodtm.stages.realtime.confidence import Cues, propagated
from geodtm.stages.realtime.rest import Rest
from geodtm.stages.records import Observation, Prediction, Refined
from geodtm.starting import EmptyStartError


class TrackingSettings(Settings):
    motion_diagonals: float = 0.1
    motion_deg: float = 6
    doubt: float = 0.08
    better: float = 0.03
    present_matched: float = 0.12
    present_quality: float = 0.45
    found_quality: float = 0.75
    found_score: float = 0.5
    learn_quality: float = 0.6
    loose_deg: float = 20
    rest: bool = True


@dataclass
class _State:
    model: ObjectModel
    exposure: Exposure
    rest: Rest
    rng: np.random.Generator
    pose: np.ndarray  # the last trusted one
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))
    local_covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))  # against the nearest keyframe
    usual_score: float = 0.8
    usual_quality: float = 0.8
    frames: int = 0
    frames_lost: int = 0
    latest: Alignment | None = None
    cues: Cues | None = None


class SurfaceRefinement(Refinement):
    def __init__(
        self,
        restarts: Annotated[int, Field(ge=0, le=1000)],
        calibration: Mapping[str, float],
        mapping: MappingSettings,
        registration: RegistrationSettings,
        tracking: TrackingSettings,
    ) -> None:
        for name in set(calibration) - set(Cues._fields):
            raise unknown("cue", name, Cues._fields)
        self.restarts, self.mapping, self.registration, self.tracking = restarts, mapping, registration, tracking
        self.calibration = [calibration.get(name, 0.0) for name in Cues._fields]

    def start(self, frame: Frame, observation: Observation, rng: np.random.Generator) -> _State:
        target, exposure = observation.target, Exposure(frame.rgb)
        # The user's box outranks a network that sees no object in it.
        for labels in (_labels(observation), None):
            model = ObjectModel(
                Box(np.eye(4), target.size, target.fitted, target.fixed_axes), self.mapping, self.registration
            )
            model.learn(model.window(frame, target.pose, exposure.gains, observation.mask), target.pose, labels)
            if len(model.surfels) >= 30:
                break
        if len(model.surfels) == 0:
            raise EmptyStartError(
                "The start box holds no surface, though there is some near it. Check the pose and the size."
            )
        return _State(model, exposure, Rest(target.pose, frame.camera_from_world), rng, target.pose)

    def refine(self, frame: Frame, observation: Observation, prediction: Prediction, state: _State) -> Refined:
        settings, model = self.tracking, state.model
        state.exposure.follow(frame.rgb)
        state.frames += 1
        diagonal = model.box.diagonal
        motion = diagonal_covariance(settings.motion_diagonals * diagonal, math.radians(settings.motion_deg))
        pixel = state.pose[2, 3] / frame.intrinsics[0, 0]
        speed = math.dist(prediction.pose[:2, 3], state.pose[:2, 3])
        shift = math.hypot(self.registration.colour_shift_pixels * pixel, self.registration.colour_lag_frames * speed)
        information, head = np.linalg.inv(motion), observation.target.pose
        window = model.window(frame, head, state.exposure.gains, observation.mask)

        def aligned(start: np.ndarray, reaches: tuple[float, ...]) -> Alignment:
            near = math.dist(start[:3, 3], head[:3, 3]) < 0.15 * diagonal
            own = window if near else model.window(frame, start, state.exposure.gains, observation.mask)
            return model.align(own, start, PosePrior(start, information, shift), reaches)

        def surprise(one: Alignment) -> float:
            gaps = [twist_between(pose, one.pose) for pose in (prediction.pose, *prediction.alternatives)]
            return min(math.sqrt(gap @ information @ gap) for gap in gaps)

        def worth(one: Alignment) -> float:
            return one.score - 0.03 * math.log1p(surprise(one) ** 2 / 2) - (0 if present(one) else 1)

        def present(one: Alignment) -> bool:
            if surprise(one) < 4 and not state.frames_lost:
                return (
                    one.fit.matched > settings.present_matched
                    and one.quality > settings.present_quality * state.usual_quality
                )
            if surprise(one) < 2:
                return (
                    one.fit.matched > 2 * settings.present_matched
                    and one.quality > settings.found_quality * state.usual_quality
                )
            return one.quality > settings.found_quality * state.usual_quality and one.score > settings.found_score

        best = aligned(head, FINE)
        state.tries = 0
        for start, reaches in self._alternatives(frame, observation, prediction, state, best):
            if present(best) and best.score > state.usual_score - settings.doubt:
                break
            state.tries += 1
            other = aligned(start, reaches)
            if worth(other) > worth(best) + settings.better:
                best = other
        if not present(best):
            spread = min(0.3 * (state.frames_lost + 1), 10), min(0.15 + 0.03 * state.frames_lost, 0.6)
            start = likely_pose(
                model, frame, state.exposure.gains, observation.mask, prediction.pose, spread, self.restarts, state.rng
            )
            if start is not None:
                best = max(best, aligned(start, WIDE), key=worth)
        state.latest = best
        unknown_motion = motion * (0.1 if state.rest.believed else 0.25)
        if not present(best):
            state.frames_lost += 1
            state.covariance = state.covariance + motion * (state.frames_lost < 25)
            state.local_covariance = state.local_covariance + motion * (state.frames_lost < 25)
            return Refined(best.pose, 0.0, present=False)
        pose = state.rest.steadied(best.registration, frame.camera_from_world) if settings.rest else best.pose
        found, keyframe = best.registration.information, model.keyframes_for(pose)[0].covariance
        state.covariance = propagated(state.covariance, unknown_motion, found, keyframe)
        state.local_covariance = propagated(state.local_covariance, unknown_motion, found, 0 * keyframe)
        state.cues = Cues.of(best, state.covariance, observation.target.symmetric)
        return Refined(pose, state.cues.probability(self.calibration), state.covariance)

    def update(self, frame: Frame, observation: Observation, state: _State) -> None:
        best, pose = state.latest, observation.target.pose
        assert best is not None
        state.pose, state.frames_lost = pose, 0
        # Surface added under a wrong pose would vouch for that pose ever after.
        if best.quality > self.tracking.learn_quality * state.usual_quality:
            state.model.learn(best.window, pose, _labels(observation), state.local_covariance)
        else:
            state.model.latest = None
        state.usual_score += 0.3 * (best.score - state.usual_score)
        state.usual_quality += max(0.05, 1 / state.frames) * (best.quality - state.usual_quality)

    def correct(self, frame: Frame, observation: Observation, exact: bool, state: _State) -> Refined:
        model, pose, gains = state.model, observation.target.pose, state.exposure.gains
        covariance, model.latest = diagonal_covariance(0.01 * model.box.diagonal, 0.02), None
        if exact:
            model.pin(model.window(frame, pose, gains, observation.mask), pose, covariance)
        else:
            information = np.linalg.inv(diagonal_covariance(model.box.diagonal, 0.3))
            searches = ((1.0, 0.1 * 1.5**turn) for turn in range(8))
            starts = [
                likely_pose(model, frame, gains, observation.mask, pose, spread, 24, state.rng) for spread in searches
            ]
            found = [
                model.align(
                    model.window(frame, start, gains, observation.mask), start, PosePrior(start, information), WIDE
                )
                for start in (pose, *starts)
                if start is not None
            ]
            best = max(found, key=lambda one: one.score - 0.05 * np.linalg.norm(twist_between(pose, one.pose)[3:]))
            pose, covariance = best.pose, best.registration.covariance + model.keyframes_for(best.pose)[0].covariance
        state.pose, state.frames_lost, state.rest = pose, 0, Rest(pose, frame.camera_from_world)
        state.covariance = state.local_covariance = covariance
        return Refined(
            pose,
            1.0 if exact else Cues.of(best, covariance, observation.target.symmetric).probability(self.calibration),
            covariance,
        )

    def model(self, state: _State) -> ObjectModel:
        return state.model

    def _alternatives(
        self, frame: Frame, observation: Observation, prediction: Prediction, state: _State, first: Alignment
    ) -> Iterator[tuple[np.ndarray, tuple[float, ...]]]:
        diagonal, tried = state.model.box.diagonal, []
        for pose in (prediction.pose, *prediction.alternatives):
            if all(np.abs(twist_between(pose, other) / ([diagonal] * 3 + [2] * 3)).max() > 0.04 for other in tried):
                tried.append(pose)
                yield pose, WIDE
        covariance = first.registration.covariance
        values, axes = np.linalg.eigh(covariance[3:, 3:])
        twist = covariance[:, 3:] @ axes[:, -1] / values[-1] * math.radians(self.tracking.loose_deg)
        for sign in (1, -1):
            yield moved_by(first.pose, sign * twist), FINE


def _labels(observation: Observation) -> Labels | None:
    # With a mask, the view holds nothing but the object already.
    if observation.mask is not None or observation.points is None or observation.object_probability is None:
        return None
    return Labels(observation.points, observation.object_probability)
