"""Everyday objects: plain blocks, cartons, and vessels with labels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from geodtm.geometry.poses import pose_from, turn, unit
from geodtm.synthetic.meshes import Mesh, Surface
from geodtm.synthetic.shapes import cuboid, dressed, lathed, prism
from geodtm.synthetic.textures import SIDE, plain, printed, random_colour


def toy_block(rng: np.random.Generator, diagonal: float) -> Mesh:
    """A brick, cube, cylinder, wedge, hexagon or bracket, mostly of one colour."""
    kind, (a, b, c) = rng.choice(6, p=[0.35, 0.15, 0.15, 0.1, 0.1, 0.15]), rng.uniform(0.35, 1, 3)
    angles = np.arange(6) * np.pi / 3
    legs = [cuboid([a / 3, b, c]).moved(pose_from(translation=[side * a / 2, -b / 2, 0])) for side in (-1, 1)]
    parts: list[Surface] = [
        [cuboid([1, b, c])],
        [cuboid([1, 1, 1])],
        [lathed(np.array([0, a, a, 0]) / 2, [0, 0, 1, 1])],
        [prism(np.array([[1, 0], [-0.3, b], [-0.3, 0]]) - [0, b / 3], c).moved(pose_from(turn([np.pi / 2, 0, 0])))],
        [prism(np.stack([np.cos(angles), np.sin(angles)], axis=1) / 2, c)],
        [cuboid([4 * a / 3, b / 2, c]).moved(pose_from(translation=[0, b / 4, 0])), *legs[: rng.integers(1, 3)]],
    ][kind]
    return replace(dressed(rng, "block", parts, 0.85), symmetry_axis=1 if kind == 2 else None).with_diagonal(diagonal)


def carton(rng: np.random.Generator, diagonal: float, plain_share: float) -> Mesh:
    return dressed(rng, "carton", [cuboid(rng.uniform([0.4, 0.7, 0.15], [1, 1, 0.6]))], plain_share).with_diagonal(
        diagonal
    )


def flattened(rng: np.random.Generator, bottle: Mesh) -> Mesh:
    """Oval from above, as a squeeze bottle is."""
    scale, corners = np.array([1.15, 1, rng.uniform(0.55, 0.9)]), bottle.corners.copy()
    corners[..., :3] = unit(corners[..., :3] / scale)
    return replace(bottle, vertices=bottle.vertices * scale, corners=corners, symmetry_axis=None)


def labelled(rng: np.random.Generator, vessel: Mesh) -> Mesh:
    """The vessel in one colour, perhaps speckled, with a cap or rim of another, and a label round some of its side."""
    texture = np.tile(plain(rng), (1, 2, 1))
    texture[rng.random(texture.shape[:2]) < rng.choice([0, 0, 0.03])] = random_colour(rng)
    texture[-rng.integers(1, SIDE // 7) :] = random_colour(rng)
    low, high, width = (rng.uniform([0.05, 0.5, 0.15], [0.35, 0.85, 1.5]) * [SIDE, SIDE, 2 * SIDE]).astype(int)
    texture[low:high, :width] = np.hstack([printed(rng), printed(rng)])[low:high, :width]
    base = vessel.vertices[vessel.vertices[:, 1] < -0.45 * vessel.size[1]].mean(axis=0)
    x, y, z = (vessel.vertices[vessel.faces] - base * [1, 0, 1]).transpose(2, 0, 1)
    round_about = np.unwrap(np.arctan2(z, x), axis=1) / (2 * np.pi) + rng.random()
    corners = vessel.corners.copy()
    corners[..., 3], corners[..., 4] = round_about, (y / vessel.size[1] + 0.5).clip(0.01, 0.99)
    # Lathed faces' normals point into the solid. The inside, the ends and a handle carry no label.
    outwards = -(corners[..., 0] * x + corners[..., 2] * z).mean(axis=1)
    corners[(outwards < 0.6 * np.hypot(x, z).mean(axis=1)) & (y.min(axis=1) < 0.4 * vessel.size[1]), :, 3:5] = 0.02
    # A label that shows from every side tells the spin of a tall vessel.
    axis = None if width > 1.5 * SIDE and vessel.size[1] > vessel.size[0] else vessel.symmetry_axis
    return replace(vessel, corners=corners, texture=texture.clip(0, 1).astype(np.float32), symmetry_axis=axis)
