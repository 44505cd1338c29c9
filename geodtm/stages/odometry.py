"""Following the camera through the scene."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from geodtm.geometry.poses import inverse, nearest_rigid, pose_from
from geodtm.geometry.twists import diagonal_covariance, moved_by, twist_between
from geodtm.jit import lean
from geodtm.mapping.surfels import CONFIRMED, surfels_of
from geodtm.records import Frame
from geodtm.registration import DepthTerm, Fit, PosePrior, TextureTerm, measure_fit, register
from geodtm.registration.texture import Pyramid, find_patches, pyramid_of
from geodtm.stages.base import Camera
from geodtm.stages.records import Target
from geodtm.stages.relocalisation import likely_poses
from geodtm.view import View, view_of_frame

_CELLS, _PYRAMID_SIDE = 64, 213  # along the frame's longer side
_SURFELS, _FEWEST_SURFELS, _PATCHES = 500, 100, 45
_DEPTH_SAMPLES, _TEXTURE_SAMPLES = 200, 100
_MAX_KEYFRAMES = 24
_REACHES, _TOLERANCE = (0.12, 0.06, 0.03, 0.012), 0.008  # shares of the scene's distance
_WIDE = (0.25, 0.2, 0.16, *_REACHES)
_MOTION = (0.02, 0.05)  # the standard deviation of a frame's motion: a share of that distance, and radians
_PERSISTENCE = 0.8  # the share of the last step that is expected again
_FOLLOWED, _WELL_COVERED = 0.25, 0.55  # shares of a keyframe that match
_SUDDEN = 0.12  # a greater drop of that share in one frame suggests a jump
_GUESSES, _CLEARLY_BETTER = 4, 0.05  # for each keyframe after a jump; the score by which one has to win
_EDGE_LEVELS, _STILL = 10, 0.1  # grey levels across two pixels; the share of that by which a still edge may change
_CLEARANCE = 0.6  # box diagonals round an object's centre
_LOCAL = 0.6  # metres from the objects at which a surface counts half


class _Keyframe(NamedTuple):
    surfels: np.ndarray  # about their own centre, which keeps rotation and translation apart
    patches: np.ndarray
    world_from_surfels: np.ndarray
    camera_from_surfels: np.ndarray


@dataclass
class _State:
    first: tuple[View, Pyramid] | None  # kept until the next frame, by when all the first frame's objects are known
    followed: Pyramid | None  # the last frame that was registered
    camera_from_world: np.ndarray = field(default_factory=lambda: np.eye(4))
    next_step: np.ndarray = field(default_factory=lambda: np.eye(4))
    matched: float = 1.0  # the share of its keyframe, in that frame
    keyframes: list[_Keyframe] = field(default_factory=list)


class Odometry(Camera):
    """Aligns each frame, in depth and texture, with the keyframe of the most similar view, so errors do not add up."""

    def start(self, frame: Frame) -> _State:
        pyramid = _pyramid(frame)
        return _State((view_of_frame(frame, _CELLS), pyramid), pyramid)

    def follow(self, frame: Frame, targets: Sequence[Target], state: _State) -> np.ndarray | None:
        if state.first is not None:
            _add_keyframe(*state.first, _background(state.first[0], targets), state)
        pyramid, previous, state.first = _pyramid(frame), state.camera_from_world, None
        if state.followed and _unmoved(state.followed.levels[1], pyramid.levels[1]):
            return previous
        view = view_of_frame(frame, _CELLS)
        background, expected = _background(view, targets), state.next_step @ previous
        matched, found, jumped = _best_pose(view, pyramid, background, expected, state)
        state.matched = matched
        state.camera_from_world = nearest_rigid(found) if matched >= _FOLLOWED else previous
        step = twist_between(np.eye(4), state.camera_from_world @ inverse(previous))
        state.next_step = moved_by(np.eye(4), _PERSISTENCE * step * (not jumped))
        state.followed = pyramid if matched >= _FOLLOWED else None
        if matched < _WELL_COVERED:
            _add_keyframe(view, pyramid, background, state)
        return state.camera_from_world if matched >= _FOLLOWED else None


def _pyramid(frame: Frame) -> Pyramid:
    return pyramid_of(frame, np.array([[0, 0], frame.depth.shape[::-1]]), _PYRAMID_SIDE)


@lean
def _unmoved(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether most edges are where they were. A fixed camera is then not carried off by an arm that fills the view."""
    edges = kept = 0
    for row in range(1, len(before) - 1 if before.shape == after.shape else 0):
        for column in range(1, before.shape[1] - 1):
            slope = abs(before[row, column + 1] - before[row, column - 1]) + abs(
                before[row + 1, column] - before[row - 1, column]
            )
            edges += slope > _EDGE_LEVELS
            kept += (slope > _EDGE_LEVELS) & (abs(after[row, column] - before[row, column]) < _STILL * slope)
    return kept > 0.5 * edges + 20


