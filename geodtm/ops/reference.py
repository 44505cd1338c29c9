"""`ops=pytorch3d`: the definition, on PyTorch3D, torch-scatter and torch-cluster."""

from __future__ import annotations

from functools import cache

import torch
from pytorch3d.ops import knn_points
from torch import Tensor
from torch_cluster import fps
from torch_scatter import segment_csr

from geodtm.errors import InputError
from geodtm.ops.base import gather, is_recording
from geodtm.ops.fused import FusedOps


class Pytorch3dOps(FusedOps):
    """The extensions cannot be traced, and are often built for the CPU alone. `fused` then takes their place.

    Args:
        required: on a device that they cannot serve, raise an error instead.
    """

    def __init__(self, required: bool = True) -> None:
        self.required = required

    def _search(self, query: Tensor, cloud: Tensor, k: int, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        if not self._serves(query):
            return super()._search(query, cloud, k, lengths)
        # The CPU kernel takes float32 only, and returns squared distances.
        found = knn_points(query.float(), cloud.float(), lengths2=None if lengths is None else lengths.long(), K=k)
        return found.idx, found.dists.sqrt().to(query.dtype)

    def weighted_max(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        if not self._serves(features):
            return super().weighted_max(features, index, weights)
        return _reduce(features, index, weights, "max")

    def weighted_sum(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        if not self._serves(features):
            return super().weighted_sum(features, index, weights)
        return _reduce(features, index, weights, "sum")

    def farthest(self, points: Tensor, count: int) -> Tensor:
        if not self._serves(points):
            return super().farthest(points, count)
        batch, size = points.shape[:2]
        cloud = torch.arange(batch, device=points.device).repeat_interleave(size)
        # fps takes a ratio and rounds up, so half a point less is safe from rounding.
        ratio = (min(count, size) - 0.5) / size
        return fps(points.detach().reshape(-1, 3), cloud, ratio, random_start=False).view(batch, -1) % size

    def _serves(self, tensor: Tensor) -> bool:
        if is_recording():
            return False
        if (problem := _problem_on(tensor.device)) and self.required:
            raise InputError(
                f"ops=pytorch3d does not work on {tensor.device} ({problem}). "
                "Build PyTorch3D, torch-scatter and torch-cluster for that device, or use ops=fused."
            )
        return problem is None


@cache
def _problem_on(device: torch.device) -> str | None:
    points = torch.eye(3, device=device)
    try:
        knn_points(points[None], points[None])
        segment_csr(points, torch.tensor([0, 3], device=device), reduce="max")
        fps(points, ratio=0.5, random_start=False)
    except (RuntimeError, AttributeError) as error:  # the latter, if an extension's operators were never loaded
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return None


def _reduce(features: Tensor, index: Tensor, weights: Tensor, how: str) -> Tensor:
    weighted = (gather(features, index) * weights.detach()[..., None]).flatten(0, 2)
    bounds = torch.arange(0, index.numel() + 1, index.shape[2], device=index.device)
    return segment_csr(weighted, bounds, reduce=how).view(*index.shape[:2], features.shape[2])
