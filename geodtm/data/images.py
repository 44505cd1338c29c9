"""Colour, depth and mask images."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
from PIL import Image

from geodtm.errors import InputError
from geodtm.files import reading

_SUFFIXES = (".png", ".jpg", ".jpeg")
_SATURATED = 65535


def list_images(folder: Path) -> dict[str, Path]:
    """The images in `folder` by name, in natural order: 2 comes before 10."""
    with reading(folder, "a folder of PNG or JPEG images"):
        files = [path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES and path.name[0] != "."]
    images: dict[str, Path] = {}
    for path in sorted(files, key=_natural_order):
        if images.setdefault(path.stem, path) != path:
            raise InputError(f"{path} and {images[path.stem]} are both frame '{path.stem}'. Remove one.")
    if not images:
        raise InputError(f"{folder} holds no PNG or JPEG images.")
    return images


def _natural_order(path: Path) -> list[str | float]:
    # Digits after a point are a fraction, as in timestamps: 1.25 comes before 1.5.
    return [float(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", path.stem))]


def read_rgb(path: Path) -> np.ndarray:
    with reading(path, "a PNG or JPEG colour image", Image.DecompressionBombError), Image.open(path) as image:
        if image.mode.startswith(("I", "F")):
            raise InputError(f"{path} is a grey image of more than 8 bits. Are the colour and depth folders swapped?")
        return np.array(image.convert("RGB"))


def read_depth(path: Path, units_per_metre: float) -> np.ndarray:
    """Metres (H, W), with 0 where the sensor had no reading."""
    with reading(path, "a 16-bit grey PNG", Image.DecompressionBombError), Image.open(path) as image:
        if not image.mode.startswith("I"):
            raise InputError(f"{path} is an 8-bit or colour image. Save the sensor's raw depth as 16-bit grey PNG.")
        raw = np.array(image)
    raw[raw == _SATURATED] = 0
    return raw.astype(np.float32) / np.float32(units_per_metre)


def read_ids(path: Path) -> np.ndarray:
    with reading(path, "a PNG of instance ids", Image.DecompressionBombError), Image.open(path) as image:
        return np.array(image)
