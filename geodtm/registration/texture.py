"""The texture term: patches of a keyframe, found again in the image at its own resolution.

Patches are compared by normalised cross-correlation, which ignores exposure and shading.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from geodtm.geometry.cameras import window_intrinsics
from geodtm.geometry.vectors import (
    add,
    cell_of,
    cross,
    dot,
    load,
    normalised,
    pixel_of,
    ray_of,
    rotated,
    scaled,
    store,
    transformed,
    unrotated,
    untransformed,
)
from geodtm.jit import kernel, lean
from geodtm.records import Frame
from geodtm.registration.solver import CORRESPONDENCE, Term, on_plane, plane_of_line
from geodtm.view import View, depth_noise

_SIDE, _RADIUS = 8, 4  # of a patch, and of its search, in texels
_AREA, _PLACES = _SIDE + 2 * _RADIUS, 2 * _RADIUS + 1
# across, down: a texel's step on the surface. sight: the line of sight. texels: zero mean, unit norm.
PATCH = np.dtype(
    [("point", "f4", 3), ("across", "f4", 3), ("down", "f4", 3), ("sight", "f4", 3), ("texels", "f4", _SIDE * _SIDE)]
)
_LEAST_CONTRAST = 1.2  # grey levels a texel, of a patch's gradients about their mean
_LEAST_CORRELATION = 0.7
_LEAST_CURVATURE = 0.004  # of the correlation, per texel squared
_TEXEL_NOISE = 0.45
_CORNER_WEIGHT, _EDGE_WEIGHT = (
    0.5,
    0.2,
)  # for each direction; shading and highlights, which stay with the light, are edges
_EDGE_RATIO = 0.2  # a correlation peak that is flatter than this along one axis fixes only the other


class Pyramid(NamedTuple):
    """A window of a frame in grey, at three scales that halve."""

    levels: tuple[np.ndarray, np.ndarray, np.ndarray]
    intrinsics: np.ndarray  # of the finest


def pyramid_of(frame: Frame, corners: np.ndarray, longest_side: int) -> Pyramid:
    """A rectangle of `frame`, reduced by the least whole factor that fits `longest_side`. `corners` are (u, v)."""
    low, high = corners.clip(0, frame.depth.shape[::-1]).astype(int)
    factor = int((corners[1] - corners[0]).max() / (longest_side + 1)) + 1
    width, height = (high - low) // factor
    finest = _grey(frame.rgb, low[0], low[1], width, height, factor)
    half = _halved(finest)
    return Pyramid((finest, half, _halved(half)), window_intrinsics(frame.intrinsics, low + (factor - 1) / 2, factor))


class TextureTerm(Term):
    """Matching is the costly part, so matches are kept until the pose has moved a texel or two.

    Attributes:
        expected: how many patches faced the camera and were not hidden, at the last search.
    """

    name, normal_noise, from_colour, from_shape = "texture", 0.1, True, False

    def __init__(self, patches: np.ndarray, pyramid: Pyramid, view: View, samples: float) -> None:
        self.patches, self.pyramid, self.view, self.samples, self.expected = patches, pyramid, view, samples, 0
        self._rows, self._count = np.empty(2 * len(patches), CORRESPONDENCE), 0
        self._work, self._sought_at = np.zeros((6, _AREA * (_AREA + 1)), np.float32), np.full((4, 4), np.inf)

    def correspondences(self, pose: np.ndarray, reach: float) -> np.ndarray:
        # Far beyond the radius of its search, a patch would only find false matches.
        if reach > 8 * _RADIUS * pose[2, 3] / self.pyramid.intrinsics[0, 0]:
            return self._rows[:0]
        if _has_moved(self.patches, self._sought_at, pose, self.pyramid.intrinsics):
            self._sought_at, view = pose, self.view
            self._count, self.expected = _match(
                self.patches, *self.pyramid, view.points, view.intrinsics, pose, self._work, self._rows
            )
        return self._rows[: self._count]


def find_patches(mask: np.ndarray, view: View, pyramid: Pyramid, pose: np.ndarray, count: int) -> np.ndarray:
    """The `count` most distinct patches that lie within a view's `mask`, at the pyramid's two finest scales."""
    found, used = np.empty(count, PATCH), 0
    for level in (1, 0):
        intrinsics = window_intrinsics(pyramid.intrinsics, (2**level - 1) / 2, 2**level)
        places = _candidates(pyramid.levels[level], intrinsics, mask, view.normals, view.intrinsics)
        best = places[np.argsort(-places[:, 2])[: (count - used) // (level + 1)]]
        _cut(best, pyramid.levels[level], intrinsics, view.points, view.normals, view.intrinsics, pose, found[used:])
        used += len(best)
    return found[:used]


@kernel
def _grey(rgb: np.ndarray, left: int, top: int, width: int, height: int, factor: int) -> np.ndarray:
    """A reduced pixel takes red and green from one point on its diagonal, and green and blue from another."""
    grey, near, far = np.empty((height, width), np.float32), factor // 4, 3 * factor // 4
    for row in range(height):
        upper, lower = rgb[top + row * factor + near, left + near :], rgb[top + row * factor + far, left + far :]
        for column in range(width):
            at = np.uint64(column * factor)
            first, second = (
                np.int32(upper[at, 0]) + np.int32(upper[at, 1]),
                np.int32(lower[at, 1]) + np.int32(lower[at, 2]),
            )
            grey[row, column] = np.float32(first + second) * np.float32(0.25)
    return grey


@kernel
def _halved(image: np.ndarray) -> np.ndarray:
    half = np.empty((image.shape[0] // 2, image.shape[1] // 2), np.float32)
    for row in range(len(half)):
        upper, lower = image[2 * row], image[2 * row + 1]
        for column in range(half.shape[1]):
            total = upper[2 * column] + upper[2 * column + 1] + lower[2 * column] + lower[2 * column + 1]
            half[row, column] = total * np.float32(0.25)
    return half


@kernel
def _candidates(
    image: np.ndarray, intrinsics: np.ndarray, mask: np.ndarray, normals: np.ndarray, grid: np.ndarray
) -> np.ndarray:
    """(n, 3): the top row, left column and distinctness of patches on a lattice."""
    spacing, count = _SIDE * 3 // 4 if image.size > 80 * 80 else _SIDE // 2, 0
    places = np.empty(((image.shape[0] // spacing + 1) * (image.shape[1] // spacing + 1), 3))
    for top in range(0, image.shape[0] - _SIDE, spacing):
        for left in range(0, image.shape[1] - _SIDE, spacing):
            usable = True
            for down, across in ((3.5, 3.5), (0.0, 0.0), (0.0, 7.0), (7.0, 0.0), (7.0, 7.0)):
                ray = ray_of(left + across, top + down, intrinsics)
                row, column = cell_of(ray, grid, mask.shape)
                usable = row >= 0 and mask[row, column]
                if not usable or (down == 3.5 and dot(load(normals[row, column]), normalised(ray)) > -0.35):
                    usable = False
                    break
            if not usable:
                continue
            x = y = xx = xy = yy = 0.0
            for r in range(top, top + _SIDE - 1):
                for c in range(left, left + _SIDE - 1):
                    falling, rising = image[r + 1, c + 1] - image[r, c], image[r, c + 1] - image[r + 1, c]
                    gx, gy = (falling + rising) / 2, (falling - rising) / 2
                    x, y, xx, xy, yy = x + gx, y + gy, xx + gx * gx, xy + gx * gy, yy + gy * gy
            n = (_SIDE - 1) ** 2
            xx, xy, yy = (xx - x * x / n) / n, (xy - x * y / n) / n, (yy - y * y / n) / n
            middle, spread = (xx + yy) / 2, np.sqrt(((xx - yy) / 2) ** 2 + xy * xy)
            places[count, 0], places[count, 1], places[count, 2] = top, left, middle - 0.8 * spread
            count += middle + spread > _LEAST_CONTRAST**2
    return places[:count]


@lean
def _cut(
    places: np.ndarray,
    image: np.ndarray,
    intrinsics: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    grid: np.ndarray,
    pose: np.ndarray,
    patches: np.ndarray,
) -> None:
    for at in range(len(places)):
        patch, top, left = patches[at], int(places[at, 0]), int(places[at, 1])
        u, v = left + (_SIDE - 1) / 2, top + (_SIDE - 1) / 2
        ray = ray_of(u, v, intrinsics)
        row, column = cell_of(ray, grid, points.shape)
        normal = load(normals[row, column])
        offset = dot(normal, load(points[row, column]))
        point = scaled(ray, offset / dot(normal, ray))
        right, below = ray_of(u + 1, v, intrinsics), ray_of(u, v + 1, intrinsics)
        store(patch["point"], untransformed(pose, point))
        store(patch["across"], unrotated(pose, add(scaled(right, offset / dot(normal, right)), point, -1.0)))
        store(patch["down"], unrotated(pose, add(scaled(below, offset / dot(normal, below)), point, -1.0)))
        store(patch["sight"], unrotated(pose, normalised(ray)))
        total = squares = 0.0
        for k in range(_SIDE * _SIDE):
            value = np.float64(image[top + k // _SIDE, left + k % _SIDE])
            total, squares = total + value, squares + value * value
        mean = total / _SIDE**2
        for k in range(_SIDE * _SIDE):
            patch["texels"][k] = (image[top + k // _SIDE, left + k % _SIDE] - mean) / np.sqrt(squares - total * mean)


@lean
def _has_moved(patches: np.ndarray, before: np.ndarray, after: np.ndarray, intrinsics: np.ndarray) -> bool:
    for at in range(0, len(patches), 1 + len(patches) // 8):
        point = transformed(after, load(patches[at]["point"]))
        gap = add(point, transformed(before, load(patches[at]["point"])), -1.0)
        if not np.hypot(gap[0], gap[1]) < 2.5 * point[2] / intrinsics[0, 0]:
            return True
    return False


@lean
def _rectify(image: np.ndarray, u: float, v: float, a: tuple, b: tuple, area: np.ndarray) -> bool:
    """Sample the search area, whose texels are `a` and `b` apart, round (u, v). False if it leaves the image."""
    half = (_AREA - 1) / 2
    wide, high = half * (abs(a[0]) + abs(b[0])), half * (abs(a[1]) + abs(b[1]))
    if not (wide <= u < image.shape[1] - 1.01 - wide and high <= v < image.shape[0] - 1.01 - high):
        return False
    centre = image[int(v), int(u)]  # taken off, so that sums of squares keep their precision
    for row in range(_AREA):
        x0, y0 = u - half * a[0] + (row - half) * b[0], v - half * a[1] + (row - half) * b[1]
        for column in range(_AREA):
            x, y = np.float32(x0 + column * a[0]), np.float32(y0 + column * a[1])
            c, r = np.uint32(np.int32(x)), np.uint32(np.int32(y))
            right, down, one = x - np.float32(c), y - np.float32(r), np.uint32(1)
            upper = image[r, c] + right * (image[r, c + one] - image[r, c])
            lower = image[r + one, c] + right * (image[r + one, c + one] - image[r + one, c])
            area[row * _AREA + column] = upper + down * (lower - upper) - centre
    return True


@lean
def _correlate(texels: np.ndarray, work: np.ndarray) -> None:
    """From the area in `work[0]`, put the correlation at each place in `work[1]`. Long flat loops vectorise."""
    area, scores, row_sums, row_squares, sums, squares = work[0], work[1], work[2], work[3], work[4], work[5]
    for at in range(_AREA * _AREA):
        total = squared = np.float32(0)
        for k in range(_SIDE):
            total, squared = total + area[at + k], squared + area[at + k] * area[at + k]
        row_sums[at], row_squares[at] = total, squared
    for at in range(_PLACES * _AREA):
        total = squared = np.float32(0)
        for k in range(_SIDE):
            total, squared = total + row_sums[at + k * _AREA], squared + row_squares[at + k * _AREA]
        sums[at], squares[at], scores[at] = total, squared, 0
    for row in range(_SIDE):
        source, own = area[row * _AREA :], texels[row * _SIDE :]
        t0, t1, t2, t3, t4, t5, t6, t7 = own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]
        for at in range(_PLACES * _AREA):
            first = t0 * source[at] + t1 * source[at + 1] + t2 * source[at + 2] + t3 * source[at + 3]
            scores[at] += first + t4 * source[at + 4] + t5 * source[at + 5] + t6 * source[at + 6] + t7 * source[at + 7]
    for at in range(_PLACES * _AREA):
        scores[at] /= np.sqrt(abs(squares[at] - sums[at] * sums[at] * np.float32(1 / _SIDE**2)) + np.float32(1))


@lean
def _match(
    patches: np.ndarray,
    levels: tuple,
    intrinsics: np.ndarray,
    points: np.ndarray,
    grid: np.ndarray,
    pose: np.ndarray,
    work: np.ndarray,
    rows: np.ndarray,
) -> tuple[int, int]:
    count, expected, scores = 0, 0, work[1]
    for at in range(len(patches)):
        patch = patches[at]
        point = transformed(pose, load(patch["point"]))
        across, down = rotated(pose, load(patch["across"])), rotated(pose, load(patch["down"]))
        row, column = cell_of(point, grid, points.shape)
        hidden = row < 0 or 0 < points[row, column, 2] < point[2] - 4 * point[2] / grid[0, 0] - 3 * depth_noise(
            point[2]
        )
        if hidden or dot(normalised(cross(across, down)), normalised(point)) < 0.25:
            continue
        (u, v), (ua, va) = pixel_of(point, intrinsics), pixel_of(add(point, across, 1.0), intrinsics)
        ub, vb = pixel_of(add(point, down, 1.0), intrinsics)
        a, b = (ua - u, va - v), (ub - u, vb - v)
        texel = np.sqrt(abs(a[0] * b[1] - a[1] * b[0]))
        level = int(texel > 1.45) + int(texel > 2.9)
        shrink, origin = 0.5**level, (1 - 0.5**level) / 2
        steps = (a[0] * shrink, a[1] * shrink), (b[0] * shrink, b[1] * shrink)
        if not _rectify(levels[level], u * shrink - origin, v * shrink - origin, steps[0], steps[1], work[0]):
            continue
        expected += 1
        _correlate(patch["texels"], work)
        x, y, best = 0, 0, -np.inf
        for r in range(_PLACES):
            for c in range(_PLACES):
                # Along an edge all places fit alike, and the nearest is taken.
                score = scores[r * _AREA + c] - 0.004 * ((r - _RADIUS) ** 2 + (c - _RADIUS) ** 2)
                if score > best:
                    x, y, best = c, r, score
        peak = y * _AREA + x
        if not (0 < x < _PLACES - 1 and 0 < y < _PLACES - 1 and scores[peak] > _LEAST_CORRELATION):
            continue
        # A quadratic through the peak gives its place and sharpness along each of its axes.
        gx, gy = (scores[peak + 1] - scores[peak - 1]) / 2, (scores[peak + _AREA] - scores[peak - _AREA]) / 2
        xx = 2 * scores[peak] - scores[peak + 1] - scores[peak - 1]
        yy = 2 * scores[peak] - scores[peak + _AREA] - scores[peak - _AREA]
        xy = scores[peak + _AREA - 1] + scores[peak - _AREA + 1] - scores[peak + _AREA + 1] - scores[peak - _AREA - 1]
        middle, spread, angle = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy / 4), np.arctan2(xy / 2, xx - yy) / 2
        turned = cross(rotated(pose, load(patch["sight"])), normalised(point))
        parallax = dot(turned, turned) * (2 * depth_noise(point[2])) ** 2
        for curvature, ex, ey in (
            (middle + spread, np.cos(angle), np.sin(angle)),
            (middle - spread, -np.sin(angle), np.cos(angle)),
        ):
            if curvature < max(_EDGE_RATIO * (middle + spread), _LEAST_CURVATURE):
                continue
            fine = min(max((gx * ex + gy * ey) / curvature, -1.0), 1.0)
            tx, ty = x - _RADIUS + fine * ex, y - _RADIUS + fine * ey
            along_u, along_v = b[0] * ex - a[0] * ey, b[1] * ex - a[1] * ey
            plane = plane_of_line(u + tx * a[0] + ty * b[0], v + tx * a[1] + ty * b[1], along_v, -along_u, intrinsics)
            variance = _TEXEL_NOISE**2 + (0.3 * max(1 - scores[peak], 0.0)) / curvature
            sigma = np.sqrt(variance * (texel * point[2] / intrinsics[0, 0]) ** 2 + parallax)
            on_plane(
                rows[count],
                load(patch["point"]),
                plane,
                0.0,
                sigma,
                _CORNER_WEIGHT if middle - spread > _EDGE_RATIO * (middle + spread) else _EDGE_WEIGHT,
            )
            count += 1
    return count, expected
