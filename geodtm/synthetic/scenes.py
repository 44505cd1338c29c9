"""Staging a clip: which bodies there are, and how they, the camera and the light move. World z is up."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from geodtm.geometry.cameras import pinhole
from geodtm.geometry.poses import look_at, pose_from, turn, unit
from geodtm.synthetic.hand import gripping_hand
from geodtm.synthetic.meshes import Mesh, box_projection, painted
from geodtm.synthetic.recipe import Recipe
from geodtm.synthetic.render import Light
from geodtm.synthetic.shapes import cuboid, random_object
from geodtm.synthetic.textures import random_texture

_Y_UP = turn([np.pi / 2, 0, 0])
_UP = np.array([0.0, 0, 1])
_NEAREST_CAMERA = 0.35


@dataclass(frozen=True)
class Body:
    mesh: Mesh
    world_from_body: np.ndarray  # (T, 4, 4)


@dataclass(frozen=True)
class Scene:
    objects: list[Body]  # the subject, then the clutter
    props: list[Body]  # table, room, hand and occluder
    world_from_camera: np.ndarray  # (T, 4, 4)
    intrinsics: np.ndarray
    lights: list[Light]


def stage_scene(rng: np.random.Generator, recipe: Recipe, make_object: Callable[[float], Mesh]) -> Scene:
    """`make_object` is given a diagonal, and returns a mesh of that or of its own natural size."""
    frames, weights = recipe.frames, np.array(list(recipe.scenarios.values()), float)
    scenario = str(rng.choice(list(recipe.scenarios), p=weights / weights.sum()))
    scale = _draw(rng, recipe.diagonal)
    mesh = make_object(scale)
    subject = Body(mesh, _subject_path(rng, recipe, mesh, scenario))
    distance = max(_NEAREST_CAMERA, scale * _draw(rng, recipe.distance))
    camera = _camera_path(rng, recipe, subject, distance)
    props = _furniture(rng, frames, scale, distance)
    if scenario == "held" or (scenario == "pushed" and rng.random() < 0.7):
        props.append(_hand(rng, subject, camera[0], from_above=scenario == "pushed"))
    if rng.random() < recipe.occluder_share:
        props.append(_occluder(rng, subject, camera))
    objects = [subject, *_clutter(rng, recipe, subject, scale, make_object)]
    return Scene(objects, props, camera, _intrinsics(rng, recipe), _lights(rng, recipe, camera))


def _draw(rng: np.random.Generator, bounds: list[float]) -> float:
    """Small values are likelier than large ones."""
    return float(rng.uniform(*np.sqrt(bounds)) ** 2)


def _steps(rng: np.random.Generator, frames: int, mean_length: float, axes: int = 3) -> np.ndarray:
    """Smoothly changing steps (T, axes) of the given mean length; the first is zero."""
    steps = gaussian_filter1d(rng.normal(size=(frames + 40, axes)), rng.uniform(1.5, 8), axis=0)[20:-20]
    steps *= mean_length / np.linalg.norm(steps, axis=1).mean()
    steps[0] = 0
    return steps


def _wander(rng: np.random.Generator, frames: int, mean_step: float, reach: float, axes: int = 3) -> np.ndarray:
    """A smooth path (T, axes) from the origin that stays within `reach` on each axis."""
    return reach * np.sin(np.cumsum(_steps(rng, frames, mean_step, axes), axis=0) / reach)


def _resting_pose(rng: np.random.Generator, recipe: Recipe, mesh: Mesh) -> np.ndarray:
    """Upright or on one side, at any heading, touching the table at the origin."""
    upright = rng.random() < recipe.upright_share
    tipped = np.eye(3) if upright else turn(np.eye(3)[rng.choice([0, 2])] * rng.integers(1, 4) * np.pi / 2)
    rotation = turn(_UP * rng.uniform(0, 2 * np.pi)) @ _Y_UP @ tipped
    return pose_from(rotation, -_UP * (mesh.vertices @ rotation[2]).min())


def _subject_path(rng: np.random.Generator, recipe: Recipe, mesh: Mesh, scenario: str) -> np.ndarray:
    frames, rest = recipe.frames, _resting_pose(rng, recipe, mesh)
    if scenario == "resting":
        return np.tile(rest, (frames, 1, 1))
    turns = _steps(rng, frames, np.radians(_draw(rng, recipe.turn_deg)))
    offsets = _wander(rng, frames, _draw(rng, recipe.move), 0.6) * mesh.diagonal
    if scenario == "pushed":
        return pose_from(turn(np.cumsum(turns, axis=0) * _UP) @ rest[:3, :3], rest[:3, 3] + offsets * (1 - _UP))
    rotations = [turn(rng.normal(0, 2, 3))]
    for step in turn(turns[1:]):
        rotations.append(step @ rotations[-1])
    clearance = mesh.diagonal * rng.uniform(0.55, 2) - offsets[:, 2].min()
    return pose_from(np.array(rotations), offsets + _UP * clearance)


def _camera_path(rng: np.random.Generator, recipe: Recipe, subject: Body, distance: float) -> np.ndarray:
    """A hand-held camera that circles the subject and loosely keeps it in view."""
    frames, centres = recipe.frames, subject.world_from_body[:, :3, 3]
    pace = np.radians(_draw(rng, recipe.camera_turn_deg))
    azimuth = rng.uniform(0, 2 * np.pi) + np.cumsum(_steps(rng, frames, pace, 1))
    elevation = rng.uniform(0.4, 1.05) + _wander(rng, frames, pace / 2, 0.3, 1)[:, 0]
    reach = distance * (1 + _wander(rng, frames, pace / 3, 0.15, 1))
    bearing = np.stack([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)], 1)
    aimed = look_at(centres.mean(0) + reach * bearing, (centres + centres.mean(0)) / 2)
    shake = (rng.normal(0, [0.06, 0.1, 0.1]) + _wander(rng, frames, pace * 0.7, 0.16)) / recipe.focal[1]
    return aimed @ pose_from(turn(shake))


def _clutter(
    rng: np.random.Generator, recipe: Recipe, subject: Body, scale: float, make_object: Callable[[float], Mesh]
) -> list[Body]:
    """Objects on the table, each as near the subject as a few tries find room for."""
    swept = np.concatenate([_footprint(subject.mesh, pose)[None] for pose in subject.world_from_body])
    taken, bodies = [np.stack([swept[:, 0].min(0), swept[:, 1].max(0)])], []
    for _ in range(rng.integers(recipe.clutter[0], recipe.clutter[1] + 1)):
        mesh = make_object(scale * rng.uniform(0.6, 1.5))
        rest = _resting_pose(rng, recipe, mesh)
        footprint = _footprint(mesh, rest)
        for spread in np.linspace(0.4, 2.5, 30) * scale:
            shift = spread * unit(rng.normal(size=3) * (1 - _UP))
            low, high = footprint + shift
            if all((low > other[1]).any() or (high < other[0]).any() for other in taken):
                taken.append(footprint + shift)
                bodies.append(Body(mesh, np.tile(pose_from(translation=shift) @ rest, (recipe.frames, 1, 1))))
                break
    return bodies


def _footprint(mesh: Mesh, pose: np.ndarray) -> np.ndarray:
    """The low and high corner (2, 3) of the mesh's bounds in the world."""
    points = pose[:3, :3] @ mesh.vertices.T
    return np.stack([points.min(1), points.max(1)]) + pose[:3, 3]


