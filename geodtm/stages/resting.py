"""Testing, frame by frame, whether the object rests in the scene.

The whole scene gives a far steadier rotation than a small plain object does, but only while the object is part of it.
"""

from __future__ import annotations

import numpy as np

from geodtm.view import depth_noise

_MERIT_MARGIN = 0.03  # how much worse the resting pose may fit than the free one
_DRIFT = 0.02  # box diagonals by which the object may creep through the scene
_ODOMETRY_ERROR = 0.12  # of the way that the camera's motion carries the object
_MEMORY = 0.7
_LONG_REST = 15  # frames
_FRAMES_TO_BELIEVE, _FRAMES_TO_GIVE_UP = 6, 3


class RestingTest:
    """The object is believed to rest until that fails, and then has to hold for several frames to be believed again."""

    def __init__(self, pose: np.ndarray, diagonal: float) -> None:
        self.world_from_object, self._previous, self._diagonal = pose, pose[:3, 3], diagonal
        self._passed, self._failed = _FRAMES_TO_BELIEVE, 0
        self._drift, self._travel = np.zeros(3), 0.0

    @property
    def believed(self) -> bool:
        return self._passed >= _FRAMES_TO_BELIEVE

    def judge(self, camera_from_world: np.ndarray, resting: np.ndarray, free: np.ndarray, merit_lost: float) -> bool:
        """Whether to take `resting`, the pose aligned from the object's place in the scene, over `free`."""
        expected = (camera_from_world @ self.world_from_object)[:3, 3]
        # Odometry's errors cancel out over frames, whereas a moving object's offsets add up.
        self._drift = _MEMORY * self._drift + resting[:3, 3] - expected
        self._travel = _MEMORY * self._travel + float(np.linalg.norm(expected - self._previous))
        self._previous = expected
        allowed = _DRIFT * self._diagonal + _ODOMETRY_ERROR * self._travel + 1.5 * depth_noise(expected[2])
        # The longer it has rested, the more it takes to believe that it has begun to move.
        benefit = 1 + min(self._passed / _LONG_REST, 2)
        if merit_lost <= benefit * _MERIT_MARGIN and np.linalg.norm(self._drift) < benefit * allowed:
            self._passed, self._failed = self._passed + 1, 0
            self.world_from_object = np.linalg.inv(camera_from_world) @ resting
            return self.believed
        self._failed += 1
        if self._failed >= _FRAMES_TO_GIVE_UP or not self.believed:
            self._passed = self._failed = 0
            self.world_from_object = np.linalg.inv(camera_from_world) @ free
        return False
