"""The numbers in an image or array file, as they are stored. Sizes are checked before anything is decoded."""

from __future__ import annotations

import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from geodtm.errors import InputError
from geodtm.files import reading
from geodtm.pictures import MAX_SIDE, check_size, without_batch

ARRAY_SUFFIXES = (".npy", ".npz", ".exr")
TIFF_SUFFIXES = (".tif", ".tiff")
_MAX_VALUES = 4 * MAX_SIDE**2
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "PPM", "WEBP")
_EXR_DEPTH_CHANNELS = ("z", "depth", "v", "y", "r")


@contextmanager
def opened(path: Path, expected: str, content: bytes | None = None) -> Iterator[Image.Image]:
    """The image in `path`, or in `content` that came from it."""
    with reading(path, expected, SyntaxError), path.open("rb") if content is None else BytesIO(content) as file:
        try:
            image = Image.open(file, formats=_FORMATS)
        except Image.DecompressionBombError as error:
            raise InputError(f"{path} is beyond the limit of {MAX_SIDE} pixels a side. Scale it down.") from error
        except Image.UnidentifiedImageError as error:
            raise ValueError("it is damaged, or is not an image") from error
        check_size(str(path), *image.size)
        yield image


def orientation(image: Image.Image) -> int:
    """The EXIF tag: 1 if the image is shown as it is stored, and 5 to 8 if it is shown on its side."""
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def as_shown(pixels: np.ndarray, tag: int) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if tag in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if tag in (3, 4, 7, 8) else 1, :: -1 if tag in (2, 3, 6, 7) else 1]


def pixels_of(image: Image.Image, mode: str | None = None) -> np.ndarray:
    """In the sensor's order, to which intrinsics refer. Pillow turns a TIFF by its orientation, so that is undone."""
    tag = orientation(image) if image.format == "TIFF" else 1
    return _as_stored(np.array(image if mode in (None, image.mode) else image.convert(mode)), tag)


def _as_stored(shown: np.ndarray, tag: int) -> np.ndarray:
    return as_shown(shown, {6: 8, 8: 6}.get(tag, tag))


def read_values(path: Path, content: bytes | None = None, role: str = "") -> np.ndarray:
    """(H, W), or three axes as stored; a palette's indices. `role` picks among the arrays of an `.npz` by name."""
    suffix = path.suffix.lower()
    if suffix in ARRAY_SUFFIXES:
        values = _read_exr(path) if suffix == ".exr" else _read_numpy(path, role)
        return without_batch(values[..., 0] if values.ndim > 2 and values.shape[-1] == 1 else values)
    if suffix in TIFF_SUFFIXES and (deep := _read_deep_tiff(path)) is not None:
        return deep
    with opened(path, "a PNG, TIFF or PGM image", content) as image:
        # Pillow stretches a PGM to its greatest value, and cuts 16-bit colour to 8 bits.
        if (image.format, image.mode) == ("PPM", "I") or (role == "depth" and image.mode in ("RGB", "RGBA")):
            return _decode_with_opencv(path)
        return pixels_of(image)


def _read_deep_tiff(path: Path) -> np.ndarray | None:
    """None for a TIFF of 8 bits or fewer. Pillow cannot open float64, nor floats in several channels."""
    with reading(path, "a TIFF image", SyntaxError, IndexError, struct.error), path.open("rb") as file:
        header, names = file.read(16), ExifTags.Base
        tags = TiffImagePlugin.ImageFileDirectory_v2(header if b"+" in header[2:4] else header[:8])  # + is BigTIFF
        file.seek(tags.next)
        tags.load(file)
        check_size(str(path), tags[names.ImageWidth], tags[names.ImageLength])
        if np.max(tags.get(names.BitsPerSample, 1)) <= 8:
            return None
        return _as_stored(_decode_with_opencv(path), tags.get(names.Orientation, 1))


def _decode_with_opencv(path: Path) -> np.ndarray:
    import cv2  # It is slow to import, and most recordings never need it.

    try:
        values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        values = None
    if values is None:
        raise ValueError("it is damaged, or has a type of pixel that OpenCV cannot decode")
    return values[..., 2::-1] if values.ndim == 3 else values


def _read_numpy(path: Path, role: str) -> np.ndarray:
    with reading(path, "a NumPy array of one image", EOFError, zipfile.BadZipFile, zlib.error, RuntimeError):
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return _read_array(path, file)
        with zipfile.ZipFile(path) as archive:
            images = [name for name in archive.namelist() if max(_header(archive.open(name))[0], default=0) > 4]
            names = [name.removesuffix(".npy") for name in images]
            named = [name for name in names if name.lower() == role] or [name for name in names if role in name.lower()]
            if len(chosen := named or names) != 1:
                raise ValueError(f"it holds the images {names[:9]}, and not one that is called '{role}'")
            return _read_array(path, archive.open(images[names.index(chosen[0])]))


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype


def _read_array(path: Path, file: IO[bytes]) -> np.ndarray:
    shape, dtype = _header(file)
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise ValueError(f"it holds values of type {dtype}, and not numbers")
    if len(shape) < 2 or sum(side > 1 for side in shape) > 3:
        raise ValueError(f"its shape is {shape}")
    if max(shape) > MAX_SIDE or not 0 < math.prod(shape) <= _MAX_VALUES:
        raise InputError(
            f"{path} has the shape {shape}, and the limit is 1 to {MAX_SIDE} a side and {_MAX_VALUES} values."
        )
    file.seek(0)
    values = np.lib.format.read_array(file, allow_pickle=False)
    return values.squeeze() if values.ndim > 3 else values


def _read_exr(path: Path) -> np.ndarray:
    """The depth channel, under the names that renderers give it. Of R, G and B, it is the first."""
    import OpenEXR

    with reading(path, "an OpenEXR image with a channel Z, depth, V, Y or R", RuntimeError, IndexError):
        with path.open("rb") as file:  # OpenEXR would print its own complaint about a file that is none.
            if file.read(4) != b"v/1\x01":
                raise ValueError("it is not an OpenEXR file")
        (left, top), (right, bottom) = OpenEXR.File(str(path), header_only=True).header()["dataWindow"]
        check_size(str(path), int(right) - int(left) + 1, int(bottom) - int(top) + 1)
        channels = OpenEXR.File(str(path), separate_channels=True).channels()
        # A render with several passes has depth in a layer of its own, beside colour, normals and positions.
        names = [name for name in channels if "depth" in name.lower()] or list(channels)
        found = [name for last in _EXR_DEPTH_CHANNELS for name in names if name.lower().split(".")[-1] == last]
        if not found and len(names) != 1:
            raise ValueError(f"it has the channels {names[:9]}")
        return channels[(found or names)[0]].pixels
