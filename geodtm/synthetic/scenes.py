"""A staged clip, and the parts that every kind of staging uses. World z is up."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from geodtm.geometry.poses import pose_from, turn, unit
from geodtm.synthetic.meshes import Mesh, box_projection, painted
from geodtm.synthetic.render import Light, Rendering, render
from geodtm.synthetic.shapes import cuboid
from geodtm.synthetic.textures import random_texture

UP = np.array([0.0, 0, 1])
Y_UP = turn([np.pi / 2, 0, 0])


@dataclass(frozen=True)
class Body:
    mesh: Mesh
    world_from_body: np.ndarray  # (T, 4, 4)

    @classmethod
    def still(cls, mesh: Mesh, pose: np.ndarray, frames: int) -> Body:
        return cls(mesh, np.tile(pose, (frames, 1, 1)))

    def bounds(self) -> np.ndarray:
        """The low and high corner (T, 2, 3) of the mesh in the world."""
        points = self.world_from_body[:, :3, :3] @ self.mesh.vertices.T
        return np.stack([points.min(2), points.max(2)], axis=1) + self.world_from_body[:, None, :3, 3]


@dataclass(frozen=True)
class Scene:
    objects: list[Body]  # the subject, then the clutter
    props: list[Body]  # such as table, room, hand and occluder
    world_from_camera: np.ndarray  # (T, 4, 4)
    intrinsics: np.ndarray
    lights: list[Light]
    timestamps: np.ndarray | None = None
    spoilt: tuple[int, ...] = ()  # frames that the sensor fails on: noise and nothing, by turns

    def at(self, frames: np.ndarray) -> Scene:
        objects, props = (
            [Body(body.mesh, body.world_from_body[frames]) for body in part] for part in (self.objects, self.props)
        )
        return Scene(
            objects, props, self.world_from_camera[frames], self.intrinsics, [self.lights[at] for at in frames]
        )

    def render(self, index: int, shape: tuple[int, int]) -> Rendering:
        camera_from_world = np.linalg.inv(self.world_from_camera[index])
        bodies = [(body.mesh, camera_from_world @ body.world_from_body[index]) for body in self.objects + self.props]
        return render(bodies, self.intrinsics, shape, self.lights[index], scored=len(self.objects))


def smooth_steps(rng: np.random.Generator, frames: int, mean_length: float, axes: int = 3) -> np.ndarray:
    """Smoothly changing steps (T, axes) of the given mean length; the first is zero."""
    steps = gaussian_filter1d(rng.normal(size=(frames + 40, axes)), rng.uniform(1.5, 8), axis=0)[20:-20]
    steps *= mean_length / np.linalg.norm(steps, axis=1).mean()
    steps[0] = 0
    return steps


def wander(rng: np.random.Generator, frames: int, mean_step: float, reach: float, axes: int = 3) -> np.ndarray:
    """A smooth path (T, axes) from the origin that stays within `reach` on each axis."""
    return reach * np.sin(np.cumsum(smooth_steps(rng, frames, mean_step, axes), axis=0) / reach)


def resting_pose(rng: np.random.Generator, mesh: Mesh, upright_share: float) -> np.ndarray:
    """Upright or on one side, at any heading, touching the table at the origin."""
    upright = rng.random() < upright_share
    tipped = np.eye(3) if upright else turn(np.eye(3)[rng.choice([0, 2])] * rng.integers(1, 4) * np.pi / 2)
    rotation = turn(UP * rng.uniform(0, 2 * np.pi)) @ Y_UP @ tipped
    return pose_from(rotation, -UP * (mesh.vertices @ rotation[2]).min())


def block(rng: np.random.Generator, name: str, size: np.ndarray, period: float) -> Mesh:
    surface = cuboid(size)
    return painted(name, surface, random_texture(rng, 0.35), box_projection(surface, period))


def furniture(rng: np.random.Generator, frames: int, diagonal: float, distance: float) -> list[Body]:
    """A table whose top is at z = 0, in a room, to suit an object of that diagonal seen from that distance."""
    top = np.array([*(diagonal * rng.uniform(6, 12, 2)), 0.04])
    room = np.array([*(3 * distance + 6 * diagonal + rng.uniform(0, 2, 2)), 4 * distance + 6 * diagonal + 2])
    return [
        Body.still(block(rng, name, size, period), pose_from(translation=UP * height), frames)
        for name, size, period, height in [
            ("table", top, diagonal * rng.uniform(1.5, 6), -top[2] / 2),
            ("room", room, rng.uniform(0.7, 3), room[2] / 2 - 0.7),
        ]
    ]


def lights(rng: np.random.Generator, light_change: float, camera: np.ndarray) -> list[Light]:
    frames, change = len(camera), light_change * rng.random()
    directions = unit(UP + rng.normal(0, 0.6, 3) + wander(rng, frames, 0.08 * change, 0.8))
    gains = rng.uniform(0.75, 1.25) * np.exp(rng.normal(0, 0.05, 3) + wander(rng, frames, 0.04 * change, 0.35, 1))
    direct = rng.uniform(0.15, 0.7)
    return [
        Light(direction @ pose[:3, :3], gain * direct, gain * (1.1 - direct))
        for direction, gain, pose in zip(directions, gains, camera)
    ]
