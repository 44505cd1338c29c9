"""The errors of one estimate, and the figures that sum many up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from geodtm.evaluation.add import area_under_curve
from geodtm.geometry.overlap import box_ious, hull_ious
from geodtm.geometry.poses import pose_from, rotation_error, turn
from geodtm.records import Estimate, ObjectTrack

_SPINS = 20
_ROUNDING = 1e-9  # so that an error of exactly 5° or 5 cm passes
_ERRORS = ("rotation_deg", "translation_cm", "scale_cm")


@dataclass(frozen=True)
class FrameError:
    sequence: str
    object: str
    category: str
    frame: str
    moving: bool
    visibility: float
    status: str
    rotation_deg: float
    translation_cm: float
    scale_cm: float  # between the boxes' diagonals
    iou: float
    iou_axis_aligned: float
    model: str = ""  # the name of the object's 3D model. Without one, there is no ADD
    add_cm: float | None = None
    add_s_cm: float | None = None

    def within(self, limit: float) -> bool:
        """Whether it is off by at most `limit` degrees and `limit` centimetres."""
        return max(self.rotation_deg, self.translation_cm) <= limit + _ROUNDING


def frame_error(sequence: str, frame: str, index: int, track: ObjectTrack, estimate: Estimate) -> FrameError:
    """A symmetric object is judged by its axis alone, and its IoU is the best of 20 spins."""
    pose, size, true = np.asarray(estimate.pose, float), np.asarray(estimate.size, float), track.poses[index]
    spun = pose @ _spins(track.symmetry_axis)
    return FrameError(
        sequence,
        track.name,
        track.category or "any",
        frame,
        track.moving,
        float(track.visibility[index]),
        getattr(estimate, "status", "tracked"),
        float(np.degrees(rotation_error(pose, true, track.symmetry_axis))),
        float(100 * np.linalg.norm(pose[:3, 3] - true[:3, 3])),
        float(100 * abs(np.linalg.norm(size) - np.linalg.norm(track.size))),
        float(box_ious(spun, size, true, track.size).max()),
        float(hull_ious(spun, size, true, track.size).max()),
    )


@cache
def _spins(axis: int | None) -> np.ndarray:
    if axis is None:
        return np.eye(4)[None]
    return pose_from(turn(np.arange(_SPINS)[:, None] * (2 * np.pi / _SPINS) * np.eye(3)[axis]))


def summarise(errors: Sequence[FrameError]) -> dict[str, float]:
    """Frames are pooled within each category, and then the categories count equally. Shares are in per cent."""
    categories = sorted({error.category for error in errors})
    pooled = [_pool([error for error in errors if error.category == category]) for category in categories]
    means = {key: float(np.mean([figures[key] for figures in pooled])) for key in (pooled[0] if pooled else ())}
    return {**means, "frames": len(errors)}


def summarise_add(errors: Sequence[FrameError]) -> dict[str, float]:
    """The AUC in per cent and the mean of ADD and ADD-S, pooled over the frames that have them."""
    figures = {}
    for name in ("add", "add_s"):
        if values := [getattr(error, f"{name}_cm") for error in errors if error.model]:
            figures.update({f"{name}_auc": area_under_curve(values), f"{name}_cm": float(np.mean(values))})
    return figures


def _pool(errors: Sequence[FrameError]) -> dict[str, np.floating]:
    figures = {
        "5deg5cm": 100 * np.mean([error.within(5) for error in errors]),
        "10deg10cm": 100 * np.mean([error.within(10) for error in errors]),
        "miou": 100 * np.mean([error.iou for error in errors]),
        "miou_axis_aligned": 100 * np.mean([error.iou_axis_aligned for error in errors]),
    }
    for name in _ERRORS:
        values = [getattr(error, name) for error in errors]
        figures[name], figures[f"median_{name}"] = np.mean(values), np.median(values)
    return {**figures, "lost": 100 * np.mean([error.status == "lost" for error in errors])}
