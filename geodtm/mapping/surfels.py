"""Fusing views into surfels, by projective association."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.vectors import (
    add,
    cell_of,
    dot,
    load,
    normalised,
    pixel_of,
    rotated,
    store,
    transformed,
    unrotated,
    untransformed,
)
from geodtm.jit import kernel, lean
from geodtm.registration.depth import EDGE_ON, SURFEL, placed
from geodtm.view import View, depth_noise

CONFIRMED = 3.0  # the weight from which a surfel is taken to be part of the object
_STEEP = 0.25  # depth that is seen at a smaller cosine is too poor to make a surfel
_SAME_SURFACE = 2.0  # cells, beside the sensor's noise


def surfels_of(view: View, chosen: np.ndarray, pose: np.ndarray, keyframe: int = 0, weight: float = 1.0) -> np.ndarray:
    """A surfel in the model's frame for each `chosen` cell (H, W) that has a normal."""
    surfels = np.empty(np.count_nonzero(chosen), SURFEL)
    return surfels[: _fill(view.points, view.normals, view.colours, chosen, pose, keyframe, weight, surfels)]


def coverage(surfels: np.ndarray, view: View, pose: np.ndarray) -> np.ndarray:
    """(H, W): the greatest weight among the surfels that lie on each cell's surface; else -1 if it hides one, or 0."""
    return _coverage(surfels, view.points, view.intrinsics, pose)


def fuse(surfels: np.ndarray, view: View, probability: np.ndarray, pose: np.ndarray, max_weight: float) -> np.ndarray:
    """Average the view into the surfels in place, and return those that are left.

    A surfel gains weight where the cell's object `probability` is high, and loses it where the camera sees through it.
    A low probability wears only a surfel that is not well confirmed, since a finger may be lying on it. Because weights
    are capped, later views outweigh a poor first one.
    """
    return surfels[
        : _fuse(surfels, view.points, view.normals, view.colours, probability, view.intrinsics, pose, max_weight)
    ]


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """Record arrays end to end. As bytes this is several times faster than `np.concatenate`."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def move(records: np.ndarray, motion: np.ndarray) -> None:
    """Apply a rigid motion in place to surfels, contour points or patches."""
    for name in {"point", "normal", "sight", "across", "down"}.intersection(records.dtype.names or ()):
        records[name] = records[name] @ motion[:3, :3].T + (motion[:3, 3] if name == "point" else 0)


@lean
def move_with_keyframes(surfels: np.ndarray, motions: np.ndarray) -> None:
    for at in range(len(surfels)):
        motion = motions[surfels[at]["keyframe"]]
        store(surfels[at]["point"], transformed(motion, load(surfels[at]["point"])))
        store(surfels[at]["normal"], rotated(motion, load(surfels[at]["normal"])))


@lean
def _fill(
    points: np.ndarray,
    normals: np.ndarray,
    colours: np.ndarray,
    chosen: np.ndarray,
    pose: np.ndarray,
    keyframe: int,
    weight: float,
    surfels: np.ndarray,
) -> int:
    count = 0
    for row in range(len(chosen)):
        for column in range(chosen.shape[1]):
            if chosen[row, column] and dot(load(normals[row, column]), normalised(load(points[row, column]))) < -_STEEP:
                store(surfels[count]["point"], untransformed(pose, load(points[row, column])))
                store(surfels[count]["normal"], unrotated(pose, load(normals[row, column])))
                store(surfels[count]["colour"], load(colours[row, column]))
                surfels[count]["weight"], surfels[count]["keyframe"] = weight, keyframe
                count += 1
    return count


@lean
def _tolerance(depth: float, intrinsics: np.ndarray) -> float:
    return _SAME_SURFACE * depth / intrinsics[0, 0] + 3 * depth_noise(depth)


@kernel
def _coverage(surfels: np.ndarray, points: np.ndarray, intrinsics: np.ndarray, pose: np.ndarray) -> np.ndarray:
    covered = np.zeros(points.shape[:2], np.float32)
    for at in range(len(surfels)):
        point, _, facing = placed(surfels[at], pose)
        u, v = pixel_of(point, intrinsics)
        if facing > 0 and 0 <= u < points.shape[1] - 1 and 0 <= v < points.shape[0] - 1:
            for corner in range(4):
                row, column = int(v) + corner // 2, int(u) + corner % 2
                if abs(points[row, column, 2] - point[2]) < _tolerance(point[2], intrinsics):
                    covered[row, column] = max(covered[row, column], surfels[at]["weight"])
                elif 0 < points[row, column, 2] < point[2] and facing > 0.4 and covered[row, column] == 0:
                    covered[row, column] = -1
    return covered


@lean
def _fuse(
    surfels: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    colours: np.ndarray,
    probability: np.ndarray,
    intrinsics: np.ndarray,
    pose: np.ndarray,
    max_weight: float,
) -> int:
    count = 0
    for at in range(len(surfels)):
        surfel = surfels[at]
        point, normal, facing = placed(surfel, pose)
        r, c = cell_of(point, intrinsics, points.shape) if facing > EDGE_ON else (-1, -1)
        if 0 < r < points.shape[0] - 1 and 0 < c < points.shape[1] - 1 and points[r, c, 2] > 0:
            seen, tolerance = load(normals[r, c]), _tolerance(point[2], intrinsics)
            if abs(points[r, c, 2] - point[2]) < tolerance:
                evidence = (2 * probability[r, c] - 1) * facing
                if evidence > 0 and dot(seen, normal) > 0.3:
                    share = evidence / (surfel["weight"] + evidence)
                    point = add(point, seen, share * dot(seen, add(load(points[r, c]), point, -1.0)))
                    store(surfel["point"], untransformed(pose, point))
                    store(surfel["normal"], unrotated(pose, normalised(add(normal, add(seen, normal, -1.0), share))))
                    colour = load(surfel["colour"])
                    store(surfel["colour"], add(colour, add(load(colours[r, c]), colour, -1.0), share))
                    surfel["weight"] = min(surfel["weight"] + evidence, max_weight)
                elif evidence < 0 and surfel["weight"] < 2 * CONFIRMED:
                    surfel["weight"] += 0.5 * evidence
            else:
                # Its neighbours must see through it too, or rounding would eat the outline away.
                nearest = np.inf
                for depth in (
                    points[r, c, 2],
                    points[r - 1, c, 2],
                    points[r + 1, c, 2],
                    points[r, c - 1, 2],
                    points[r, c + 1, 2],
                ):
                    nearest = min(nearest, depth if depth > 0 else np.inf)
                surfel["weight"] -= nearest > point[2] + tolerance
        if surfel["weight"] > 0:
            surfels[count] = surfel
            count += 1
    return count
