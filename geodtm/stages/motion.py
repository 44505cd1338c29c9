"""Predicting the pose from earlier motion."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from geodtm.config.limits import Share
from geodtm.geometry.poses import inverse
from geodtm.geometry.twists import moved_by, twist_between
from geodtm.records import Frame
from geodtm.stages.base import Motion
from geodtm.stages.records import Prediction, Target

_LONGEST_GAP = 4.0  # frames, over which a velocity is still carried on
_ERROR_MEMORY = 0.7
_ERROR_LEVER = 0.3  # box diagonals of offset that count as much as one radian


@dataclass
class _Model:
    """The object's pose and velocity in one frame of reference, and how well they have been predicting."""

    pose: np.ndarray
    persistence: float
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(3))  # per frame
    angular_velocity: np.ndarray = field(default_factory=lambda: np.zeros(6))  # a twist per frame
    error: float = 0.0
    previous: np.ndarray | None = None  # the pose in the previous frame, unless it was not measured there
    measured: bool = True

    def advance(self, frames: float) -> None:
        self.previous, self.measured = self.pose if self.measured else None, False
        if self.persistence > 0:
            self.velocity, self.angular_velocity = (
                self.persistence * self.velocity,
                self.persistence * self.angular_velocity,
            )
            self.pose = moved_by(self.pose, frames * self.angular_velocity)
            self.pose[:3, 3] += frames * self.velocity

    def correct(self, pose: np.ndarray, frames: float, diagonal: float, spin: bool) -> None:
        miss = twist_between(self.pose, pose).tolist()
        error = math.hypot(*miss[:3]) / diagonal + _ERROR_LEVER * math.hypot(*miss[3:])
        self.error += (1 - _ERROR_MEMORY) * (error - self.error)
        previous = pose if self.previous is None else self.previous
        self.velocity = (pose[:3, 3] - previous[:3, 3]) / frames
        self.angular_velocity[3:] = twist_between(previous, pose)[3:] * (spin / frames)
        self.pose, self.measured = pose, True


@dataclass
class _State:
    in_camera: _Model
    timestamp: float | None
    in_world: list[_Model] = field(default_factory=list)
    camera_from_world: np.ndarray | None = None
    period: float | None = None
    frames: float = 1.0  # how many usual periods the latest step took


class VelocityMotion(Motion):
    """A fading constant velocity; without `spin`, of translation alone.

    With `odometry`, the camera's pose is heeded, and three models compete on their recent errors: the object stays
    where it was in the world, moves steadily in the world, or moves steadily before the camera.
    """

    def __init__(self, persistence: Share, odometry: bool = False, spin: bool = True) -> None:
        self.persistence, self.odometry, self.spin = persistence, odometry, spin

    def start(self, frame: Frame, target: Target) -> _State:
        state = _State(_Model(target.pose, self.persistence), frame.timestamp, [], frame.camera_from_world)
        self._enter_world(target, state)
        return state

    def predict(self, frame: Frame, state: _State) -> Prediction:
        _keep_time(state, frame.timestamp)
        state.camera_from_world = camera = frame.camera_from_world
        for model in (state.in_camera, *state.in_world):
            model.advance(state.frames)
        options = [] if camera is None else [(model.error, camera @ model.pose) for model in state.in_world]
        options.append((state.in_camera.error, state.in_camera.pose))
        best, *others = (pose for _, pose in sorted(options, key=lambda option: option[0]))
        return Prediction(best, others)

    def update(self, target: Target, state: _State) -> None:
        state.in_camera.correct(target.pose, state.frames, target.diagonal, self.spin)
        if not state.in_world:
            self._enter_world(target, state)
        elif state.camera_from_world is not None:
            world_from_object = inverse(state.camera_from_world) @ target.pose
            for model in state.in_world:
                model.correct(world_from_object, state.frames, target.diagonal, self.spin)

    def _enter_world(self, target: Target, state: _State) -> None:
        if self.odometry and state.camera_from_world is not None:
            world_from_object = inverse(state.camera_from_world) @ target.pose
            state.in_world = [_Model(world_from_object, persistence) for persistence in (0, self.persistence)]


def _keep_time(state: _State, timestamp: float | None) -> None:
    state.frames = 1.0
    if timestamp is not None and state.timestamp is not None and timestamp > state.timestamp:
        elapsed = timestamp - state.timestamp
        period = state.period or elapsed
        state.frames = float(np.clip(elapsed / period, 1 / _LONGEST_GAP, _LONGEST_GAP))
        state.period = period * state.frames**0.1
    state.timestamp = timestamp
