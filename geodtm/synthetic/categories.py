"""Procedural objects of the benchmarks' categories, in canonical pose: +y is up, and a handle or lens points to +x."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from geodtm.geometry.poses import pose_from, turn
from geodtm.synthetic.meshes import Mesh, Surface
from geodtm.synthetic.shapes import cuboid, dressed, lathed, open_vessel, superellipsoid, tube

_HEIGHTS = np.linspace(0, 1, 12)


def _bottle(rng: np.random.Generator) -> list[Surface]:
    shoulder = rng.uniform(0.45, 0.78)
    neck, width = min(0.9, shoulder + rng.uniform(0.06, 0.35)), rng.uniform(0.22, 0.6)
    heights = np.concatenate([np.linspace(0, shoulder, 7), np.linspace(shoulder, neck, 6)[1:], [0.92, 0.921, 1]])
    blend = np.cos(np.pi / 2 * ((heights - shoulder) / (neck - shoulder)).clip(0, 1) ** rng.uniform(0.7, 1.5)) ** 2
    waist = 1 - rng.uniform(-0.08, 0.18) * np.sin(np.pi * (heights / shoulder).clip(0, 1)) ** 2
    radii = rng.uniform(0.12, 0.26) * (width + (1 - width) * blend) * waist
    radii[-2:] *= rng.uniform(1, 1.3)
    return [lathed([0, *radii, 0], [0, *heights, 1])]


def _can(rng: np.random.Generator) -> list[Surface]:
    taper, bevel, sunk = rng.uniform(0.8, 1), rng.uniform(0.02, 0.1), rng.uniform(0, 0.04)
    radii = np.array([0, taper, 1, 1, taper, 0.93 * taper, 0]) * np.exp(rng.uniform(-1.65, -0.4))
    return [lathed(radii, [0, 0, bevel / 2, 1 - bevel, 1, 1 - sunk, 1 - sunk])]


def _bowl(rng: np.random.Generator) -> list[Surface]:
    foot, belly = rng.uniform(0.3, 0.65), rng.uniform(1.1, 3.5)
    radii = foot + (1 - foot) * (1 - (1 - _HEIGHTS) ** belly) + rng.uniform(0, 0.1) * _HEIGHTS**8
    return [open_vessel(radii * rng.uniform(0.85, 1.7), _HEIGHTS, rng.uniform(0.03, 0.08))]


def _mug(rng: np.random.Generator) -> list[Surface]:
    foot, bulge = rng.uniform(0.65, 1.05), rng.uniform(-0.05, 0.18)
    radii = (foot + (1 - foot) * _HEIGHTS + bulge * np.sin(np.pi * _HEIGHTS)) * rng.uniform(0.33, 0.6)
    angle, squareness = np.linspace(-np.pi / 2, np.pi / 2, 11), rng.uniform(0.5, 1)
    heights = rng.uniform(0.48, 0.58) + rng.uniform(0.22, 0.33) * np.sin(angle)
    reach = np.interp(heights, _HEIGHTS, radii) + rng.uniform(0.22, 0.4) * np.cos(angle).clip(0) ** squareness
    handle = tube(np.stack([reach, heights, 0 * angle], axis=1), rng.uniform(0.04, 0.075))
    return [open_vessel(radii, _HEIGHTS, rng.uniform(0.07, 0.14)), handle]


def _camera(rng: np.random.Generator) -> list[Surface]:
    def rounded(size: list[float], centre: list[float]) -> Surface:
        return superellipsoid(size, tuple(rng.uniform(0.1, 0.5, 2))).moved(pose_from(translation=centre))

    depth, height, side = rng.uniform(0.25, 0.5), rng.uniform(0.55, 0.75), rng.uniform(-0.12, 0.05)
    radius, length = height * rng.uniform(0.33, 0.48), depth / 2 + rng.uniform(0.12, 0.9)
    steps = np.array([0, 1, 1, *np.repeat(rng.uniform(0.8, 1.1), 2), 0.7, 0]) * radius
    lens = lathed(steps, np.array([0, 0, 0.6, 0.61, 1, 0.96, 0.96]) * length)
    parts = [rounded([depth, height, 1], [0, 0, 0]), lens.moved(pose_from(turn([0, 0, -np.pi / 2]), [0, 0, side]))]
    if rng.random() < 0.7:
        parts.append(rounded([depth * 0.9, rng.uniform(0.2, 0.45), rng.uniform(0.25, 0.4)], [0, height / 2, side]))
    if rng.random() < 0.6:
        parts.append(rounded([depth * rng.uniform(0.7, 1.1), height * 0.95, 0.25], [depth / 2, 0, 0.37]))
    return parts


def _laptop(rng: np.random.Generator) -> list[Surface]:
    """The keyboard lies towards +x from the hinge."""
    depth, thickness, opening = rng.uniform(0.6, 0.78), rng.uniform(0.03, 0.08), np.radians(rng.uniform(80, 130))
    from_hinge = pose_from(translation=[depth / 2, 0, 0])
    lid = cuboid([depth, thickness * rng.uniform(0.3, 0.7), 1]).moved(pose_from(turn([0, 0, opening])) @ from_hinge)
    return [cuboid([depth, thickness, 1]).moved(from_hinge), lid]


@dataclass(frozen=True)
class Category:
    parts: Callable[[np.random.Generator], list[Surface]]
    diagonal: tuple[float, float]  # metres
    symmetry_axis: int | None = None


CATEGORIES = {
    "bottle": Category(_bottle, (0.17, 0.32), 1),
    "bowl": Category(_bowl, (0.17, 0.3), 1),
    "camera": Category(_camera, (0.15, 0.28)),
    "can": Category(_can, (0.13, 0.22), 1),
    "laptop": Category(_laptop, (0.38, 0.52)),
    "mug": Category(_mug, (0.15, 0.22)),
}


def random_instance(rng: np.random.Generator, name: str, plain_share: float) -> Mesh:
    """A new member of the category, at a natural size."""
    category = CATEGORIES[name]
    mesh = dressed(rng, name, category.parts(rng), plain_share).with_diagonal(rng.uniform(*category.diagonal))
    return replace(mesh, category=name, symmetry_axis=category.symmetry_axis)
