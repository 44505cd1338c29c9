"""An RGB-D camera whose two sensors disagree as real ones do. Poses and masks are those of the depth image."""

from __future__ import annotations

from io import BytesIO

import numpy as np
from PIL import Image

from geodtm.jit import kernel
from geodtm.synthetic.actions import ease
from geodtm.synthetic.depth_sensors import DepthSensor
from geodtm.synthetic.filters import smoothed
from geodtm.synthetic.render import Rendering
from geodtm.synthetic.scenes import Scene, wander
from geodtm.synthetic.shadows import cast_shadows, enclosure

_GRAIN_MARGIN = 32  # pixels
_EXPOSURE_CHANGES = 1 / 100  # a frame


class Camera:
    """Its flaws are drawn once. `noise`, `blur` and `light_change` scale them; at 0 they are absent.

    Without `pans_blur`, the camera's own motion blurs nothing, as when it stands for a window of a larger image.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        scene: Scene,
        shape: tuple[int, int],
        depth_sensor: str,
        noise: float,
        blur: float,
        light_change: float,
        pans_blur: bool = True,
    ) -> None:
        self._rng, self._scene, self._shape = rng, scene, shape
        focal = float(scene.intrinsics[0, 0])
        self._depth_sensor = DepthSensor.of_kind(rng, depth_sensor, noise, shape, focal)
        self._velocities = _image_velocities(scene, pans_blur)
        self._lag, self._shutter = noise * rng.normal(0, 0.2), blur * rng.uniform(0.15, 0.9)  # frames
        self._misregistration = np.round(noise * rng.normal(0, 0.0018, 2) * focal).astype(np.int64)
        self._softness = blur * rng.uniform(0.5, 1)
        self._shadow, self._shadow_softness = rng.uniform(0.05, 0.5), rng.uniform(0.003, 0.02) * focal
        self._contact_darkening = rng.uniform(0.4, 1.3)
        self._gains = _gains(rng, len(scene.lights), light_change)
        self._tones = np.linspace(0, 1, 1024, dtype=np.float32) ** np.float32(rng.uniform(0.8, 1.2)) * 255
        grain = rng.standard_normal((3, shape[0] + _GRAIN_MARGIN, shape[1] + _GRAIN_MARGIN), np.float32)
        self._grain = (grain + grain[0]) * np.float32(noise * rng.uniform(0.5, 3.5))
        self._jpeg_quality = int(rng.integers(45, 85)) if rng.random() < 0.3 * noise else None

    def capture(self, rendering: Rendering, index: int) -> tuple[np.ndarray, np.ndarray]:
        """uint8 colour and float32 depth."""
        enclosed = enclosure(rendering.depth, self._scene.intrinsics)
        shadow = cast_shadows(self._scene, index, rendering.depth, self._shadow_softness)
        shade = (1 - self._shadow * shadow) * np.maximum(1 - self._contact_darkening * enclosed, 0.3)
        opens, closes = self._lag - self._shutter / 2, self._lag + self._shutter / 2
        flow = _flow(rendering.depth, rendering.owner, self._velocities[index], min(opens, 0), max(closes, 0))
        planes = _expose(rendering.colour, shade, flow, opens, closes, self._misregistration)
        if index == 0:
            # Automatic exposure takes the picture part of the way to a middle grey.
            self._gains *= np.clip(0.45 / (planes.mean() + 0.01), 0.5, 5) ** 0.7
        top, left = self._rng.integers(_GRAIN_MARGIN, size=2)
        rgb = np.empty((*self._shape, 3), np.uint8)
        for k, plane in enumerate(planes):
            _develop(
                smoothed(plane, self._softness), self._gains[index, k], self._tones, self._grain[k, top:, left:], rgb, k
            )
        if self._jpeg_quality:
            Image.fromarray(rgb).save(stream := BytesIO(), "JPEG", quality=self._jpeg_quality)
            rgb = np.array(Image.open(stream))
        return rgb, self._depth_sensor.measure(rendering, enclosed)


def _gains(rng: np.random.Generator, frames: int, change: float) -> np.ndarray:
    """(T, 3): exposure and white balance, which drift, and now and then settle on new values within a few frames."""
    spread = np.array([0.3, 0.07, 0.07])
    levels = spread * (0.6 * rng.normal(size=3) + change * wander(rng, frames, rng.uniform(0, 0.02), 0.5))
    for start in np.flatnonzero(rng.random(frames) < _EXPOSURE_CHANGES):
        ramp = ease((np.arange(frames) - start) / rng.uniform(1, 12))[:, None]
        levels += change * ramp * (spread * rng.uniform(-1.5, 1.5, 3) - levels[start])
    return np.exp(levels @ [[1, 1, 1], [1, 0, -1], [-0.3, 0.6, -0.3]])


def _image_velocities(scene: Scene, with_camera: bool) -> np.ndarray:
    """(T, bodies, 3, 4): matrices that give the change a frame in a point's (u·z, v·z, z), from (u·z, v·z, z, 1)."""
    lens = np.eye(4)
    lens[:3, :3] = scene.intrinsics
    view = (lens @ np.linalg.inv(scene.world_from_camera))[:, None]
    paths = np.stack([body.world_from_body for body in scene.objects + scene.props], axis=1)
    if len(paths) == 1:
        return np.zeros((*paths.shape[:2], 3, 4))
    change = np.gradient(view @ paths, axis=0) if with_camera else view @ np.gradient(paths, axis=0)
    return np.ascontiguousarray((change @ np.linalg.inv(view @ paths))[..., :3, :])