def _block(rng: np.random.Generator, name: str, size: np.ndarray, period: float) -> Mesh:
    surface = cuboid(size)
    return painted(name, surface, random_texture(rng, 0.35), box_projection(surface, period))


def _furniture(rng: np.random.Generator, frames: int, diagonal: float, distance: float) -> list[Body]:
    top = np.array([*(diagonal * rng.uniform(6, 12, 2)), 0.04])
    room = np.array([*(3 * distance + 6 * diagonal + rng.uniform(0, 2, 2)), 4 * distance + 6 * diagonal + 2])
    return [
        Body(_block(rng, name, size, period), np.tile(pose_from(translation=_UP * height), (frames, 1, 1)))
        for name, size, period, height in [
            ("table", top, diagonal * rng.uniform(1.5, 6), -top[2] / 2),
            ("room", room, rng.uniform(0.7, 3), room[2] / 2 - 0.7),
        ]
    ]


def _hand(rng: np.random.Generator, subject: Body, first_camera: np.ndarray, from_above: bool) -> Body:
    """It comes from the side, so that the camera sees the object at first, and shifts its grip a little."""
    away = first_camera[:3, 2]
    approach = unit(np.cross(away, rng.normal(size=3))) + away * rng.uniform(-0.1, 0.8)
    if from_above:
        approach[2] = abs(approach[2]) + 0.4
    mesh = gripping_hand(rng, subject.mesh, unit(approach) @ subject.world_from_body[0, :3, :3])
    slip = _wander(rng, len(subject.world_from_body), rng.uniform(0, 0.05), 0.35)
    return Body(mesh, subject.world_from_body @ pose_from(turn(slip)))


def _occluder(rng: np.random.Generator, subject: Body, camera: np.ndarray) -> Body:
    """A bar or another object that starts beside the subject and crosses in front of it."""
    frames, diagonal, nearness = len(camera), subject.mesh.diagonal, rng.uniform(0.45, 0.75)
    if rng.random() < 0.5:
        mesh = _block(rng, "bar", diagonal * np.array([rng.uniform(0.1, 0.6), 2.5, 0.05]), diagonal)
    else:
        mesh = random_object(rng, diagonal * rng.uniform(0.4, 0.9), 0.3)
    heading = turn(_UP * rng.uniform(0, 2 * np.pi))
    start = (mesh.size[0] + diagonal * nearness) / 2
    sweep = np.linspace(-start, start * rng.uniform(0.8, 3), frames)[:, None] * heading[:, 0]
    centres = (np.linalg.inv(camera) @ subject.world_from_body)[:, :3, 3]
    return Body(mesh, camera @ pose_from(heading, centres * nearness + sweep))


def _intrinsics(rng: np.random.Generator, recipe: Recipe) -> np.ndarray:
    fx = recipe.width * rng.uniform(recipe.focal[0], recipe.focal[1])
    cx, cy = (np.array([recipe.width, recipe.height]) - 1) / 2 + rng.normal(0, 0.01 * recipe.width, 2)
    return pinhole(fx, fx * rng.uniform(0.99, 1.01), cx, cy).round(4)


def _lights(rng: np.random.Generator, recipe: Recipe, camera: np.ndarray) -> list[Light]:
    frames, change = recipe.frames, recipe.light_change * rng.random()
    directions = unit(_UP + rng.normal(0, 0.6, 3) + _wander(rng, frames, 0.08 * change, 0.8))
    gains = rng.uniform(0.75, 1.25) * np.exp(rng.normal(0, 0.05, 3) + _wander(rng, frames, 0.04 * change, 0.35, 1))
    direct = rng.uniform(0.15, 0.7)
    return [
        Light(direction @ pose[:3, :3], gain * direct, gain * (1.1 - direct))
        for direction, gain, pose in zip(directions, gains, camera)
    ]
