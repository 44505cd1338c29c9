"""Stereo, time-of-flight and structured-light depth: one chain of flaws, at strengths that differ with the kind."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from geodtm.synthetic.filters import smoothed, voted
from geodtm.synthetic.render import Rendering
from geodtm.synthetic.textures import smooth_noise


@dataclass(frozen=True)
class DepthFlaws:
    """Each is absent at 0. Sizes in the image are in milliradians, and steps in inverse depth are in 1/m."""

    window_mrad: float = 0  # the radius within which surfaces compete for a pixel
    fattening: float = 0  # how far below a half the share is that the nearer one needs
    raggedness: float = 0  # the noise on that share
    edge_holes: float = 0  # the margin under which neither wins
    smoothing_mrad: float = 0
    melting: float = 0  # the largest step that is smoothed over
    flying_share: float = 0  # of pixels at steps, which land between the surfaces
    noise_m: float = 0  # at 1 m, new in each frame
    ripple_m: float = 0  # at 1 m, fixed in the image
    noise_growth: float = 0  # the power of the distance with which both grow
    noise_size_mrad: float = 0
    warp: float = 0  # the error of scale, which varies slowly over the image
    multipath_m: float = 0  # added to the depth of a wholly enclosed point
    penetration_m: float = 0  # the most that light sinks into a material
    baseline_m: float = 0  # to the projector or second camera, which cannot see behind edges
    disparity_step: float = 0
    weakest_return: float = 0  # of reflectance × cosine of incidence ÷ distance²
    glare_holes: float = 0  # the share of mirror-like highlights that give no reading


# The range of each flaw, from which a clip draws its own value.
DEPTH_SENSORS: dict[str, dict[str, tuple[float, float]]] = {
    "stereo": {
        "window_mrad": (6, 13),
        "fattening": (0.05, 0.25),
        "raggedness": (0.08, 0.2),
        "edge_holes": (0, 0.12),
        "smoothing_mrad": (4, 10),
        "melting": (0.07, 0.22),
        "flying_share": (0, 0.1),
        "noise_m": (0.001, 0.004),
        "ripple_m": (0.0015, 0.004),
        "noise_growth": (2, 2),
        "noise_size_mrad": (12, 26),
        "warp": (0, 0.004),
        "baseline_m": (0.015, 0.06),
        "weakest_return": (0, 0.015),
        "glare_holes": (0, 1),
    },
    "time_of_flight": {
        "window_mrad": (2, 5),
        "fattening": (-0.15, 0.1),
        "raggedness": (0.05, 0.2),
        "edge_holes": (0, 0.4),
        "smoothing_mrad": (1, 3.5),
        "melting": (0.02, 0.08),
        "flying_share": (0.1, 0.8),
        "noise_m": (0.0006, 0.0025),
        "ripple_m": (0, 0.001),
        "noise_growth": (1, 1),
        "noise_size_mrad": (3, 8),
        "warp": (0, 0.003),
        "multipath_m": (0.015, 0.06),
        "penetration_m": (0.001, 0.007),
        "baseline_m": (0, 0.035),
        "weakest_return": (0.03, 0.16),
        "glare_holes": (0.3, 1),
    },
    "structured_light": {
        "window_mrad": (4, 8),
        "fattening": (-0.05, 0.2),
        "raggedness": (0.12, 0.25),
        "edge_holes": (0, 0.15),
        "smoothing_mrad": (2, 4),
        "melting": (0.02, 0.05),
        "noise_m": (0.0008, 0.002),
        "ripple_m": (0.0005, 0.002),
        "noise_growth": (2, 2),
        "noise_size_mrad": (4, 9),
        "warp": (0, 0.005),
        "baseline_m": (0.025, 0.075),
        "disparity_step": (0.0014, 0.0029),
        "weakest_return": (0.01, 0.07),
        "glare_holes": (0.3, 1),
    },
}
_SMALLEST_STEP = 0.04  # in inverse depth: 2 cm at 0.7 m
_NOISE_MARGIN = 96  # pixels


class DepthSensor:
    def __init__(self, rng: np.random.Generator, flaws: DepthFlaws, shape: tuple[int, int], focal: float) -> None:
        self._rng, self._flaws, self._shape, self._focal = rng, flaws, shape, focal
        # Noise is costly to draw, so each frame takes it from other places of one larger field.
        rows, columns = shape[0] + _NOISE_MARGIN, shape[1] + _NOISE_MARGIN
        size = max(self._pixels(flaws.noise_size_mrad), 1)
        self._field = smooth_noise(rng, (int(rows / size) + 2, int(columns / size) + 2), (rows, columns))
        self._ripple = np.float32(flaws.ripple_m) * self._noise()[::-1, ::-1]
        self._scale = 1 + np.float32(flaws.warp) * smooth_noise(rng, (3, 3), shape)
        self._penetration = (flaws.penetration_m * rng.random(256) ** 2).astype(np.float32)

    @classmethod
    def of_kind(
        cls, rng: np.random.Generator, kind: str, strength: float, shape: tuple[int, int], focal: float
    ) -> DepthSensor:
        flaws = {name: rng.uniform(*bounds) for name, bounds in DEPTH_SENSORS[kind].items()}
        scaled = {name: value * strength for name, value in flaws.items() if not name.startswith("noise_")}
        return cls(rng, DepthFlaws(**{**flaws, **scaled, "noise_m": flaws["noise_m"] * strength}), shape, focal)

    def measure(self, rendering: Rendering, enclosure: np.ndarray) -> np.ndarray:
        """Depth (H, W), 0 where there is no reading. `enclosure` (H, W) is the ambient occlusion."""
        flaws, noise, depth = self._flaws, self._noise(), np.where(rendering.depth > 0, rendering.depth, np.inf)
        if flaws.multipath_m or flaws.penetration_m:
            sunk = self._penetration.take(rendering.owner, mode="wrap") * rendering.facing
            depth = depth + flaws.multipath_m * enclosure + sunk
        true = 1 / depth
        quorum = 0.5 - flaws.fattening + flaws.raggedness * self._noise()
        nearness, margin = voted(true, self._pixels(flaws.window_mrad), _SMALLEST_STEP + flaws.melting / 2, quorum)
        nearness = smoothed(nearness, self._pixels(flaws.smoothing_mrad), max(flaws.melting, 1e-6))
        missing = margin < flaws.edge_holes
        if flaws.flying_share:
            flying = (margin < 1) & (np.abs(noise) < 1.5 * flaws.flying_share)
            nearness = np.where(flying, smoothed(nearness, self._pixels(1.5)), nearness)
        # A point is shadowed if one to its left lands further right in the projector's image.
        in_projector = np.arange(self._shape[1], dtype=np.float32) + flaws.baseline_m * self._focal * nearness
        missing |= in_projector < np.maximum.accumulate(in_projector, axis=1) - 1
        # Most things are brighter in infrared than to the eye.
        brightness = rendering.colour[..., 1]
        missing |= (0.25 + brightness) * rendering.facing * true**2 < flaws.weakest_return * (1 + 0.25 * noise)
        missing |= (brightness > 1.3) & (noise < 4 * flaws.glare_holes - 2)
        error = (flaws.noise_m * self._noise() + self._ripple) * np.maximum(nearness, 0.1) ** (2 - flaws.noise_growth)
        nearness = nearness * self._scale + error * (1.6 - rendering.facing)  # slanted surfaces are noisier
        if flaws.disparity_step:
            nearness = np.rint(nearness / flaws.disparity_step) * flaws.disparity_step
        return np.divide(1, nearness, out=np.zeros(self._shape, np.float32), where=~missing & (nearness > 0.05))

    def _pixels(self, milliradians: float) -> float:
        return milliradians * self._focal / 1000

    def _noise(self) -> np.ndarray:
        top, left = self._rng.integers(_NOISE_MARGIN, size=2)
        return self._field[top : top + self._shape[0], left : left + self._shape[1]]
