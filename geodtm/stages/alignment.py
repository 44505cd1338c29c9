"""Robust point-to-plane alignment of remembered surface points with a view, and a measure of how well they fit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from geodtm.jit import inlined, kernel, lean
from geodtm.view import View, depth_noise

_EDGE_ON = 0.15  # points that face the camera less than this are not expected to be seen
_NORMAL_AGREEMENT = 0.5
_CONVERGED = 0.001  # a step, in radians and units of the scale
_OUTLINE_WEIGHT = 0.15
_COLOUR_TOLERANCE = 0.1
_FLAT, _SHARP = 0.025, 0.2  # colour gradients, per cell, that may be mere noise, and that shading hardly reaches
_SHADING_WEIGHT = 0.25


class Level(NamedTuple):
    """One stage of a coarse-to-fine schedule."""

    iterations: int
    points: int  # about how many are used
    reach: float  # the furthest match, in units of `scale`
    search: int  # matches are sought at this many cells to each side of a point's projection
    colour: float = 0  # the offset, in units of `scale`, that counts as much as a colour difference of 1


class Fit(NamedTuple):
    """What became of the surface that faces the camera, as shares of it. The rest has no depth or is out of view."""

    matched: float
    contradicted: float  # the camera sees through it
    hidden: float
    closeness: float  # like `matched`, but each point counts by how near it lies
    discoloured: float  # the part of `matched` that has another colour

    @property
    def merit(self) -> float:
        return self.closeness - self.contradicted - 0.5 * self.discoloured

    @property
    def discoloured_share(self) -> float:
        return self.discoloured / (self.matched + 0.05)


def align(
    surfels: np.ndarray,
    view: View,
    pose: np.ndarray,
    scale: float,
    levels: tuple[Level, ...],
    stiffness: tuple[float, float],
) -> np.ndarray:
    """The pose near `pose` that best lays `surfels` (M, 9), points, normals and colours, on the view.

    Args:
        scale: the size of the thing in metres.
        stiffness: how firmly translation and rotation are held to `pose`, relative to the
            matches' total weight. It settles what the shape leaves free, such as the spin of a cylinder.
    """
    images = view.points, view.normals, view.colours, view.intrinsics
    return _align(surfels, *images, np.array(pose, float, order="C"), scale, np.array(levels, float), *stiffness)


def information(surfels: np.ndarray, view: View, pose: np.ndarray, scale: float, level: Level) -> np.ndarray:
    """How firmly the view pins each motion of the surfels: (6, 6), in object space, translation first."""
    rows, pose = np.empty((4 * len(surfels), 7)), np.array(pose, float, order="C")
    count = _match(
        surfels, view.points, view.normals, view.colours, view.intrinsics, pose, scale, np.array(level, float), 0, rows
    )
    in_object = (rows[:count, :6].reshape(-1, 3) @ pose[:3, :3]).reshape(-1, 6)
    return in_object.T @ in_object


def measure_fit(surfels: np.ndarray, view: View, pose: np.ndarray, tolerance: float) -> Fit:
    """`tolerance` is in metres; the sensor's noise is added to it."""
    return Fit(
        *_measure_fit(surfels, view.points, view.colours, view.intrinsics, np.array(pose, float, order="C"), tolerance)
    )


