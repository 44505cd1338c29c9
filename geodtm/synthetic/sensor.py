"""A mildly flawed structured-light camera. `camera.py` has a harsher one."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.cameras import project
from geodtm.jit import kernel
from geodtm.synthetic.render import Rendering
from geodtm.synthetic.scenes import Scene
from geodtm.synthetic.textures import smooth_noise

_BASELINE = 0.075


class Sensor:
    """One camera, whose flaws are drawn once. `noise` and `blur` scale them; at 0 they are absent."""

    def __init__(
        self, rng: np.random.Generator, scene: Scene, shape: tuple[int, int], noise: float, blur: float
    ) -> None:
        focal = scene.intrinsics[0, 0]
        self.rng, self.shape, self.focal = rng, shape, focal
        subject = np.linalg.inv(scene.world_from_camera) @ scene.objects[0].world_from_body
        centres = project(subject[:, :3, 3], scene.intrinsics)
        # The whole picture is taken to move as the subject does, in pixels a frame.
        self.flows = np.diff(centres, axis=0, prepend=centres[:1])
        self.depth_noise = noise * rng.uniform(0.3, 1.5)
        self.disparity_step = noise * rng.choice([0, 1 / 348, 1 / 700])
        self.grazing = min(noise, 1) * rng.uniform(0.05, 0.3)
        self.edge_jitter = noise * rng.uniform(0, 0.9) * focal / 525
        self.baseline = min(noise, 1) * _BASELINE * rng.uniform(0, 0.6)
        self.hole_level = rng.uniform(2, 4) / max(noise, 1e-9)
        self.grain = noise * rng.uniform(0.002, 0.02)
        self.misregistration = noise * rng.normal(0, 1.2, 2) * focal / 525
        self.lag = noise * rng.uniform(-0.2, 0.2) * (rng.random() < 0.5)
        self.shutter = blur * rng.uniform(0, 0.6)
        self.softness = blur * rng.uniform(0.3, 0.8)
        # Fine noise is costly to draw, so each frame takes it from other places of one larger field.
        large = (shape[0] + 64, shape[1] + 64)
        self.field = smooth_noise(rng, (large[0] // 2, large[1] // 2), large)

    def capture(self, rendering: Rendering, index: int) -> tuple[np.ndarray, np.ndarray]:
        flow = self.flows[index]
        shift_u, shift_v, fine, grain = (self._fine_noise() for _ in range(4))
        coarse = smooth_noise(self.rng, (self.shape[0] // 14 + 2, self.shape[1] // 14 + 2), self.shape)
        flaws = self.depth_noise, self.disparity_step, self.grazing, self.edge_jitter, self.hole_level
        depth = _measure(
            rendering.depth, rendering.facing, shift_u, shift_v, fine, coarse, self.focal * self.baseline, *flaws
        )
        smear = np.linspace(-0.5, 0.5, 8)[:, None] * self.shutter * flow
        disc = self.softness * np.array([[1, 0], [-1, 0], [0, 1], [0, -1], [0, 0], [0, 0], [0, 0], [0, 0]]) * 1.3
        taps = np.round(smear + disc + self.misregistration + self.lag * flow).astype(np.int64)
        return _expose(rendering.colour, taps, grain, self.grain), depth

    def _fine_noise(self) -> np.ndarray:
        top, left = self.rng.integers(64, size=2)
        return self.field[top : top + self.shape[0], left : left + self.shape[1]]


@kernel
def _measure(
    depth: np.ndarray,
    facing: np.ndarray,
    shift_u: np.ndarray,
    shift_v: np.ndarray,
    fine: np.ndarray,
    coarse: np.ndarray,
    parallax: float,
    noise: float,
    disparity_step: float,
    grazing: float,
    edge_jitter: float,
    hole_level: float,
) -> np.ndarray:
    """Ragged edges, noise that grows with distance, disparity steps, projector shadows and holes."""
    height, width = depth.shape
    measured = np.zeros((height, width), np.float32)
    for v in range(height):
        lit_up_to = -np.inf
        for u in range(width):
            row = min(max(int(v + edge_jitter * shift_v[v, u] + 0.5), 0), height - 1)
            column = min(max(int(u + edge_jitter * shift_u[v, u] + 0.5), 0), width - 1)
            z = depth[row, column]
            if z <= 0:
                continue
            in_projector = u + parallax / z
            shadowed = in_projector < lit_up_to - 1
            lit_up_to = max(lit_up_to, in_projector)
            if shadowed or facing[row, column] < grazing * (1 + 0.3 * fine[v, u]) or coarse[v, u] > hole_level:
                continue
            z += noise * (0.0012 + 0.0019 * (z - 0.4) ** 2) * (0.8 * fine[v, u] + 0.6 * coarse[v, width - 1 - u])
            measured[v, u] = 1 / (np.rint(1 / (z * disparity_step)) * disparity_step) if disparity_step > 0 else z
    return measured


@kernel
def _expose(colour: np.ndarray, taps: np.ndarray, grain: np.ndarray, grain_level: float) -> np.ndarray:
    """The mean of the picture shifted by each of `taps` (n, 2), with grain."""
    height, width = colour.shape[:2]
    exposed = np.empty((height, width, 3), np.uint8)
    for v in range(height):
        for u in range(width):
            red = green = blue = grain_level * grain[v, u] * len(taps)
            for tap in range(len(taps)):
                row, column = min(max(v + taps[tap, 1], 0), height - 1), min(max(u + taps[tap, 0], 0), width - 1)
                red += colour[row, column, 0]
                green += colour[row, column, 1]
                blue += colour[row, column, 2]
            for k, total in enumerate((red, green, blue)):
                exposed[v, u, k] = min(max(total * 255 / len(taps) + 0.5, 0), 255)
    return exposed
