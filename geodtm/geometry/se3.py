"""Batched, differentiable rigid motion on Kornia. Poses are (B, 4, 4)."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from kornia.geometry.conversions import vector_to_skew_symmetric_matrix
from kornia.geometry.linalg import compose_transformations, inverse_transformation, transform_points
from torch import Tensor

__all__ = [
    "compose_transformations",
    "full_precision",
    "inverse_transformation",
    "pose_from",
    "small_motion",
    "to_object",
    "transform_points",
]


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep geometry out of mixed precision, which would round a point a metre away to several millimetres."""
    with (
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False) if torch.is_autocast_enabled() else nullcontext(),
    ):
        yield


@full_precision()
def to_object(points_camera: Tensor, camera_from_object: Tensor, diagonal: Tensor) -> Tensor:
    """Points (B, N, 3) in object space, measured in box diagonals (B,)."""
    # Kornia's transform_points goes through homogeneous coordinates, which takes several times as long.
    rotation, translation = (inverse_transformation(camera_from_object)[:, :3] / diagonal[:, None, None]).mT.split(
        [3, 1], 1
    )
    return torch.baddbmm(translation, points_camera, rotation)


def small_motion(twist: Tensor) -> Tensor:
    """The pose for twists (B, 6), translation first, by the Cayley map.

    It is exactly rigid, agrees with the exponential to second order in the rotation, and, unlike Kornia's
    `Se3.exp`, has a finite gradient at zero.
    """
    half = twist[:, 3:] / 2
    skew = vector_to_skew_symmetric_matrix(half)
    turned = 2 * (skew + skew @ skew) / (1 + half.square().sum(1))[:, None, None]
    return pose_from(turned + torch.eye(3, dtype=twist.dtype, device=twist.device), twist[:, :3])


def pose_from(rotation: Tensor, translation: Tensor) -> Tensor:
    """Poses (..., 4, 4) from rotations (..., 3, 3) and translations (..., 3)."""
    pose = torch.nn.functional.pad(torch.cat([rotation, translation[..., None]], -1), (0, 0, 0, 1))
    pose[..., 3, 3] = 1
    return pose
