"""`realtime`'s refinement: register the object's model with the frame, judge the result, and learn from it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field

from geodtm.errors import unknown
from geodtm.geometry.boxes import Box
from geodtm.geometry.twists import diagonal_covariance, twist_between
from geodtm.mapping import MappingSettings, ObjectModel, RegistrationSettings
from geodtm.mapping.alignment import FINE, WIDE, Alignment
from geodtm.mapping.keyframes import bearing
from geodtm.mapping.masking import object_mask
from geodtm.records import Frame
from geodtm.registration.colour import Exposure
from geodtm.registration.fit import continued_share, measure_fit
from geodtm.stages.base import Refinement
from geodtm.stages.realtime.confidence import Cues, chance_of_no_slip, filtered
from geodtm.stages.realtime.finding import Finder
from geodtm.stages.realtime.hypotheses import Hypotheses, Hypothesis
from geodtm.stages.realtime.labelling import CarriedLabels, labels_of
from geodtm.stages.realtime.presence import Presence
from geodtm.stages.realtime.rest import Rest
from geodtm.stages.realtime.settings import HypothesisSettings, LabelSettings, PresenceSettings
from geodtm.stages.records import Observation, Prediction, Refined
from geodtm.starting import EmptyStartError

_FEWEST_SURFELS = 30
_ANY_POSE = np.eye(6)  # information that bounds a lost object's covariance at a metre and a radian
_SHORT_LOSS = 2  # frames; after more, the object is too far from the prediction for the network to help
_COARSE_CELLS = 32  # of the view in which a waiting object is checked
_SAME_VIEW = 0.02  # radians
_LEARN_EVERY = 3  # frames, of an object at rest in the same view
_UNSEEN_MOTION = 0.003  # radians and box diagonals a frame, by which even an object that seems still may move
_GIVEN_POSE_ERROR = 0.02  # radians and box diagonals
_CORRECTION_SPREADS = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 3.2, 3.2)  # radians, of the searches within a given mask


@dataclass
class _State:
    model: ObjectModel
    exposure: Exposure
    rest: Rest
    presence: Presence
    finder: Finder
    labels: CarriedLabels
    rng: np.random.Generator
    pose: np.ndarray  # the last trusted one
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((6, 6)))  # of that, against the keyframes
    # Of the frame in hand:
    hypotheses: Hypotheses | None = None  # from `needs_network` until `refine`
    hypothesis: Hypothesis | None = None  # from `refine` until `update`
    networked: bool = True
    cues: Cues | None = None
    coarse_score: float = math.inf  # the best since `still_at` last failed
    skipped: int = 0  # frames since the model last learnt


class SurfaceRefinement(Refinement):
    """Aligns the object's model with the frame in depth, outline and texture, and lets the model learn from it.

    Args:
        calibration: the weight of each of the `Cues` in the logit of the confidence.
    """

    def __init__(
        self,
        restarts: Annotated[int, Field(ge=0, le=1000)],
        registration: RegistrationSettings,
        mapping: MappingSettings,
        hypotheses: HypothesisSettings,
        labels: LabelSettings,
        presence: PresenceSettings,
        calibration: Mapping[str, float],
    ) -> None:
        for name in set(calibration) - set(Cues._fields):
            raise unknown("cue", name, Cues._fields)
        self.registration, self.mapping, self.hypotheses, self.presence = registration, mapping, hypotheses, presence
        self.restarts, self.labels = restarts, labels
        self.calibration = [calibration.get(name, 0.0) for name in Cues._fields]

    def start(self, frame: Frame, observation: Observation, rng: np.random.Generator) -> _State:
        target, exposure = observation.target, Exposure(frame.rgb)
        box, pose = Box(np.eye(4), target.size, target.fitted, target.fixed_axes), target.pose
        # The user's box outranks a network that sees no object in it.
        for labels in (labels_of(observation), None):
            model = ObjectModel(box, self.mapping, self.registration)
            window = model.window(frame, exposure.gains, observation.mask, pose)
            model.learn(window, pose, labels)
            if len(model.surfels) >= _FEWEST_SURFELS:
                break
        if len(model.surfels) == 0:
            raise EmptyStartError(
                "The start box holds no surface, though there is some near it. Check the pose and the size."
            )
        view = model.window(frame, exposure.gains, None, pose).view
        presence = Presence(self.presence, continued_share(model.surfels, view, pose, box))
        finder, carried = Finder(model, exposure, rng, placed=True), CarriedLabels(self.labels)
        return _State(model, exposure, Rest(pose, frame.camera_from_world), presence, finder, carried, rng, pose)

    def resume(
        self, frame: Frame, observation: Observation, model: ObjectModel, exact: bool, rng: np.random.Generator
    ) -> tuple[_State, Refined]:
        model.mapping, model.registration = self.mapping, self.registration
        pose, exposure = observation.target.pose, Exposure(frame.rgb)
        finder, carried = Finder(model, exposure, rng, placed=False), CarriedLabels(self.labels)
        state = _State(model, exposure, Rest(pose, None), Presence(self.presence, 0.0), finder, carried, rng, pose)
        return state, self.correct(frame, observation, exact, state)

    def still_at(self, frame: Frame, state: _State) -> np.ndarray | None:
        model, usual = state.model, state.coarse_score
        if (pose := state.rest.pose_for(frame.camera_from_world)) is None:
            return None
        window = model.window(frame, state.exposure.gains, None, pose, _COARSE_CELLS)
        tolerance = self.registration.tolerance_diagonals * model.box.diagonal
        score = measure_fit(model.surfels_for(pose), window.view, window.cell_weights, pose, tolerance).score
        if not score > max(usual - self.hypotheses.score_drop, 0):
            state.coarse_score = score
            return None
        state.coarse_score, state.pose = max(score, usual), pose
        return pose

    def needs_network(self, frame: Frame, observation: Observation, prediction: Prediction, state: _State) -> bool:
        state.exposure.follow(frame.rgb)
        state.networked = state.finder.placed and state.presence.frames_lost < _SHORT_LOSS
        if state.finder.placed:
            state.hypotheses = self._hypotheses(frame, observation, [prediction.pose, *prediction.alternatives], state)
            if state.hypotheses.suffices(predicted := state.hypotheses.predicted):
                state.networked = state.labels.are_due(predicted.alignment.pose)
        return state.networked

    def refine(self, frame: Frame, observation: Observation, prediction: Prediction, state: _State) -> Refined:
        hypotheses, state.hypotheses = state.hypotheses, None
        proposed = observation.target.pose if state.networked else None
        hypothesis = None if hypotheses is None else hypotheses.best(proposed, self.restarts, state.rng)
        tracked = hypothesis.alignment if hypothesis and hypothesis.present else None
        if (found := state.finder.better_pose(frame, observation.mask, tracked)) is not None:
            return self._found_at(found, frame, observation, state)
        if hypotheses is None or hypothesis is None:
            return Refined(state.pose, 0.0, _ANY_POSE, present=False)
        best, state.hypothesis = hypothesis.alignment, hypothesis if hypothesis.present else None
        if not hypothesis.present:
            state.presence.miss()
            state.covariance = filtered(state.covariance, hypotheses.motion, _ANY_POSE)
            keyframe = state.model.keyframes_for(state.pose)[0].covariance
            return Refined(best.pose, 0.0, keyframe + state.covariance, present=False)
        pose = state.rest.steadied(best.registration, state.presence.likeness(best), frame.camera_from_world)
        # Along a motion that the frame leaves free, the object may have moved as much as along the others.
        shift, angle = np.linalg.norm(twist_between(state.pose, pose).reshape(2, 3), axis=1)
        unseen = _UNSEEN_MOTION + math.hypot(shift / state.model.box.diagonal, angle)
        motion = diagonal_covariance(unseen * state.model.box.diagonal, unseen)
        state.covariance = filtered(state.covariance, motion, best.registration.information)
        return self._judged(best, pose, observation, state)._replace(resting=state.rest.settled)

    def update(self, frame: Frame, observation: Observation, state: _State) -> None:
        assert state.hypothesis is not None
        (alignment, surprise, *_), state.hypothesis, state.pose = state.hypothesis, None, observation.target.pose
        state.presence.learn(alignment, surprise)
        state.skipped += 1
        if state.networked:
            state.labels.take(observation, state.pose)
        else:
            state.labels.carry()
        # Learning waits a frame after the network, so that one step does not bear both.
        if state.skipped < (_LEARN_EVERY if state.rest.believed and _is_same_view(state) else 1 + state.networked):
            return
        state.skipped = 0
        state.model.learn(alignment.window, state.pose, state.labels.at(state.pose), state.covariance)

    def correct(self, frame: Frame, observation: Observation, exact: bool, state: _State) -> Refined:
        model, pose = state.model, observation.target.pose
        model.latest = None
        if not (exact or state.finder.placed):
            found = state.finder.begin(frame, observation.mask)
            lost = Refined(state.pose, 0.0, _ANY_POSE, present=False)
            return lost if found is None else self._found_at(found, frame, observation, state)
        state.finder.place(frame, observation.mask, pose)
        state.presence.trust()
        hypotheses = self._hypotheses(frame, observation, [pose], state)
        best = hypotheses.aligned(pose, WIDE)
        if exact:
            state.covariance = diagonal_covariance(_GIVEN_POSE_ERROR * model.box.diagonal, _GIVEN_POSE_ERROR)
            if best.present:
                model.learn(best.alignment.window, pose, None, state.covariance, known=True)
            refined = Refined(pose, 1.0, state.covariance)
        else:
            searches = (hypotheses.searched((1.0, angle), 24, state.rng) for angle in _CORRECTION_SPREADS)
            alignment = max(best, *searches, key=lambda one: one.worth - one.present).alignment
            state.covariance = filtered(state.covariance, 25 * hypotheses.motion, alignment.registration.information)
            refined = self._judged(alignment, alignment.pose, observation, state)
        state.pose, state.rest = refined.pose, Rest(refined.pose, frame.camera_from_world)
        return refined

    def model(self, state: _State) -> ObjectModel:
        return state.model

    def mask(self, frame: Frame, state: _State) -> np.ndarray:
        return object_mask(state.model, frame, state.pose, state.exposure.gains)

    def _found_at(self, pose: np.ndarray, frame: Frame, observation: Observation, state: _State) -> Refined:
        """Go on from a pose that the finder has verified."""
        state.model.latest, state.pose = None, pose
        state.presence.trust()
        hypotheses = self._hypotheses(frame, observation, [pose], state)
        state.hypothesis = hypotheses.aligned(pose, FINE)
        best = state.hypothesis.alignment
        state.covariance = filtered(np.zeros((6, 6)), 25 * hypotheses.motion, best.registration.information)
        state.pose, state.rest = best.pose, Rest(best.pose, frame.camera_from_world)
        return self._judged(best, best.pose, observation, state)._replace(jumped=True)

    def _hypotheses(
        self, frame: Frame, observation: Observation, expected: Sequence[np.ndarray], state: _State
    ) -> Hypotheses:
        pixel, speed = state.pose[2, 3] / frame.intrinsics[0, 0], math.dist(expected[0][:2, 3], state.pose[:2, 3])
        # After a loss, the way from the last trusted pose is no speed.
        speed = min(speed, 3 * self.hypotheses.motion_diagonals * state.model.box.diagonal)
        shift = math.hypot(self.registration.colour_shift_pixels * pixel, self.registration.colour_lag_frames * speed)
        images = frame, state.exposure.gains, observation.mask
        resting = 0.0 if state.presence.frames_lost else state.rest.shaken
        return Hypotheses(state.model, state.presence, self.hypotheses, *images, expected, shift, resting)

    def _judged(self, alignment: Alignment, pose: np.ndarray, observation: Observation, state: _State) -> Refined:
        keyframe, symmetric = state.model.keyframes_for(pose)[0].covariance, observation.target.symmetric
        evidence = state.presence.likeness(alignment), alignment.fit.contradicted
        state.cues = Cues.of(keyframe, symmetric, *evidence)
        confidence = state.cues.probability(self.calibration) * chance_of_no_slip(state.covariance, symmetric)
        return Refined(pose, confidence * state.finder.certainty, keyframe + state.covariance)


def _is_same_view(state: _State) -> bool:
    """As the model last learnt from. It would teach nothing, and would only confirm its own errors."""
    latest = state.model.latest
    return latest is not None and math.dist(bearing(latest.pose), bearing(state.pose)) < _SAME_VIEW