@kernel
def _flow(depth: np.ndarray, owner: np.ndarray, velocities: np.ndarray, first: float, last: float) -> np.ndarray:
    """Pixels a frame (H, W, 2). A body's flow also covers what its edge sweeps over between the two times."""
    height, width = depth.shape
    own = np.zeros((height, width, 2), np.float32)
    moves = np.array([velocity.any() for velocity in velocities])
    for v in range(height):
        for u in range(width):
            if owner[v, u] >= 0 and moves[owner[v, u]]:
                m, body, nearness = velocities, owner[v, u], 1 / depth[v, u]
                along = m[body, 2, 0] * u + m[body, 2, 1] * v + m[body, 2, 2] + m[body, 2, 3] * nearness
                for k, at in enumerate((u, v)):
                    change = m[body, k, 0] * u + m[body, k, 1] * v + m[body, k, 2] + m[body, k, 3] * nearness
                    own[v, u, k] = change - at * along
    flow = own.copy()
    for v in range(1, height - 1):
        for u in range(1, width - 1):
            body, du, dv = owner[v, u], own[v, u, 0], own[v, u, 1]
            if (du == 0 and dv == 0) or body == owner[v, u - 1] == owner[v, u + 1] == owner[v - 1, u] == owner[
                v + 1, u
            ]:
                continue
            steps = min(int(1.5 * np.hypot(du, dv) * (last - first)) + 1, 100)
            for step in range(steps + 1):
                time = first + (last - first) * step / steps
                row, column = round(v + time * dv), round(u + time * du)
                if not (0 <= row < height and 0 <= column < width and depth[row, column] > depth[v, u]):
                    continue
                if flow[row, column, 0] ** 2 + flow[row, column, 1] ** 2 < du**2 + dv**2:
                    flow[row, column, 0], flow[row, column, 1] = du, dv
    return flow


@kernel
def _expose(
    colour: np.ndarray, shade: np.ndarray, flow: np.ndarray, opens: float, closes: float, shift: np.ndarray
) -> np.ndarray:
    """The mean picture (3, H, W) while the shutter is open, moved by `shift`."""
    height, width = shade.shape
    planes = np.empty((3, height, width), np.float32)
    for v in range(height):
        for u in range(width):
            y, x = min(max(v - shift[1], 0), height - 1), min(max(u - shift[0], 0), width - 1)
            du, dv = flow[y, x, 0], flow[y, x, 1]
            taps = min(int((abs(du) + abs(dv)) * (closes - opens) + 1.5), 10)
            red = green = blue = np.float32(0)
            for tap in range(taps):
                row, column = y, x
                if du != 0 or dv != 0:
                    time = opens + (closes - opens) * (tap + 0.5) / taps
                    row = min(max(int(y - time * dv + 0.5), 0), height - 1)
                    column = min(max(int(x - time * du + 0.5), 0), width - 1)
                red += colour[row, column, 0] * shade[row, column]
                green += colour[row, column, 1] * shade[row, column]
                blue += colour[row, column, 2] * shade[row, column]
            share = np.float32(1) / np.float32(taps)
            planes[0, v, u], planes[1, v, u], planes[2, v, u] = red * share, green * share, blue * share
    return planes


@kernel
def _develop(plane: np.ndarray, gain: float, tones: np.ndarray, grain: np.ndarray, rgb: np.ndarray, k: int) -> None:
    top = len(tones) - 1
    for v in range(plane.shape[0]):
        for u in range(plane.shape[1]):
            rgb[v, u, k] = min(max(tones[min(max(int(plane[v, u] * gain * top), 0), top)] + grain[v, u], 0), 255)
