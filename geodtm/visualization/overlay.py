"""Boxes and axes drawn over a frame."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from geodtm.geometry.boxes import EDGES, corners
from geodtm.geometry.cameras import project
from geodtm.geometry.poses import transform
from geodtm.records import Estimate, Frame

Colour = tuple[int, int, int]

_BOX_COLOURS = ((255, 214, 0), (0, 229, 255), (255, 128, 255), (170, 255, 128), (255, 160, 60))
_LOST_COLOUR, _WHITE = (255, 64, 64), (255, 255, 255)
_AXIS_COLOURS = ((240, 50, 50), (40, 210, 70), (60, 120, 255))
_NEAR = 0.01
_SUPERSAMPLING = 3


def draw(frame: Frame, estimates: Iterable[Estimate] | Mapping[str, Estimate], caption: str = "") -> np.ndarray:
    """A copy of the frame's picture, uint8 (H, W, 3), with each estimate's box, axes, status and confidence.

    The x, y and z axes are red, green and blue. A lost object's box is red. Estimates by name, as a `Scene` gives
    them, are labelled with it. The `caption` goes in the bottom left corner.
    """
    image = Image.fromarray(frame.rgb)
    width = max(1.5, max(image.size) / 360)
    named = estimates.items() if isinstance(estimates, Mapping) else (("", estimate) for estimate in estimates)
    for number, (name, estimate) in enumerate(named):
        colour = _BOX_COLOURS[number % len(_BOX_COLOURS)] if estimate.status == "tracked" else _LOST_COLOUR
        edges = transform(estimate.camera_from_box, corners(estimate.size))[EDGES]
        _draw_segments(image, edges, frame.intrinsics, colour, width)
        for axis, axis_colour in zip(np.eye(3) * 0.4 * estimate.size.max(), _AXIS_COLOURS):
            segment = transform(estimate.pose, np.array([0 * axis, axis]))
            _draw_segments(image, segment[None], frame.intrinsics, axis_colour, 1.3 * width)
        label = f"{' '.join(name.split())} {estimate.status} {estimate.confidence:.2f}".strip()
        _write(image, (4 * width, (3 + 11 * number) * width), label, colour, 9 * width)
    if caption:
        _write(image, (4 * width, image.height - 13 * width), caption, _WHITE, 9 * width)
    return np.array(image)


def with_grid(rgb: np.ndarray) -> Image.Image:
    """The picture under numbered lines at round pixel coordinates, from which a rectangle can be read off."""
    image = Image.fromarray(rgb)
    spacing = next((step for step in (10, 20, 50, 100, 200, 500) if max(image.size) / step <= 16), 1000)
    pen, size = ImageDraw.Draw(image, "RGBA"), max(10, max(image.size) / 55)
    for at in range(spacing, max(image.size), spacing):
        for offset, colour in ((1, (0, 0, 0, 90)), (0, (*_WHITE, 170))):
            pen.line([at + offset, 0, at + offset, image.height], colour)
            pen.line([0, at + offset, image.width, at + offset], colour)
    for at in range(spacing, max(image.size), spacing):
        for place in ((at + 3, 1), (3, at + 1)):
            _write(image, place, str(at), _BOX_COLOURS[0], size)
    return image


def _write(image: Image.Image, place: tuple[float, float], text: str, colour: Colour, size: float) -> None:
    ImageDraw.Draw(image).text(place, text, colour, _font(round(size)), stroke_width=1, stroke_fill=(0, 0, 0))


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
