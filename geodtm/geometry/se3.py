"""Batched, differentiable rigid motion on Kornia. Poses are (B, 4, 4)."""

from __future__ import annotations

import torch
from kornia.geometry.conversions import vector_to_skew_symmetric_matrix
from kornia.geometry.linalg import compose_transformations, inverse_transformation, transform_points
from torch import Tensor

__all__ = [
    "compose_transformations",
    "inverse_transformation",
    "pose_from",
    "small_motion",
    "to_object",
    "transform_points",
]


def to_object(points_camera: Tensor, camera_from_object: Tensor, diagonal: Tensor) -> Tensor:
    """Points (B, N, 3) in object space, measured in box diagonals (B,)."""
    # Half precision would round a point a metre away to several millimetres.
    with torch.autocast(points_camera.device.type, enabled=False):
        return transform_points(inverse_transformation(camera_from_object), points_camera) / diagonal[:, None, None]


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
