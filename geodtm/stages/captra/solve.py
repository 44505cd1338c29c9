"""CAPTRA's closed forms. `share` (B, N) weights the object's points and sums to at most 1."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import normalize


def mean_of(values: Tensor, share: Tensor) -> Tensor:
    """Over the points of `values` (B, N, ...)."""
    return (values * share.view(*share.shape, *[1] * (values.ndim - 2))).sum(1)


def shares(mask: Tensor) -> Tensor:
    return mask / mask.sum(1, keepdim=True).clamp(min=1)


def rotation_from(first: Tensor, second: Tensor, symmetric: Tensor) -> Tensor:
    """Rotations (..., 3, 3) whose x axis is along `first` and whose y axis is near `second`, both (..., 3).

    Where `symmetric` (...) holds, the y axis is along `second`, and the spin about it is left as it was.
    """
    symmetric = symmetric[..., None]
    x = torch.where(symmetric, torch.eye(3, dtype=first.dtype, device=first.device)[0], normalize(first, dim=-1))
    z = normalize(torch.linalg.cross(x, second), dim=-1)
    y = torch.where(symmetric, normalize(second, dim=-1), torch.linalg.cross(z, x))
    return torch.stack([torch.linalg.cross(y, z), y, z], -1)


def mean_rotation(rotations: Tensor, share: Tensor, symmetric: Tensor) -> Tensor:
    """Gram-Schmidt on the mean of `rotations` (B, N, 3, 3); the identity where there are no points."""
    mean = mean_of(rotations, share) + 1e-6 * rotations.new_ones(3).diag()
    return rotation_from(mean[..., 0], mean[..., 1], symmetric)


def scale_and_translation(
    coordinates: Tensor, points: Tensor, share: Tensor, rotation: Tensor, symmetric: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For points ≈ s·R·coordinates + t: the least-squares s (B,), and the two terms (B, 3) of t = first − s·second.

    For symmetric objects the coordinates are first spun about y to suit the points.
    """
    middle, coordinate_middle = mean_of(points, share), mean_of(coordinates, share)
    seen, centred = (points - middle[:, None]) @ rotation, coordinates - coordinate_middle[:, None]
    with torch.no_grad():
        cosine = mean_of(centred[..., 0] * seen[..., 0] + centred[..., 2] * seen[..., 2], share)
        sine = mean_of(centred[..., 2] * seen[..., 0] - centred[..., 0] * seen[..., 2], share)
        angle = torch.atan2(sine, cosine) * symmetric
        zero = torch.zeros_like(angle)
        x_axis, y_axis = torch.stack([angle.cos(), zero, -angle.sin()], 1), torch.stack([zero, zero + 1, zero], 1)
        spin = torch.stack([x_axis, y_axis, torch.linalg.cross(x_axis, y_axis)], 2)
    scale = mean_of((centred @ spin.mT * seen).sum(2), share) / (mean_of(centred.square().sum(2), share) + 1e-6)
    return scale, middle, (rotation @ spin @ coordinate_middle[..., None])[..., 0]
