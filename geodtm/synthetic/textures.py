"""Procedural textures: float (H, W, 3) from 0 to 1."""

from __future__ import annotations

import colorsys

import numpy as np
from PIL import Image, ImageDraw

SIDE = 128
WHITE = np.ones((1, 1, 3))


def random_colour(rng: np.random.Generator) -> np.ndarray:
    """Mostly muted, as real things are, with a good share of white, grey and black."""
    saturation = rng.uniform(0, 0.12) if rng.random() < 0.35 else rng.uniform(0.15, 0.95)
    return np.array(colorsys.hsv_to_rgb(rng.random(), saturation, rng.uniform(0.01, 1) ** 0.55))


def smooth_noise(rng: np.random.Generator, cells: tuple[int, int], shape: tuple[int, int] = (SIDE, SIDE)) -> np.ndarray:
    """Noise of about unit variance with `cells` bumps down and across."""
    coarse = Image.fromarray(rng.standard_normal(cells, np.float32))
    return np.asarray(coarse.resize(shape[::-1], Image.Resampling.BICUBIC)) * 1.15


def plain(rng: np.random.Generator) -> np.ndarray:
    return random_colour(rng) * (1 + rng.uniform(0, 0.03) * smooth_noise(rng, (8, 8)))[..., None]


def mottled(rng: np.random.Generator) -> np.ndarray:
    """Marble, camouflage, or wood where the noise is stretched."""
    down, across = int(rng.integers(2, 9)), rng.choice([3, 6, 24])
    noise = sum(smooth_noise(rng, (down * octave, across * octave)) / octave for octave in (1, 2, 4))
    share = (1 + np.tanh(noise * rng.uniform(0.3, 4)))[..., None] / 2
    first = random_colour(rng)
    second = random_colour(rng) if rng.random() < 0.5 else first * rng.uniform(0.5, 0.9)
    return first * share + second * (1 - share)


def tiled(rng: np.random.Generator) -> np.ndarray:
    """Stripes, checks or dots."""
    v, u = np.mgrid[:SIDE, :SIDE] * (2 * np.pi / SIDE)
    down, across = np.sin(rng.integers(2, 10) * v), np.sin(rng.integers(2, 10) * u)
    pattern = (down, across, down * across, down + across - 0.8)[rng.integers(4)]
    return np.where(pattern[..., None] > rng.uniform(-0.3, 0.5), random_colour(rng), random_colour(rng))


def printed(rng: np.random.Generator) -> np.ndarray:
    """Packaging: panels, logos and rows of lettering in a few inks."""
    inks = [tuple(int(value) for value in 255 * random_colour(rng)) for _ in range(rng.integers(3, 7))]
    image = Image.new("RGB", (SIDE, SIDE), inks[0])
    pen = ImageDraw.Draw(image)
    for extent in np.sort(rng.uniform(0.15, 0.85, rng.integers(4, 40)) ** 2)[::-1] * SIDE:
        corner, ink = rng.uniform(-8, SIDE, 2), inks[rng.integers(len(inks))]
        box = (*corner, *(corner + extent * rng.uniform(0.3, 1, 2)))
        kind = rng.integers(4)
        if kind < 2:
            (pen.rectangle, pen.ellipse)[kind](box, fill=ink)
        elif kind == 2:
            pen.polygon((corner + extent * rng.random((4, 2))).ravel().tolist(), fill=ink)
        else:
            height = rng.uniform(2, 9)
            for left in np.arange(corner[0], corner[0] + 2 * extent, height):
                stroke = [left, corner[1]] + rng.random((4, 2)) * [0.7 * height, 1.4 * height]
                pen.line(stroke.ravel().tolist(), fill=ink, width=1 + int(height / 4))
    return np.asarray(image) / 255


def random_texture(rng: np.random.Generator, plain_share: float) -> np.ndarray:
    kind = (
        plain if rng.random() < plain_share else (printed, printed, printed, mottled, mottled, tiled)[rng.integers(6)]
    )
    return kind(rng).clip(0, 1)
