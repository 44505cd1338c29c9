"""Folders of images, and the colour and depth in them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from geodtm.data.image_files import ARRAY_SUFFIXES, TIFF_SUFFIXES, as_shown, opened, orientation, pixels_of, read_values
from geodtm.data.pairing import in_order
from geodtm.errors import InputError
from geodtm.files import reading
from geodtm.pictures import as_rgb, normalisation_in

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".pgm", ".ppm", *TIFF_SUFFIXES, *ARRAY_SUFFIXES)
_CLUTTER = ("thumbs.db", "desktop.ini")
_SATURATED = 65535
_BACKGROUND = 65504  # Renderers mark empty space with the greatest half float, or with more.
_MILLIMETRES = 1000.0


def list_images(folder: Path, required: bool = True) -> dict[str, Path]:
    """The images in `folder` by name, in the order that a person would put them. Other files are ignored."""
    images: dict[str, Path] = {}
    for path in sorted(path for path in _entries(folder) if path.suffix.lower() in _SUFFIXES):
        if images.setdefault(path.stem, path) != path:
            raise InputError(f"{path} and {images[path.stem]} are both frame '{path.stem}'. Remove one.")
    if required and not images:
        skipped = skipped_in(folder)
        raise InputError(
            f"{folder} holds no images{f', only {skipped}' if skipped else ''}. geodtm reads {', '.join(_SUFFIXES)}."
        )
    return {name: images[name] for name in in_order(images)}


def skipped_in(*folders: Path) -> str:
    """What is there that is no image, as in "3 .raw files, 1 folder"."""
    others = (path for folder in folders for path in _entries(folder) if path.suffix.lower() not in _SUFFIXES)
    kinds = Counter("folder" if path.is_dir() else f"{path.suffix.lower() or 'untyped'} file" for path in others)
    return ", ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in kinds.most_common(5))


def _entries(folder: Path) -> list[Path]:
    with reading(folder, "a folder of images"):
        return [path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in _CLUTTER]


def read_rgb(
    path: Path, content: bytes | None = None, white: Callable[[], int] | None = None, upright: bool | None = None
) -> np.ndarray:
    """uint8 (H, W, 3). `white` gives the greatest value of a 16-bit grey camera.

    `upright` is whether the depth image is taller than wide. EXIF orientation is applied only to agree with that.
    """
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return as_rgb(read_values(path, role="rgb"), str(path))
    with opened(path, "a PNG or JPEG colour image", content) as image:
        tag = orientation(image) if image.format != "PNG" or "exif" in image.info else 1
        if image.mode.startswith(("I", "F")):
            rgb = as_rgb(
                np.round(pixels_of(image) * (255 / (white() if white else white_level(path)))).clip(0, 255), str(path)
            )
        else:
            rgb = pixels_of(image, "RGB")
    on_its_side = upright is not None and upright != (rgb.shape[0] > rgb.shape[1])
    return as_shown(rgb, tag) if on_its_side and tag > 4 else rgb


def white_level(path: Path) -> int:
    """The greatest value of the camera that took a grey image: 10 or 12 bits are often stored in 16."""
    with opened(path, "a PNG or JPEG colour image") as image:
        peak = pixels_of(image).max() if image.mode.startswith("I") else 0
    return next((2**bits - 1 for bits in (8, 10, 12, 14) if peak < 2**bits), 2**16 - 1)


def read_depth(path: Path, units_per_metre: float | None = None, check_unit: bool = False) -> np.ndarray:
    """Metres (H, W), 0 where there is no reading. By default, integers are millimetres and floats are metres.

    `check_unit` refuses an image that has been normalised.
    """
    raw = read_values(path, role="depth")
    if raw.ndim == 3 and raw.shape[2] in (3, 4) and np.array_equal(raw[..., 0], raw[..., 1], equal_nan=True):
        raw = raw[..., 0]
    if raw.dtype.itemsize == 1:
        raise InputError(
            f"{path} is an 8-bit or colourised image, which holds no distances. Save the sensor's raw depth as 16-bit "
            "grey PNG, or as float .npy or TIFF, and check that the colour and depth folders are not swapped."
        )
    if raw.ndim != 2:
        raise InputError(f"{path} has the shape {raw.shape}. Save one depth image (height, width) in each file.")
    if check_unit and (cause := normalisation_in(raw)):
        raise InputError(
            f"{path} holds no distances: {cause}. Save z in metres or millimetres. If that is what it holds, say so "
            f"with --depth-scale {units_per_metre or _usual_unit(raw):g}."
        )
    return in_metres(raw, units_per_metre)


def in_metres(raw: np.ndarray, units_per_metre: float | None = None) -> np.ndarray:
    """float32, 0 where there is no reading."""
    with np.errstate(over="ignore"):
        values = raw.astype(np.float32)
    depth = values / np.float32(units_per_metre or _usual_unit(raw))
    depth[values == _SATURATED] = 0
    if raw.dtype.kind != "u":
        depth[~((depth > 0) & (depth < _BACKGROUND))] = 0
    return depth


def _usual_unit(raw: np.ndarray) -> float:
    return 1 if raw.dtype.kind == "f" else _MILLIMETRES
