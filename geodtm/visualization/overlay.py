"""Boxes and axes drawn over a frame."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from geodtm.geometry.boxes import EDGES, corners
from geodtm.geometry.cameras import project
from geodtm.geometry.poses import transform
from geodtm.records import Estimate, Frame

Colour = tuple[int, int, int]

_BOX_COLOURS = ((255, 214, 0), (0, 229, 255), (255, 128, 255), (170, 255, 128), (255, 160, 60))
_LOST_COLOUR = (255, 64, 64)
_AXIS_COLOURS = ((240, 50, 50), (40, 210, 70), (60, 120, 255))
_NEAR = 0.01
_SUPERSAMPLING = 3


def draw(frame: Frame, estimates: Iterable[Estimate]) -> np.ndarray:
    """A copy of the frame's picture, uint8 (H, W, 3), with each estimate's box, axes, status and confidence.

    The x, y and z axes are red, green and blue. A lost object's box is red.
    """
    image = Image.fromarray(frame.rgb)
    width = max(1.5, max(image.size) / 360)
    for number, estimate in enumerate(estimates):
        colour = _BOX_COLOURS[number % len(_BOX_COLOURS)] if estimate.status == "tracked" else _LOST_COLOUR
        edges = transform(estimate.camera_from_box, corners(estimate.size))[EDGES]
        _draw_segments(image, edges, frame.intrinsics, colour, width)
        for axis, axis_colour in zip(np.eye(3) * 0.4 * estimate.size.max(), _AXIS_COLOURS):
            segment = transform(estimate.pose, np.array([0 * axis, axis]))
            _draw_segments(image, segment[None], frame.intrinsics, axis_colour, 1.3 * width)
        font, place = _font(round(9 * width)), (4 * width, (3 + 11 * number) * width)
        label = f"{estimate.status} {estimate.confidence:.2f}"
        ImageDraw.Draw(image).text(place, label, colour, font, stroke_width=1, stroke_fill=(0, 0, 0))
    return np.array(image)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _draw_segments(
    image: Image.Image, segments: np.ndarray, intrinsics: np.ndarray, colour: Colour, width: float
) -> None:
    """Smooth lines for camera-space segments (n, 2, 3), cut off where they pass behind the camera."""
    segments = segments[segments[..., 2].max(axis=1) > _NEAR]
    if len(segments) == 0:
        return
    ends, others = segments[..., 2:], segments[:, ::-1, 2:]
    behind = np.divide(_NEAR - ends, others - ends, out=np.zeros_like(ends), where=ends < _NEAR)
    pixels = project(segments + behind * (segments[:, ::-1] - segments), intrinsics).clip(-1e5, 1e5)
    low = np.clip(pixels.min(axis=(0, 1)) - width, 0, image.size).astype(int)
    high = np.clip(pixels.max(axis=(0, 1)) + width + 1, 0, image.size).astype(int)
    if (high > low).all():
        columns, rows = (high - low) * _SUPERSAMPLING
        mask = Image.new("L", (int(columns), int(rows)))
        for line in (pixels - low + 0.5) * _SUPERSAMPLING - 0.5:
            ImageDraw.Draw(mask).line(line.ravel().tolist(), 255, round(width * _SUPERSAMPLING))
        image.paste(colour, (*low.tolist(), *high.tolist()), mask.reduce(_SUPERSAMPLING))
