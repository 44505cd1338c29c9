"""The surfaces in and round a rectangle of a frame, as a graph of cells."""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from geodtm.geometry.cameras import project
from geodtm.records import Frame
from geodtm.view import depth_noise, view_of_square

_CELLS, _SURROUND = 112, 1.7
_PLANE_TRIES = 200


class Patch:
    """The cells that have depth, in flat arrays; `edges` (E, 2) joins neighbours on one surface.

    `rectangle` is (left, top, right, bottom), at the outer edges of its pixels.
    """

    def __init__(self, frame: Frame, rectangle: np.ndarray) -> None:
        low, high = rectangle.reshape(2, 2)
        half_side = _SURROUND * (high - low).max() / 2 + 2
        cells = int(min(_CELLS, 2 * half_side))
        view = view_of_square(frame, (low + high) / 2, half_side, cells)
        seen = view.points[..., 2] > 0
        self.points, self.normals, self.colours = (
            part[seen].astype(float) for part in (view.points, view.normals, view.colours)
        )
        self.pixels, self.stride = project(self.points, frame.intrinsics), 2 * half_side / cells
        # 0 in the rectangle's middle, and 1 on its border.
        self.outwardness = np.abs((2 * self.pixels - low - high) / (high - low)).max(axis=1, initial=0)
        self.span = self.points[:, 2] * (high - low).max() / frame.intrinsics[0, 0]  # of the rectangle, at each depth
        self.noise = 2 * depth_noise(self.points[:, 2]) + 0.004 * self.span

        number = np.where(seen, np.cumsum(seen).reshape(seen.shape) - 1, -1)
        pairs = [(number[:-1], number[1:]), (number[:, :-1], number[:, 1:])]
        edges = np.concatenate([np.stack([first.ravel(), second.ravel()], axis=1) for first, second in pairs])
        first, second = edges[edges.min(axis=1) >= 0].T
        step = 4 * self.stride * self.points[first, 2] / frame.intrinsics[0, 0] + self.noise[first]
        self.edges = np.stack([first, second], axis=1)[np.abs(self.points[first, 2] - self.points[second, 2]) < step]

    def pieces(self, members: np.ndarray) -> np.ndarray:
        """A label for each cell; members that touch share one."""
        first, second = self.edges[members[self.edges].all(axis=1)].T
        return connected_components(coo_matrix((np.ones(len(first)), (first, second)), (len(members),) * 2))[1]

    def largest_plane(self, members: np.ndarray) -> np.ndarray | None:
        """The plane that most members lie on, if a quarter do: (normal, offset), positive on the camera's side."""
        candidates = np.flatnonzero(members & self.normals.any(axis=1))
        if len(candidates) < 30:
            return None
        seeds = candidates[np.linspace(0, len(candidates) - 1, _PLANE_TRIES).astype(int)]
        points, noise = self.points[candidates], self.noise[candidates]
        distances = points @ self.normals[seeds].T - np.sum(self.points[seeds] * self.normals[seeds], axis=1)
        on_plane = np.abs(distances[:, (np.abs(distances) < noise[:, None]).sum(axis=0).argmax()]) < noise
        for _ in range(4):
            centre = points[on_plane].mean(axis=0)
            normal = np.linalg.eigh((points[on_plane] - centre).T @ (points[on_plane] - centre))[1][:, 0]
            on_plane = np.abs((points - centre) @ normal) < noise
            if on_plane.sum() < 10:
                return None
        plane = np.append(normal, -normal @ centre)
        return plane * np.sign(plane[3]) if on_plane.mean() > 0.25 else None

    def heights(self, plane: np.ndarray) -> np.ndarray:
        return self.points @ plane[:3] + plane[3]
