"""`ops=pytorch3d`: the definition, on PyTorch3D, torch-scatter and torch-cluster."""

from __future__ import annotations

import torch
import torch_cluster
import torch_scatter
from pytorch3d.ops import knn_points
from torch import Tensor

from geodtm.errors import InputError
from geodtm.ops.base import Ops, gather

# Without nvcc, pip builds these two for the CPU alone.
HAS_CUDA = min(torch_scatter.cuda_version, torch_cluster.cuda_version) > 0


class Pytorch3dOps(Ops):
    def _search(self, query: Tensor, cloud: Tensor, k: int, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        if query.is_cuda and not HAS_CUDA:
            raise InputError("torch-scatter and torch-cluster were built without CUDA. Use ops=fused, or rebuild them.")
        # The CPU kernel takes float32 only, and returns squared distances.
        found = knn_points(query.float(), cloud.float(), lengths2=None if lengths is None else lengths.long(), K=k)
        return found.idx, found.dists.sqrt().to(query.dtype)

    def weighted_max(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        return _reduce(features, index, weights, "max")

    def weighted_sum(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        return _reduce(features, index, weights, "sum")

    def farthest(self, points: Tensor, count: int) -> Tensor:
        batch, size = points.shape[:2]
        cloud = torch.arange(batch, device=points.device).repeat_interleave(size)
        # fps takes a ratio and rounds up, so half a point less is safe from rounding.
        ratio = (min(count, size) - 0.5) / size
        return (
            torch_cluster.fps(points.detach().reshape(-1, 3), cloud, ratio, random_start=False).view(batch, -1) % size
        )


def _reduce(features: Tensor, index: Tensor, weights: Tensor, how: str) -> Tensor:
    weighted = (gather(features, index) * weights.detach()[..., None]).flatten(0, 2)
    bounds = torch.arange(0, index.numel() + 1, index.shape[2], device=index.device)
    return torch_scatter.segment_csr(weighted, bounds, reduce=how).view(*index.shape[:2], features.shape[2])
