"""A keyframe's own pixels, from which a mesh is fused."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from geodtm.geometry.cameras import window_intrinsics
from geodtm.mapping.window import Window

_LONGEST_SIDE = 512  # pixels; a larger cutting is thinned by a whole factor


class Snapshot(NamedTuple):
    """The rectangle of a frame round the object."""

    rgb: np.ndarray  # uint8 (h, w, 3)
    depth: np.ndarray  # float32 (h, w), in metres
    intrinsics: np.ndarray  # of those pixels
    gains: np.ndarray  # (3,), which bring `rgb` to the first frame's exposure, from 0 to 1
    probability: np.ndarray  # float32 (H, W): that a cell of the keyframe's grid shows the object


def snapshot_of(window: Window, probability: np.ndarray) -> Snapshot:
    frame, grid = window.frame, window.view.intrinsics
    cells = np.argwhere(probability > 0.5)[:, ::-1] if probability.max() > 0.5 else np.zeros((1, 2))
    corners = np.array([cells.min(axis=0) - 3, cells.max(axis=0) + 3]) - grid[:2, 2]
    pixels = corners * frame.intrinsics[0, 0] / grid[0, 0] + frame.intrinsics[:2, 2]
    low, high = pixels.clip(0, frame.depth.shape[::-1]).astype(int)
    step = 1 + int((high - low).max()) // (_LONGEST_SIDE + 1)
    part = np.s_[low[1] : high[1] : step, low[0] : high[0] : step]
    intrinsics = window_intrinsics(frame.intrinsics, low, step)
    return Snapshot(frame.rgb[part].copy(), frame.depth[part].copy(), intrinsics, window.gains, probability)
