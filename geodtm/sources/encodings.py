"""Pixels as ROS and cameras encode them."""

from __future__ import annotations

import re
import struct
from typing import Any

import cv2
import numpy as np

from geodtm.data.images import in_metres
from geodtm.errors import InputError
from geodtm.jit import kernel
from geodtm.pictures import check_size

DEPTH_ENCODINGS = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4", "64fc1": "f8"}
# Channels, and the conversion to RGB. OpenCV names a Bayer pattern by its second row, and ROS by its first.
_CONVERSIONS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
}
_ALIASES = {"8uc1": "mono8", "8uc3": "bgr8", "8uc4": "bgra8", "yuv422": "uyvy", "yuv422_yuy2": "yuyv", "yuy2": "yuyv"}
_DEPTH_HEADER = struct.Struct("<iff")  # compressedDepth's: a format, and the two constants of inverse depth


def encoding_of(message: Any) -> str:
    """Of a `sensor_msgs/Image`, or of a `CompressedImage` before it was compressed."""
    if hasattr(message, "encoding"):
        return message.encoding.lower()
    stated = message.format.partition(";")[0].strip().lower()
    if ";" in message.format or stated in DEPTH_ENCODINGS:
        return stated
    # A bare "jpeg" or "png". A PNG's header gives its bit depth and its colour type.
    return "16uc1" if bytes(message.data[1:4]) == b"PNG" and bytes(message.data[24:26]) == b"\x10\x00" else "bgr8"


def colour_of(message: Any, name: str) -> np.ndarray:
    """uint8 (H, W, 3)."""
    encoding = encoding_of(message)
    if hasattr(message, "encoding"):
        return raw_colour(
            message.data, encoding, message.width, message.height, message.step, name, message.is_bigendian
        )
    image = _decompressed(message.data, name)
    if image.ndim == 2:
        return _as_rgb(image, re.sub(r"\d+$", "", encoding) if encoding.startswith("bayer") else "mono")
    # The format ends with the order in which the channels were given to OpenCV's encoder.
    return _as_rgb(image[..., :3], "rgb" if re.search(r"compressed rgb", message.format) else "bgr")


def raw_colour(
    data: Any, encoding: str, width: int, height: int, step: int, name: str, big_endian: bool = False
) -> np.ndarray:
    parts = re.fullmatch(r"(.*?)(8|16)?", _ALIASES.get(encoding, encoding))
    if parts is None or parts[1] not in _CONVERSIONS:
        raise InputError(f"{name} has the encoding '{encoding}'. geodtm reads {', '.join(_CONVERSIONS)} as colour.")
    kind, channels = "<>"[bool(big_endian)] + ("u2" if parts[2] == "16" else "u1"), _CONVERSIONS[parts[1]][0]
    return _as_rgb(_rows(data, kind, width, height, channels, step, name), parts[1])


def depth_of(message: Any, name: str, units_per_metre: float | None) -> np.ndarray:
    """float32 metres (H, W). By default integers are millimetres, as ROS has it."""
    encoding = encoding_of(message)
    if encoding not in DEPTH_ENCODINGS:
        raise InputError(f"{name} has the encoding '{encoding}', which holds no distances. Depth is 16UC1 or 32FC1.")
    if hasattr(message, "encoding"):
        kind = "<>"[bool(message.is_bigendian)] + DEPTH_ENCODINGS[encoding]
        values = _rows(message.data, kind, message.width, message.height, 1, message.step, name)[..., 0]
    elif "compresseddepth" in message.format.lower() or message.format.lower() == encoding:
        values = _compressed_depth(message.data, "rvl" in message.format, encoding == "32fc1", name)
    else:
        values = _decompressed(message.data, name)
    if values.ndim != 2 or values.dtype.itemsize == 1:
        raise InputError(f"{name} was compressed to 8 bits, and holds no distances. Record compressedDepth instead.")
    return in_metres(values, units_per_metre)


def _rows(data: Any, kind: str, width: int, height: int, channels: int, step: int, name: str) -> np.ndarray:
    check_size(name, width, height)
    content, size = np.frombuffer(data, np.uint8), np.dtype(kind).itemsize
    step = step if step * height <= len(content) and step >= width * channels * size else width * channels * size
    if step * height > len(content):
        raise InputError(f"{name} has {len(content)} bytes, too few for an image of {width}×{height}.")
    return np.ndarray((height, width, channels), kind, content, strides=(step, channels * size, size))


def _as_rgb(image: np.ndarray, layout: str) -> np.ndarray:
    image = np.ascontiguousarray(image if image.dtype.itemsize == 1 else image >> 8, np.uint8)
    return image if (conversion := _CONVERSIONS[layout][1]) is None else cv2.cvtColor(image, conversion)


def _decompressed(data: np.ndarray, name: str) -> np.ndarray:
    try:
        image = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{name} holds a damaged image, or one that is neither JPEG, PNG nor TIFF.")
    check_size(name, image.shape[1], image.shape[0])
    return image


def _compressed_depth(data: np.ndarray, is_rvl: bool, is_inverse: bool, name: str) -> np.ndarray:
    body = data[_DEPTH_HEADER.size :]
    if is_rvl and len(body) > 8:
        width, height = struct.unpack_from("<II", body.data)
        check_size(name, width, height)
        values = np.zeros((height, width), np.uint16)
        if not _decode_rvl(np.frombuffer(body[8:].tobytes(), "<u4", (len(body) - 8) // 4), values.reshape(-1)):
            raise InputError(f"{name} holds a damaged RVL image.")
    else:
        values = _decompressed(body, name)
    if not is_inverse:
        return values
    _, scale, offset = _DEPTH_HEADER.unpack_from(data.data)
    return np.divide(scale, values - np.float32(offset), np.zeros(values.shape, np.float32), where=values > 0)


@kernel
def _decode_rvl(words: np.ndarray, pixels: np.ndarray) -> bool:
    """Wilson's RVL: counts of zeros and of readings take turns, and each reading is a change from the last.

    Numbers are nibbles of three bits, the lowest first, with the fourth bit set while more follow.
    """
    at = number = shift = value = readings = 0
    expects_zeros = True
    for nibble_at in range(8 * len(words)):
        nibble = (int(np.int64(words[nibble_at >> 3])) >> (28 - 4 * (nibble_at & 7))) & 15
        number, shift = number | (nibble & 7) << shift, shift + 3
        if shift > 33:
            return False
        if nibble & 8:
            continue
        if readings:
            value += (number >> 1) ^ -(number & 1)
            pixels[at], at, readings = value, at + 1, readings - 1
        elif expects_zeros:
            at, expects_zeros = at + number, False
        else:
            readings, expects_zeros = number, True
        if at + readings > len(pixels) or at == len(pixels):
            return at + readings == len(pixels)
        number = shift = 0
    return False
