"""Colour, depth and mask images."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from geodtm.errors import InputError, unknown
from geodtm.files import reading
from geodtm.pictures import MAX_SIDE, check_size

_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".npy")
_SATURATED = 65535
_MILLIMETRES = 1000.0
_SMOOTH_MASK_VALUES = 4


def list_images(folder: Path) -> dict[str, Path]:
    """The images in `folder` by name, in natural order: 2 comes before 10. Other files are ignored."""
    with reading(folder, "a folder of images"):
        files = [path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES and path.name[0] != "."]
    images: dict[str, Path] = {}
    for path in sorted(files, key=lambda path: natural_order(path.stem)):
        if images.setdefault(path.stem, path) != path:
            raise InputError(f"{path} and {images[path.stem]} are both frame '{path.stem}'. Remove one.")
    return images


def natural_order(name: str) -> list[str | Decimal]:
    # Digits after a point are a fraction, as in timestamps: 1.25 comes before 1.5.
    return [Decimal(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", name))]


@contextmanager
def opened(path: Path, expected: str, content: bytes | None = None) -> Iterator[Image.Image]:
    """The image in `path`, or in `content` that came from it. Its size is checked before it is decoded."""
    with reading(path, expected, SyntaxError):
        try:
            image = Image.open(path if content is None else BytesIO(content), formats=("PNG", "JPEG", "TIFF", "BMP"))
        except Image.DecompressionBombError as error:
            raise InputError(f"{path} is beyond the limit of {MAX_SIDE} pixels a side. Scale it down.") from error
        with image:
            check_size(str(path), *image.size)
            yield image


def read_rgb(path: Path, content: bytes | None = None) -> np.ndarray:
    with opened(path, "a PNG or JPEG colour image", content) as image:
        if image.mode.startswith(("I", "F")):
            raise InputError(f"{path} is a grey image of more than 8 bits. Are the colour and depth folders swapped?")
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def read_values(path: Path, content: bytes | None = None) -> np.ndarray:
    """An image's numbers as they are stored: a palette's indices, and not its colours."""
    if path.suffix.lower() != ".npy":
        with opened(path, "a PNG or TIFF image", content) as image:
            return np.array(image)
    with reading(path, "a NumPy array of numbers", EOFError):
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        if getattr(mapped, "ndim", 0) not in (2, 3) or mapped.dtype.kind not in "biuf":
            raise ValueError("it is not an image")
        check_size(str(path), mapped.shape[1], mapped.shape[0])
        return np.array(mapped[..., 0] if mapped.shape[2:] == (1,) else mapped)


def read_depth(path: Path, units_per_metre: float | None = None) -> np.ndarray:
    """Metres (H, W), 0 where there is no reading. By default, integers are millimetres and floats are metres."""
    raw = read_values(path)
    if raw.ndim != 2 or raw.dtype.itemsize == 1:
        raise InputError(
            f"{path} is an 8-bit or colourised image, which holds no distances. "
            "Save the sensor's raw depth as 16-bit grey PNG, or as float .npy or TIFF."
        )
    unit = np.float32(units_per_metre or (1 if raw.dtype.kind == "f" else _MILLIMETRES))
    depth = np.divide(raw, unit, dtype=np.float32)
    depth[raw == _SATURATED] = 0
    if raw.dtype.kind != "u":
        depth[~((depth > 0) & (depth < np.inf))] = 0
    return depth


def read_ids(path: Path) -> np.ndarray:
    """A mask's instance ids (H, W), 0 on the background. Each colour is an id, and soft edges are made hard."""
    ids = read_values(path)
    if ids.ndim == 3 and ids.shape[2] in (2, 4):
        alpha, ids = ids[..., -1], ids[..., :-1]
        ids = alpha if alpha.min() < alpha.max() else ids
    lossy = path.suffix.lower() in (".jpg", ".jpeg") or (ids.dtype.kind == "f" and 0 < ids.max() <= 1)
    level = ids.max(axis=2) if ids.ndim == 3 else ids
    if lossy or _has_soft_edges(level):
        return (level > level.max() / 2).astype(np.int32)
    if ids.ndim == 3 and (ids != level[..., None]).any():
        return ids.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    return level.astype(np.int32)


def _has_soft_edges(level: np.ndarray) -> bool:
    """Many values, of which only the greatest covers any area."""
    values = np.unique(level[:: 1 + len(level) // 128])
    if len(values) < _SMOOTH_MASK_VALUES or values[-1] < 128:
        return False
    between = (level > 0) & (level < values[-1])
    flat = between[1:-1, 1:-1] & (level[1:-1, 1:-1] == level[2:, 1:-1]) & (level[1:-1, 1:-1] == level[1:-1, 2:])
    return bool(flat.sum() < 0.3 * between.sum())


def read_mask(path: Path, mask_id: int | None = None) -> np.ndarray:
    """One object's mask: the pixels with `mask_id`, which may be left out if there is only one object."""
    ids = read_ids(path)
    present = np.setdiff1d(ids, [0]).tolist()
    if not present:
        raise InputError(f"{path} is an empty mask. It should be non-zero on the object and zero elsewhere.")
    if mask_id is None and len(present) > 1:
        raise InputError(f"{path} marks several objects, with the ids {present[:20]}. Choose one with --mask-id.")
    if mask_id is not None and mask_id not in present:
        raise unknown(f"id in {path}:", mask_id, present[:20])
    return ids == (present[0] if mask_id is None else mask_id)
