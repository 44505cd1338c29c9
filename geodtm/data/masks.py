"""Masks, as image editors, labelling tools and segmenters save them."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from geodtm.data.image_files import ARRAY_SUFFIXES, TIFF_SUFFIXES, opened, pixels_of, read_values
from geodtm.errors import InputError, unknown
from geodtm.pictures import foreground

_SOFT_EDGE_VALUES = 4  # A mask with fewer values has hard edges.
_MAX_LABEL_COLOURS = 8  # A transparent image with more colours is a photograph that has been cut out.
_PACKED = np.array([1 << 16, 1 << 8, 1], np.int32)


def read_mask(path: Path, mask_id: int | None = None) -> np.ndarray:
    """One object's mask: the pixels with `mask_id`, which may be left out if there is only one object."""
    ids = read_ids(path, mask_id)
    present = np.setdiff1d(ids, [0]).tolist()
    if not present:
        raise InputError(f"{path} is an empty mask. It should be non-zero on the object and zero elsewhere.")
    if mask_id is None and len(present) > 1:
        raise InputError(f"{path} marks several objects, with the ids {present[:20]}. Choose one with --mask-id.")
    if mask_id is not None and mask_id not in present:
        raise unknown(f"id in {path}:", mask_id, present[:20])
    return ids == (present[0] if mask_id is None else mask_id)


def read_ids(path: Path, in_front: int | None = None) -> np.ndarray:
    """Instance ids (H, W), 0 on the background. Each colour is an id, and soft edges are made hard.

    The layers of an array (N, H, W) are ids 1 to N. Where they overlap, `in_front` shows, and otherwise the smallest.
    """
    values = read_values(path, role="mask")
    if values.ndim == 3 and values.shape[2] > 4:
        return _from_layers(values if values.shape[0] < values.shape[2] else np.moveaxis(values, 2, 0), in_front)
    if values.dtype.kind == "f" and not np.array_equal(values := np.nan_to_num(values), values.round()):
        return foreground(values[..., :3].max(axis=2) if values.ndim == 3 else values).astype(np.int32)
    suffix = path.suffix.lower()
    if suffix not in ARRAY_SUFFIXES and (suffix not in TIFF_SUFFIXES or values.dtype == np.uint8):
        with opened(path, "a mask image") as image:
            if image.format == "JPEG":
                return foreground(pixels_of(image, "RGB").max(axis=2).astype(np.float32)).astype(np.int32)
            if image.mode == "P":
                return _from_palette(values, pixels_of(image, "RGBA"))
    if values.ndim == 3:
        return _from_colours(values)
    # Some tools write -1 where there is no object.
    return _hardened(np.maximum(values, 0) if values.dtype.kind != "b" and values.max() > 0 else values)


def _from_layers(layers: np.ndarray, in_front: int | None) -> np.ndarray:
    masks, ids = foreground(layers), np.zeros(layers.shape[1:], np.int32)
    for place in sorted(range(len(masks)), key=lambda place: (place + 1 == in_front, -masks[place].sum())):
        ids[masks[place]] = place + 1
    return ids


def _from_palette(indices: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Labelling tools give the background index 0. An editor or a quantiser may give it any index."""
    clear, level = colours[..., 3] < 128, colours[..., :3].max(axis=2)
    rim = np.concatenate([indices[0], indices[-1], indices[:, 0], indices[:, -1]])
    first = indices == 0
    if clear.any():
        background = clear
    elif first.any() and not level[first].any():
        background = first
    else:
        background = indices == np.bincount(rim).argmax()
    level = np.where(background, 0, level)
    if _has_soft_edges(level):
        return _hardened(level)
    if np.array_equal(background, first):
        return indices.astype(np.int32)
    # Such indices differ from one image to the next, and the colours do not.
    return np.where(background, 0, np.maximum(_colour_ids(colours[..., :3]), 1))


def _from_colours(colours: np.ndarray) -> np.ndarray:
    if colours.shape[2] in (2, 4):
        colours, alpha = colours[..., :-1], colours[..., -1]
        if alpha.min() < alpha.max():
            opaque = _hardened(alpha) != 0 if alpha.min() == 0 else alpha == alpha.max()
            ids = _colour_ids(colours) * opaque
            if not 1 < len(np.unique(ids[opaque])) <= _MAX_LABEL_COLOURS or _has_soft_edges(colours.max(axis=2)):
                return opaque.astype(np.int32)
            return ids
    level, ids = colours.max(axis=2), _colour_ids(colours)
    if not _has_soft_edges(level):
        return ids
    # A photograph on black has no colour that fills the object, and its dark parts belong to the object too.
    areas = np.unique(ids[level > 0], return_counts=True)[1]
    is_photograph = not np.array_equal(ids, level) and areas.max() < 0.2 * areas.sum()
    return (level > 0).astype(np.int32) if is_photograph else _hardened(level)


def _colour_ids(colours: np.ndarray) -> np.ndarray:
    """A grey is its level, and any other colour is 0xRRGGBB."""
    is_grey = (colours == colours[..., :1]).all()
    return colours[..., 0].astype(np.int32) if is_grey else colours.astype(np.int32) @ _PACKED


def _hardened(level: np.ndarray) -> np.ndarray:
    return (level > level.max() / 2 if _has_soft_edges(level) else level).astype(np.int32)


def _has_soft_edges(level: np.ndarray) -> bool:
    """Many values, of which only the greatest covers any area."""
    values = np.unique(level[:: 1 + len(level) // 128])
    if len(values) < _SOFT_EDGE_VALUES or values[-1] < 128:
        return False
    between = (level > 0) & (level < values[-1])
    flat = between[1:-1, 1:-1] & (level[1:-1, 1:-1] == level[2:, 1:-1]) & (level[1:-1, 1:-1] == level[1:-1, 2:])
    return bool(flat.sum() < 0.3 * between.sum())
