"""Rigid fits to matched points."""

from __future__ import annotations

import torch
from kornia.geometry.conversions import quaternion_to_rotation_matrix
from torch import Tensor

from geodtm.geometry.se3 import pose_from, small_motion

_SQUARINGS = 18


def solve(matrix: Tensor, right: Tensor) -> Tensor:
    """`torch.linalg.solve` without its check for singular matrices, which makes the host wait for a GPU."""
    return torch.linalg.solve_ex(matrix, right)[0]


def fit_small_motion(
    source: Tensor, target: Tensor, normals: Tensor, plane_weights: Tensor, point_weights: Tensor, damping: Tensor
) -> Tensor:
    """One Gauss-Newton step (B, 4, 4) that takes `source` towards `target`, both (B, N, 3).

    With r the remaining offsets, it minimises Σ plane_weights·(normals·r)² + point_weights·‖r‖² + damping·twist².
    Weights are (B, N), and `damping` (6,) is positive. So degenerate matches give a small motion and finite
    gradients, where a fit by SVD gives neither.
    """
    axes = torch.eye(3, dtype=source.dtype, device=source.device).expand(*source.shape[:2], 3, 3)
    directions = torch.cat([normals[:, :, None], axes], 2)  # each match gives four equations
    residuals = (directions * (target - source)[:, :, None]).sum(3, keepdim=True)
    rows = torch.cat([directions, torch.linalg.cross(source[:, :, None], directions), residuals], 3).flatten(1, 2)
    weights = torch.stack([plane_weights, point_weights, point_weights, point_weights], 2).flatten(1)
    system = (rows * weights[..., None]).mT[:, :6] @ rows
    return small_motion(solve(system[..., :6] + torch.diag(damping), system[..., 6:])[..., 0])


def fit_rigid(source: Tensor, target: Tensor, weights: Tensor | None = None) -> Tensor:
    """The least-squares pose (..., 4, 4) that takes `source` to `target`, both (..., N, 3); `weights` are (..., N).

    The gradient of an SVD blows up when singular values are equal, as they are for well-spread keypoints. So the
    SVD runs without one, and a Newton step of length zero from its answer supplies the same derivative safely.
    """
    weights = (torch.ones_like(source[..., 0]) if weights is None else weights)[..., None]
    weights = weights / weights.sum(-2, keepdim=True).clamp(min=1e-12)
    source_mean, target_mean = (weights * source).sum(-2, keepdim=True), (weights * target).sum(-2, keepdim=True)
    covariance = (weights * (target - target_mean)).mT @ (source - source_mean)
    rotation = (_rotation_by_svd if covariance.is_cpu else _rotation_by_squaring)(covariance.detach().nan_to_num())
    if covariance.requires_grad:
        aligned, identity = rotation.mT @ covariance, source.new_ones(3).diag()
        trace = aligned.detach().diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None]
        twisted = aligned - aligned.mT
        torque = torch.stack([twisted[..., 2, 1], twisted[..., 0, 2], twisted[..., 1, 0]], -1)
        step = solve((trace * (1 + 1e-6) + 1e-12) * identity - aligned.detach(), torque[..., None])
        rotation = rotation + rotation @ torch.linalg.cross(identity.expand_as(rotation), (step - step.detach()).mT)
    return pose_from(rotation, (target_mean - source_mean @ rotation.mT)[..., 0, :])


def _rotation_by_svd(covariance: Tensor) -> Tensor:
    left, _, right = torch.linalg.svd(covariance)
    handedness = torch.linalg.det(left @ right).sign()[..., None, None]
    return torch.cat([left[..., :2], left[..., 2:] * handedness], -1) @ right


def _rotation_by_squaring(covariance: Tensor) -> Tensor:
    """Horn's quaternion, by repeated squaring of his matrix. On a GPU an SVD makes the host wait; this does not."""
    scaled = covariance / torch.linalg.matrix_norm(covariance, keepdim=True).clamp(min=1e-30)
    trace, twisted = scaled.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None], scaled - scaled.mT
    torque = torch.stack([twisted[..., 2, 1], twisted[..., 0, 2], twisted[..., 1, 0]], -1)[..., None, :]
    identity = torch.eye(3, dtype=scaled.dtype, device=scaled.device)
    # Adding 2 to the diagonal makes every eigenvalue positive, so that powers single out the largest.
    lower = torch.cat([torque.mT, scaled + scaled.mT + (2 - trace) * identity], -1)
    power = torch.cat([torch.cat([trace + 2, torque], -1), lower], -2)
    for _ in range(_SQUARINGS):
        power = power @ power
        power = power / power.amax((-2, -1), keepdim=True)
    largest = power.diagonal(dim1=-2, dim2=-1).argmax(-1)[..., None, None]
    return quaternion_to_rotation_matrix(power.take_along_dim(largest, -2)[..., 0, :])
