"""The operations in plain torch, for any device and float type. Traced, exported and compiled graphs hold these."""

from __future__ import annotations

import torch
from torch import Tensor

from geodtm.ops.base import Ops, gather

_DISTANCES_AT_ONCE = 2**24


class PlainOps(Ops):
    def _search(self, query: Tensor, cloud: Tensor, k: int, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        indices, distances, size = [], [], cloud.shape[1]
        places = torch.arange(size, device=cloud.device)
        for part in query.chunk(1 + query.shape[1] * cloud.shape[0] * size // _DISTANCES_AT_ONCE, dim=1):
            # The matrix-product form loses the small distances that matter here.
            x, y, z = ((part[:, :, None, axis] - cloud[:, None, :, axis]).square() for axis in range(3))
            squared = x + y + z
            if lengths is not None:
                squared = squared.masked_fill(places >= lengths[:, None, None], torch.finfo(squared.dtype).max)
            # topk settles ties at will. So it only finds the k-th distance, and then the lowest indices up to that.
            bound = squared.topk(k, largest=False).values[..., -1:]
            rank = torch.where(squared < bound, places - size, torch.where(squared == bound, places, places + size))
            index = rank.topk(k, largest=False).indices
            squared, order = squared.gather(2, index).sort(dim=2, stable=True)
            indices.append(index.gather(2, order))
            distances.append(squared.sqrt())
        return torch.cat(indices, 1), torch.cat(distances, 1)

    def weighted_max(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        return (gather(features, index) * weights.detach()[..., None]).max(2).values

    def weighted_sum(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        return (gather(features, index) * weights.detach()[..., None]).sum(2)

    def farthest(self, points: Tensor, count: int) -> Tensor:
        points = points.detach()
        chosen = [torch.zeros(points.shape[0], 1, dtype=torch.long, device=points.device)]
        gap = torch.full_like(points[..., 0], torch.inf)
        for _ in range(min(count, points.shape[1]) - 1):
            gap = torch.minimum(gap, (points - gather(points, chosen[-1])).square().sum(2))
            chosen.append(gap.argmax(1, keepdim=True))
        return torch.cat(chosen, 1)