def _background(view: View, targets: Sequence[Target]) -> np.ndarray:
    """(H, W): each cell's weight. It is 0 on the objects, and greatest round them.

    Depth cameras distort, so no rigid pose fits the whole view. It should be right where the objects are.
    """
    if not targets:
        return np.ones(view.points.shape[:2], np.float32)
    squared = cdist([target.pose[:3, 3] for target in targets], view.points.reshape(-1, 3), "sqeuclidean")
    clear = (squared > np.square([[_CLEARANCE * target.diagonal] for target in targets])).all(axis=0)
    return (clear / (1 + squared.min(axis=0) / _LOCAL**2)).astype(np.float32).reshape(view.points.shape[:2])


def _add_keyframe(view: View, pyramid: Pyramid, background: np.ndarray, state: _State) -> None:
    usable = (background > 0) & (view.normals[..., 2] != 0)
    if np.count_nonzero(usable) >= _FEWEST_SURFELS:
        placement = pose_from(translation=np.median(view.points[usable], axis=0))
        surfels = surfels_of(view, usable, placement, weight=CONFIRMED)
        # Steps of the golden ratio spread a sample evenly over the image.
        surfels = surfels[np.argsort(np.arange(len(surfels)) * 0.6180339887 % 1)[: 2 * _SURFELS]]
        patches = find_patches(usable, view, pyramid, placement, _PATCHES)
        keyframe = _Keyframe(surfels, patches, inverse(state.camera_from_world) @ placement, placement)
        state.keyframes = [*state.keyframes, keyframe][-_MAX_KEYFRAMES:]


def _view_change(keyframe: _Keyframe, camera_from_world: np.ndarray) -> float:
    change = twist_between(keyframe.camera_from_surfels, camera_from_world @ keyframe.world_from_surfels)
    shift, angle = np.sqrt(np.square(change).reshape(2, 3).sum(axis=1))
    return shift / keyframe.camera_from_surfels[2, 3] + 0.5 * angle


def _best_pose(
    view: View, pyramid: Pyramid, background: np.ndarray, expected: np.ndarray, state: _State
) -> tuple[float, np.ndarray, bool]:
    """The share of a keyframe that matches, the camera's pose, and whether that had to be sought."""
    if not state.keyframes:
        return 0.0, expected, False
    images, newest = (view, pyramid, background), state.keyframes[-1]
    nearest = min(state.keyframes, key=lambda keyframe: _view_change(keyframe, expected))
    best = _locate(nearest, *images, expected)
    if best[0].matched < _WELL_COVERED and nearest is not newest:
        best = max(best, _locate(newest, *images, best[1]), key=lambda pair: pair[0].matched)
    if best[0].matched >= min(_WELL_COVERED, max(state.matched - _SUDDEN, _FOLLOWED)):
        return best[0].matched, best[1], False
    guesses = [
        _locate(keyframe, *images, pose @ inverse(keyframe.world_from_surfels), _WIDE)
        for keyframe in {id(one): one for one in (state.keyframes[0], nearest)}.values()
        for pose in likely_poses(keyframe.surfels, keyframe.camera_from_surfels, view, _GUESSES)
    ]
    guess = max(guesses, key=lambda pair: pair[0].score)
    best = guess if guess[0].score > best[0].score + _CLEARLY_BETTER else best
    return best[0].matched, best[1], best is guess


def _locate(
    keyframe: _Keyframe,
    view: View,
    pyramid: Pyramid,
    background: np.ndarray,
    camera_from_world: np.ndarray,
    reaches: Sequence[float] = _REACHES,
) -> tuple[Fit, np.ndarray]:
    """The keyframe's fit after alignment, and the camera's pose."""
    start, distance = camera_from_world @ keyframe.world_from_surfels, keyframe.camera_from_surfels[2, 3]
    terms = (
        DepthTerm(keyframe.surfels, view, background, _SURFELS, _DEPTH_SAMPLES),
        TextureTerm(keyframe.patches, pyramid, view, _TEXTURE_SAMPLES),
    )
    information = np.linalg.inv(diagonal_covariance(_MOTION[0] * distance, _MOTION[1]))
    # Colour lags depth, by more the further the camera has come from the keyframe.
    travel = np.linalg.norm(twist_between(keyframe.camera_from_surfels, start)[:3])
    prior = PosePrior(start, information, 0.0005 + min(0.05 * travel, 0.005))
    pose = register(terms, start, [reach * distance for reach in reaches], prior).pose
    fit = measure_fit(keyframe.surfels, view, np.ones_like(background), pose, _TOLERANCE * distance)
    return fit, pose @ inverse(keyframe.world_from_surfels)
