"""Cast shadows, and the darkening where surfaces meet."""

from __future__ import annotations

import numpy as np

from geodtm.geometry.cameras import pinhole
from geodtm.geometry.poses import look_at
from geodtm.jit import inlined, kernel
from geodtm.synthetic.filters import resized, smoothed
from geodtm.synthetic.render import draw_depth
from geodtm.synthetic.scenes import Scene

_MAP_SIDE, _LAMP_DISTANCE, _LIT_WIDTH = 192, 3.0, 0.7  # pixels, metres, metres
_STRIDE = 4  # pixels between the points at which enclosure is measured
_NEIGHBOURHOOD = 0.08  # metres
_SPIRAL = np.linspace(0.1, 1, 14) * np.exp(2.4j * np.arange(14))


def cast_shadows(scene: Scene, index: int, depth: np.ndarray, softness: float) -> np.ndarray:
    """(H, W), 1 where a point of `depth` is hidden from the lamp. `softness` is in pixels."""
    camera, centre = scene.world_from_camera[index], scene.objects[0].world_from_body[index, :3, 3]
    eye = centre + _LAMP_DISTANCE * camera[:3, :3] @ scene.lights[index].direction
    lamp_from_world, focal = np.linalg.inv(look_at(eye, centre)), _MAP_SIDE * _LAMP_DISTANCE / _LIT_WIDTH
    lens = pinhole(focal, focal, _MAP_SIDE / 2, _MAP_SIDE / 2)
    casters = [body for body in scene.objects + scene.props if body.mesh.name not in ("room", "table")]
    posed = [(body.mesh, lamp_from_world @ body.world_from_body[index]) for body in casters]
    nearness = draw_depth(posed, lens, (_MAP_SIDE, _MAP_SIDE), 0)[0]
    to_map = lens @ (lamp_from_world @ camera)[:3]
    to_map[:, :3] = to_map[:, :3] @ np.linalg.inv(scene.intrinsics)
    return resized(smoothed(_shadowed(depth, to_map, nearness), softness / 2), depth.shape)


@kernel
def _shadowed(depth: np.ndarray, to_map: np.ndarray, nearness: np.ndarray) -> np.ndarray:
    """At half the resolution."""
    shadow = np.zeros(((depth.shape[0] + 1) // 2, (depth.shape[1] + 1) // 2), np.float32)
    for v in range(0, depth.shape[0], 2):
        for u in range(0, depth.shape[1], 2):
            x = (to_map[0, 0] * u + to_map[0, 1] * v + to_map[0, 2]) * depth[v, u] + to_map[0, 3]
            y = (to_map[1, 0] * u + to_map[1, 1] * v + to_map[1, 2]) * depth[v, u] + to_map[1, 3]
            z = (to_map[2, 0] * u + to_map[2, 1] * v + to_map[2, 2]) * depth[v, u] + to_map[2, 3]
            if z > 0 and 0 <= x / z < _MAP_SIDE - 1 and 0 <= y / z < _MAP_SIDE - 1:
                # The ramp keeps a slanted surface from shadowing itself.
                behind = z - 1 / max(nearness[int(y / z + 0.5), int(x / z + 0.5)], 1e-6)
                shadow[v // 2, u // 2] = min(max(behind / 0.012 - 0.6, 0), 1)
    return shadow


def enclosure(depth: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Ambient occlusion (H, W): 0 on open surfaces, and about 0.3 in a right-angled corner."""
    spiral = np.stack([_SPIRAL.real, _SPIRAL.imag], axis=1) * _NEIGHBOURHOOD * intrinsics[0, 0]
    return resized(smoothed(_enclosure(depth, np.linalg.inv(intrinsics), spiral), 0.8), depth.shape)


@inlined
def _offset(depth: np.ndarray, rays: np.ndarray, u: int, v: int, du: int, dv: int) -> tuple[float, float, float]:
    """From the point at one pixel to the point at another."""
    column, row = min(max(u + du, 0), depth.shape[1] - 1), min(max(v + dv, 0), depth.shape[0] - 1)
    here, there = depth[v, u], depth[row, column]
    return (
        (rays[0, 0] * column + rays[0, 2]) * there - (rays[0, 0] * u + rays[0, 2]) * here,
        (rays[1, 1] * row + rays[1, 2]) * there - (rays[1, 1] * v + rays[1, 2]) * here,
        there - here,
    )


@kernel
def _enclosure(depth: np.ndarray, rays: np.ndarray, spiral: np.ndarray) -> np.ndarray:
    result = np.zeros((max(depth.shape[0] // _STRIDE, 1), max(depth.shape[1] // _STRIDE, 1)), np.float32)
    for v in range(_STRIDE // 2, depth.shape[0] - 1, _STRIDE):
        for u in range(_STRIDE // 2, depth.shape[1] - 1, _STRIDE):
            ax, ay, az = _offset(depth, rays, u, v, 0, 1)
            bx, by, bz = _offset(depth, rays, u, v, 1, 0)
            if depth[v, u] <= 0 or abs(az) + abs(bz) > 0.02:
                continue
            nx, ny, nz = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
            total, nearness = 0.0, 1 / depth[v, u]
            for tap in range(len(spiral)):
                x, y, z = _offset(depth, rays, u, v, int(spiral[tap, 0] * nearness), int(spiral[tap, 1] * nearness))
                squared = x * x + y * y + z * z + 1e-9
                total += max(nx * x + ny * y + nz * z, 0) / (np.sqrt(squared) * (1 + squared / _NEIGHBOURHOOD**2 / 2))
            result[v // _STRIDE, u // _STRIDE] = total / (len(spiral) * np.sqrt(nx * nx + ny * ny + nz * nz))
    return result
