"""Batched, differentiable rigid motion on Kornia. Poses are (B, 4, 4)."""

from __future__ import annotations

import torch
from kornia.geometry.conversions import vector_to_skew_symmetric_matrix
from kornia.geometry.linalg import compose_transformations, inverse_transformation, transform_points
from torch import Tensor

__all__ = ["compose_transformations", "inverse_transformation", "small_motion", "to_object", "transform_points"]


def to_object(points_camera: Tensor, camera_from_object: Tensor, diagonal: Tensor) -> Tensor:
    """Points (B, N, 3) in object space, measured in box diagonals (B,)."""
    return transform_points(inverse_transformation(camera_from_object), points_camera) / diagonal[:, None, None]


def small_motion(twist: Tensor) -> Tensor:
    """The pose for twists (B, 6), translation first, by the Cayley map.

    It is exactly rigid, agrees with the exponential to second order in the rotation, and, unlike Kornia's
    `Se3.exp`, has a finite gradient at zero.
    """
    half = twist[:, 3:] / 2
    skew = vector_to_skew_symmetric_matrix(half)
    identity = torch.eye(4, dtype=twist.dtype, device=twist.device)
    turned = 2 * (skew + skew @ skew) / (1 + half.square().sum(1))[:, None, None]
    return identity + torch.nn.functional.pad(torch.cat([turned, twist[:, :3, None]], 2), (0, 0, 0, 1))
