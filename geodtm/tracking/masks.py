"""What the loop makes of a mask that the user supplies for a later frame."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.boxes import inside
from geodtm.geometry.cameras import back_project
from geodtm.geometry.poses import inverse, pose_from, transform, unit
from geodtm.records import Estimate, Frame
from geodtm.stages import Target

_SAMPLES = 2000
_MARGIN = 0.15  # box diagonals


def masked_points(frame: Frame, mask: np.ndarray) -> np.ndarray:
    """A sample (n, 3) of the points under `mask`."""
    pixels = np.flatnonzero(mask)
    rows, columns = np.divmod(pixels[:: 1 + len(pixels) // _SAMPLES], mask.shape[1])
    depth = frame.depth[rows, columns].astype(float)
    seen = np.isfinite(depth) & (depth > 0)
    return back_project(np.stack([columns, rows], axis=1)[seen].astype(float), depth[seen], frame.intrinsics)


def _share_in_box(points: np.ndarray, camera_from_box: np.ndarray, size: np.ndarray) -> float:
    within = inside(transform(inverse(camera_from_box), points), size, _MARGIN * float(np.linalg.norm(size)))
    return float(within.sum() / max(1, len(points)))


def moved_to(points: np.ndarray, target: Target) -> Target:
    """`target` if its box holds most of the points, and otherwise shifted to lie just behind them."""
    if _share_in_box(points, target.pose, target.size) > 0.7:
        return target
    middle = np.median(points, axis=0)
    return target.at(pose_from(target.pose[:3, :3], middle + unit(middle) * 0.3 * target.size.min()))


def id_in_box(frame: Frame, ids: np.ndarray, estimate: Estimate) -> int | None:
    """The largest instance of `ids` (H, W) that lies in the estimate's box, if any does."""
    box = estimate.camera_from_box
    values, areas = np.unique(ids[ids != 0], return_counts=True)
    by_area = values[np.argsort(-areas)].tolist()
    return next(
        (one for one in by_area if _share_in_box(masked_points(frame, ids == one), box, estimate.size) > 0.8), None
    )
