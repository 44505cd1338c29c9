"""CAPTRA's losses. No term touches both networks, so training them together is training them apart."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from geodtm.geometry.boxes import corners
from geodtm.geometry.se3 import compose_transformations, full_precision, inverse_transformation
from geodtm.ops.base import gather
from geodtm.stages.captra.solve import mean_of, mean_rotation, scale_and_translation, shares
from geodtm.stages.layers import length
from geodtm.stages.records import Prior, Truth

_PAIRS = 512


@dataclass(frozen=True)
class PointOutputs:
    points: Tensor  # (B, N, 3), canonicalised by the prior
    probability: Tensor  # (B, N), of being the object
    coordinates: Tensor  # (B, N, 3)
    rotations: Tensor  # (B, N, 3, 3), or (B, 1, 3, 3) if they were fitted to all points together


@full_precision()
def captra_losses(outputs: PointOutputs, prior: Prior, truth: Truth) -> dict[str, Tensor]:
    points, probability, coordinates, rotations = vars(outputs).values()
    symmetric, mask, share = prior.symmetric, truth.on_object, shares(truth.on_object)
    solvable = (mask.sum(1) > 3).float()

    # Everything below is in metres, in the prior's object frame.
    points, true = (
        points * prior.diagonal[:, None, None],
        compose_transformations(inverse_transformation(prior.pose), truth.pose),
    )
    rotation, translation, diagonal = true[:, :3, :3], true[:, :3, 3], truth.size.norm(dim=1)
    target = (points - translation[:, None]) @ rotation / diagonal[:, None, None] * mask[..., None]
    scale, middle, offset = scale_and_translation(coordinates, points, share, rotation, symmetric)
    found_translation = middle - diagonal[:, None] * offset

    box = truth.size[:, None] * points.new_tensor(corners(np.ones(3)))
    box = torch.where(symmetric[:, None, None], box * box.new_tensor([0, 1, 0]), box)
    placed = box @ rotation.mT
    moved = placed * (scale / diagonal - 1)[:, None, None] + (found_translation - translation)[:, None]

    squared = (coordinates[..., ::2].square() - target[..., ::2].square()).sum(2).abs()
    round_error = mean_of(((coordinates[..., 1] - target[..., 1]).square() + squared + 1e-8).sqrt(), share)
    columns = (rotations - rotation[:, None]).square().sum(2)
    turned = torch.where(symmetric[:, None], columns[..., 1], columns.sum(2))
    # Squared, a fitted rotation's rare large errors would swamp the small ones that decide 5°.
    turned = (turned + 1e-6).sqrt() if rotations.shape[1] == 1 else turned
    terms = {
        "segmentation": 1 - (_soft_iou(probability, mask) + _soft_iou(1 - probability, ~mask)) / 2,
        "coordinates": torch.where(symmetric, 5 * round_error, 10 * length(coordinates - target).mean(1)),
        "pairwise": 5 * symmetric * _pairwise(coordinates, target, mask),
        "scale": 5 * solvable * (scale - diagonal).abs(),
        "translation": 5 * solvable * length(found_translation - translation),
        "corners": 10 * solvable * length(moved).mean(1),
        "rotation": 10 * mean_of(turned, share),
        "rotation_corners": solvable * length(box @ mean_rotation(rotations, share, symmetric).mT - placed).mean(1),
    }
    return {name: term.mean() for name, term in terms.items()}


def _soft_iou(probability: Tensor, mask: Tensor) -> Tensor:
    shared = (probability * mask).sum(1)
    return shared / (probability.sum(1) + mask.sum(1) - shared + 1e-6)


def _pairwise(coordinates: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """How far the distances between object points are off, over a fixed, even spread of pairs."""
    count = mask.sum(1).clamp(min=1)[:, None, None]
    on_object = mask.to(torch.uint8).sort(dim=1, descending=True, stable=True).indices
    pairs = torch.arange(_PAIRS, device=mask.device)
    ends = torch.stack([pairs, (pairs * 0.6180339887 % 1 * 10007).long()]) % count
    both = gather(torch.cat([coordinates, target], 2), on_object.gather(1, ends.flatten(1))).unflatten(1, (2, -1))
    found, true = length((both[:, 0] - both[:, 1]).unflatten(2, (2, 3))).unbind(2)
    return (found - true).abs().mean(1)
