"""Staging round one subject on or above a table. `datasets/objects.yaml` explains each setting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from geodtm.geometry.cameras import pinhole
from geodtm.geometry.poses import look_at, pose_from, turn, unit
from geodtm.synthetic.hand import gripping_hand
from geodtm.synthetic.meshes import Mesh
from geodtm.synthetic.recipe import (
    CountRange,
    MakeObject,
    PositiveRange,
    Range,
    Recipe,
    Share,
    Weights,
    draw,
    one_of,
    pick,
)
from geodtm.synthetic.scenes import UP, Body, Scene, block, furniture, lights, resting_pose, smooth_steps, wander
from geodtm.synthetic.shapes import random_object

SCENARIOS = ("resting", "pushed", "held", "flying")
_NEAREST_CAMERA = 0.35
# An object is worth tracking if this much of it shows in the first frame, and on average.
_FIRST_VISIBILITY, _MEAN_VISIBILITY = 0.6, 0.6
_STAGING_TRIES = 20


@dataclass(frozen=True)
class TableRecipe(Recipe):
    diagonal: PositiveRange
    upright_share: Share
    clutter: CountRange
    scenarios: Annotated[Weights, one_of("scenario", SCENARIOS)]
    distance: PositiveRange
    turn_deg: Range
    move: Range
    camera_turn_deg: Range
    occluder_share: Share

    def stage(self, rng: np.random.Generator, make_object: MakeObject) -> Scene:
        for _ in range(_STAGING_TRIES):
            scene = _stage(rng, self, lambda diagonal: make_object(diagonal, self.some_category(rng)))
            if scene.render(0, (self.height, self.width)).visibility[0] >= _FIRST_VISIBILITY:
                break
        return scene

    def subject_mesh(self, rng: np.random.Generator, usual: Mesh) -> Mesh:
        return usual

    def cast(self, rng: np.random.Generator, subject: Body, camera: np.ndarray) -> list[Body]:
        """The subject on its final path, and anything else that the clutter must leave room for."""
        return [subject]

    def annotates(self, number: int, mesh: Mesh, visibility: np.ndarray) -> bool:
        return number == 0 or (visibility[0] >= _FIRST_VISIBILITY and visibility.mean() >= _MEAN_VISIBILITY)


def _stage(rng: np.random.Generator, recipe: TableRecipe, make_object: Callable[[float], Mesh]) -> Scene:
    """`make_object` is given a diagonal, and returns a mesh of that or of its own natural size."""
    frames, scenario = recipe.frames, pick(rng, recipe.scenarios)
    scale = draw(rng, recipe.diagonal)
    mesh = recipe.subject_mesh(rng, make_object(scale))
    subject = Body(mesh, _subject_path(rng, recipe, mesh, scenario))
    distance = max(_NEAREST_CAMERA, scale * draw(rng, recipe.distance))
    camera = _camera_path(rng, recipe, subject, distance)
    subject, *others = recipe.cast(rng, subject, camera)
    props = furniture(rng, frames, scale, distance)
    if scenario == "held" or (scenario == "pushed" and rng.random() < 0.7):
        props.append(_hand(rng, subject, camera[0], from_above=scenario == "pushed"))
    if rng.random() < recipe.occluder_share:
        props.append(_occluder(rng, subject, camera))
    objects = [subject, *others, *_clutter(rng, recipe, [subject, *others], scale, make_object)]
    return Scene(objects, props, camera, _intrinsics(rng, recipe), lights(rng, recipe.light_change, camera))


def _subject_path(rng: np.random.Generator, recipe: TableRecipe, mesh: Mesh, scenario: str) -> np.ndarray:
    frames, rest = recipe.frames, resting_pose(rng, mesh, recipe.upright_share)
    if scenario == "resting":
        return np.tile(rest, (frames, 1, 1))
    turns = smooth_steps(rng, frames, np.radians(draw(rng, recipe.turn_deg)))
    offsets = wander(rng, frames, draw(rng, recipe.move), 0.6) * mesh.diagonal
    if scenario == "pushed":
        return pose_from(turn(np.cumsum(turns, axis=0) * UP) @ rest[:3, :3], rest[:3, 3] + offsets * (1 - UP))
    rotations = [turn(rng.normal(0, 2, 3))]
    for step in turn(turns[1:]):
        rotations.append(step @ rotations[-1])
    clearance = mesh.diagonal * rng.uniform(0.55, 2) - offsets[:, 2].min()
    return pose_from(np.array(rotations), offsets + UP * clearance)


def _camera_path(rng: np.random.Generator, recipe: TableRecipe, subject: Body, distance: float) -> np.ndarray:
    """A hand-held camera that circles the subject and loosely keeps it in view."""
    frames, centres = recipe.frames, subject.world_from_body[:, :3, 3]
    pace = np.radians(draw(rng, recipe.camera_turn_deg))
    azimuth = rng.uniform(0, 2 * np.pi) + np.cumsum(smooth_steps(rng, frames, pace, 1))
    elevation = rng.uniform(0.4, 1.05) + wander(rng, frames, pace / 2, 0.3, 1)[:, 0]
    reach = distance * (1 + wander(rng, frames, pace / 3, 0.15, 1))
    bearing = np.stack([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)], 1)
    aimed = look_at(centres.mean(0) + reach * bearing, (centres + centres.mean(0)) / 2)
    shake = (rng.normal(0, [0.06, 0.1, 0.1]) + wander(rng, frames, pace * 0.7, 0.16)) / recipe.focal[1]
    return aimed @ pose_from(turn(shake))


def _clutter(
    rng: np.random.Generator, recipe: TableRecipe, cast: list[Body], scale: float, make_object: Callable[[float], Mesh]
) -> list[Body]:
    """Objects on the table, each as near the subject as a few tries find room for."""
    swept = np.concatenate([body.bounds() for body in cast])
    taken, bodies = [np.stack([swept[:, 0].min(0), swept[:, 1].max(0)])], []
    for _ in range(rng.integers(recipe.clutter[0], recipe.clutter[1] + 1)):
        mesh = make_object(scale * rng.uniform(0.6, 1.5))
        rest = resting_pose(rng, mesh, recipe.upright_share)
        footprint = Body(mesh, rest[None]).bounds()[0]
        for spread in np.linspace(0.4, 2.5, 30) * scale:
            shift = spread * unit(rng.normal(size=3) * (1 - UP))
            low, high = footprint + shift
            if all((low > other[1]).any() or (high < other[0]).any() for other in taken):
                taken.append(footprint + shift)
                bodies.append(Body.still(mesh, pose_from(translation=shift) @ rest, recipe.frames))
                break
    return bodies


def _hand(rng: np.random.Generator, subject: Body, first_camera: np.ndarray, from_above: bool) -> Body:
    """It comes from the side, so that the camera sees the object at first, and shifts its grip a little."""
    away = first_camera[:3, 2]
    approach = unit(np.cross(away, rng.normal(size=3))) + away * rng.uniform(-0.1, 0.8)
    if from_above:
        approach[2] = abs(approach[2]) + 0.4
    mesh = gripping_hand(rng, subject.mesh, unit(approach) @ subject.world_from_body[0, :3, :3])
    slip = wander(rng, len(subject.world_from_body), rng.uniform(0, 0.05), 0.35)
    return Body(mesh, subject.world_from_body @ pose_from(turn(slip)))


def _occluder(rng: np.random.Generator, subject: Body, camera: np.ndarray) -> Body:
    """A bar or another object that starts beside the subject and crosses in front of it."""
    frames, diagonal, nearness = len(camera), subject.mesh.diagonal, rng.uniform(0.45, 0.75)
    if rng.random() < 0.5:
        mesh = block(rng, "bar", diagonal * np.array([rng.uniform(0.1, 0.6), 2.5, 0.05]), diagonal)
    else:
        mesh = random_object(rng, diagonal * rng.uniform(0.4, 0.9), 0.3)
    heading = turn(UP * rng.uniform(0, 2 * np.pi))
    start = (mesh.size[0] + diagonal * nearness) / 2
    sweep = np.linspace(-start, start * rng.uniform(0.8, 3), frames)[:, None] * heading[:, 0]
    centres = (np.linalg.inv(camera) @ subject.world_from_body)[:, :3, 3]
    return Body(mesh, camera @ pose_from(heading, centres * nearness + sweep))


def _intrinsics(rng: np.random.Generator, recipe: TableRecipe) -> np.ndarray:
    fx = recipe.width * rng.uniform(recipe.focal[0], recipe.focal[1])
    cx, cy = (np.array([recipe.width, recipe.height]) - 1) / 2 + rng.normal(0, 0.01 * recipe.width, 2)
    return pinhole(fx, fx * rng.uniform(0.99, 1.01), cx, cy).round(4)
