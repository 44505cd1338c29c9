"""How well surfels at a pose explain a view."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from geodtm.geometry.boxes import Box
from geodtm.geometry.vectors import add, cell_of, dot, load, unrotated
from geodtm.jit import lean
from geodtm.registration.colour import colour_difference
from geodtm.registration.depth import EDGE_ON, placed
from geodtm.view import View, depth_noise

_BEYOND = 0.1  # box diagonals


class Fit(NamedTuple):
    """What became of the surface that faces the camera, as shares of it. The rest has no depth or is out of view."""

    matched: float
    closeness: float  # like `matched`, but each surfel counts by how near it lies
    discoloured: float  # the part of `matched` that has another colour than it had
    contradicted: float  # the camera sees through it
    hidden: float

    @property
    def score(self) -> float:
        return self.closeness - self.contradicted - 0.5 * self.discoloured


def measure_fit(surfels: np.ndarray, view: View, cell_weights: np.ndarray, pose: np.ndarray, tolerance: float) -> Fit:
    """`tolerance` is in metres, and the sensor's noise is added to it. `cell_weights` are as for the depth term."""
    return Fit(*_measure(surfels, view.points, view.colours, cell_weights, view.intrinsics, pose, tolerance))


@lean
def _measure(
    surfels: np.ndarray,
    points: np.ndarray,
    colours: np.ndarray,
    cell_weights: np.ndarray,
    intrinsics: np.ndarray,
    pose: np.ndarray,
    tolerance: float,
) -> tuple[float, float, float, float, float]:
    total = matched = closeness = discoloured = contradicted = hidden = 0.0
    for at in range(0, len(surfels), 1 + len(surfels) // 1500):
        point, normal, facing = placed(surfels[at], pose)
        if facing < EDGE_ON:
            continue
        weight = facing * min(0.3 + 0.25 * surfels[at]["weight"], 1.0)
        total += weight
        row, column = cell_of(point, intrinsics, points.shape)
        if row < 0 or points[row, column, 2] == 0:
            continue
        gap = add(load(points[row, column]), point, -1.0)
        error = dot(normal, gap) / (tolerance + 2 * depth_noise(point[2]))
        if abs(error) < 1:
            # What has the colours of the surroundings is rather something that lies on the object.
            own = weight * cell_weights[row, column]
            matched, hidden, closeness = (
                matched + own,
                hidden + weight - own,
                closeness + own * (1 - error * error) ** 2,
            )
            discoloured += own * colour_difference(load(surfels[at]["colour"]), load(colours[row, column]))
        elif gap[2] > 0:
            contradicted += weight
        else:
            hidden += weight
    total = max(total, 1.0)
    return matched / total, closeness / total, discoloured / total, contradicted / total, hidden / total


def continued_share(surfels: np.ndarray, view: View, pose: np.ndarray, box: Box) -> float:
    """How much of the surface lies in planes that go on beyond the box. A face fits any table, which does not end."""
    return _continued(surfels, view.points, view.normals, view.intrinsics, pose, pose @ box.pose, box.size / 2)


@lean
def _continued(
    surfels: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    intrinsics: np.ndarray,
    pose: np.ndarray,
    camera_from_box: np.ndarray,
    half_sides: np.ndarray,
) -> float:
    """Follows each surfel's plane away from the middle of the box, to a little outside it, and looks there."""
    diagonal, total, found = 2 * np.sqrt(dot(load(half_sides), load(half_sides))), 0.0, 0.0
    for at in range(0, len(surfels), 1 + len(surfels) // 200):
        point, normal, facing = placed(surfels[at], pose)
        offset = add(point, load(camera_from_box[:, 3]), -1.0)
        outwards = add(offset, normal, -dot(offset, normal))
        place, heading, steps = unrotated(camera_from_box, offset), unrotated(camera_from_box, outwards), np.inf
        for k in range(3):
            room = half_sides[k] + _BEYOND * diagonal - place[k] * np.sign(heading[k])
            steps = min(steps, room / (abs(heading[k]) + 1e-9))
        there = add(point, outwards, steps)
        row, column = cell_of(there, intrinsics, points.shape) if facing > EDGE_ON else (-1, -1)
        if row >= 0 and points[row, column, 2] > 0:
            gap = abs(dot(normal, add(load(points[row, column]), there, -1.0)))
            total += facing
            found += facing * (
                dot(normal, load(normals[row, column])) > 0.85 and gap < 0.05 * diagonal + depth_noise(there[2])
            )
    return found / (total + 1)
