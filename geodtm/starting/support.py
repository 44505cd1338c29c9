"""The plane that an object stands on, or lies in front of."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.cameras import project
from geodtm.records import Frame
from geodtm.view import depth_noise, view_of_square

_CELLS, _SURROUND = 64, 3.5  # of the view that is searched; its side is in those of the rectangle
_TRIES, _REFINED = 150, 12
_LEAST_SHARE = 0.08  # of the surroundings, weighted by their nearness


def find_support(frame: Frame, rectangle: np.ndarray, anchor: np.ndarray, span: float) -> np.ndarray | None:
    """The plane (normal, offset), positive on the camera's side, that holds most of the rectangle's surroundings.

    `anchor` is a point of the object, and `span` its size. Cells count by their nearness to it. A plane counts for
    more if it faces the top of the image, so that a table wins over a wall.
    """
    low, high = rectangle.reshape(2, 2)
    view = view_of_square(frame, (low + high) / 2, _SURROUND * (high - low).max() / 2 + 8, _CELLS)
    usable = view.normals.any(axis=2)
    points, normals = view.points[usable].astype(float), view.normals[usable].astype(float)
    pixels = project(points, frame.intrinsics)
    outside = ((pixels < low) | (pixels > high)).any(axis=1)
    if outside.sum() < 30:
        return None
    points, normals = points[outside] - anchor, normals[outside]
    weights = (1 + np.square(points / span).sum(axis=1)) ** -1.5
    weights /= weights.sum()
    tolerance = 1.5 * depth_noise(points[:, 2:] + anchor[2]) + 0.005 * span

    def inliers(planes: np.ndarray) -> np.ndarray:
        """(N, P): each cell's weight in each plane."""
        closeness = 1 - np.square((points @ planes[:, :3].T + planes[:, 3]) / (1.5 * tolerance))
        return closeness.clip(0) * (normals @ planes[:, :3].T > 0.6) * weights[:, None]

    def scores(planes: np.ndarray) -> np.ndarray:
        below_object = planes[:, 3] > -3 * depth_noise(anchor[2]) - 0.02 * span
        return inliers(planes).sum(axis=0) * np.exp(-planes[:, 1]) * below_object

    seeds = np.searchsorted(weights.cumsum(), (np.arange(_TRIES) + 0.5) / _TRIES)
    planes = np.column_stack([normals[seeds], -np.sum(normals[seeds] * points[seeds], axis=1)])
    planes = planes[np.argsort(-scores(planes), kind="stable")[:_REFINED]]
    products = (points[:, :, None] * points[:, None]).reshape(-1, 9)
    for _ in range(6):
        shares = inliers(planes).T + 1e-12
        shares /= shares.sum(axis=1, keepdims=True)
        centres = shares @ points
        ups = np.linalg.eigh((shares @ products).reshape(-1, 3, 3) - centres[:, :, None] * centres[:, None])[1][..., 0]
        ups *= np.where(np.sum(ups * (centres + anchor), axis=1, keepdims=True) > 0, -1, 1)
        planes = np.column_stack([ups, -np.sum(ups * centres, axis=1)])
    final = scores(planes)
    best = planes[final.argmax()]
    if final.max() == 0 or inliers(best[None]).sum() < _LEAST_SHARE:
        return None
    return np.append(best[:3], best[3] - best[:3] @ anchor)
