"""Generating one clip."""

from __future__ import annotations

import zlib
from pathlib import Path

import numpy as np

from geodtm.data.folder import CAMERA_POSES_FILE, write_annotations, write_images
from geodtm.data.matrices import write_matrix
from geodtm.records import Frame, ObjectTrack
from geodtm.synthetic.categories import random_instance
from geodtm.synthetic.meshes import Mesh
from geodtm.synthetic.recipe import MakeObject, Recipe
from geodtm.synthetic.shapes import random_object
from geodtm.synthetic.user_meshes import list_meshes, load_mesh, meshes_of_split


def write_clip(folder: Path, recipe: Recipe, seed: int, split: str, index: int) -> None:
    """Write a clip that depends on nothing but the arguments; no two (seed, split, index) share a procedural shape."""
    rng = np.random.default_rng([seed, zlib.crc32(split.encode()), index])
    scene, shape = recipe.stage(rng, _object_maker(rng, recipe, split)), (recipe.height, recipe.width)
    sensor = recipe.sensor(rng, scene)
    poses = [np.linalg.inv(scene.world_from_camera) @ body.world_from_body for body in scene.objects]
    visibility = np.zeros((len(poses), recipe.frames))
    for now in range(recipe.frames):
        rendering = scene.render(now, shape)
        visibility[:, now] = rendering.visibility
        mask = np.where(rendering.owner < len(poses), rendering.owner + 1, 0).astype(np.uint8)
        rgb, depth = sensor.capture(rendering, now)
        if now in scene.spoilt:
            noise = rng.random((*shape, 4)) * (scene.spoilt.index(now) % 2 == 0)
            rgb, depth, mask, visibility[:, now] = noise[..., :3], 3 * noise[..., 3], 0 * mask, 0
        write_images(folder, now, Frame(rgb, depth, scene.intrinsics), mask)
    tracks = [
        ObjectTrack(
            name=f"{number + 1}_{body.mesh.name}",
            category=body.mesh.category,
            size=body.mesh.size,
            symmetry_axis=body.mesh.symmetry_axis,
            poses=poses[number],
            visibility=seen,
            mask_id=number + 1,
            moving=bool(np.ptp(body.world_from_body, axis=0).any()),
        )
        for number, (body, seen) in enumerate(zip(scene.objects, visibility))
        if recipe.annotates(number, body.mesh, seen)
    ]
    write_annotations(folder, scene.intrinsics, tracks[: recipe.annotated], scene.timestamps)
    if recipe.stores_camera_poses:
        write_matrix(folder / CAMERA_POSES_FILE, scene.world_from_camera.reshape(-1, 16))


def _object_maker(rng: np.random.Generator, recipe: Recipe, split: str) -> MakeObject:
    root = Path(recipe.meshes or "")
    paths = meshes_of_split(list_meshes(root), split) if recipe.meshes else []

    def make_object(diagonal: float, category: str | None) -> Mesh:
        if category:
            return random_instance(rng, category, recipe.plain_share)
        if not paths:
            return random_object(rng, diagonal, recipe.plain_share)
        path = paths[rng.integers(len(paths))]
        return load_mesh(path, "_".join(path.relative_to(root).with_suffix("").parts)).with_diagonal(diagonal)

    return make_object
