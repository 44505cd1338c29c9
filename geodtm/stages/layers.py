"""Building blocks that several networks share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


def mlp(*widths: int, activation: Callable[[], nn.Module] = nn.ReLU, activate_last: bool = False) -> nn.Sequential:
    """Linear layers on the last axis, from `widths[0]` to `widths[-1]` channels."""
    layers = [layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*(layers if activate_last else layers[:-1]))


def length(vectors: Tensor) -> Tensor:
    """The norm over the last axis, with a finite gradient at zero."""
    return (vectors.square().sum(-1) + 1e-12).sqrt()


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
