"""Telling the object from its surroundings by colour, under changing exposure and white balance."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.vectors import Vector, add, dot, load, store
from geodtm.jit import kernel, lean

BINS = (8, 24, 24)  # brightness, and two of chromaticity; shading and highlights mostly change the first
_BIN_COUNT = int(np.prod(BINS))
_EXPOSURE_SAMPLES = 24  # along each side of the image
_USABLE_LEVELS = (12, 250)  # outside these, a channel is noise or clipped


class Exposure:
    """Follows the camera's gain in each channel. 8-bit colours times `gains` are as in the first frame."""

    def __init__(self, rgb: np.ndarray) -> None:
        self.gains, self._samples = np.full(3, 1 / 255), _sampled(rgb)

    def follow(self, rgb: np.ndarray) -> None:
        previous, self._samples = self._samples, _sampled(rgb)
        self.gains = (self.gains * _median_ratios(previous, self._samples)).clip(1 / 255 / 30, 30 / 255)


@kernel
def _sampled(rgb: np.ndarray) -> np.ndarray:
    samples = np.zeros((3, _EXPOSURE_SAMPLES**2))
    for at in range(_EXPOSURE_SAMPLES**2):
        row, column = divmod(at, _EXPOSURE_SAMPLES)
        for tap in range(4):
            v = int((row + 0.25 + 0.5 * (tap // 2)) * rgb.shape[0] / _EXPOSURE_SAMPLES)
            u = int((column + 0.25 + 0.5 * (tap % 2)) * rgb.shape[1] / _EXPOSURE_SAMPLES)
            for channel in range(3):
                samples[channel, at] += rgb[v, u, channel] / 4
    return samples


def _median_ratios(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Whatever moves makes as many places darker as brighter, so the median ratio is the camera's doing."""
    usable = (np.minimum(before, after) > _USABLE_LEVELS[0]) & (np.maximum(before, after) < _USABLE_LEVELS[1])
    ratios, counts = np.divide(before, after, out=np.full_like(before, np.inf), where=usable), usable.sum(axis=1)
    ratios.sort()
    return np.where(counts > before.shape[1] // 8, ratios[(0, 1, 2), counts // 2], 1)


@lean
def corrected(colour: np.ndarray, gains: np.ndarray) -> Vector:
    return colour[0] * gains[0], colour[1] * gains[1], colour[2] * gains[2]


@lean
def bin_of(colour: Vector) -> int:
    brightness = (colour[0] + colour[1] + colour[2]) / 3
    # The offset keeps the noise of dark pixels from passing for hue.
    spread = 0.7 * BINS[1] / (brightness + 0.12)
    level = min(int(BINS[0] * 0.85 * np.sqrt(brightness)), BINS[0] - 1)
    red = min(max(int(BINS[1] / 2 + (colour[0] - brightness) * spread), 0), BINS[1] - 1)
    blue = min(max(int(BINS[2] / 2 + (colour[2] - brightness) * spread), 0), BINS[2] - 1)
    return (level * BINS[1] + red) * BINS[2] + blue


@lean
def colour_difference(stored: Vector, seen: Vector) -> float:
    """From 0 to 1: how unlike two colours are, once shading has explained what it can."""
    shading = min(max((dot(seen, stored) + 0.01) / (dot(stored, stored) + 0.01), 0.65), 1.5)
    gap = add(seen, stored, -shading)
    return dot(gap, gap) / (dot(gap, gap) + 0.006 + 0.03 * dot(seen, seen))


class ColourStatistics:
    """Histograms of the object's colours and of those round it, which fade as new frames are learnt.

    Attributes:
        against_all: for each bin, the log odds of the object against everything in the picture round it.
        against_near: the same against what is close to it in space, such as a hand or the table.
        not_near: for each bin, near 0 if it is clearly a colour of what is close to the object, and otherwise near 1.
        occluding: for each bin, whether it is commoner on what covers the object than in the surroundings at large.
    """

    def __init__(self) -> None:
        self.histograms = np.zeros(
            (4, _BIN_COUNT), np.float32
        )  # the object, all surroundings, near ones, and occluders
        self.against_all, self.against_near = np.zeros((2, _BIN_COUNT), np.float32)
        self.not_near, self.occluding = np.ones(_BIN_COUNT, np.float32), np.zeros(_BIN_COUNT, bool)

    def learn(self, bins: np.ndarray, weights: np.ndarray, rates: tuple[float, float]) -> None:
        """`weights` (4, H, W) are each cell's in each histogram. `rates` are the object's and the others'."""
        _learn(self.histograms, bins.ravel(), weights.reshape(4, -1), np.array([rates[0], *[rates[1]] * 3]))
        # A colour that neither has shown is more often the background's, but says nothing about what is near.
        own, floor = self.histograms[0], np.float32(2e-4)
        self.against_all = np.log((own + floor) / (self.histograms[1] + 2 * floor))
        self.occluding = self.histograms[3] > 1.5 * self.histograms[1] + floor
        odds = (own + floor) / (self.histograms[2] + floor)
        self.against_near, self.not_near = np.log(odds), odds / (odds + np.float32(0.08))


@kernel
def bins_of(colours: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Multiply colours (H, W, 3) by `gains` in place, and return their bins."""
    bins = np.empty(colours.shape[:2], np.int32)
    for row in range(len(bins)):
        for column in range(colours.shape[1]):
            store(colours[row, column], corrected(colours[row, column], gains))
            bins[row, column] = bin_of(load(colours[row, column]))
    return bins


@kernel
def _learn(histograms: np.ndarray, bins: np.ndarray, weights: np.ndarray, rates: np.ndarray) -> None:
    margin = BINS[1] * BINS[2]
    for kind in range(len(histograms)):
        counts, total = np.zeros(_BIN_COUNT + 2 * margin, np.float32), 0.0
        for at in range(len(bins)):
            counts[margin + bins[at]] += weights[kind, at]
            total += weights[kind, at]
        for step, share in ((1, 0.2), (BINS[2], 0.2), (margin, 0.27)):
            before, after, middle = counts[margin - step :].copy(), counts[margin + step :].copy(), counts[margin:]
            for at in range(_BIN_COUNT):
                middle[at] += np.float32(share) * (before[at] + after[at] - 2 * middle[at])
        keep, take, middle = (
            np.float32(1 - rates[kind]),
            np.float32(rates[kind] / (total + (100 if kind == 3 else 30))),
            counts[margin:],
        )
        for at in range(_BIN_COUNT):
            # The offset keeps faded bins from becoming denormal numbers, which are slow.
            histograms[kind, at] = keep * histograms[kind, at] + take * middle[at] + np.float32(1e-12)
