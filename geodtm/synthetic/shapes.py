"""Procedural objects: boxes, vessels, blobs, plates, tools, creatures and assemblies of those. Up is +y."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import PchipInterpolator

from geodtm.geometry.poses import pose_from, turn, unit
from geodtm.synthetic.meshes import Mesh, Surface, box_projection, centred, joined, painted, sheet
from geodtm.synthetic.textures import random_colour, random_texture

_ROUND = np.linspace(0, 2 * np.pi, 24, endpoint=False)


def swept(outline: np.ndarray, scales: ArrayLike, heights: ArrayLike) -> Surface:
    """A closed outline (n, 2) in x and z, repeated at each of `heights` with each of `scales`."""
    rings = np.asarray(scales)[:, None, None] * outline
    levels = np.broadcast_to(np.asarray(heights)[:, None], rings.shape[:2])
    return sheet(np.stack([rings[..., 0], levels, rings[..., 1]], axis=-1))


def lathed(radii: ArrayLike, heights: ArrayLike) -> Surface:
    return swept(np.stack([np.cos(_ROUND), np.sin(_ROUND)], axis=1), radii, heights)


def open_vessel(radii: np.ndarray, heights: np.ndarray, wall: float) -> Surface:
    """`wall` is a share of the radius."""
    return lathed([0, *radii, *radii[:0:-1] * (1 - wall), 0], [0, *heights, *heights[:0:-1], heights[1]])


def prism(outline: np.ndarray, height: float) -> Surface:
    return swept(outline, [0, 1, 1, 0], np.array([-1, -1, 1, 1]) * height / 2)


def cuboid(size: ArrayLike) -> Surface:
    x, y, z = np.asarray(size)
    return prism(np.array([[x, z], [-x, z], [-x, -z], [x, -z]]) / 2, y)


def signed_power(values: np.ndarray, power: float) -> np.ndarray:
    return np.sign(values) * np.abs(values.round(12)) ** power


def superellipsoid(size: ArrayLike, roundness: tuple[float, float] = (1, 1)) -> Surface:
    """`roundness`, from the side and from above, runs from 0 (square) through 1 (round) to 2 (pointed)."""
    latitude = np.linspace(-np.pi / 2, np.pi / 2, 13)
    outline = signed_power(np.stack([np.cos(_ROUND), np.sin(_ROUND)], axis=1), roundness[1])
    ball = swept(outline, signed_power(np.cos(latitude), roundness[0]), signed_power(np.sin(latitude), roundness[0]))
    return replace(ball, vertices=ball.vertices * np.asarray(size) / 2)


def tube(path: np.ndarray, radii: ArrayLike) -> Surface:
    """A closed tube along `path` (n, 3)."""
    along = unit(np.gradient(path, axis=0))
    # The direction that the path follows least keeps the rings from twisting.
    side = unit(np.cross(along, np.linalg.svd(along)[2][2]))
    ring = np.cos(_ROUND[::3, None]) * side[:, None] + np.sin(_ROUND[::3, None]) * np.cross(along, side)[:, None]
    widths = np.broadcast_to(radii, len(path))[:, None, None]
    tips = path[[0, -1], None] + along[[0, -1], None] * widths[[0, -1]] * [[[-0.6]], [[0.6]]] + 0 * ring[:2]
    return sheet(np.concatenate([tips[:1], path[:, None] + widths * ring, tips[1:]]))


def _box(rng: np.random.Generator) -> list[Surface]:
    size = rng.uniform(0.18, 1, 3)
    return [cuboid(size) if rng.random() < 0.6 else superellipsoid(size, tuple(rng.uniform(0.1, 0.5, 2)))]


def _vessel(rng: np.random.Generator) -> list[Surface]:
    """A can, bottle, cup, bowl or vase."""
    heights = np.linspace(0, 1, 10)
    knots = (
        np.ones(5),
        np.linspace(rng.uniform(0.6, 0.95), 1, 5),
        np.array([0.95, 1, 1, rng.uniform(0.35, 0.9), rng.uniform(0.25, 0.4)]),
        np.array([0.4, 0.72, 0.88, 0.96, 1]),
        rng.uniform(0.45, 1, 5),
    )[rng.integers(5)]
    radii = PchipInterpolator(np.linspace(0, 1, 5), knots)(heights) * np.exp(rng.uniform(-1.8, 0))
    if rng.random() < 0.5:
        return [lathed([0, *radii, 0], [0, *heights, 1])]
    return [open_vessel(radii, heights, 0.1)]


def _handled_vessel(rng: np.random.Generator) -> list[Surface]:
    (body,) = _vessel(rng)
    angle = np.linspace(-np.pi / 2, np.pi / 2, 9)
    wall = body.vertices[np.abs(body.vertices[:, 1] - 0.5) < 0.2, 0].max()
    loop = [
        0.85 * wall + rng.uniform(0.3, 0.5) * np.cos(angle),
        0.55 + rng.uniform(0.2, 0.36) * np.sin(angle),
        0 * angle,
    ]
    return [body, tube(np.stack(loop, axis=1), rng.uniform(0.035, 0.08))]


def _blob(rng: np.random.Generator) -> list[Surface]:
    """A superellipsoid, tapered, bent and dented."""
    base = superellipsoid(rng.permutation([1, rng.uniform(0.5, 0.8), rng.uniform(0.25, 0.6)]), rng.uniform(0.3, 1.3, 2))  # type: ignore[arg-type]
    points = base.vertices * (1 + base.vertices @ rng.normal(0, 0.4, (3, 3)))
    points += points**2 @ rng.normal(0, 0.35, (3, 3))
    dents = np.sin(points @ rng.normal(0, 7, (3, 5)) + rng.uniform(0, 6, 5)).sum(axis=1, keepdims=True)
    return [replace(base, vertices=points * (1 + rng.uniform(0, 0.07) * dents))]


def _plate(rng: np.random.Generator) -> list[Surface]:
    corners = rng.integers(3, 12)
    angle = (np.arange(corners) + rng.uniform(-0.25, 0.25, corners)) * 2 * np.pi / corners
    outline = np.stack([np.cos(angle), np.sin(angle)], axis=1) * rng.uniform(0.2, 0.55, (corners, 1))
    return [prism(outline, rng.uniform(0.1, 0.7))]


def _limb(rng: np.random.Generator, root: np.ndarray, heading: np.ndarray) -> Surface:
    steps = unit(unit(heading) + np.cumsum(rng.normal(0, 0.22, (5, 3)), axis=0)) * rng.uniform(0.06, 0.15)
    path = root + np.cumsum(np.vstack([np.zeros(3), steps]), axis=0)
    return tube(path, np.linspace(rng.uniform(0.05, 0.13), rng.uniform(0.02, 0.08), 6))


def _creature(rng: np.random.Generator) -> list[Surface]:
    """A body with legs, wings or handles."""
    (body,) = _blob(rng)
    roots = body.vertices[rng.integers(len(body.vertices), size=rng.integers(1, 7))]
    return [body, *(_limb(rng, 0.7 * root, unit(root) + rng.normal(0, 0.4, 3)) for root in roots)]


def _assembly(rng: np.random.Generator) -> list[Surface]:
    """Parts stuck to one another, square on as in a machine or askew as in a toy."""
    parts: list[Surface] = []
    askew = rng.random() < 0.4
    for _ in range(rng.integers(2, 7)):
        part = centred((_box, _box, _vessel, _blob, _plate)[rng.integers(5)](rng)[0])
        rotation = turn(rng.normal(0, 1.5, 3) if askew else np.eye(3)[rng.integers(3)] * np.pi / 2)
        if parts:
            host = parts[rng.integers(len(parts))].vertices
            part = part.moved(pose_from(rotation * rng.uniform(0.3, 0.9), 0.85 * host[rng.integers(len(host))]))
        parts.append(part)
    return parts


_FAMILIES = {_box: 3, _vessel: 3, _handled_vessel: 2, _blob: 3, _plate: 1, _creature: 3, _assembly: 4}


def random_object(rng: np.random.Generator, diagonal: float, plain_share: float) -> Mesh:
    """A new shape whose box has the given diagonal. `plain_share` is the chance that it has no pattern."""
    weights = np.array(list(_FAMILIES.values()))
    family = list(_FAMILIES)[rng.choice(len(weights), p=weights / weights.sum())]
    mesh = dressed(rng, family.__name__.strip("_"), family(rng), plain_share)
    return replace(mesh, symmetry_axis=1 if family is _vessel else None).with_diagonal(diagonal)


def dressed(rng: np.random.Generator, name: str, parts: list[Surface], plain_share: float) -> Mesh:
    """The parts as one centred mesh with a random texture, tints and gloss."""
    surface = centred(joined(parts))
    uv = box_projection(surface, np.ptp(surface.vertices, axis=0).max() * rng.uniform(0.7, 2))
    tints = np.ones((len(parts), 3))
    if rng.random() < 0.5:
        tints[1:] = np.reshape([0.25 + 0.75 * random_colour(rng) for _ in parts[1:]], (-1, 3))
    tint = np.repeat(tints, [len(part.faces) for part in parts], axis=0)[:, None]
    return replace(painted(name, surface, random_texture(rng, plain_share), uv, tint), gloss=0.5 * rng.random() ** 2)
