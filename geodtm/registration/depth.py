"""The depth term: point-to-plane correspondences between surfels and a view."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.vectors import Vector, add, cell_of, dot, load, normalised, rotated, transformed
from geodtm.jit import lean
from geodtm.registration.solver import CORRESPONDENCE, Term, on_plane
from geodtm.view import View, depth_noise

# weight: the evidence that it is surface of the object. keyframe: the one that it moves with.
SURFEL = np.dtype([("point", "f4", 3), ("normal", "f4", 3), ("colour", "f4", 3), ("weight", "f4"), ("keyframe", "i4")])
EDGE_ON = 0.15  # a surfel that faces the camera with a smaller cosine is not expected to be seen
_NORMAL_AGREEMENT = 0.5  # cosine


class DepthTerm(Term):
    """Uses about `points` of the surfels. `cell_weights` (H, W) say how likely each cell is to show the model."""

    name, normal_noise, from_colour = "depth", 0.12, False

    def __init__(self, surfels: np.ndarray, view: View, cell_weights: np.ndarray, points: int, samples: float) -> None:
        self.surfels, self.view, self.cell_weights, self.samples = surfels, view, cell_weights, samples
        self._skip, self._calls = max(1, round(len(surfels) / points)), 0
        self._rows = np.empty(len(surfels) // self._skip + 1, CORRESPONDENCE)

    def correspondences(self, pose: np.ndarray, reach: float) -> np.ndarray:
        view, self._calls = self.view, self._calls + 1
        images = view.points, view.normals, self.cell_weights, view.intrinsics
        count = _match(self.surfels, self._calls % self._skip, self._skip, *images, pose, reach, self._rows)
        return self._rows[:count]


@lean
def placed(surfel: np.void, pose: np.ndarray) -> tuple[Vector, Vector, float]:
    """A surfel's point and normal in camera space, and the cosine with which it faces the camera."""
    point, normal = transformed(pose, load(surfel["point"])), rotated(pose, load(surfel["normal"]))
    return point, normal, -dot(point, normal) / np.sqrt(dot(point, point) + 1e-12)


@lean
def _match(
    surfels: np.ndarray,
    first: int,
    skip: int,
    points: np.ndarray,
    normals: np.ndarray,
    cell_weights: np.ndarray,
    intrinsics: np.ndarray,
    pose: np.ndarray,
    reach: float,
    rows: np.ndarray,
) -> int:
    count = 0
    for at in range(first, len(surfels), skip):
        point, normal, facing = placed(surfels[at], pose)
        if facing < EDGE_ON:
            continue
        row, column = cell_of(point, intrinsics, points.shape)
        limit = reach + 3 * depth_noise(point[2])
        if row < 0 or 0 < points[row, column, 2] < point[2] - limit:
            continue
        # The nearest of 3×3 cells, spread over the reach, whose normal agrees.
        spacing = int(0.6 * reach * intrinsics[0, 0] / point[2] + 0.3)
        best, found_row, found_column = limit * limit, -1, -1
        for r in range(row - spacing, row + spacing + 1, max(spacing, 1)):
            for c in range(column - spacing, column + spacing + 1, max(spacing, 1)):
                if 0 <= r < points.shape[0] and 0 <= c < points.shape[1]:
                    gap = add(load(points[r, c]), point, -1.0)
                    if dot(gap, gap) < best and dot(load(normals[r, c]), normal) > _NORMAL_AGREEMENT:
                        best, found_row, found_column = dot(gap, gap), r, c
        if found_row >= 0:
            # The mean of both normals cancels the surface's curvature between the two points.
            plane = normalised(add(normal, load(normals[found_row, found_column]), 1.0))
            offset = dot(plane, load(points[found_row, found_column]))
            weight = facing * cell_weights[found_row, found_column] * min(0.3 + 0.25 * surfels[at]["weight"], 1.0)
            on_plane(rows[count], load(surfels[at]["point"]), plane, offset, depth_noise(point[2]), weight)
            count += 1
    return count
