"""What a backend provides. B is the batch, N and M count points, K neighbours and C channels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

# Torch has had this query since 2.3.
_is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)


@dataclass(frozen=True)
class Neighbours:
    """Each query's neighbours in a cloud, nearest first; among equals, the lowest index first.

    Attributes:
        index: (B, N, K). Slots that are not valid repeat the nearest neighbour, so they never change a maximum.
        distance: (B, N, K), not squared, without gradient.
        valid: broadcasts to (B, N, K); None if every slot is.
    """

    index: Tensor
    distance: Tensor
    valid: Tensor | None = None

    def keeping(self, valid: Tensor) -> Neighbours:
        valid = valid if self.valid is None else valid & self.valid
        return Neighbours(_repeat_nearest(self.index, valid), _repeat_nearest(self.distance, valid), valid)

    def distance_weights(self, temperature: float = 1, unit_peak: bool = False) -> Tensor:
        """Eq. 4, for `weighted_max`: the softmax of the negated distances over the valid slots; 0 if there are none.

        With `unit_peak`, they are scaled so that the nearest neighbour weighs 1.
        """
        weights = ((self.distance[..., :1] - self.distance) / temperature).exp_()
        if self.valid is None:
            return weights if unit_peak else weights / weights.sum(2, keepdim=True)
        total = 1 if unit_peak else (weights * self.valid).sum(2, keepdim=True).clamp(min=1)
        return weights * self.valid[..., :1] / total

    def mean_weights(self) -> Tensor:
        """For `weighted_sum`: an equal share for each valid slot."""
        if self.valid is None:
            return torch.full_like(self.distance, 1 / self.index.shape[2])
        valid = self.valid.expand_as(self.index).to(self.distance.dtype)
        return valid / valid.sum(2, keepdim=True).clamp(min=1)


def _repeat_nearest(values: Tensor, valid: Tensor) -> Tensor:
    return torch.where(valid, values, values[..., :1])


def is_recording() -> bool:
    """Whether `torch.jit.trace`, `torch.export` or `torch.compile` is recording a graph of torch operations."""
    return torch.jit.is_tracing() or _is_compiling()


def is_readable(tensor: Tensor) -> bool:
    """Whether Python may look at the values: that neither waits for a device nor freezes them into a graph."""
    return tensor.is_cpu and not is_recording()


def gather(features: Tensor, index: Tensor) -> Tensor:
    """The rows of `features` (B, M, C) that `index` (B, ...) names: (B, ..., C)."""
    batch, rows, channels = features.shape
    starts = torch.arange(batch, device=index.device)[:, None] * rows
    flat = (index.reshape(batch, -1) + starts).flatten()
    return features.reshape(-1, channels).index_select(0, flat).view(*index.shape, channels)


class Ops(ABC):
    """Gradients reach features only: never points, distances or weights."""

    def nearest(self, query: Tensor, cloud: Tensor, k: int, lengths: Tensor | None = None) -> Neighbours:
        """The min(k, M) nearest of `cloud` (B, M, 3) to each of `query` (B, N, 3). `lengths` (B,) is the cloud's."""
        k = min(k, cloud.shape[1])
        found = Neighbours(*self._search(query.detach(), cloud.detach(), k, lengths))
        if lengths is None:
            return found
        return found.keeping(torch.arange(k, device=cloud.device) < lengths[:, None, None])

    @abstractmethod
    def _search(self, query: Tensor, cloud: Tensor, k: int, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        """Indices and distances. Slots beyond a cloud's length may hold any finite distance and any index below M."""

    @abstractmethod
    def weighted_max(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        """max over k of weights[b, n, k] · features[b, index[b, n, k]], per channel: (B, N, C)."""

    @abstractmethod
    def weighted_sum(self, features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        """Σ over k of weights[b, n, k] · features[b, index[b, n, k]]: (B, N, C)."""

    @abstractmethod
    def farthest(self, points: Tensor, count: int) -> Tensor:
        """Farthest-point sampling from index 0: (B, min(count, N)) indices into `points` (B, N, 3)."""
