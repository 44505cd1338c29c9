"""Real cameras: from distorted images of two sensors to colour and depth in one pinhole camera."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from functools import lru_cache

import numpy as np

from geodtm.errors import InputError
from geodtm.geometry.cameras import as_intrinsics, pinhole
from geodtm.jit import inlined, kernel, lean

Shape = tuple[int, ...]

_FISHEYE_MODELS = ("equidistant", "fisheye", "kannala")
_BROWN_MODELS = ("plumb", "rational", "brown", "radtan", "radial", "opencv", "pinhole", "none")
_NEGLIGIBLE_PIXELS = 0.1  # Resampling for a smaller shift would only blur.
_OVERLAP_PIXELS = 0.05  # of neighbouring footprints, against rounding
_SAME_SURFACE = 0.05  # of the depth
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
            import cv2  # It is slow to import, and changes the environment.

            rgb = cv2.remap(rgb, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        if self.depth is None:
            return rgb, self.undistorted_labels(depth, rgb.shape)
        pose = np.eye(4) if self.colour_from_depth is None else self.colour_from_depth
        projection = self.colour.matrix @ pose[:3]
        rays = _rays(self.depth, depth.shape, tuple(projection[:, :3].flat))
        registered = np.empty(rgb.shape[:2], np.float32)
        _register(np.ascontiguousarray(depth, np.float32), rays, projection[:, 3].astype(np.float32), registered)
        return rgb, registered

    def undistorted_labels(self, image: np.ndarray, colour_shape: Shape | None = None) -> np.ndarray:
        """A mask or depth image that is aligned to the distorted colour image. No two values are blended."""
        down, across = np.divide(image.shape, (colour_shape or image.shape)[:2])
        if (nearest := _nearest_map(self.colour.scaled(across, down), image.shape)) is None:
            return image
        return _gather(image.ravel(), nearest).reshape(image.shape)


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
    sources = _sources(lens, shape)
    if sources is None:
        return None
    import cv2

    return cv2.convertMaps(sources[..., 0], sources[..., 1], cv2.CV_16SC2)


@lru_cache(maxsize=4)
def _nearest_map(lens: Lens, shape: Shape) -> np.ndarray | None:
    if (sources := _sources(lens, shape)) is None:
        return None
    u, v = sources.reshape(-1, 2).round().T.astype(float)
    return np.where((u >= 0) & (u < shape[1]) & (v >= 0) & (v < shape[0]), v * shape[1] + u, -1).astype(np.int32)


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
    """Paint each depth pixel's footprint into the colour camera, where the nearest surface hides the others.

    A row's `bounds` are left, right, top and bottom. Each step is a loop of its own, so that it is vectorised.
    """
    bounds, distances = np.zeros((2, 4, depth.shape[1]), np.int32), np.zeros((2, depth.shape[1]), np.float32)
    # Positive floats keep their order as integers, whose minimum is quicker.
    image, sides, unseen = registered.view(np.int32).ravel(), registered.shape[::-1], np.int32(2**31 - 1)
    image[:] = unseen
    for row in range(depth.shape[0]):
        line, ray, own, z = depth[row], rays[row], bounds[row % 2], distances[row % 2]
        _distances(line, ray[2], shift[2], z)
        for axis in range(2):
            _spans(line, z, ray[axis], ray[3 + axis], shift[axis], sides[axis], own[2 * axis], own[2 * axis + 1])
        _close_cracks(own[0, 1:], z[1:], own[1, :-1], z[:-1])
        _close_cracks(own[2], z, bounds[1 - row % 2, 3], distances[1 - row % 2])
        _paint(own, z.view(np.int32), image, sides[0])
    for at in range(len(image)):
        image[at] = image[at] * (image[at] != unseen)


@lean
def _distances(line: np.ndarray, ray: np.ndarray, shift: np.float32, distances: np.ndarray) -> None:
    """z in the colour camera, or 0 where there is no reading in front of it."""
    zero, far = np.float32(0), np.float32(np.inf)
    for at in range(len(line)):
        distance = line[at] * ray[at] + shift
        distances[at] = distance if (line[at] > zero) & (distance > zero) & (distance < far) else zero


@lean
def _spans(
    line: np.ndarray,
    distances: np.ndarray,
    ray: np.ndarray,
    halves: np.ndarray,
    shift: np.float32,
    side: int,
    starts: np.ndarray,
    ends: np.ndarray,
) -> None:
    """The colour pixels that each footprint covers, along one axis."""
    zero, end = np.float32(0), np.float32(side)
    for at in range(len(line)):
        middle, half = (line[at] * ray[at] + shift) / distances[at], halves[at]
        middle = middle if distances[at] > zero else -end
        starts[at], ends[at] = _next(middle - half, end), _next(middle + half, end)


@lean
def _close_cracks(starts: np.ndarray, distances: np.ndarray, ends_before: np.ndarray, before: np.ndarray) -> None:
    """Parallax stretches a slanted surface, so a footprint reaches back to its neighbour's on the same surface."""
    for at in range(len(starts)):
        start, joined = starts[at], min(starts[at], ends_before[at])
        starts[at] = joined if abs(distances[at] - before[at]) < np.float32(_SAME_SURFACE) * distances[at] else start


@lean
def _paint(bounds: np.ndarray, distances: np.ndarray, image: np.ndarray, width: int) -> None:
    lefts, rights, tops, bottoms = bounds[0], bounds[1], bounds[2], bounds[3]
    for at in range(len(distances)):
        z, across, down = distances[at], rights[at] - lefts[at] - 1, bottoms[at] - tops[at] - 1
        corner = tops[at] * width + lefts[at]
        # Most footprints are one or two pixels a side. The ends of such short loops would be mispredicted.
        if 0 <= across | down <= 1:
            _paint_two(image, corner, across, z)
            if down:
                _paint_two(image, corner + width, across, z)
        else:
            for row in range(down + 1):
                for pixel in range(corner + row * width, corner + row * width + across + 1):
                    _paint_two(image, pixel, 0, z)


@inlined
def _paint_two(image: np.ndarray, pixel: int, apart: int, z: np.int32) -> None:
    first, second = np.uint64(pixel), np.uint64(pixel + apart)
    image[first], image[second] = min(image[first], z), min(image[second], z)


@kernel
def _gather(image: np.ndarray, places: np.ndarray) -> np.ndarray:
    """0 where the place is negative."""
    gathered = np.empty(len(places), image.dtype)
    for at in range(len(places)):
        gathered[at] = image[np.uint32(places[at])] if places[at] >= 0 else 0
    return gathered


@inlined
def _next(place: np.float32, end: np.float32) -> np.int32:
    """The first pixel after `place`, from 0 to `end`."""
    place += np.float32(1)
    place = place if place > np.float32(0) else np.float32(0)
    return np.int32(place if place < end else end)
