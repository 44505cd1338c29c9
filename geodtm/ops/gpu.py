"""`ops=fused` on anything but a CPU: Triton kernels on CUDA, and plain torch where they cannot run."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from geodtm.ops.base import is_recording
from geodtm.ops.plain import PlainOps


class GpuOps(PlainOps):
    def _search(self, query: Tensor, cloud: Tensor, k: int, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        if (kernels := _kernels_for(query, cloud)) is None:
            return super()._search(query, cloud, k, lengths)
        with torch.cuda.device_of(query):
            lengths = None if lengths is None else lengths.to(query.device).contiguous()
            return kernels.search(query.float().contiguous(), cloud.float().contiguous(), k, lengths)

    def weighted_max(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        if _kernels_for(features, weights) is None:
            return super().weighted_max(features, index, weights)
        return _pool(features, index, weights, True)

    def weighted_sum(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        if _kernels_for(features, weights) is None:
            return super().weighted_sum(features, index, weights)
        return _pool(features, index, weights, False)

    def farthest(self, points: Tensor, count: int) -> Tensor:
        if (kernels := _kernels_for(points)) is None or points.shape[1] > kernels.LARGEST_SAMPLED_CLOUD:
            return super().farthest(points, count)
        with torch.cuda.device_of(points):
            return kernels.farthest(points.detach().float().contiguous(), min(count, points.shape[1]))


def _kernels_for(*tensors: Tensor) -> Any:
    if is_recording() or not all(one.is_cuda and one.dtype != torch.float64 and one.numel() for one in tensors):
        return None
    return _kernels(tensors[0].device)


@cache
def _kernels(device: torch.device) -> Any:
    """None without Triton 3, which comes with torch on Linux since 2.4, or on a card too old for it."""
    try:
        kernels = import_module("geodtm.ops.gpu_kernels")
    except ImportError:
        return None
    recent = int(import_module("triton").__version__.split(".")[0]) >= 3
    return kernels if recent and torch.cuda.get_device_capability(device) >= (7, 5) else None


def _pool(features: Tensor, index: Tensor, weights: Tensor, maximum: bool) -> Tensor:
    arguments = features.contiguous(), index.contiguous(), weights.contiguous(), maximum
    return _Pool.apply(*arguments) if features.requires_grad and torch.is_grad_enabled() else _launch(*arguments)


def _launch(features: Tensor, *arguments: Any) -> Tensor:
    with torch.cuda.device_of(features):
        return _kernels(features.device).pool(features, *arguments)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, features: Tensor, index: Tensor, weights: Tensor, maximum: bool) -> Tensor:
        context.save_for_backward(features, index, weights)
        context.maximum = maximum
        return _launch(features, index, weights, maximum)

    @staticmethod
    @once_differentiable
    def backward(context: Any, pull: Tensor) -> tuple[Tensor, None, None, None]:
        return _launch(*context.saved_tensors, context.maximum, pull.contiguous()), None, None, None
