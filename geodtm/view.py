"""A window of a frame, resampled to a small grid of points, so that later work does not depend on the image's size."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.extending import register_jitable

from geodtm.geometry.cameras import back_project, ball_window, project, window_intrinsics
from geodtm.jit import kernel, lean
from geodtm.records import Frame

_MAX_DEPTH = 1000.0
_STEEPEST = 3.5  # depth change per unit of width, beyond which neighbours belong to different surfaces


@dataclass(frozen=True)
class View:
    points: np.ndarray  # float32 (H, W, 3) in camera space; the origin where depth is missing
    normals: np.ndarray  # float32 (H, W, 3), facing the camera; zero where there is no surface to speak of
    colours: np.ndarray  # float32 (H, W, 3), from 0 to 1
    intrinsics: np.ndarray  # of the grid


def view_of_ball(frame: Frame, centre: np.ndarray, radius: float, cells: int, mask: np.ndarray | None = None) -> View:
    """With a `mask`, the cells outside it have no normals, so nothing is aligned with them or learnt from them."""
    view = view_of_square(frame, *ball_window(centre, radius, frame.intrinsics), cells)
    if mask is not None:
        seen = view.points[..., 2] > 0
        view.normals[seen] *= mask_at(mask, view.points[seen], frame.intrinsics)[:, None]
    return view


def view_of_square(frame: Frame, middle: np.ndarray, half_side: float, cells: int) -> View:
    stride = 2 * half_side / cells
    return _view(frame, middle - stride * (cells - 1) / 2, stride, (cells, cells))


def mask_at(mask: np.ndarray, points: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """The values of `mask` where points (N, 3) of a view lie."""
    columns, rows = np.rint(project(points, intrinsics)).astype(int).T
    return mask.take(np.ravel_multi_index((rows, columns), mask.shape, mode="clip"))


def view_of_frame(frame: Frame, cells: int) -> View:
    """The whole frame, with `cells` along its longer side."""
    height, width = frame.depth.shape
    stride = max(height, width, 1) / cells
    return _view(frame, np.full(2, (stride - 1) / 2), stride, (round(height / stride), round(width / stride)))


def _view(frame: Frame, corner: np.ndarray, stride: float, shape: tuple[int, int]) -> View:
    spread = stride / frame.intrinsics[0, 0]
    pixels, depth, colours = _resample(frame.rgb, frame.depth, corner[0], corner[1], stride, spread, *shape)
    points = back_project(pixels, depth, frame.intrinsics)
    normals = np.zeros_like(points)
    _fill_normals(points, spread, max(1, round(1 / stride)), normals)
    return View(points, normals, colours, window_intrinsics(frame.intrinsics, corner, stride))


@register_jitable
def depth_noise(depth: Any) -> Any:
    """The scatter of a consumer sensor's depth, in metres."""
    return 0.001 + 0.0015 * depth * depth


@kernel
def _resample(
    rgb: np.ndarray, depth: np.ndarray, left: float, top: float, stride: float, spread: float, rows: int, columns: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Average up to 3×3 pixels a cell. Depth is averaged on one surface only, and keeps its true mean pixel."""
    pixels, mean_depth = np.zeros((rows, columns, 2), np.float32), np.zeros((rows, columns), np.float32)
    colours = np.zeros((rows, columns, 3), np.float32)
    taps = min(3, max(1, int(stride + 0.5)))
    offsets = (((np.arange(taps) + taps // 2) % taps) - (taps - 1) / 2) * stride / taps + 0.5  # the middle first
    height, width = depth.shape
    for row in range(rows):
        for column in range(columns):
            seen = count = sum_u = sum_v = red = green = blue = 0
            low, high, total = 0.0, _MAX_DEPTH, 0.0
            for down in range(taps):
                y = top + row * stride + offsets[down]
                for across in range(taps):
                    x = left + column * stride + offsets[across]
                    if not (0 <= x < width and 0 <= y < height):
                        continue
                    u, v = np.uint32(x), np.uint32(y)
                    seen, red, green, blue = seen + 1, red + rgb[v, u, 0], green + rgb[v, u, 1], blue + rgb[v, u, 2]
                    z = depth[v, u]
                    if low < z < high:
                        if count == 0:
                            slack = _STEEPEST * spread * z / 2 + 3 * depth_noise(z)
                            low, high = max(z - slack, 0.0), z + slack
                        count, total, sum_u, sum_v = count + 1, total + z, sum_u + int(u), sum_v + int(v)
            if seen:
                share = 1 / (255 * seen)
                colours[row, column, 0], colours[row, column, 1] = red * share, green * share
                colours[row, column, 2] = blue * share
            if count:
                share = 1 / count
                pixels[row, column, 0], pixels[row, column, 1] = sum_u * share, sum_v * share
                mean_depth[row, column] = total * share
    return pixels, mean_depth, colours


@lean
def _tangent(points: np.ndarray, row: int, column: int, down: int, across: int, slope: float, noise: float) -> tuple:
    """The summed offsets to up to two neighbours on each side that continue the surface."""
    x = y = z = np.float32(0)
    for side in (-1, 1):
        last = points[row, column, 2]
        for step in (1, 2):
            r, c = row + side * step * down, column + side * step * across
            if not (0 <= r < points.shape[0] and 0 <= c < points.shape[1]):
                break
            if points[r, c, 2] == 0 or abs(points[r, c, 2] - last) > slope + noise:
                break
            last, sign = points[r, c, 2], np.float32(side)
            x += sign * (points[r, c, 0] - points[row, column, 0])
            y += sign * (points[r, c, 1] - points[row, column, 1])
            z += sign * (last - points[row, column, 2])
    return x, y, z


@lean
def _fill_normals(points: np.ndarray, spread: float, step: int, normals: np.ndarray) -> None:
    for row in range(points.shape[0]):
        for column in range(points.shape[1]):
            z = points[row, column, 2]
            if z == 0:
                continue
            slope, noise = _STEEPEST * spread * step * z, 2 * depth_noise(z)
            a, b = (
                _tangent(points, row, column, step, 0, slope, noise),
                _tangent(points, row, column, 0, step, slope, noise),
            )
            x, y, z = a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
            length = np.sqrt(x * x + y * y + z * z)
            if length > 0:
                normals[row, column, 0], normals[row, column, 1], normals[row, column, 2] = (
                    x / length,
                    y / length,
                    z / length,
                )
