"""Staging of an object that hands and robots work with. `datasets/manipulation.yaml` explains each setting."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from geodtm.geometry.cameras import pinhole
from geodtm.geometry.poses import look_at, pose_from, turn, unit
from geodtm.synthetic.actions import MOVES, Planner
from geodtm.synthetic.camera import Camera
from geodtm.synthetic.depth_sensors import DEPTH_SENSORS
from geodtm.synthetic.holders import HOLDERS, Holder, holding
from geodtm.synthetic.household import carton, flattened, labelled, toy_block
from geodtm.synthetic.meshes import Mesh, filtered
from geodtm.synthetic.recipe import CountRange, MakeObject, Range, Recipe, Share, Weights, draw, one_of, pick, within
from geodtm.synthetic.scenes import UP, Body, Scene, block, furniture, lights, resting_pose, smooth_steps, wander

SUBJECTS = ("block", "carton", "category", "arbitrary")
_VESSELS = ("bottle", "can", "mug", "bowl", "bottle_can_cup")
_LATEST_START = 110  # frames into the action
_START_VISIBILITY, _USUAL_VISIBILITY = 0.55, 0.4
_STAGING_TRIES = 20


@dataclass(frozen=True)
class ManipulationRecipe(Recipe):
    frames: Annotated[int, Field(ge=1, le=5000)]
    subjects: Annotated[Weights, one_of("subject", SUBJECTS)]
    diagonal: Annotated[Range, within(0.01, 1)]
    upright_share: Share
    clutter: CountRange
    moves: Annotated[Weights, one_of("move", MOVES)]
    turn_deg: Annotated[Range, within(0.1, 90)]
    speed: Annotated[Range, within(0.0005, 1)]
    mid_action_share: Share
    holders: Annotated[Weights, one_of("holder", HOLDERS)]
    matching_colour_share: Share
    distance: Annotated[Range, within(0.1, 5)]
    hand_held_share: Share
    close_up: bool
    sensors: Annotated[Weights, one_of("sensor", DEPTH_SENSORS)]

    stores_camera_poses = True

    def sensor(self, rng: np.random.Generator, scene: Scene) -> Camera:
        shape, kind = (self.height, self.width), pick(rng, self.sensors)
        return Camera(rng, scene, shape, kind, self.noise, self.blur, self.light_change, pans_blur=not self.close_up)

    def stage(self, rng: np.random.Generator, make_object: MakeObject) -> Scene:
        for _ in range(_STAGING_TRIES):
            scene, clear = self._try_stage(rng, make_object)
            if clear and self._in_sight(scene):
                break
        return scene

    def _in_sight(self, scene: Scene) -> bool:
        """Whether the subject shows well at first, and is seldom hidden. Small renderings of a few frames tell."""
        small = replace(scene, intrinsics=np.diag([0.25, 0.25, 1]) @ scene.intrinsics)
        frames = range(0, self.frames, max(9, self.frames // 15))
        seen = [small.render(index, (self.height // 4, self.width // 4)).visibility[0] for index in frames]
        return bool(seen[0] >= _START_VISIBILITY and np.percentile(seen, 15) >= _USUAL_VISIBILITY)

    def _try_stage(self, rng: np.random.Generator, make_object: MakeObject) -> tuple[Scene, bool]:
        """A scene, and whether the subject stays clear of what it is stacked on."""
        mesh, focal = self._object(rng, make_object), self.width * rng.uniform(*self.focal)
        # People bring the camera near small things, and stand back from large ones.
        distance = max(min(draw(rng, self.distance), 12 * mesh.diagonal), 2.8 * mesh.diagonal, self.distance[0])
        focal = min(focal, 0.5 * self.width * distance / mesh.diagonal)
        frames = np.arange(self.frames) + rng.integers(_LATEST_START) * (rng.random() < self.mid_action_share)
        speeds = np.radians(draw(rng, self.turn_deg)), draw(rng, self.speed)
        kinds, moves = [pick(rng, self.holders) for _ in range(2)], self.moves
        if "stick" in kinds:  # it cannot lift
            kinds[1], moves = "hand", {"push": 1, "roll": 1} if kinds[0] == "stick" else moves
        action = Planner(rng, mesh, self.upright_share, 0.2 * distance, *speeds).plan(frames[-1] + 1, moves)
        path = action.world_from_object[frames]
        camera = self._camera_path(rng, path[:, :3, 3], distance, focal)
        props = [_faded(rng, body) for body in furniture(rng, self.frames, 0.2 * distance, distance)]
        eye, side = camera[0, :3, 3], rng.choice([-1, 1])
        for number, kind in enumerate(kinds):
            bearing = turn(UP * side * (-1) ** number * rng.uniform(0.9, 2.6)) @ unit(eye * (1 - UP))
            shoulder = 0.6 * unit(bearing + UP * rng.uniform(0.2, 1.2))
            grips = [grip for grip in action.grips if grip.holder == number]
            subject = Body(mesh, action.world_from_object)
            props += holding(rng, partial(self._holder, rng, kind, mesh), subject, grips, shoulder, eye, frames)
        taken = Body(mesh, path).bounds()
        stands = [self._stand(rng, mesh, top) for top in action.stands]
        clear = not any(_overlap(stand.bounds()[0], taken) for stand in stands)
        objects = [Body(mesh, path), *stands]
        for _ in range(rng.integers(self.clutter[0], self.clutter[1] + 1)):
            objects += self._beside(rng, self._object(rng, make_object), objects)
        # Detail finer than a pixel would flicker.
        objects, props = (
            [replace(body, mesh=filtered(body.mesh, distance / focal)) for body in part] for part in (objects, props)
        )
        centre = (np.array([self.width, self.height]) - 1) / 2 + rng.normal(0, 0.01 * self.width, 2)
        intrinsics = pinhole(focal, focal * rng.uniform(0.99, 1.01), *centre).round(4)
        return Scene(objects, props, camera, intrinsics, lights(rng, 0.1 * self.light_change, camera)), clear

    def _object(self, rng: np.random.Generator, make_object: MakeObject) -> Mesh:
        kind, diagonal = "arbitrary" if self.meshes else pick(rng, self.subjects), draw(rng, self.diagonal)
        if kind == "block":
            mesh = toy_block(rng, draw(rng, (self.diagonal[0], np.sqrt(np.prod(self.diagonal)))))
        elif kind == "carton":
            mesh = carton(rng, diagonal, self.plain_share)
        else:
            mesh = make_object(diagonal, self.some_category(rng) if kind == "category" else None)
        if mesh.category in _VESSELS and rng.random() > self.plain_share:
            mesh = labelled(rng, mesh)
        if mesh.category == "bottle" and rng.random() < 0.4:
            mesh = flattened(rng, mesh)
        if mesh.category:
            mesh = mesh.with_diagonal(np.clip(mesh.diagonal * rng.uniform(0.7, 1.05), *self.diagonal))
        shininess = int(2 ** rng.uniform(3, 7))
        return replace(mesh, category=None, gloss=rng.random() ** 2 * shininess**0.5 / 6, shininess=shininess)

    def _holder(self, rng: np.random.Generator, kind: str, held: Mesh) -> Holder:
        alike = held.texture.mean(axis=(0, 1)) * rng.uniform(0.85, 1.1) + rng.normal(0, 0.02, 3)
        colour = alike.clip(0, 1) if rng.random() < self.matching_colour_share else None
        return HOLDERS[kind](rng, colour)

    def _stand(self, rng: np.random.Generator, subject: Mesh, top: np.ndarray) -> Body:
        mesh = block(rng, "stand", np.array([*rng.uniform(0.45, 0.9, 2) * subject.diagonal, top[2]]), 0.15)
        return Body.still(mesh, pose_from(turn(UP * rng.uniform(0, np.pi)), top * [1, 1, 0.5]), self.frames)

    def _beside(self, rng: np.random.Generator, mesh: Mesh, others: list[Body]) -> list[Body]:
        """The mesh on the table, as near a point of the subject's path as there is room for."""
        rest = resting_pose(rng, mesh, self.upright_share)
        bounds = Body(mesh, rest[None]).bounds()[0]
        taken = np.concatenate([others[0].bounds(), *(Body(b.mesh, b.world_from_body[:1]).bounds() for b in others)])
        start = others[0].world_from_body[int(rng.choice([0, -1, int(rng.integers(self.frames))])), :3, 3]
        heading = unit(rng.normal(size=3) * (1 - UP))
        for shift in (start + np.arange(rng.choice([0, 0, 0.2]), 0.4, 0.006)[:, None] * heading) * (1 - UP):
            if not _overlap(bounds + shift, taken):
                return [Body.still(mesh, pose_from(translation=shift) @ rest, self.frames)]
        return []

    def _camera_path(self, rng: np.random.Generator, centres: np.ndarray, distance: float, focal: float) -> np.ndarray:
        frames, pace = self.frames, rng.uniform(0.001, 0.008)
        moves = rng.random() < self.hand_held_share
        azimuth = rng.uniform(0, 2 * np.pi) + moves * np.cumsum(smooth_steps(rng, frames, pace, 1))
        elevation = rng.uniform(0.35, 1.1) + moves * wander(rng, frames, pace / 2, 0.2, 1)[:, 0]
        level = np.cos(elevation)
        eyes = centres.mean(0) + distance * np.stack(
            [level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)], axis=1
        )
        aim = rng.normal(0, [0.04, 0.07, 0.04]) + moves * wander(rng, frames, pace * 0.7, 0.08)
        target = centres if self.close_up else (centres.min(0) + centres.max(0)) / 2
        return look_at(eyes, target) @ pose_from(turn(aim * min(self.width, self.height) / focal))


def _faded(rng: np.random.Generator, body: Body) -> Body:
    """Most tables and walls have weaker colours and patterns than the things before them."""
    texture, grey = body.mesh.texture, rng.uniform(0.2, 0.85)
    texture = texture + np.float32(rng.random() ** 0.7 * 0.9) * (np.float32(grey) - texture)
    return replace(body, mesh=replace(body.mesh, texture=texture))


def _overlap(bounds: np.ndarray, others: np.ndarray) -> bool:
    """Whether the bounds (2, 3) reach over a millimetre into any of the others (n, 2, 3)."""
    return bool((np.minimum(bounds[1], others[:, 1]) - np.maximum(bounds[0], others[:, 0]) > 0.001).all(axis=1).any())
