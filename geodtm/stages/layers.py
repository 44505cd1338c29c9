"""Building blocks that several networks share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from geodtm.errors import InputError

Module = TypeVar("Module", bound=nn.Module)


def mlp(*widths: int, activation: Callable[[], nn.Module] = nn.ReLU, activate_last: bool = False) -> nn.Sequential:
    """Linear layers on the last axis, from `widths[0]` to `widths[-1]` channels."""
    layers = [layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*(layers if activate_last else layers[:-1]))


def for_relu(module: Module) -> Module:
    """Draw its weights again so that signals keep their size through ReLUs. Torch's default shrinks them."""
    for layer in module.modules():
        if isinstance(layer, (nn.Linear, nn.Conv2d)):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
    return module


def length(vectors: Tensor) -> Tensor:
    """The norm over the last axis, with a finite gradient at zero."""
    return (vectors.square().sum(-1) + 1e-12).sqrt()


class SelfAttention(nn.Module):
    """A transformer block over the points of each cloud: (B, N, width) to the same. It starts as the identity."""

    def __init__(self, width: int, heads: int = 2) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"Attention with {heads} heads needs a width that they divide, and {width} is not.")
        self.heads, self.project, self.merge = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.hidden, self.out = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        for layer in (self.merge, self.out):
            nn.init.zeros_(layer.weight)

    def forward(self, features: Tensor) -> Tensor:
        projected = self.project(functional.layer_norm(features, features.shape[2:]))
        query, key, value = projected.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        attended = functional.scaled_dot_product_attention(query, key, value)
        features = features + self.merge(attended.transpose(1, 2).flatten(2))
        return features + self.out(self.hidden(functional.layer_norm(features, features.shape[2:])).relu_())


class CategoryEmbedding(nn.Module):
    """A learnt vector (B, 1, width) for each object's category; with fewer than two categories, a mere bias."""

    def __init__(self, categories: Sequence[str], width: int) -> None:
        super().__init__()
        self.rows: dict[str | None, int] = {name: row for row, name in enumerate(categories)}
        self.table = nn.Parameter(0.1 * torch.randn(max(1, len(categories)), 1, width))

    def forward(self, categories: Sequence[str | None]) -> Tensor:
        # A list as an index would be copied to the device, and the host would wait for that.
        rows = self.table.unbind()
        return torch.stack([rows[self.rows[name] if len(self.rows) > 1 else 0] for name in categories])
