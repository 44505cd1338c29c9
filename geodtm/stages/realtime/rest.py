"""The test for rest. While an object is part of the scene, the scene gives it a far steadier pose."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.poses import inverse
from geodtm.geometry.twists import diagonal_covariance, moved_by, twist_between
from geodtm.registration import Registration

_GATE = 12.0  # chi-squared, with six degrees of freedom
_FRAMES_TO_BELIEVE, _LONG_REST = 3, 15
_ODOMETRY_NOISE = (0.001, 0.003)  # metres and radians, of a camera that stands still
# Errors as shares of the translation and the rotation that the camera's motion causes in a frame.
_ODOMETRY_ERROR = (0.25, 0.06)
_BLUR_ERROR = (0.1, 0.27)  # of the object's own registration, from blur and a rolling shutter
_FADE = 0.8  # a frame, of the camera's remembered motion and of the object's creep


class Rest:
    """Where the object has stood in the world, and for how many frames.

    Attributes:
        shaken: from 0 to 1, how surely the object rests while the camera moves. Its registration is then blurred, and
            a sudden rotation is more likely an error than real.
    """

    def __init__(self, pose: np.ndarray, camera_from_world: np.ndarray | None) -> None:
        self._place = None if camera_from_world is None else inverse(camera_from_world) @ pose
        self._previous, self._frames, self._carried = pose, _FRAMES_TO_BELIEVE, np.zeros(2)
        self._creep, self.shaken = np.zeros(3), 0.0

    @property
    def believed(self) -> bool:
        return self._frames >= _FRAMES_TO_BELIEVE

    @property
    def settled(self) -> bool:
        return self._frames >= 2 * _FRAMES_TO_BELIEVE

    def pose_for(self, camera_from_world: np.ndarray | None) -> np.ndarray | None:
        """Where a camera sees the object if it has not moved."""
        return None if camera_from_world is None or self._place is None else camera_from_world @ self._place

    def steadied(self, found: Registration, likeness: float, camera_from_world: np.ndarray | None) -> np.ndarray:
        """The resting pose and the registered one, fused if they agree; or else the registered one.

        A registration with a `likeness` under 1 fits worse than usual, and is weaker evidence that the object moved.
        """
        if camera_from_world is None:
            self._frames, self.shaken = 0, 0.0
            return found.pose
        pose = found.pose
        if (expected := self.pose_for(camera_from_world)) is not None:
            carried = np.linalg.norm(twist_between(self._previous, expected).reshape(2, 3), axis=1)
            carried = self._carried = np.maximum(carried, _FADE * self._carried)
            odometry = diagonal_covariance(*(_ODOMETRY_NOISE + _ODOMETRY_ERROR * carried))
            blur = diagonal_covariance(*(_BLUR_ERROR * carried))
            gap = twist_between(expected, found.pose)
            information = found.information * min(max(likeness, 0.3), 1) ** 4
            weighted = np.linalg.solve(np.eye(6) + information @ (odometry + blur), information @ gap)
            correction = odometry @ weighted
            # Odometry's errors cancel out over frames, whereas the corrections of a moving object add up.
            self._creep = _FADE * self._creep + correction[:3]
            creep = self._creep @ self._creep * (1 - _FADE**2) / odometry[0, 0]
            # The longer it has rested, the more it takes to believe that it has begun to move.
            gate = _GATE * (1 + min(self._frames / _LONG_REST, 2))
            self._frames = self._frames + 1 if max(gap @ weighted, creep) < gate else 0
            # Once it has stopped, the way that it came must not count against it.
            self._creep *= min(1, np.sqrt(gate / (creep + 1e-9)))
            shaken = self._frames >= _LONG_REST and carried[1] > _ODOMETRY_NOISE[1]
            self.shaken += (1 - _FADE) * (shaken - self.shaken)
            if self.believed:
                pose = moved_by(expected, correction)
        self._place, self._previous = inverse(camera_from_world) @ pose, pose
        return pose
