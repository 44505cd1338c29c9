"""Rigid fits to matched points."""

from __future__ import annotations

import torch
from kornia.geometry.conversions import vector_to_skew_symmetric_matrix
from torch import Tensor

from geodtm.geometry.se3 import small_motion


def fit_small_motion(
    source: Tensor, target: Tensor, normals: Tensor, plane_weights: Tensor, point_weights: Tensor, damping: Tensor
) -> Tensor:
    """One Gauss-Newton step (B, 4, 4) that takes `source` towards `target`, both (B, N, 3).

    With r the remaining offsets, it minimises Σ plane_weights·(normals·r)² + point_weights·‖r‖² + damping·twist².
    Weights are (B, N), and `damping` (6,) is positive. So degenerate matches give a small motion and finite
    gradients, where a fit by SVD gives neither.
    """
    offset = target - source
    rows = torch.cat([normals, torch.linalg.cross(source, normals)], 2)
    weighted_rows = (rows * plane_weights[..., None]).transpose(1, 2)
    hessian = weighted_rows @ rows + torch.diag(damping)
    pull = (weighted_rows @ (normals * offset).sum(2, keepdim=True))[..., 0]

    # The point-to-point terms need only the weighted moments.
    weighted = source * point_weights[..., None]
    first, second = vector_to_skew_symmetric_matrix(weighted.sum(1)), weighted.transpose(1, 2) @ source
    identity = torch.eye(3, dtype=source.dtype, device=source.device)
    inertia = second.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] * identity - second
    mass = point_weights.sum(1)[:, None, None] * identity
    hessian = hessian + torch.cat([torch.cat([mass, -first], 2), torch.cat([first, inertia], 2)], 1)
    pull = pull + torch.cat([offset * point_weights[..., None], torch.linalg.cross(weighted, offset)], 2).sum(1)
    return small_motion(torch.linalg.solve(hessian, pull))
