"""Predicting the pose from earlier motion."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from geodtm.geometry.poses import pose_from, rotation_error, turn, turn_between
from geodtm.records import Frame
from geodtm.stages.base import Motion
from geodtm.stages.odometry import Odometry
from geodtm.stages.records import Prediction, Target

_LONGEST_GAP = 4.0  # frames, over which a velocity is still carried on
_ERROR_MEMORY = 0.7
_ERROR_LEVER = 0.3  # box diagonals of offset that count as much as one radian


@dataclass
class _Course:
    """The object's pose and velocity in one frame of reference, and how well they have been predicting."""

    pose: np.ndarray
    persistence: float
    spin: bool
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(6))  # translation and rotation vector, per frame
    error: float = 0.0
    measured: np.ndarray | None = None  # the pose in the previous frame, unless it was lost there
    previous: np.ndarray | None = None

    def advance(self, frames: float) -> None:
        self.previous, self.measured = self.measured, None
        if self.persistence > 0:
            self.velocity = self.velocity * self.persistence
            step = self.velocity * frames
            self.pose = pose_from(turn(step[3:]) @ self.pose[:3, :3], self.pose[:3, 3] + step[:3])

    def correct(self, pose: np.ndarray, frames: float, diagonal: float) -> None:
        offset = np.linalg.norm(pose[:3, 3] - self.pose[:3, 3]) / diagonal
        miss = float(offset + _ERROR_LEVER * rotation_error(pose, self.pose))
        self.error = _ERROR_MEMORY * self.error + (1 - _ERROR_MEMORY) * miss
        if self.previous is None:
            self.velocity = np.zeros(6)
        elif self.persistence > 0:
            turned, _ = turn_between(pose, self.previous)
            self.velocity = np.concatenate([pose[:3, 3] - self.previous[:3, 3], turned * self.spin]) / frames
        self.pose = self.measured = pose


@dataclass
class _State:
    in_camera: _Course
    in_world: list[_Course]
    odometry: Odometry | None
    target: Target
    timestamp: float | None
    period: float | None = None
    frames: float = 1.0  # how many usual periods the latest step took


class VelocityMotion(Motion):
    """A fading constant velocity; without `spin`, of translation alone.

    With `odometry`, the camera is followed through the scene too, and three assumptions compete on their recent
    errors: the object rests in the scene, moves steadily in the scene, or moves steadily before the camera.
    """

    def __init__(self, persistence: float, odometry: bool = False, spin: bool = True) -> None:
        self.persistence, self.odometry, self.spin = persistence, odometry, spin

    def start(self, frame: Frame, target: Target) -> _State:
        in_camera, resting, moving = (
            _Course(target.pose, persistence, self.spin, measured=target.pose)
            for persistence in (self.persistence, 0, self.persistence)
        )
        odometry = Odometry(frame, target) if self.odometry else None
        return _State(in_camera, [resting, moving] if odometry else [], odometry, target, frame.timestamp)

    def predict(self, frame: Frame, state: _State) -> Prediction:
        _keep_time(state, frame.timestamp)
        for course in (state.in_camera, *state.in_world):
            course.advance(state.frames)
        options = [(state.in_camera.error, state.in_camera.pose)]
        camera = None if state.odometry is None else state.odometry.follow(frame, state.target.at(state.in_camera.pose))
        if camera is not None:
            options = [(course.error, camera @ course.pose) for course in state.in_world] + options
        best, *others = (pose for _, pose in sorted(options, key=lambda option: option[0]))
        return Prediction(best, others, camera)

    def update(self, target: Target, state: _State) -> None:
        state.target = target
        state.in_camera.correct(target.pose, state.frames, target.diagonal)
        if state.odometry is not None:
            world_from_object = np.linalg.inv(state.odometry.camera_from_world) @ target.pose
            for course in state.in_world:
                course.correct(world_from_object, state.frames, target.diagonal)


def _keep_time(state: _State, timestamp: float | None) -> None:
    state.frames = 1.0
    if timestamp is not None and state.timestamp is not None and timestamp > state.timestamp:
        elapsed = timestamp - state.timestamp
        period = state.period or elapsed
        state.frames = float(np.clip(elapsed / period, 1 / _LONGEST_GAP, _LONGEST_GAP))
        state.period = period * state.frames**0.1
    state.timestamp = timestamp
