"""ADD and ADD-S (Hinterstoisser et al. 2012), and the area under their accuracy curves."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from geodtm.geometry.poses import inverse, transform

AUC_LIMIT_CM = 10.0
_MOST_POINTS = 20_000  # that are averaged over; all of a larger model's still serve as nearest points


class ModelDistances:
    """How far apart two poses put a model's points (N, 3)."""

    def __init__(self, points: np.ndarray) -> None:
        self._tree, self._points = KDTree(points), points[:: 1 + (len(points) - 1) // _MOST_POINTS]

    def __call__(self, found: np.ndarray, true: np.ndarray) -> tuple[float, float]:
        """The mean distance from each true point to the same found point (ADD), and to the nearest one (ADD-S)."""
        moved = transform(inverse(found) @ true, self._points)
        return float(np.linalg.norm(moved - self._points, axis=1).mean()), float(self._tree.query(moved)[0].mean())


def area_under_curve(distances_cm: ArrayLike) -> float:
    """In per cent, as the YCB benchmarks sum it: each step up to a distance counts with the accuracy at its end.

    That exceeds the exact integral by at most one frame's share.
    """
    distances = np.sort(distances_cm)
    within = distances[distances < AUC_LIMIT_CM]
    accuracy = np.append(np.arange(1, len(within) + 1), len(within)) / len(distances)
    return float(100 * np.diff(within, prepend=0, append=AUC_LIMIT_CM) @ accuracy / AUC_LIMIT_CM)
