"""Image filters for the sensor models. Images are float32 (H, W), and borders repeat."""

from __future__ import annotations

import numpy as np
from PIL import Image

from geodtm.jit import kernel

_TAPS_A_SIDE = 4
# A centre, and two rings of six.
_DISC = np.append(0, np.tile([1, 0.5], 6) * np.exp(1j * np.arange(12) * np.pi / 6))


def resized(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.asarray(Image.fromarray(image).resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def smoothed(image: np.ndarray, sigma: float, tolerance: float = np.inf) -> np.ndarray:
    """A Gaussian blur, along each axis in turn, that leaves out values over `tolerance` from the pixel's own."""
    if sigma < 0.25:
        return image
    reach = np.ceil(2 * sigma)
    offsets = np.unique(np.linspace(-reach, reach, 2 * _TAPS_A_SIDE + 1).round()).astype(np.int64)
    weights = np.exp(-0.5 * (offsets / sigma) ** 2).astype(np.float32)
    return _smooth(np.ascontiguousarray(image, np.float32), offsets, weights, np.float32(tolerance**-2))


@kernel
def _smooth(image: np.ndarray, offsets: np.ndarray, weights: np.ndarray, strictness: np.float32) -> np.ndarray:
    height, width = image.shape
    reach, one, zero = offsets[-1], np.float32(1), np.float32(0)
    result, padded = np.empty_like(image), np.empty(width + 2 * reach, np.float32)
    total, norm = np.empty(width, np.float32), np.empty(width, np.float32)
    for v in range(height):
        for across in range(2):
            own = result[v] if across else image[v]
            total[:], norm[:] = 0, 0
            for tap in range(len(offsets)):
                if across:
                    other = padded[reach + offsets[tap] : reach + offsets[tap] + width]
                else:
                    other = image[min(max(v + offsets[tap], 0), height - 1)]
                for u in range(width):
                    step = other[u] - own[u]
                    weight = weights[tap] * max(one - strictness * step * step, zero)
                    total[u] += weight * step
                    norm[u] += weight
            for u in range(width):
                result[v, u] = padded[reach + u] = own[u] + total[u] / norm[u]
            padded[:reach], padded[reach + width :] = result[v, 0], result[v, width - 1]
    return result


def voted(nearness: np.ndarray, radius: float, jump: float, quorum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Decide each pixel at a step of over `jump` as a matching window does.

    The nearer surface wins if it fills `quorum` (H, W) of the disc. That rounds corners and drops thin parts, and a
    quorum under a half fattens what is in front. Also returns each vote's margin, which is 1 away from steps.
    """
    taps = np.round(radius * np.stack([_DISC.real, _DISC.imag], axis=1)).astype(np.int64)
    return _vote(nearness, np.pad(nearness, taps.max(), "edge"), taps + taps.max(), jump, quorum)


@kernel
def _vote(
    nearness: np.ndarray, padded: np.ndarray, taps: np.ndarray, jump: float, quorum: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    height, width = nearness.shape
    result, margin = nearness.copy(), np.ones_like(nearness)
    for v in range(height):
        low, high = nearness[v].copy(), nearness[v].copy()
        for du, dv in taps:
            row = padded[v + dv, du : du + width]
            for u in range(width):
                low[u], high[u] = min(low[u], row[u]), max(high[u], row[u])
        for u in range(width):
            if high[u] - low[u] <= jump:
                continue
            middle, count, near, far = (low[u] + high[u]) / 2, 0, 0.0, 0.0
            for tap in range(len(taps)):
                value = padded[v + taps[tap, 1], u + taps[tap, 0]]
                count += value > middle
                near += value * (value > middle)
                far += value * (value <= middle)
            lead = count / len(taps) - quorum[v, u]
            margin[v, u] = abs(lead)
            if (lead > 0) != (nearness[v, u] > middle):
                result[v, u] = near / count if lead > 0 else far / (len(taps) - count)
    return result, margin
