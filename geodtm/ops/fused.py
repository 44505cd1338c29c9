"""`ops=fused`: Numba kernels for float32 on the CPU, Triton kernels on CUDA, and plain torch for everything else."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from geodtm.jit import usable_threads
from geodtm.ops import pool_kernels, search_kernels
from geodtm.ops.base import is_recording
from geodtm.ops.gpu import GpuOps
from geodtm.ops.lanes import WIDTH

_WORTH_SHARING = 400_000
_thread = threading.local()


class FusedOps(GpuOps):
    def _search(self, query: Tensor, cloud: Tensor, k: int, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        if _tracing_kernels():
            return torch.ops.geodtm.search(query, cloud, int(k), lengths)
        if not _has_kernels(query, cloud):
            return super()._search(query, cloud, k, lengths)
        counts = np.full(len(cloud), cloud.shape[1], np.int64) if lengths is None else _array(lengths.long())
        threads = _threads(query.numel() * (k + 4) * 30)
        index, squared = search_kernels.search(_array(query), _array(cloud), counts, k, threads)
        return torch.from_numpy(index), torch.from_numpy(np.sqrt(squared, out=squared))

    def weighted_max(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        if _tracing_kernels():
            return torch.ops.geodtm.weighted_max(features, index, weights)
        if not _has_kernels(features, weights):
            return super().weighted_max(features, index, weights)
        return _pool(_WeightedMax, features, index, weights)

    def weighted_sum(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        if _tracing_kernels():
            return torch.ops.geodtm.weighted_sum(features, index, weights)
        if not _has_kernels(features, weights):
            return super().weighted_sum(features, index, weights)
        return _pool(_WeightedSum, features, index, weights)

    def farthest(self, points: Tensor, count: int) -> Tensor:
        if not _has_kernels(points):
            return super().farthest(points, count)
        return torch.from_numpy(search_kernels.farthest(_array(points), min(count, points.shape[1])))


@contextmanager
def kernels_in_traces() -> Iterator[None]:
    """Meanwhile, a trace calls the kernels in place of plain torch. It has no gradient, and cannot be exported."""
    _register()
    _thread.active = True
    try:
        yield
    finally:
        _thread.active = False


def _tracing_kernels() -> bool:
    return torch.jit.is_tracing() and getattr(_thread, "active", False)


@cache
def _register() -> torch.library.Library:
    library, ops = torch.library.Library("geodtm", "DEF"), FusedOps()
    library.define("search(Tensor query, Tensor cloud, int k, Tensor? lengths) -> (Tensor, Tensor)")
    library.impl("search", ops._search, "CPU")
    for name in ("weighted_max", "weighted_sum"):
        library.define(f"{name}(Tensor features, Tensor index, Tensor weights) -> Tensor")
        library.impl(name, getattr(ops, name), "CPU")
    return library


def _has_kernels(*tensors: Tensor) -> bool:
    return all(tensor.dtype == torch.float32 and tensor.is_cpu for tensor in tensors) and not is_recording()


def _threads(work: int) -> int:
    """`work` is in gathered numbers, or what takes as long."""
    return usable_threads() if work > _WORTH_SHARING else 1


def _array(tensor: Tensor) -> np.ndarray:
    return (tensor.detach() if tensor.requires_grad else tensor).contiguous().numpy()


def _pool(function: Any, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    if spare := -features.shape[2] % WIDTH:
        return _pool(function, torch.nn.functional.pad(features, (0, spare)), index, weights)[..., :-spare]
    if features.requires_grad and torch.is_grad_enabled():
        return function.apply(features, index, weights)
    return _run(function.kernel, features, index, weights)


def _run(forward: Callable, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    out = features.new_empty((*index.shape[:2], features.shape[2]))
    forward(_threads(out.numel() * index.shape[2]), _array(features), _array(index), _array(weights), out.numpy())
    return out


class _WeightedMax(torch.autograd.Function):
    kernel = staticmethod(pool_kernels.weighted_max)

    @staticmethod
    def forward(context: Any, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        out = _run(_WeightedMax.kernel, features, index, weights)
        context.save_for_backward(features, index, weights, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, pull: Tensor) -> tuple[Tensor, None, None]:
        saved = context.saved_tensors
        gradient = pull.new_zeros(saved[0].shape)
        threads = _threads(pull.numel() * saved[1].shape[2])
        pool_kernels.weighted_max_backward(threads, *map(_array, (*saved, pull, gradient)))
        return gradient, None, None


class _WeightedSum(torch.autograd.Function):
    kernel = staticmethod(pool_kernels.weighted_sum)

    @staticmethod
    def forward(context: Any, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(index, weights)
        context.shape = features.shape
        return _run(_WeightedSum.kernel, features, index, weights)

    @staticmethod
    @once_differentiable
    def backward(context: Any, pull: Tensor) -> tuple[Tensor, None, None]:
        (index, weights), gradient = context.saved_tensors, pull.new_zeros(context.shape)
        threads = _threads(pull.numel() * index.shape[2])
        pool_kernels.weighted_sum_backward(threads, *map(_array, (index, weights, pull, gradient)))
        return gradient, None, None
