"""Staging after MOVi-E: objects lie on a floor, and others are thrown among them. `datasets/tossed.yaml` explains."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from geodtm.errors import InputError
from geodtm.geometry.cameras import pinhole
from geodtm.geometry.poses import look_at, pose_from, turn, unit
from geodtm.records import START_VISIBILITY
from geodtm.synthetic.meshes import Mesh
from geodtm.synthetic.physics import simulate
from geodtm.synthetic.recipe import MAX_OBJECTS, CountRange, MakeObject, PositiveRange, Range, Recipe, Share
from geodtm.synthetic.scenes import UP, Body, Scene, block, lights

# MOVi-E's figures, at 0.1 m to its unit.
_FRAME_RATE, _GRAVITY = 12, 1.0
_RESTING_REGION = np.array([[-0.7, -0.7, 0.0], [0.7, 0.7, 0.3]])
_THROWING_REGION = np.array([[-0.5, -0.5, 0.1], [0.5, 0.5, 0.5]])
_THROWING_SPEED = 0.4
_LOWEST_CAMERA = 0.01
_ROOM = 8.0
_TRIES = 100


@dataclass(frozen=True)
class TossedRecipe(Recipe):
    resting: CountRange
    thrown: CountRange
    category_share: Share
    longest_edge: PositiveRange
    distance: PositiveRange
    camera_travel: Range

    def __post_init__(self) -> None:
        if self.thrown[0] < 1:
            raise InputError("'thrown' must be above 0.")
        if self.resting[1] + self.thrown[1] > MAX_OBJECTS:
            raise InputError(f"The limit is {MAX_OBJECTS} objects, resting and thrown together.")

    def stage(self, rng: np.random.Generator, make_object: MakeObject) -> Scene:
        thrown, resting = (int(rng.integers(low, high + 1)) for low, high in (self.thrown, self.resting))
        meshes = []
        for number in range(thrown + resting):
            mesh = make_object(
                1, self.some_category(rng) if number < thrown or rng.random() < self.category_share else None
            )
            meshes.append(mesh.with_diagonal(rng.uniform(*self.longest_edge) * mesh.diagonal / mesh.size.max()))
        poses = np.array(
            [*_spread(rng, meshes[:thrown], _THROWING_REGION, 0.2), *_spread(rng, meshes[thrown:], _RESTING_REGION, 0)]
        )
        velocities = (rng.uniform(-_THROWING_SPEED, _THROWING_SPEED, (thrown, 3)) - poses[:thrown, :3, 3]) * (1 - UP)
        paths = simulate(meshes, poses, velocities, self.frames, _FRAME_RATE, _GRAVITY)
        if paths is None:
            return self.stage(rng, make_object)
        side = max(_ROOM, 4 * self.distance[1])
        room = block(rng, "room", np.full(3, side), rng.uniform(0.3, 1.5))
        props = [Body.still(room, pose_from(translation=UP * side / 2), self.frames)]
        camera, focal = self._camera_path(rng), self.width * rng.uniform(*self.focal)
        intrinsics = pinhole(focal, focal, (self.width - 1) / 2, (self.height - 1) / 2).round(4)
        return Scene(list(map(Body, meshes, paths)), props, camera, intrinsics, lights(rng, self.light_change, camera))

    def annotates(self, number: int, mesh: Mesh, visibility: np.ndarray) -> bool:
        """Any object of a category that can be started on in the first half of the clip."""
        wanted = mesh.category is not None or not self.categories or self.meshes is not None
        return wanted and visibility[: (self.frames + 1) // 2].max() >= START_VISIBILITY

    def _camera_path(self, rng: np.random.Generator) -> np.ndarray:
        """A straight line with both ends in a half shell round the origin, at which it always looks."""
        travel = rng.uniform(*self.camera_travel)
        for _ in range(_TRIES):
            start = unit(rng.normal(size=3)) * rng.uniform(*np.power(self.distance, 3)) ** (1 / 3)
            start[2] = max(abs(start[2]), _LOWEST_CAMERA)
            end = start + travel * unit(rng.normal(size=3))
            if self.distance[0] <= np.linalg.norm(end) <= self.distance[1] and end[2] > _LOWEST_CAMERA:
                break
        end[2] = max(end[2], _LOWEST_CAMERA)
        # The travel is over 26 steps, however long the clip is.
        eyes = start + (end - start) * np.minimum(np.arange(self.frames) / 26, 1)[:, None]
        return look_at(eyes, np.zeros_like(eyes))


def _spread(rng: np.random.Generator, meshes: list[Mesh], region: np.ndarray, floor: float) -> list[np.ndarray]:
    """Poses at any orientation whose balls are above `floor` and clear of one another; a full region grows upwards."""
    centres, radii = np.empty((0, 3)), np.array([mesh.diagonal / 2 for mesh in meshes])
    for radius in radii:
        centre = rng.uniform(*region)
        centre[2] = max(centre[2], floor + radius)
        while (np.linalg.norm(centres - centre, axis=1) < radius + radii[: len(centres)]).any():
            centre = np.array([*rng.uniform(*region)[:2], centre[2] + 0.01])
        centres = np.vstack([centres, centre])
    return [pose_from(turn(rng.normal(0, 10, 3)), centre) for centre in centres]
