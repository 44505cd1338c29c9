"""Real cameras: from distorted images of two sensors to colour and depth in one pinhole camera."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from geodtm.errors import InputError
from geodtm.geometry.cameras import as_intrinsics, pinhole
from geodtm.jit import inlined, kernel

Shape = tuple[int, ...]

_FISHEYE_MODELS = ("equidistant", "fisheye", "kannala")
_BROWN_MODELS = ("plumb", "rational", "brown", "radtan", "radial", "opencv", "pinhole", "none")
_NEGLIGIBLE_PIXELS = 0.1  # Resampling for a smaller shift would only blur.
_OVERLAP_PIXELS = 0.1  # of neighbouring footprints, so that a slanted surface has no cracks
_WIDEST_ANGLE = np.radians(85)


@dataclass(frozen=True)
class Lens:
    """`distortion` is OpenCV's: (k1, k2, p1, p2, k3, k4, k5, k6), or for a fisheye (k1, k2, k3, k4)."""

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = (0.0,) * 8
    fisheye: bool = False

    @classmethod
    def of(cls, name: str, matrix: np.ndarray, distortion: Iterable[float] = (), model: str = "") -> Lens:
        """From a calibration, with its model named as by ROS, OpenCV or RealSense."""
        (fx, _, cx), (_, fy, cy), _ = as_intrinsics(name, matrix).tolist()
        values = [*map(float, distortion), *[0.0] * 8]
        fisheye = any(word in model.lower() for word in _FISHEYE_MODELS)
        is_known = fisheye or not model or any(word in model.lower() for word in _BROWN_MODELS)
        if not np.isfinite(values).all() or any(values[0 if not is_known else 4 if fisheye else 8 :]):
            raise InputError(
                f"{name} has the lens model '{model}' with the coefficients {values[:-8]}. geodtm corrects plumb_bob "
                "and rational_polynomial with up to 8 coefficients, and equidistant with 4."
            )
        return cls(fx, fy, cx, cy, tuple(values[:8]), fisheye)

    @property
    def matrix(self) -> np.ndarray:
        return pinhole(self.fx, self.fy, self.cx, self.cy)

    def scaled(self, across: float, down: float) -> Lens:
        cx, cy = (self.cx + 0.5) * across - 0.5, (self.cy + 0.5) * down - 0.5
        return replace(self, fx=self.fx * across, fy=self.fy * down, cx=cx, cy=cy)

    def is_like(self, other: Lens) -> bool:
        """Drivers differ by half a pixel in how they scale a calibration."""
        same_camera = np.allclose(astuple(self)[:4], astuple(other)[:4], rtol=0, atol=0.51)
        return same_camera and self.fisheye == other.fisheye and np.allclose(self.distortion, other.distortion)

    def distorted(self, points: np.ndarray) -> np.ndarray:
        """Where the lens moves points of the plane z = 1. They are complex numbers, x + iy."""
        return points * self._radial_factor(np.abs(points)) + self._tangential_shift(points)

    def undistorted(self, points: np.ndarray) -> np.ndarray:
        """The inverse, or NaN where it has none. OpenCV's iteration diverges in the corners of wide lenses."""
        radii = np.tan(np.linspace(0, _WIDEST_ANGLE, 4000))
        moved = radii * self._radial_factor(radii)
        rising = 1 + np.argmin(np.append(np.diff(moved) > 0, False))
        found = np.zeros_like(points)
        for _ in range(4 if any(self.distortion[2:4]) and not self.fisheye else 1):
            radial = points - self._tangential_shift(found)
            length = np.maximum(np.abs(radial), 1e-12)
            found = radial * (np.interp(length, moved[:rising], radii[:rising], right=np.nan) / length)
        return found

    def _radial_factor(self, radii: np.ndarray) -> np.ndarray:
        if self.fisheye:
            angles = np.arctan(radii := np.maximum(radii, 1e-12))
            return angles / radii * np.polyval([*self.distortion[3::-1], 1], angles**2)
        k1, k2, _, _, k3, k4, k5, k6 = self.distortion
        return np.polyval([k3, k2, k1, 1], radii**2) / np.polyval([k6, k5, k4, 1], radii**2)

    def _tangential_shift(self, points: np.ndarray) -> np.ndarray:
        shift = 0j if self.fisheye else complex(self.distortion[3], self.distortion[2])
        return 2 * shift * np.abs(points) ** 2 + shift.conjugate() * points**2


