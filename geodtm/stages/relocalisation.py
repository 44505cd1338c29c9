"""Guessing the camera's pose after a jump, such as a gap in the video."""

from __future__ import annotations

from itertools import product

import numpy as np

from geodtm.geometry.poses import angle_between, pose_from, turn, unit
from geodtm.registration import measure_fit
from geodtm.view import View

_HEADINGS = np.radians(np.arange(0, 360, 8))
_SAME_NORMAL = 0.95  # cosine
_TOLERANCE = 0.06  # of the scene's distance
_SAMPLES = 200


def likely_poses(surfels: np.ndarray, pose: np.ndarray, view: View, count: int) -> np.ndarray:
    """The `count` best guesses at where a keyframe's `surfels`, once seen at `pose`, are now.

    A camera in a hand mostly turns on the spot. So one of the keyframe's two largest planes is laid parallel to one of
    the view's, and every heading about that normal is tried.
    """
    sample, normals = surfels[:_SAMPLES].copy(), view.normals[view.normals[..., 2] != 0]
    turns = [np.eye(3)[None]]
    for old, new in product(_commonest(sample["normal"] @ pose[:3, :3].T), _commonest(normals)):
        turns.append(turn(_HEADINGS[:, None] * new) @ turn(unit(np.cross(old, new)) * angle_between(old, new)))
    poses, everywhere = pose_from(np.concatenate(turns)) @ pose, np.ones(view.points.shape[:2], np.float32)
    scores = [measure_fit(sample, view, everywhere, one, _TOLERANCE * pose[2, 3]).score for one in poses]
    return poses[np.argsort(scores)[::-1][:count]]


def _commonest(normals: np.ndarray) -> list[np.ndarray]:
    found, left = list[np.ndarray](), normals[:: 1 + len(normals) // (2 * _SAMPLES)].astype(float)
    while len(found) < 2 and len(left):
        agreeing = left @ left.T > _SAME_NORMAL
        found.append(unit(left[agreeing[agreeing.sum(axis=0).argmax()]].sum(axis=0)))
        left = left[left @ found[-1] < 0.8]
    return found
