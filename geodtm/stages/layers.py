"""Building blocks that several networks share."""

from __future__ import annotations

from collections.abc import Callable

from torch import nn


def mlp(*widths: int, activation: Callable[[], nn.Module] = nn.ReLU, activate_last: bool = False) -> nn.Sequential:
    """Linear layers on the last axis, from `widths[0]` to `widths[-1]` channels."""
    layers = [layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*(layers if activate_last else layers[:-1]))
