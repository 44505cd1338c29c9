"""Boxes and axes drawn over a frame."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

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
_SUBPIXEL_BITS = 4
_AXES = np.array([point for axis in np.eye(3) for point in (0 * axis, axis)])


def draw(frame: Frame, estimates: Iterable[Estimate] | Mapping[str, Estimate], caption: str = "") -> np.ndarray:
    """A copy of the frame's picture, uint8 (H, W, 3), with each estimate's box, axes, status and confidence.

    The x, y and z axes are red, green and blue. A lost object's box is red, and one that was never found has none.
    Estimates by name, as a `Scene` gives them, are labelled with it. The `caption` goes in the bottom left corner.
    """
    image = frame.rgb.copy()
    width = max(1.5, max(image.shape) / 360)
    named = estimates.items() if isinstance(estimates, Mapping) else (("", estimate) for estimate in estimates)
    for number, (name, estimate) in enumerate(named):
        colour = _BOX_COLOURS[number % len(_BOX_COLOURS)] if estimate.status == "tracked" else _LOST_COLOUR
        if estimate.placed:
            edges = transform(estimate.camera_from_box, corners(estimate.size))[EDGES]
            axes = transform(estimate.pose, 0.4 * estimate.size.max() * _AXES)
            _draw_segments(image, edges, frame.intrinsics, [colour] * len(edges), width)
            _draw_segments(image, axes.reshape(3, 2, 3), frame.intrinsics, _AXIS_COLOURS, 1.3 * width)
        state = f"{estimate.status} {estimate.confidence:.2f}" if estimate.placed else "not found yet"
        _write(image, (4 * width, (3 + 11 * number) * width), " ".join([*name.split(), state]), colour, 9 * width)
    if caption:
        _write(image, (4 * width, len(image) - 13 * width), caption, _WHITE, 9 * width)
    return image


def with_grid(rgb: np.ndarray) -> Image.Image:
    """The picture under numbered lines at round pixel coordinates, from which a rectangle can be read off."""
    image = Image.fromarray(rgb)
    spacing = next((step for step in (10, 20, 50, 100, 200, 500) if max(image.size) / step <= 16), 1000)
    pen, size = ImageDraw.Draw(image, "RGBA"), max(10, max(image.size) / 55)
    for at in range(spacing, max(image.size), spacing):
        for offset, colour in ((1, (0, 0, 0, 90)), (0, (*_WHITE, 170))):
            pen.line([at + offset, 0, at + offset, image.height], colour)
            pen.line([0, at + offset, image.width, at + offset], colour)
    pixels = np.array(image)
    for at in range(spacing, max(image.size), spacing):
        for place in ((at + 3, 1), (3, at + 1)):
            _write(pixels, place, str(at), _BOX_COLOURS[0], size)
    return Image.fromarray(pixels)


def _write(image: np.ndarray, place: tuple[float, float], text: str, colour: Colour, size: float) -> None:
    """Setting type is slow, and from frame to frame only digits change. So text is joined from kept pieces."""
    line = np.hstack([_typeset(piece, colour, round(size)) for piece in re.findall(r"\d|\D+", text)])
    under = image[max(round(place[1]), 0) :, round(place[0]) :][: line.shape[0], : line.shape[1]]
    line = line[: under.shape[0], : under.shape[1]]
    under[:] = under * line[..., 3:] + line[..., :3]


@lru_cache(maxsize=1024)
def _typeset(text: str, colour: Colour, size: int) -> np.ndarray:
    """(h, w, 4): outlined text on black, and the share of the background that shows through."""
    font, text = ImageFont.load_default(size), " ".join(text.splitlines())
    image = Image.new("RGBA", (round(font.getlength(text)) + 1, round(1.4 * size)))
    ImageDraw.Draw(image).text((0.5, 0), text, colour, font, stroke_width=1, stroke_fill=(0, 0, 0))
    pixels = np.array(image, np.float32)
    opacity = pixels[..., 3:] / 255
    return np.dstack([pixels[..., :3] * opacity, 1 - opacity])


def _draw_segments(
    image: np.ndarray, segments: np.ndarray, intrinsics: np.ndarray, colours: Sequence[Colour], width: float
) -> None:
    """Smooth lines for camera-space segments (n, 2, 3), cut off where they pass behind the camera."""
    import cv2  # It changes the environment.

    shown = np.flatnonzero(segments[..., 2].max(axis=1) > _NEAR)
    segments = segments[shown]
    ends, others = segments[..., 2:], segments[:, ::-1, 2:]
    behind = np.divide(_NEAR - ends, others - ends, out=np.zeros_like(ends), where=ends < _NEAR)
    pixels = project(segments + behind * (segments[:, ::-1] - segments), intrinsics).clip(-3e4, 3e4)
    for at, (start, end) in zip(shown.tolist(), np.rint(pixels * 2**_SUBPIXEL_BITS).astype(int).tolist()):
        # Smoothing adds to the width.
        cv2.line(image, start, end, colours[at], round(width - 0.5), cv2.LINE_AA, _SUBPIXEL_BITS)
