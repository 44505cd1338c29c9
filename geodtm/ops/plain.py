"""The operations in plain torch, for any device and float type."""

from __future__ import annotations

import torch
from torch import Tensor

from geodtm.ops.base import Ops, gather

_DISTANCES_AT_ONCE = 2**24


class PlainOps(Ops):
    def _search(self, query: Tensor, cloud: Tensor, k: int, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        indices, distances = [], []
        for part in query.split(max(1, _DISTANCES_AT_ONCE // cloud[..., 0].numel()), dim=1):
            # The matrix-product form loses the small distances that matter here.
            distance = torch.cdist(part, cloud, compute_mode="donot_use_mm_for_euclid_dist")
            if lengths is not None:
                padding = torch.arange(cloud.shape[1], device=cloud.device) >= lengths[:, None, None]
                distance = distance.masked_fill(padding, torch.finfo(distance.dtype).max)
            # Unlike topk, a stable sort settles ties as the other backends do.
            distance, index = distance.sort(dim=2, stable=True)
            indices.append(index[..., :k].clone())
            distances.append(distance[..., :k].clone())
        return torch.cat(indices, 1), torch.cat(distances, 1)

    def weighted_max(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        return (gather(features, index) * weights.detach()[..., None]).max(2).values

    def weighted_sum(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        return (gather(features, index) * weights.detach()[..., None]).sum(2)

    def farthest(self, points: Tensor, count: int) -> Tensor:
        points = points.detach()
        chosen = [torch.zeros(len(points), 1, dtype=torch.long, device=points.device)]
        gap = torch.full_like(points[..., 0], torch.inf)
        for _ in range(min(count, points.shape[1]) - 1):
            gap = torch.minimum(gap, (points - gather(points, chosen[-1])).square().sum(2))
            chosen.append(gap.argmax(1, keepdim=True))
        return torch.cat(chosen, 1)
