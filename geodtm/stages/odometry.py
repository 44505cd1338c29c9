"""Following the camera through the scene."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from geodtm.geometry.poses import inverse, nearest_rigid, pose_from
from geodtm.geometry.twists import diagonal_covariance, twist_between
from geodtm.mapping.surfels import CONFIRMED, surfels_of
from geodtm.records import Frame
from geodtm.registration import DepthTerm, PosePrior, TextureTerm, measure_fit, register
from geodtm.registration.texture import Pyramid, find_patches, pyramid_of
from geodtm.stages.base import Camera
from geodtm.stages.records import Target
from geodtm.view import View, view_of_frame

_CELLS, _PYRAMID_SIDE = 64, 213
_SURFELS, _FEWEST_SURFELS, _PATCHES = 500, 100, 45
_MAX_KEYFRAMES = 24
# Lengths are shares of the scene's distance.
_REACHES, _TOLERANCE, _MOTION = (0.12, 0.06, 0.03, 0.012), 0.008, (0.02, 0.05)
_FOLLOWED, _WELL_COVERED = 0.25, 0.55  # shares of a keyframe that match
_CLEARANCE = 0.6  # box diagonals round an object's centre


class _Keyframe(NamedTuple):
    surfels: np.ndarray  # about their own centre, which keeps rotation and translation apart
    patches: np.ndarray
    world_from_surfels: np.ndarray
    camera_from_surfels: np.ndarray


@dataclass
class _State:
    first: tuple[View, Pyramid] | None  # kept until the next frame, by when all the first frame's objects are known
    camera_from_world: np.ndarray = field(default_factory=lambda: np.eye(4))
    last_step: np.ndarray = field(default_factory=lambda: np.eye(4))
    keyframes: list[_Keyframe] = field(default_factory=list)


class Odometry(Camera):
    """Aligns each frame, in depth and texture, with the keyframe of the most similar view, so errors do not add up."""

    def start(self, frame: Frame) -> _State:
        return _State(_images(frame))

    def follow(self, frame: Frame, targets: Sequence[Target], state: _State) -> np.ndarray | None:
        if state.first is not None:
            _add_keyframe(*state.first, _background(state.first[0], targets), state)
        (view, pyramid), previous, state.first = _images(frame), state.camera_from_world, None
        matched, found, background = 0.0, state.last_step @ previous, _background(view, targets)
        if state.keyframes:
            keyframe = min(state.keyframes, key=lambda keyframe: _view_change(keyframe, found))
            matched, found = _locate(keyframe, view, pyramid, background, found)
            if matched < _WELL_COVERED and keyframe is not state.keyframes[-1]:
                newest = _locate(state.keyframes[-1], view, pyramid, background, found)
                matched, found = max((matched, found), newest, key=lambda pair: pair[0])
        state.camera_from_world = nearest_rigid(found) if matched >= _FOLLOWED else previous
        state.last_step = state.camera_from_world @ inverse(previous)
        if matched < _WELL_COVERED:
            _add_keyframe(view, pyramid, background, state)
        return state.camera_from_world if matched >= _FOLLOWED else None


def _images(frame: Frame) -> tuple[View, Pyramid]:
    view = view_of_frame(frame, _CELLS)
    return view, pyramid_of(frame, view, _PYRAMID_SIDE)


def _background(view: View, targets: Sequence[Target]) -> np.ndarray:
    """(H, W): 1 where a cell is clear of every object, and otherwise 0."""
    centres = np.array([target.pose[:3, 3] for target in targets], np.float32).reshape(-1, 3)
    limits = np.square([_CLEARANCE * target.diagonal for target in targets]) - np.square(centres).sum(axis=1)
    points = view.points.reshape(-1, 3)
    clear = np.einsum("nk,nk->n", points, points) - 2 * centres @ points.T > limits[:, None]
    return clear.all(axis=0).reshape(view.points.shape[:2]).astype(np.float32)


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


def _locate(
    keyframe: _Keyframe, view: View, pyramid: Pyramid, background: np.ndarray, camera_from_world: np.ndarray
) -> tuple[float, np.ndarray]:
    """The share of the keyframe that matches after alignment, and the camera's pose."""
    start, distance = camera_from_world @ keyframe.world_from_surfels, keyframe.camera_from_surfels[2, 3]
    terms = (
        DepthTerm(keyframe.surfels, view, background, _SURFELS, 200),
        TextureTerm(keyframe.patches, pyramid, view, 40),
    )
    information = np.linalg.inv(diagonal_covariance(_MOTION[0] * distance, _MOTION[1]))
    speed = np.linalg.norm(twist_between(keyframe.camera_from_surfels, start)[:3])
    prior = PosePrior(start, information, 0.001 + min(0.1 * speed, 0.01))
    pose = register(terms, start, [reach * distance for reach in _REACHES], prior).pose
    matched = measure_fit(keyframe.surfels, view, np.ones_like(background), pose, _TOLERANCE * distance).matched
    return matched, pose @ inverse(keyframe.world_from_surfels)
