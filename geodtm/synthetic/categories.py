"""Procedural objects of the benchmarks' categories, in canonical pose: +y is up, and a handle, lens or toe is at +x."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import PchipInterpolator

from geodtm.geometry.poses import pose_from, turn
from geodtm.synthetic.meshes import Mesh, Surface, sheet
from geodtm.synthetic.shapes import cuboid, dressed, lathed, open_vessel, signed_power, superellipsoid, tube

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


def _bottle_can_or_cup(rng: np.random.Generator) -> list[Surface]:
    if rng.random() < 0.75:
        return (_bottle, _can)[rng.integers(2)](rng)
    foot = rng.uniform(0.55, 0.95)
    radii = (foot + (1 - foot) * _HEIGHTS ** rng.uniform(0.5, 1.5)) * rng.uniform(0.25, 0.5)
    return [open_vessel(radii, _HEIGHTS, rng.uniform(0.05, 0.12))]


def _shoe(rng: np.random.Generator) -> list[Surface]:
    """From slipper to boot, flat or heeled, left or right: cross-sections from heel to toe."""
    along = (1 - np.cos(np.linspace(0, np.pi, 22))) / 2

    def profile(places: list[float], values: list[float] | np.ndarray) -> np.ndarray:
        return PchipInterpolator([0, *places, 1], values)(along)

    collar = rng.uniform(0.2, 0.4) if rng.random() < 0.75 else rng.uniform(0.45, 0.9)
    ankle, heel = rng.uniform(0.34, 0.48), rng.uniform(0.08, 0.22) * (rng.random() < 0.25)
    instep, toe = rng.uniform(0.2, 0.3), rng.uniform(0.11, 0.19)
    width = profile([0.2, 0.45, 0.7], rng.uniform([0.24, 0.26, 0.26, 0.33, 0.16], [0.32, 0.33, 0.34, 0.42, 0.34]))
    sole = profile([0.25, 0.62, 0.8], [heel, heel, 0, 0, rng.uniform(0.01, 0.07)])
    top = profile(
        [0.2, ankle, ankle + 0.16, 0.85],
        [collar, collar * rng.uniform(0.8, 1), collar * rng.uniform(0.9, 1.1), instep, toe, 0.6 * toe],
    )
    rounding = (1 - np.abs(2 * along - 1) ** rng.uniform(4, 9)).clip(0)[:, None] ** 0.5
    angle = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    across, rise = signed_power(np.cos(angle), rng.uniform(0.4, 0.8)), (1 + signed_power(np.sin(angle), 0.5)) / 2
    opening = np.exp(-(((along - 0.55 * ankle) / (0.42 * ankle)) ** 4))[:, None] * (np.sin(angle) > 0.9)
    y = sole[:, None] + top[:, None] * rise * (1 - rng.uniform(0.3, 0.8) * opening)
    z = width[:, None] / 2 * rounding * across * (1 - rng.uniform(0.1, 0.4) * rise**2)
    z += rng.uniform(-0.12, 0.12) * (along[:, None] - 0.4) ** 2
    parts = [sheet(np.stack([along[:, None] + 0 * y, y, z], axis=-1))]
    if heel:
        post = rng.uniform(0.06, 0.22)
        parts.append(cuboid([post, heel + 0.02, post]).moved(pose_from(translation=[0.15, heel / 2 + 0.01, 0])))
    return parts


def _bag(rng: np.random.Generator) -> list[Surface]:
    """A lunch bag, pencil case, backpack or tote, whose front is towards +z."""
    kind = rng.integers(4)
    low, high = [
        ([0.55, 0.3], [1, 0.65]),
        ([0.22, 0.15], [0.5, 0.4]),
        ([1.15, 0.4], [1.55, 0.7]),
        ([0.7, 0.2], [1.2, 0.45]),
    ][kind]
    height, depth = rng.uniform(low, high)
    body = superellipsoid([1, height, depth], (rng.uniform(0.15, 0.6), rng.uniform(0.15, 0.6)))
    level = body.vertices[:, 1:2] / height + 0.5
    points = body.vertices * (1 - level**2 * [rng.uniform(-0.15, 0.3), 0, rng.uniform(0, 0.6)])
    creases = np.sin(points @ rng.normal(0, 6, (3, 4)) + rng.uniform(0, 6, 4)).sum(axis=1, keepdims=True)
    parts = [replace(body, vertices=points * (1 + rng.uniform(0, 0.025) * creases))]
    angle = np.linspace(0, np.pi, 9)
    span, reach = rng.uniform(0.12, 0.3), rng.uniform(0.25, 0.45) if kind == 3 else rng.uniform(0.08, 0.2)
    for side in ((0,), (), (0,), (-0.15, 0.15))[kind]:
        loop = [span * np.cos(angle), 0.45 * height + reach * np.sin(angle) ** 0.7, side * depth + 0 * angle]
        parts.append(tube(np.stack(loop, axis=1), rng.uniform(0.015, 0.035)))
    for side in [-0.2, 0.2] * int(kind == 2):
        strap = [side + 0 * angle, 0.36 * height * np.cos(angle), -0.35 * depth - 0.22 * np.sin(angle)]
        parts.append(tube(np.stack(strap, axis=1), 0.04))
    if kind == 2 or rng.random() < 0.35:
        pocket = superellipsoid([rng.uniform(0.5, 0.8), height * rng.uniform(0.3, 0.55), 0.5 * depth], (0.3, 0.3))
        parts.append(pocket.moved(pose_from(translation=[0, -0.15 * height, rng.uniform(0.33, 0.48) * depth])))
    return parts


@dataclass(frozen=True)
class Category:
    parts: Callable[[np.random.Generator], list[Surface]]
    diagonal: tuple[float, float]  # metres
    symmetry_axis: int | None = None


CATEGORIES = {
    "bag": Category(_bag, (0.25, 0.5)),
    "bottle_can_cup": Category(_bottle_can_or_cup, (0.13, 0.3), 1),
    "bottle": Category(_bottle, (0.17, 0.32), 1),
    "bowl": Category(_bowl, (0.17, 0.3), 1),
    "camera": Category(_camera, (0.15, 0.28)),
    "can": Category(_can, (0.13, 0.22), 1),
    "laptop": Category(_laptop, (0.38, 0.52)),
    "mug": Category(_mug, (0.15, 0.22)),
    "shoe": Category(_shoe, (0.25, 0.38)),
}


def random_instance(rng: np.random.Generator, name: str, plain_share: float) -> Mesh:
    """A new member of the category, at a natural size."""
    category = CATEGORIES[name]
    mesh = dressed(rng, name, category.parts(rng), plain_share).with_diagonal(rng.uniform(*category.diagonal))
    return replace(mesh, category=name, symmetry_axis=category.symmetry_axis)
