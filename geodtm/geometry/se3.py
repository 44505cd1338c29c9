"""Batched, differentiable rigid motion on Kornia. Poses are (B, 4, 4)."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from kornia.geometry.linalg import compose_transformations, inverse_transformation, transform_points
from torch import Tensor

__all__ = [
    "compose_transformations",
    "full_precision",
    "inverse_transformation",
    "mixed_precision",
    "pose_from",
    "small_motion",
    "to_object",
    "transform_points",
]

_AUTOCAST_BY_DEVICE = torch.__version__ >= "2.4"


def mixed_precision() -> bool:
    """Whether autocast is on for the CPU or for CUDA."""
    on_cpu = torch.is_autocast_enabled("cpu") if _AUTOCAST_BY_DEVICE else torch.is_autocast_cpu_enabled()
    return on_cpu or torch.is_autocast_enabled()


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep geometry out of mixed precision, which would round a point a metre away to several millimetres."""
    if not mixed_precision():
        yield
        return
    with (
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False) if torch.is_autocast_enabled() else nullcontext(),
    ):
        yield


@full_precision()
def to_object(points_camera: Tensor, camera_from_object: Tensor, diagonal: Tensor) -> Tensor:
    """Points (B, N, 3) in object space, measured in box diagonals (B,)."""
    return transform_points(inverse_transformation(camera_from_object), points_camera) / diagonal.view(-1, 1, 1)


def small_motion(twist: Tensor) -> Tensor:
    """The pose for twists (B, 6), translation first, by the Cayley map.

    It is exactly rigid, agrees with the exponential to second order in the rotation, and, unlike Kornia's
    `Se3.exp`, has a finite gradient at zero.
    """
    half = twist[:, None, 3:] / 2
    identity = torch.eye(3, dtype=twist.dtype, device=twist.device)[None]
    skew, gain = torch.linalg.cross(identity, half), 2 / (1 + half @ half.mT)
    return pose_from(torch.addcmul(identity, gain, torch.baddbmm(skew, skew, skew)), twist[:, :3])


def pose_from(rotation: Tensor, translation: Tensor) -> Tensor:
    """Poses (..., 4, 4) from rotations (..., 3, 3) and translations (..., 3)."""
    pose = torch.nn.functional.pad(torch.cat([rotation, translation[..., None]], -1), (0, 0, 0, 1))
    pose[..., 3, 3] = 1
    return pose