@inlined
def _turned(pose: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@inlined
def placed(surfels: np.ndarray, at: int, pose: np.ndarray) -> tuple:
    """A surfel's point and normal in camera space, and the cosine with which it faces the camera."""
    x, y, z = _turned(pose, surfels[at, 0], surfels[at, 1], surfels[at, 2])
    x, y, z = x + pose[0, 3], y + pose[1, 3], z + pose[2, 3]
    normal = _turned(pose, surfels[at, 3], surfels[at, 4], surfels[at, 5])
    facing = -(x * normal[0] + y * normal[1] + z * normal[2]) / np.sqrt(x * x + y * y + z * z) if z > 1e-3 else -1.0
    return (x, y, z), normal, facing


@inlined
def cell_of(point: tuple, intrinsics: np.ndarray, points: np.ndarray) -> tuple[int, int]:
    """The row and column that a point projects to, or (-1, -1) outside the view."""
    column = intrinsics[0, 0] * point[0] / point[2] + intrinsics[0, 2] + 0.5
    row = intrinsics[1, 1] * point[1] / point[2] + intrinsics[1, 2] + 0.5
    return (int(row), int(column)) if 0 <= row < points.shape[0] and 0 <= column < points.shape[1] else (-1, -1)


@inlined
def _nearest_cell(
    point: tuple,
    normal: tuple,
    row: int,
    column: int,
    search: int,
    reach: float,
    points: np.ndarray,
    normals: np.ndarray,
) -> tuple[int, int]:
    """Among 3×3 cells `search` apart, the nearest within `reach` whose normal agrees; or (-1, -1)."""
    best, found, step = reach * reach, (-1, -1), max(search, 1)
    for r in range(row - search, row + search + 1, step):
        for c in range(column - search, column + search + 1, step):
            if 0 <= r < points.shape[0] and 0 <= c < points.shape[1]:
                x, y, z = points[r, c, 0] - point[0], points[r, c, 1] - point[1], points[r, c, 2] - point[2]
                squared = x * x + y * y + z * z
                agreement = normals[r, c, 0] * normal[0] + normals[r, c, 1] * normal[1] + normals[r, c, 2] * normal[2]
                if (squared < best) & (agreement > _NORMAL_AGREEMENT):
                    best, found = squared, (r, c)
    return found


@inlined
def _add_row(rows: np.ndarray, count: int, lever: tuple, direction: tuple, residual: float, root_weight: float) -> int:
    x, y, z = direction[0] * root_weight, direction[1] * root_weight, direction[2] * root_weight
    rows[count, 0], rows[count, 1], rows[count, 2] = x, y, z
    rows[count, 3] = lever[1] * z - lever[2] * y
    rows[count, 4] = lever[2] * x - lever[0] * z
    rows[count, 5] = lever[0] * y - lever[1] * x
    rows[count, 6] = residual * root_weight
    return count + 1


@inlined
def _shading(surfels: np.ndarray, at: int, red: float, green: float, blue: float) -> float:
    """The factor that best takes a surfel's colour to the one seen, within what a change of light can explain."""
    own = surfels[at, 6] + surfels[at, 7] + surfels[at, 8]
    return min(max((red + green + blue + 0.1) / (own + 0.1), 0.75), 1.33)


@inlined
def _colour_equation(colours: np.ndarray, r: int, c: int, k: int, u: float, v: float, own: float) -> tuple:
    """Channel k's gradient at a cell, and by how much `own` exceeds the channel at (u, v) nearby."""
    du, dv = (colours[r, c + 1, k] - colours[r, c - 1, k]) / 2, (colours[r + 1, c, k] - colours[r - 1, c, k]) / 2
    return du, dv, own - (colours[r, c, k] + du * (u - c) + dv * (v - r))


@inlined
def _add_colour_rows(
    rows: np.ndarray,
    count: int,
    surfels: np.ndarray,
    at: int,
    point: tuple,
    lever: tuple,
    points: np.ndarray,
    colours: np.ndarray,
    intrinsics: np.ndarray,
    scale: float,
    reach: float,
    root_weight: float,
) -> int:
    """Equations that move a surfel along the picture's gradients towards its own colour."""
    u = intrinsics[0, 0] * point[0] / point[2] + intrinsics[0, 2]
    v = intrinsics[1, 1] * point[1] / point[2] + intrinsics[1, 2]
    r, c = int(v + 0.5), int(u + 0.5)
    if not (0 < r < points.shape[0] - 1 and 0 < c < points.shape[1] - 1):
        return count
    per_scale = scale * intrinsics[0, 0] / point[2]  # cells
    # Across a depth edge the gradient belongs to the outline, and not to the surface.
    beside = points[r - 1, c, 2], points[r + 1, c, 2], points[r, c - 1, 2], points[r, c + 1, 2]
    if max(max(beside) - point[2], point[2] - min(beside)) > reach + 2 * scale / per_scale:
        return count
    # Shading stays with the light as the object turns, so gentle changes of brightness alone count for less.
    squared, bright_u, bright_v, bright_gap = 1e-3, 0.0, 0.0, 0.0
    for k in range(3):
        own, (du, dv, residual) = surfels[at, 6 + k], _colour_equation(colours, r, c, k, u, v, surfels[at, 6 + k])
        squared, bright_gap = squared + own * own, bright_gap + own * residual
        bright_u, bright_v = bright_u + own * du, bright_v + own * dv
    sharpness = np.sqrt((bright_u * bright_u + bright_v * bright_v) / squared) / _SHARP
    dropped = (1 - min(max(sharpness, _SHADING_WEIGHT), 1)) / squared
    for k in range(3):
        du, dv, residual = _colour_equation(colours, r, c, k, u, v, surfels[at, 6 + k])
        if du * du + dv * dv > _FLAT**2:
            share = dropped * surfels[at, 6 + k]
            du, dv, residual = du - share * bright_u, dv - share * bright_v, residual - share * bright_gap
            weight = root_weight / (1 + (residual / (2 * _COLOUR_TOLERANCE)) ** 2)
            slope = du * per_scale, dv * per_scale, -(du * point[0] + dv * point[1]) / point[2] * per_scale
            count = _add_row(rows, count, lever, slope, residual, weight)
    return count


@lean
def _match(
    surfels: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    colours: np.ndarray,
    intrinsics: np.ndarray,
    pose: np.ndarray,
    scale: float,
    level: np.ndarray,
    offset: int,
    rows: np.ndarray,
) -> int:
    """Fill `rows` with weighted equations in the twist about the object's origin, in units of `scale`; count them."""
    count, search, skip = 0, int(level[3]), max(1, int(len(surfels) / level[1] + 0.5))
    for at in range(offset % skip, len(surfels), skip):
        point, normal, facing = placed(surfels, at, pose)
        if facing < _EDGE_ON:
            continue
        row, column = cell_of(point, intrinsics, points)
        if row < 0:
            continue
        noise, seen = depth_noise(point[2]), points[row, column, 2]
        reach = level[2] * scale + 3 * noise
        if 0 < seen < point[2] - reach:
            continue
        overhangs = seen > point[2] + reach
        spacing = max(search, 2) if overhangs else search
        r, c = _nearest_cell(point, normal, row, column, spacing, reach * (1 + overhangs), points, normals)
        if r < 0:
            continue
        gap = points[r, c, 0] - point[0], points[r, c, 1] - point[1], points[r, c, 2] - point[2]
        lever = (point[0] - pose[0, 3]) / scale, (point[1] - pose[1, 3]) / scale, (point[2] - pose[2, 3]) / scale
        # The mean of both normals cancels the surface's curvature between the two points.
        plane = (
            (normal[0] + normals[r, c, 0]) / 2,
            (normal[1] + normals[r, c, 1]) / 2,
            (normal[2] + normals[r, c, 2]) / 2,
        )
        residual = plane[0] * gap[0] + plane[1] * gap[1] + plane[2] * gap[2]
        root_weight = np.sqrt(facing) / (1 + (2.5 * residual / reach) ** 2)
        count = _add_row(rows, count, lever, plane, residual / scale, root_weight)
        if overhangs and (r != row or c != column):
            # A point beyond the outline is drawn back across it, which is all that holds a flat face in its plane.
            length = np.hypot(c - column, r - row)
            inward = (c - column) / length, (r - row) / length, 0.0
            half_way = 0.5 * length * point[2] / intrinsics[0, 0]
            count = _add_row(rows, count, lever, inward, half_way / scale, _OUTLINE_WEIGHT * root_weight)
        elif level[4] > 0 and facing > 0.35:
            pull = level[4] * root_weight
            count = _add_colour_rows(
                rows, count, surfels, at, point, lever, points, colours, intrinsics, scale, reach, pull
            )
    return count


@kernel
def _solve(
    rows: np.ndarray, count: int, pose: np.ndarray, anchor: np.ndarray, scale: float, stiffness: tuple
) -> np.ndarray:
    system = (rows[:count].T @ rows[:count])[:6]
    weight = system[0, 0] + system[1, 1] + system[2, 2] + 10
    for axis in range(3):
        a, b = (axis + 1) % 3, (axis + 2) % 3
        turn_back = 0.0
        for k in range(3):
            turn_back += (anchor[b, k] * pose[a, k] - anchor[a, k] * pose[b, k]) / 2
        system[axis, axis] += stiffness[0] * weight
        system[axis, 6] += stiffness[0] * weight * (anchor[axis, 3] - pose[axis, 3]) / scale
        system[3 + axis, 3 + axis] += stiffness[1] * weight
        system[3 + axis, 6] += stiffness[1] * weight * turn_back
    return np.linalg.solve(system[:, :6].copy(), system[:, 6].copy())


@kernel
def _apply(twist: np.ndarray, pose: np.ndarray, scale: float) -> None:
    """Move `pose` in place, turning it about its own origin by the Cayley map."""
    x, y, z = twist[3] / 2, twist[4] / 2, twist[5] / 2
    gain = 2 / (1 + x * x + y * y + z * z)
    for axis in range(3):
        a, b, c = pose[0, axis], pose[1, axis], pose[2, axis]
        u, v, w = y * c - z * b, z * a - x * c, x * b - y * a
        pose[0, axis] += gain * (u + y * w - z * v)
        pose[1, axis] += gain * (v + z * u - x * w)
        pose[2, axis] += gain * (w + x * v - y * u)
        pose[axis, 3] += twist[axis] * scale


@kernel
def _align(
    surfels: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    colours: np.ndarray,
    intrinsics: np.ndarray,
    anchor: np.ndarray,
    scale: float,
    schedule: np.ndarray,
    translation_stiffness: float,
    rotation_stiffness: float,
) -> np.ndarray:
    rows, pose = np.empty((4 * len(surfels), 7)), anchor.copy()
    for level in schedule:
        for iteration in range(int(level[0])):
            count = _match(surfels, points, normals, colours, intrinsics, pose, scale, level, iteration, rows)
            twist = _solve(rows, count, pose, anchor, scale, (translation_stiffness, rotation_stiffness))
            _apply(twist, pose, scale)
            if np.abs(twist).max() < max(0.01 * level[2], _CONVERGED):
                break
    return pose


@lean
def _measure_fit(
    surfels: np.ndarray,
    points: np.ndarray,
    colours: np.ndarray,
    intrinsics: np.ndarray,
    pose: np.ndarray,
    tolerance: float,
) -> tuple[float, float, float, float, float]:
    total = matched = contradicted = hidden = closeness = discoloured = 0.0
    for at in range(len(surfels)):
        point, normal, facing = placed(surfels, at, pose)
        if facing < _EDGE_ON:
            continue
        total += facing
        r, c = cell_of(point, intrinsics, points)
        if r < 0 or points[r, c, 2] == 0:
            continue
        gap = points[r, c, 0] - point[0], points[r, c, 1] - point[1], points[r, c, 2] - point[2]
        error = (normal[0] * gap[0] + normal[1] * gap[1] + normal[2] * gap[2]) / (tolerance + 2 * depth_noise(point[2]))
        if abs(error) < 1:
            matched += facing
            closeness += facing * (1 - error * error) ** 2
            shading, squared = _shading(surfels, at, colours[r, c, 0], colours[r, c, 1], colours[r, c, 2]), 0.0
            for k in range(3):
                squared += (colours[r, c, k] - shading * surfels[at, 6 + k]) ** 2
            discoloured += facing * squared / (squared + 3 * _COLOUR_TOLERANCE**2)
        elif gap[2] > 0:
            contradicted += facing
        else:
            hidden += facing
    total = max(total, 1.0)
    return matched / total, contradicted / total, hidden / total, closeness / total, discoloured / total
