"""The surfaces in and round a rectangle of a frame, as a graph of cells."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter, label
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from geodtm.geometry.cameras import back_project
from geodtm.records import Frame
from geodtm.starting.support import find_support
from geodtm.view import depth_noise, view_of_square

_CELLS, _SURROUND = 112, 1.6
_EDGE_BLUR = 0.005  # radians
_SPECK = 0.02  # of the area of a mask's largest part
_STEEPEST = 4.0  # depth change per unit of width on one surface
# Brightness and two opponent colours. Brightness counts least, because shading changes it.
_OPPONENTS = np.array([[0.2, 0.2, 0.2], [0.8, -0.8, 0], [0.4, 0.4, -0.8]])


def rectangle_round(mask: np.ndarray) -> np.ndarray:
    """The outer edges of a mask that is not empty, without its stray specks."""
    labels, _ = label(mask, np.ones((3, 3)))
    areas = np.bincount(labels[mask])
    mask = (areas > _SPECK * areas.max())[labels]
    columns, rows = np.flatnonzero(mask.any(axis=0)), np.flatnonzero(mask.any(axis=1))
    return np.array([columns[0] - 0.5, rows[0] - 0.5, columns[-1] + 0.5, rows[-1] + 0.5])


class Patch:
    """A square grid of cells, in flat arrays. `rectangle` is (left, top, right, bottom), at its pixels' outer edges.

    Attributes:
        shown, measured: which cells lie in the image, and which have depth.
        points: in camera space. A cell without depth has the point of the nearest that has, which bridges holes.
        outwardness: 0 in the rectangle's middle, and 1 on its border.
        span: the rectangle's longer side, in metres at the depth of its middle.
        edges: (2, E), neighbouring cells. `joined` (E,) says which lie on one surface.
    """

    def __init__(self, frame: Frame, rectangle: np.ndarray) -> None:
        self.frame, self.rectangle = frame, rectangle
        low, high = rectangle.reshape(2, 2)
        half_side = _SURROUND * (high - low).max() / 2 + 4
        self.cells = int(min(_CELLS, 2 * half_side))
        self.stride = 2 * half_side / self.cells
        view = view_of_square(frame, (low + high) / 2, half_side, self.cells)
        rows, columns = np.indices((self.cells, self.cells)).reshape(2, -1)
        self.pixels = (low + high) / 2 + self.stride * (np.column_stack([columns, rows]) - (self.cells - 1) / 2)
        self.shown = ((self.pixels > -0.5) & (self.pixels < np.array(frame.depth.shape[::-1]) - 0.5)).all(axis=1)
        self.measured = view.points[..., 2].ravel() > 0
        self.points = view.points.reshape(-1, 3)[self.nearest(self.measured)].astype(float)
        self.normals = view.normals.reshape(-1, 3).astype(float)
        self.colours = view.colours.reshape(-1, 3) @ _OPPONENTS.T
        self.outwardness = np.abs((2 * self.pixels - low - high) / (high - low)).max(axis=1)

        middle = self.points[self.outwardness <= max(0.5, self.outwardness.min())]
        self.anchor = middle[middle[:, 2].argsort()[len(middle) // 3]]
        self.span = self.anchor[2] * (high - low).max() / frame.intrinsics[0, 0]
        self.noise = 2 * depth_noise(self.points[:, 2]) + 0.004 * self.span

        grid = np.arange(self.cells**2).reshape(self.cells, self.cells)
        edges = np.hstack([[grid[:-1].ravel(), grid[1:].ravel()], [grid[:, :-1].ravel(), grid[:, 1:].ravel()]])
        first, second = self.edges = edges[:, self.shown[edges].all(axis=0)]
        step = _STEEPEST * self.stride * self.points[first, 2] / frame.intrinsics[0, 0] + self.noise[first]
        self.joined = np.abs(self.points[first, 2] - self.points[second, 2]) < step

    @cached_property
    def support(self) -> np.ndarray | None:
        """See `find_support`."""
        return find_support(self.frame, self.rectangle, self.anchor, self.span) if self.span > 0 else None

    @cached_property
    def heights(self) -> np.ndarray:
        """Above the support; infinite if there is none."""
        plane = self.support
        return np.full(len(self.points), np.inf) if plane is None else self.points @ plane[:3] + plane[3]

    @cached_property
    def roughness(self) -> float:
        """The height within which a cell is part of the support, from the scatter that it shows round the rectangle."""
        around = self.measured & (self.outwardness > 1) & (np.abs(self.heights) < 1.5 * self.noise)
        scatter = np.median(np.abs(self.heights[around])) if around.sum() > 20 else depth_noise(self.anchor[2]) / 2
        return float(4 * scatter + 0.001 + 0.01 * self.span)

    def pieces(self, members: np.ndarray, across_steps: bool = False) -> np.ndarray:
        """A label for each cell. Members that touch on one surface share one."""
        first, second = self.edges[:, members[self.edges].all(axis=0) & (self.joined | across_steps)]
        return connected_components(coo_matrix((np.ones(len(first)), (first, second)), (len(members),) * 2))[1]

    def nearest(self, members: np.ndarray) -> np.ndarray:
        """For each cell, the index of the nearest member."""
        rows, columns = distance_transform_edt(~members.reshape(self.cells, -1), None, False, True).reshape(2, -1)
        return (rows * self.cells + columns).clip(0)

    def blurred(self, values: np.ndarray) -> np.ndarray:
        """Averaged over the distance by which a sensor misplaces edges."""
        sigma = _EDGE_BLUR * self.frame.intrinsics[0, 0] / self.stride
        return gaussian_filter(values.reshape(self.cells, -1).astype(float), sigma).ravel()

    def cells_of(self, mask: np.ndarray) -> np.ndarray:
        columns, rows = np.rint(self.pixels).astype(int).T
        return mask.take(np.ravel_multi_index((rows, columns), mask.shape, mode="clip")) & self.shown

    def at_depth(self, depths: np.ndarray) -> np.ndarray:
        """The point at each of `depths` along its cell's ray."""
        return back_project(self.pixels, depths, self.frame.intrinsics)
