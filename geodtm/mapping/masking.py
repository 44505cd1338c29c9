"""The pixels of a frame that show an object, at the image's own resolution."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.cameras import ball_window, window_intrinsics
from geodtm.geometry.poses import transform
from geodtm.geometry.vectors import load, pixel_of, transformed
from geodtm.jit import lean
from geodtm.mapping.meshing import SURFEL_SPACING
from geodtm.mapping.model import ObjectModel
from geodtm.mapping.window import RADIUS
from geodtm.records import Frame
from geodtm.registration.colour import bin_of, corrected
from geodtm.view import depth_noise

# Log odds. Colour can move the outline a little, but never outweighs a depth that is far from the surface's.
_SURFACE_ODDS, _NO_DEPTH_ODDS, _COLOUR_ODDS = 2.0, 0.5, 3.0
_ODDS_PER_SPACING = 1.5
_WIDE_SPLAT = 2.5  # surfel spacings


def object_mask(model: ObjectModel, frame: Frame, pose: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Booleans (H, W): where the model at `pose` shows, less whatever covers it. `gains` are the frame's exposure."""
    import cv2  # It is slow to import, and changes the environment.

    mask, diagonal = np.zeros(frame.depth.shape, bool), model.box.diagonal
    centre = transform(pose, model.box.pose[:3, 3])
    middle, half_side = ball_window(centre, RADIUS * diagonal, frame.intrinsics)
    low, high = np.clip([middle - half_side, middle + half_side + 1], 0, mask.shape[::-1]).astype(int)
    if (high <= low).any():
        return mask
    part, spacing = np.s_[low[1] : high[1], low[0] : high[0]], SURFEL_SPACING * diagonal
    depth, rgb = np.ascontiguousarray(frame.depth[part]), np.ascontiguousarray(frame.rgb[part])
    gaps, intrinsics = np.full(depth.shape, np.inf, np.float32), window_intrinsics(frame.intrinsics, low, 1)
    _distances(model.surfels_for(pose), pose, intrinsics, depth, spacing, gaps)
    _to_odds(gaps, depth, rgb, gains, model.colours.against_near, model.colours.against_all)
    blur = max(0.35 * SURFEL_SPACING * half_side / RADIUS, 0.7)
    mask[part] = cv2.GaussianBlur(gaps, (0, 0), blur) > 0
    return mask


@lean
def _distances(
    surfels: np.ndarray, pose: np.ndarray, intrinsics: np.ndarray, depth: np.ndarray, spacing: float, gaps: np.ndarray
) -> None:
    """Each pixel's squared distance from the nearest surfel, in spacings. Without depth, that of its ray."""
    for at in range(len(surfels)):
        point = transformed(pose, load(surfels[at]["point"]))
        if point[2] < spacing:
            continue
        (u, v), pixels = pixel_of(point, intrinsics), spacing * intrinsics[0, 0] / point[2]
        along, radius = 1 / (spacing + 2 * depth_noise(point[2])), _WIDE_SPLAT * pixels
        for r in range(max(int(v - radius) + 1, 0), min(int(v + radius) + 1, depth.shape[0])):
            for c in range(max(int(u - radius) + 1, 0), min(int(u + radius) + 1, depth.shape[1])):
                behind = (depth[r, c] - point[2]) * along if 0 < depth[r, c] < np.inf else 0.0
                gap = ((c - u) * (c - u) + (r - v) * (r - v)) / (pixels * pixels) + behind * behind
                gaps[r, c] = min(gaps[r, c], gap)


@lean
def _to_odds(
    gaps: np.ndarray, depth: np.ndarray, rgb: np.ndarray, gains: np.ndarray, near: np.ndarray, everything: np.ndarray
) -> None:
    """In place, by distance and colour. `near` and `everything` are the colours' log odds against each of those."""
    for r in range(gaps.shape[0]):
        for c in range(gaps.shape[1]):
            odds = -_SURFACE_ODDS
            if gaps[r, c] < np.inf:
                colour = bin_of(corrected(rgb[r, c], gains))
                if 0 < depth[r, c] < np.inf:
                    shape, seen = _SURFACE_ODDS, near[colour]
                else:
                    shape, seen = _NO_DEPTH_ODDS, everything[colour]
                odds = shape - _ODDS_PER_SPACING * np.sqrt(gaps[r, c]) + min(max(seen, -_COLOUR_ODDS), _COLOUR_ODDS)
            gaps[r, c] = min(max(odds, -_SURFACE_ODDS), _SURFACE_ODDS)