@dataclass(frozen=True)
class Rig:
    """A colour and a depth camera. Both images come out in the pinhole camera that has the colour lens's matrix.

    Without a `depth` lens, depth is aligned to the distorted colour image, perhaps at a lower resolution.
    """

    colour: Lens
    depth: Lens | None = None
    colour_from_depth: np.ndarray | None = None

    def rectified(self, rgb: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From uint8 (H, W, 3) and float32 metres. Depth is 0 where the depth camera did not see."""
        if (maps := _colour_maps(self.colour, rgb.shape[:2])) is not None:
            rgb = cv2.remap(rgb, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        if self.depth is None:
            return rgb, self.undistorted_labels(depth, rgb.shape)
        pose = np.eye(4) if self.colour_from_depth is None else self.colour_from_depth
        projection = self.colour.matrix @ pose[:3]
        rays = _rays(self.depth, depth.shape, tuple(projection[:, :3].flat))
        registered = np.zeros(rgb.shape[:2], np.float32)
        _register(np.ascontiguousarray(depth, np.float32), rays, projection[:, 3].astype(np.float32), registered)
        return rgb, registered

    def undistorted_labels(self, image: np.ndarray, colour_shape: Shape | None = None) -> np.ndarray:
        """A mask or depth image that is aligned to the distorted colour image. No two values are blended."""
        if not (self.colour.fisheye or any(self.colour.distortion)):
            return image
        down, across = np.divide(image.shape, (colour_shape or image.shape)[:2])
        if (nearest := _nearest_map(self.colour.scaled(across, down), image.shape)) is None:
            return image
        return cv2.remap(image.astype(np.float32, copy=False), nearest, None, cv2.INTER_NEAREST).astype(image.dtype)


def _on_plane(lens: Lens, shape: Shape) -> np.ndarray:
    return (np.arange(shape[1]) - lens.cx) / lens.fx + 1j * (np.arange(shape[0])[:, None] - lens.cy) / lens.fy


def _sources(lens: Lens, shape: Shape) -> np.ndarray | None:
    """For each undistorted pixel, the (u, v) that it comes from; None if that is always itself."""
    if not (lens.fisheye or any(lens.distortion)):
        return None
    moved = lens.distorted(points := _on_plane(lens, shape))
    if np.abs(moved - points).max() * lens.fx < _NEGLIGIBLE_PIXELS:
        return None
    return np.dstack([moved.real * lens.fx + lens.cx, moved.imag * lens.fy + lens.cy]).astype(np.float32)


@lru_cache(maxsize=2)
def _colour_maps(lens: Lens, shape: Shape) -> tuple[np.ndarray, np.ndarray] | None:
    return None if (sources := _sources(lens, shape)) is None else cv2.convertMaps(sources, None, cv2.CV_16SC2)


@lru_cache(maxsize=4)
def _nearest_map(lens: Lens, shape: Shape) -> np.ndarray | None:
    return None if (sources := _sources(lens, shape)) is None else sources.round().clip(-1, 32767).astype(np.int16)


@lru_cache(maxsize=2)
def _rays(lens: Lens, shape: Shape, projection: tuple[float, ...]) -> np.ndarray:
    """(H, 5, W): each depth pixel's ray in homogeneous colour pixels, then half its footprint's width and height."""
    points = _on_plane(lens, shape)
    with np.errstate(all="ignore"):
        points = lens.undistorted(points) if lens.fisheye or any(lens.distortion) else points
        rays = np.tensordot(np.reshape(projection, (3, 3)), [points.real, points.imag, np.ones(shape)], 1)
        pixels = np.where(rays[2] > 0, rays[:2] / rays[2], np.nan)
        halves = np.abs(np.gradient(pixels, axis=(1, 2))).sum(axis=0) / 2 + _OVERLAP_PIXELS
    table = np.concatenate([rays, halves])
    table[:, ~np.isfinite(table).all(axis=0)] = np.array([[0], [0], [0], [-1], [-1]])
    return np.ascontiguousarray(table.swapaxes(0, 1), np.float32)


@kernel
def _register(depth: np.ndarray, rays: np.ndarray, shift: np.ndarray, registered: np.ndarray) -> None:
    """Paint each depth pixel's footprint into the colour camera, where the nearest surface hides the others."""
    columns, (height, width) = depth.shape[1], registered.shape
    bounds, distances = np.empty((4, columns), np.int32), np.empty(columns, np.float32)
    zero, one, right_end, bottom_end = np.float32(0), np.float32(1), np.float32(width), np.float32(height)
    shift_u, shift_v, shift_z = shift[0], shift[1], shift[2]
    # As unsigned integers, floats keep their order, and taking 1 from each puts "no depth" behind all others.
    painted, keys, step = registered.view(np.uint32).ravel(), distances.view(np.uint32), np.uint32(1)
    for row in range(depth.shape[0]):
        ray, line = rays[row], depth[row]
        for at in range(columns):
            z = line[at]
            distance = z * ray[2, at] + shift_z
            inverse = one / distance
            u, v = (z * ray[0, at] + shift_u) * inverse, (z * ray[1, at] + shift_v) * inverse
            seen = (z > zero) & (distance > zero) & (u - u == zero) & (v - v == zero)
            u, v = u if seen else -right_end, v if seen else zero
            across, down = ray[3, at] if seen else zero, ray[4, at]
            bounds[0, at], bounds[1, at] = _next(u - across, right_end), _next(u + across, right_end)
            bounds[2, at], bounds[3, at] = _next(v - down, bottom_end), _next(v + down, bottom_end)
            distances[at] = distance
        for at in range(columns):
            key = np.uint32(keys[at] - step)
            for v_at in range(bounds[2, at], bounds[3, at]):
                pixel, end = np.uint64(v_at * width + bounds[0, at]), np.uint64(v_at * width + bounds[1, at])
                while pixel < end:
                    painted[pixel] = min(np.uint32(painted[pixel] - step), key) + step
                    pixel += np.uint64(1)


@inlined
def _next(place: np.float32, end: np.float32) -> np.int32:
    """The first pixel after `place`, from 0 to `end`."""
    place += np.float32(1)
    place = place if place > np.float32(0) else np.float32(0)
    return np.int32(place if place < end else end)
