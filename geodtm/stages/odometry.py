"""Following the camera through the scene, from depth alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from geodtm.geometry.poses import nearest_rigid, pose_from, rotation_error
from geodtm.records import Frame
from geodtm.stages.alignment import Level, align, measure_fit
from geodtm.stages.records import Target
from geodtm.view import View, view_of_frame

_CELLS = 64
_SURFELS, _FEWEST_SURFELS = 700, 100
_MAX_KEYFRAMES = 24
_LEVELS = (Level(4, 150, 0.12, 2), Level(4, 250, 0.04, 0), Level(4, 700, 0.012, 0))
_STIFFNESS = (1e-3, 2e-4)
_TOLERANCE = 0.008  # of the scene's distance
_FOLLOWED, _WELL_COVERED = 0.25, 0.55  # shares of a keyframe that match


@dataclass(frozen=True)
class _Keyframe:
    surfels: np.ndarray  # about their own centre, which keeps rotation and translation apart
    world_from_surfels: np.ndarray
    camera_from_surfels: np.ndarray
    distance: float


class Odometry:
    """Aligns each frame with the stored keyframe of the most similar view, so that errors do not add up.

    The world is the first frame's camera space. Keyframes leave the tracked object out.
    """

    def __init__(self, frame: Frame, target: Target) -> None:
        self.camera_from_world, self._last_step = np.eye(4), np.eye(4)
        self._keyframes: list[_Keyframe] = []
        self._add_keyframe(view_of_frame(frame, _CELLS), target)

    def follow(self, frame: Frame, target: Target) -> np.ndarray | None:
        """`camera_from_world` for the next frame, or None if the scene does not tell."""
        view, previous = view_of_frame(frame, _CELLS), self.camera_from_world
        expected = self._last_step @ previous
        matched, found = 0.0, expected
        if self._keyframes:
            keyframe = min(self._keyframes, key=lambda keyframe: _view_change(keyframe, expected))
            matched, found = _locate(keyframe, view, expected)
            if matched < _WELL_COVERED and keyframe is not self._keyframes[-1]:
                matched, found = max(
                    (matched, found), _locate(self._keyframes[-1], view, found), key=lambda pair: pair[0]
                )
        followed = matched >= _FOLLOWED
        self.camera_from_world = nearest_rigid(found) if followed else previous
        self._last_step = self.camera_from_world @ np.linalg.inv(previous)
        if matched < _WELL_COVERED:
            self._add_keyframe(view, target)
        return self.camera_from_world if followed else None

    def _add_keyframe(self, view: View, target: Target) -> None:
        surfels = np.concatenate([view.points, view.normals, view.colours], axis=2).reshape(-1, 9)
        apart = np.linalg.norm(surfels[:, :3] - target.pose[:3, 3], axis=1) > 0.6 * target.diagonal
        surfels = surfels[apart & (surfels[:, 5] != 0)]
        if len(surfels) < _FEWEST_SURFELS:
            return
        # Steps of the golden ratio spread any leading part, and any stride, evenly over the image.
        surfels = surfels[np.argsort(np.arange(len(surfels)) * 0.6180339887 % 1)[:_SURFELS]]
        centre = np.median(surfels[:, :3], axis=0)
        surfels[:, :3] -= centre
        placement = pose_from(translation=centre)
        keyframe = _Keyframe(surfels, np.linalg.inv(self.camera_from_world) @ placement, placement, float(centre[2]))
        self._keyframes = [*self._keyframes, keyframe][-_MAX_KEYFRAMES:]


def _view_change(keyframe: _Keyframe, camera_from_world: np.ndarray) -> float:
    now, then = camera_from_world @ keyframe.world_from_surfels, keyframe.camera_from_surfels
    return float(np.linalg.norm(now[:3, 3] - then[:3, 3]) / keyframe.distance + 0.5 * rotation_error(now, then))


def _locate(keyframe: _Keyframe, view: View, camera_from_world: np.ndarray) -> tuple[float, np.ndarray]:
    """The share of the keyframe that matches after alignment, and the camera's pose."""
    start = camera_from_world @ keyframe.world_from_surfels
    pose = align(keyframe.surfels, view, start, keyframe.distance, _LEVELS, _STIFFNESS)
    fit = measure_fit(keyframe.surfels, view, pose, _TOLERANCE * keyframe.distance)
    return fit.matched, pose @ np.linalg.inv(keyframe.world_from_surfels)
