"""A hand whose fingers close round an object."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.poses import pose_from, unit
from geodtm.synthetic.meshes import Mesh, box_projection, joined, painted
from geodtm.synthetic.shapes import superellipsoid, tube
from geodtm.synthetic.textures import WHITE, random_colour

_LIGHT_SKIN, _DARK_SKIN = np.array([0.95, 0.76, 0.66]), np.array([0.3, 0.19, 0.13])


def skin_colour(lightness: float) -> np.ndarray:
    return lightness * _LIGHT_SKIN + (1 - lightness) * _DARK_SKIN


def gripping_hand(rng: np.random.Generator, held: Mesh, approach: np.ndarray) -> Mesh:
    """A hand in the frame of `held`, with its palm on the side that the unit vector `approach` points to."""
    scale = np.clip(held.diagonal / 0.2, 0.7, 1.4) * rng.uniform(0.85, 1.15)
    across = unit(np.cross(approach, rng.normal(size=3)))
    along = np.cross(approach, across)
    thickness = 0.009 * scale

    def touching(direction: np.ndarray) -> np.ndarray:
        """The point in `direction` from the centre at which a finger would rest on the surface."""
        corners = held.vertices[held.faces]
        samples = np.concatenate([held.vertices, corners.mean(axis=1)])
        height = samples @ direction
        aside = np.linalg.norm(samples - height[:, None] * direction, axis=1) + (height < 0)
        return direction * (height[aside <= aside.min() + thickness].max() + thickness)

    palm = touching(approach) + approach * 0.02 * scale
    flesh = superellipsoid(np.array([0.085, 0.09, 0.032]) * scale, (0.7, 0.7))
    parts = [flesh.moved(pose_from(np.stack([across, along, approach], axis=1), palm))]
    heading = unit(approach * rng.uniform(0.3, 1.5) - along * rng.uniform(0.3, 1))
    parts.append(tube(palm + heading * scale * np.c_[[0.03, 0.1, 0.4]], np.array([0.026, 0.028, 0.042]) * scale))
    for side, offset in [(1, -0.03), (1, -0.01), (1, 0.01), (1, 0.03), (-1, 0.02)]:
        knuckle = palm + (side * 0.04 * along + offset * across) * scale
        start = np.arctan2(0.04 * scale, np.linalg.norm(palm))
        angles = start + np.c_[[1, 2, 3]] * min(0.6, rng.uniform(0.022, 0.034) * scale / np.linalg.norm(palm))
        spread = across * offset * scale * rng.uniform(1, 1.6) / np.linalg.norm(palm)
        joints = map(touching, unit(np.cos(angles) * approach + side * np.sin(angles) * along + spread))
        parts.append(tube(np.array([knuckle, *joints]), thickness))
    skin = skin_colour(rng.random())
    colour = random_colour(rng) if rng.random() < 0.25 else skin
    surface = joined(parts)
    return painted("hand", surface, WHITE, box_projection(surface, 1), colour)
