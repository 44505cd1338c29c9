"""6-PACK's six losses, in metres and radians."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from geodtm.geometry.fits import fit_rigid
from geodtm.geometry.se3 import compose_transformations, full_precision, inverse_transformation, transform_points
from geodtm.stages.layers import length
from geodtm.stages.records import Prior, Truth
from geodtm.stages.six_pack.encoder import half_side

SPHERE_RADIUS = 0.6  # in units of h
_WEIGHTS = {"attention": 4, "consistency": 3, "centre": 1, "surface": 3, "separation": 1}


@dataclass(frozen=True)
class AnchorOutputs:
    """In metres, in the prior's object frame."""

    anchors: Tensor  # (B, A, 3)
    logits: Tensor  # (B, A)
    keypoints: Tensor  # (B, A, K, 3)


@full_precision()
def six_pack_losses(
    outputs: AnchorOutputs, prior: Prior, truth: Truth, frames: int, rotation_weight: float
) -> dict[str, Tensor]:
    """The batch holds `frames` equal blocks, one a frame. As in tracking, each is paired with the first."""
    anchors, logits, every = outputs.anchors, outputs.logits, outputs.keypoints
    prior_from_true = compose_transformations(inverse_transformation(prior.pose), truth.pose)
    unit = half_side(truth.size)[:, None]

    def partner(values: Tensor) -> Tensor:
        first, second, *_ = values.chunk(frames)
        return torch.cat([second, *[first] * (frames - 1)])

    distances = (anchors - prior_from_true[:, None, :3, 3]).norm(dim=2)
    least, nearest = distances.min(1, keepdim=True)
    keypoints = every.take_along_dim(nearest[..., None, None], 1)[:, 0]
    canonical = transform_points(inverse_transformation(prior_from_true), keypoints)
    comparable = torch.where(prior.symmetric[:, None, None], _without_spin(canonical), canonical)

    found, true = fit_rigid(keypoints, partner(keypoints))[:, :3, :3], prior_from_true[:, :3, :3]
    whole = length((found - partner(true) @ true.mT).flatten(1)) / math.sqrt(8)
    axis = length((found @ true)[..., 1] - partner(true)[..., 1]) / 2

    count = keypoints.shape[1]
    crowding = (math.sqrt(3) * unit[..., None] / 8 - length(canonical[:, :, None] - canonical[:, None])).relu()
    terms = {
        "attention": (logits.softmax(1) * (distances - least)).sum(1),
        "consistency": length(comparable - partner(comparable)),
        "centre": length(canonical.mean(1)),
        "rotation": 2 * torch.where(prior.symmetric, axis, whole).clamp(max=0.999).asin(),
        "surface": (length(canonical) - SPHERE_RADIUS * unit).abs(),
        "separation": crowding.triu(1) * (2 * count / (count - 1)),  # so that the mean is over distinct pairs
    }
    return {name: _WEIGHTS.get(name, rotation_weight) * term.mean() for name, term in terms.items()}


def _without_spin(keypoints: Tensor) -> Tensor:
    """Height, distance from the y axis, and a hundredth of the angle to the next keypoint."""
    x, y, z = keypoints.unbind(2)
    angle = torch.atan2(z, x + 1e-9)
    return torch.stack([y, length(keypoints[..., ::2]), 0.01 * ((angle - angle.roll(-1, 1)) % (2 * math.pi))], 2)
