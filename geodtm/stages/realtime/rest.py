"""The test for rest. The whole scene gives a far steadier pose than a small object does, while the object is part of it."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.poses import inverse
from geodtm.geometry.twists import diagonal_covariance, moved_by, twist_between
from geodtm.registration import Registration

_GATE = 12.0  # chi-squared, with six degrees of freedom
_FRAMES_TO_BELIEVE = 3
_ODOMETRY_NOISE = (0.001, 0.004)  # metres and radians, of a camera that stands still
_ODOMETRY_ERROR = (0.25, 0.1)  # shares of the translation and rotation that the camera's motion causes in a frame
_LEAST_RATE = 0.1  # at which the resting place follows the measurements, to take up the odometry's drift


class Rest:
    """Where the object has stood in the world, and for how many frames."""

    def __init__(self, pose: np.ndarray, camera_from_world: np.ndarray | None) -> None:
        self._place = None if camera_from_world is None else inverse(camera_from_world) @ pose
        self._previous, self._frames, self._doubts = pose, _FRAMES_TO_BELIEVE, 0

    @property
    def believed(self) -> bool:
        return self._frames >= _FRAMES_TO_BELIEVE

    def expected(self, camera_from_world: np.ndarray | None) -> np.ndarray | None:
        return None if camera_from_world is None or self._place is None else camera_from_world @ self._place

    def steadied(self, found: Registration, camera_from_world: np.ndarray | None) -> np.ndarray:
        """The resting pose and the registered one, each by its information, if they agree; or else the registered one."""
        if camera_from_world is None:
            self._frames = 0
            return found.pose
        pose = place = found.pose
        if (expected := self.expected(camera_from_world)) is not None:
            carried = np.linalg.norm(twist_between(self._previous, expected).reshape(2, 3), axis=1)
            odometry = diagonal_covariance(*(_ODOMETRY_NOISE + _ODOMETRY_ERROR * carried))
            gap = twist_between(expected, found.pose)
            weighted = np.linalg.solve(np.eye(6) + found.information @ odometry, found.information @ gap)
            self.chi = gap @ weighted
            self._frames = self._frames + 1 if gap @ weighted < _GATE else 0
            if self.believed:
                pose = place = moved_by(expected, odometry @ weighted)
        self._place, self._previous = inverse(camera_from_world) @ place, pose
        return pose
