"""Turning the caller's arrays into the colour, depth and mask images that geodtm works on."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from geodtm.errors import InputError, check_shape
from geodtm.jit import kernel

MAX_SIDE = 8192
_ASPECT_TOLERANCE = 0.02
_SAME_SURFACE = 0.05  # of the depth
_Z_BUFFER_FLOOR = 0.8  # A perspective z-buffer puts all that lies beyond five times its near plane above this.
_OVERSHOOT = 0.2  # How far below 0 bicubic scaling takes a mask, as a share of its greatest value.


def as_array(values: Any) -> np.ndarray:
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()


def check_size(name: str, width: int, height: int) -> None:
    if not 0 < min(width, height) <= max(width, height) <= MAX_SIDE:
        raise InputError(f"{name} is {width}×{height} pixels, and the limit is 1 to {MAX_SIDE} a side. Scale it down.")


def without_batch(values: np.ndarray) -> np.ndarray:
    """Drop the leading axes of length 1 that a network's output has, as in (1, 1, H, W)."""
    while values.ndim > 2 and len(values) == 1 and (values.ndim > 3 or values.shape[2] > 4):
        values = values[0]
    return values


def as_rgb(values: Any, name: str = "rgb") -> np.ndarray:
    """A contiguous uint8 copy (H, W, 3) of RGB, RGBA or grey: integers up to 255, or floats up to 1 or 255."""
    image = without_batch(as_array(values))
    image = np.moveaxis(image, 0, 2) if image.ndim == 3 and len(image) in (3, 4) and image.shape[2] > 4 else image
    image = image[..., None] if image.ndim == 2 else image
    check_shape(name, image.shape, ("H", "W", "3" if image.shape[-1:] in [(1,), (4,)] else 3))
    check_size(name, image.shape[1], image.shape[0])
    if image.dtype != np.uint8:
        if not 0 <= image.min() <= image.max() <= 255:
            raise InputError(
                f"{name} must run from 0 to 255, or as floats to 1, but spans {image.min()} to {image.max()}."
            )
        image = np.round(image * (255.0 if image.dtype.kind == "f" and image.max() <= 1 else 1))
    # Always a copy: a camera has only a few buffers, which it reuses or waits for.
    return np.array(np.broadcast_to(image[..., :3], (*image.shape[:2], 3)), np.uint8, order="C")


def as_depth(values: Any, shape: tuple[int, ...], name: str = "depth") -> np.ndarray:
    """A contiguous float32 copy, in metres, at the colour image's `shape`. A smaller image is scaled up."""
    depth = as_array(values)
    depth = without_batch(depth[..., 0] if depth.ndim > 2 and depth.shape[-1] == 1 else depth)
    check_shape(name, depth.shape, ("H", "W"))
    check_size(name, depth.shape[1], depth.shape[0])
    if depth.dtype.kind != "f":
        raise InputError(f"{name} must be float metres, but is {depth.dtype}. Divide millimetres by 1000.")
    depth = np.array(depth, np.float32, order="C")
    if depth.shape == shape[:2]:
        return depth
    down, across = np.divide(depth.shape, shape[:2])
    if not (min(down, across) <= 1 and abs(down / across - 1) < _ASPECT_TOLERANCE):
        raise InputError(
            f"{name} is {depth.shape[1]}×{depth.shape[0]}, but the colour image is {shape[1]}×{shape[0]}. "
            "Align the depth to the colour camera, at the same or a lower resolution."
        )
    return _enlarged(depth, shape[0], shape[1])


def normalisation_in(depth: np.ndarray) -> str | None:
    """What shows that an image's values were scaled for display or for a z-buffer, and are no distances."""
    sample = depth[np.isfinite(depth)].astype(np.float32) if depth.dtype.kind == "f" else depth
    if not sample.size or (low := sample.min()) == (high := sample.max()):
        return None
    if high <= 0 and len(np.unique(sample)) > 2:
        return "its values are negative, as along OpenGL's z axis"
    if low == 0 and abs(float(high) - 255) < 1e-3:
        return "it is normalised to run from 0 to 255"
    if depth.dtype.kind != "f" or not 0 < high <= 1:
        return None
    readings = sample[sample > 0].astype(float)

    def on_grid(step: float) -> bool:
        """A sensor counts in steps, which dividing by a range or projecting would not have kept."""
        return bool(np.abs(readings / step - np.round(readings / step)).max() < 0.01)

    if high > 1 - 1e-6 and not on_grid(0.001):
        return "it is normalised to end at exactly 1, as a z-buffer or a preview is"
    if np.percentile(readings, 5) > _Z_BUFFER_FLOOR and not on_grid(0.00005):
        return f"its values all crowd between {_Z_BUFFER_FLOOR} and 1, as a normalised z-buffer's do"
    return None


def as_mask(values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """bool (H, W), from an image or from a segmenter's array for one object."""
    mask = without_batch(as_array(values))
    mask = np.max(mask[..., :3], axis=2) if mask.ndim == 3 and mask.shape[2] <= 4 else mask
    check_shape("The mask", mask.shape, shape[:2])
    return foreground(mask)


def foreground(values: np.ndarray) -> np.ndarray:
    """Integers that are not zero, logits above 0, and probabilities or grey levels above the half."""
    if values.dtype.kind != "f":
        return values != 0
    values = np.nan_to_num(values)
    if values.min() < -_OVERSHOOT * values.max():
        return values > 0
    return values > (0.5 if values.max() < 128 else values.max() / 2)


@kernel
def _enlarged(depth: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bilinear within a surface. Across an edge or a hole the nearest value holds, so no points float between."""
    large, (rows, columns) = np.empty((height, width), np.float32), depth.shape
    lefts, rights, across = _between(columns, width)
    corners, one, none = np.empty((4, width), np.float32), np.float32(1), np.float32(0)
    last = -1
    for v, (top, bottom, down) in enumerate(zip(*_between(rows, height))):
        if top != last:
            for u in range(width):
                corners[0, u], corners[1, u] = depth[top, lefts[u]], depth[top, rights[u]]
                corners[2, u], corners[3, u] = depth[bottom, lefts[u]], depth[bottom, rights[u]]
        last, near_row = top, 2 * (down >= 0.5)
        for u in range(width):
            left, right = corners[near_row, u], corners[near_row + 1, u]
            nearest, total, weights = right if across[u] >= 0.5 else left, none, none
            for corner in range(4):
                weight = (down if corner > 1 else one - down) * (across[u] if corner % 2 else one - across[u])
                value = corners[corner, u]
                same = abs(value - nearest) < np.float32(_SAME_SURFACE) * nearest
                total, weights = total + (weight * value if same else none), weights + (weight if same else none)
            large[v, u] = total / weights if weights > 0 else none
    return large


@kernel
def _between(few: int, many: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of `many` pixels, the two of the `few` that it lies between, and how far along."""
    before, after, along = np.empty(many, np.int64), np.empty(many, np.int64), np.empty(many, np.float32)
    for at in range(many):
        place = min(max((at + 0.5) * few / many - 0.5, 0), few - 1)
        before[at], after[at], along[at] = int(place), min(int(place) + 1, few - 1), place % 1
    return before, after, along
