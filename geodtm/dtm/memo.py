"""Results that depend only on stored frames, kept for as long as they stay true."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from geodtm.dtm.features import FrameFeatures
from geodtm.geometry.se3 import mixed_precision


class Memo:
    def __init__(self) -> None:
        self._values: dict[tuple[FrameFeatures, ...], Any] = {}
        self._conditions: Hashable = None
        self._weights: list[tuple[Tensor, Tensor]] = []

    def recall(self, frames: Sequence[FrameFeatures], keys: Sequence[tuple[int, ...]]) -> dict[tuple[int, ...], Any]:
        """What is known for each of `keys`, which are places in `frames`."""
        named = {key: tuple(frames[at] for at in key) for key in keys}
        return {key: self._values[name] for key, name in named.items() if name in self._values}

    def store(self, frames: Sequence[FrameFeatures], value: Any) -> None:
        self._values[tuple(frames)] = value
        for part in value if isinstance(value, tuple) else ():
            if isinstance(part, Tensor) and part.grad_fn is not None:
                # The graph behind it may be shared with other values, so the hook goes on their common source.
                part.grad_fn.register_prehook(_Forgetter(self))

    def keep_only(self, frames: Collection[FrameFeatures]) -> None:
        self._values = {key: value for key, value in self._values.items() if all(frame in frames for frame in key)}

    def check(self, settings: Hashable, module: nn.Module) -> None:
        """Forget everything unless the settings, the autograd mode and the weights of `module` are as last time.

        Weights are compared by value, because writing through `.data` leaves no other trace.
        """
        weights = [*module.parameters(), *module.buffers()]
        conditions = (
            settings,
            module,
            module.training,
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            mixed_precision() and _autocast_type(weights[0].device),
            tuple((id(weight), weight.requires_grad, weight.dtype, weight.device) for weight in weights),
        )
        if conditions != self._conditions or not all(torch.equal(now, then) for now, then in self._weights):
            self._values, self._conditions = {}, conditions
            self._weights = [(weight, weight.detach().clone()) for weight in weights]

    def __reduce__(self) -> tuple:
        """Copies start empty."""
        return Memo, ()


def _autocast_type(device: torch.device) -> torch.dtype:
    """What a product comes out as."""
    probe = torch.empty(0, 0, device=device)
    return (probe @ probe).dtype


class _Forgetter:
    """A backward pass frees the graph behind a remembered value, which then cannot serve another."""

    def __init__(self, memo: Memo) -> None:
        self._memo = weakref.ref(memo)

    def __call__(self, gradients: Any) -> None:
        if (memo := self._memo()) is not None:
            memo.keep_only(())
