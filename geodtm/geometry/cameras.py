"""Pinhole cameras. Pixel centres are at integer coordinates, and depth is z."""

from __future__ import annotations

import numpy as np
import torch
from kornia.geometry.camera.perspective import unproject_points
from numpy.typing import ArrayLike

from geodtm.errors import InputError, check_shape

_OFF_CENTRE = 0.15  # of the image's width or height
_WIDEST = 5  # The tangent of half the field of view. Beyond it, the focal length is not in pixels.
_MAX_SKEW = 0.001  # of the focal length. Dropping it moves no pixel of a usual image by more than half of one.


def as_intrinsics(name: str, matrix: ArrayLike) -> np.ndarray:
    """A user's camera matrix as float64, or an error that says what is wrong with it."""
    intrinsics = np.array(matrix, float)
    check_shape(name, intrinsics.shape, (3, 3))
    (fx, skew, cx), (zero, fy, cy), last = intrinsics
    has_form = np.isfinite(intrinsics).all() and np.abs([zero, *(last - (0, 0, 1))]).max() < 1e-6
    if not (has_form and fx > max(1, cx / _WIDEST) and fy > max(1, cy / _WIDEST)):
        raise InputError(
            f"{name} must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] in pixels, but is {intrinsics.tolist()}."
            + (" It is transposed." if last[:2].any() else " Take it from the camera's calibration.")
        )
    if abs(skew) > _MAX_SKEW * fx:
        raise InputError(f"{name} has a skew of {skew:g}, which geodtm does not model. Calibrate with zero skew.")
    return pinhole(fx, fy, cx, cy)


def check_centred(intrinsics: np.ndarray, shape: tuple[int, ...]) -> None:
    """Raise if the principal point is so far from the image's middle that the matrix is another resolution's."""
    cx, cy = intrinsics[:2, 2]
    if max(abs(cx / shape[1] - 0.5), abs(cy / shape[0] - 0.5)) > _OFF_CENTRE:
        raise InputError(
            f"The intrinsics have their principal point at ({cx:.0f}, {cy:.0f}), as for an image of about "
            f"{2 * cx:.0f}×{2 * cy:.0f}, but the colour image is {shape[1]}×{shape[0]}. Give the colour "
            "camera's matrix at that resolution. For an off-centre crop, add loop.centred_camera=false."
        )


def pinhole(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


def project(points_camera: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Pixels (..., 2), as (u, v), of points (..., 3) in front of the camera."""
    return points_camera @ intrinsics[:2].T / points_camera[..., 2:]


def back_project(pixels: np.ndarray, depth: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    """Camera-space points (..., 3) of pixels (..., 2), as (u, v), at `depth` (...). Zero depth gives the origin."""
    camera = torch.from_numpy(intrinsics.astype(depth.dtype))
    return unproject_points(torch.from_numpy(pixels), torch.from_numpy(depth[..., None]), camera[None]).numpy()


def window_intrinsics(intrinsics: np.ndarray, corner: ArrayLike, stride: float) -> np.ndarray:
    """The camera of an image whose pixel (0, 0) lies at `corner` (u, v) and whose pixels are `stride` apart."""
    shifted = intrinsics.copy()
    shifted[:2, 2] -= corner
    shifted[:2] /= stride
    return shifted


def ball_window(centre: np.ndarray, radius: float, intrinsics: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre (u, v) and half-side in pixels of a square that about covers a ball's image.

    A ball that reaches the camera, or lies behind it, is treated as lying one radius ahead.
    """
    ahead = np.array([centre[0], centre[1], max(centre[2], radius)])
    slant = np.hypot(np.abs(ahead[:2]).max(), ahead[2]) / ahead[2]
    return project(ahead, intrinsics), float(max(intrinsics[0, 0], intrinsics[1, 1]) * radius * slant / ahead[2])
