"""A training step as one CUDA graph. Launching a small network's kernels one by one takes ten times as long."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from geodtm.stages.records import Example

_WARM_UP_STEPS = 3  # libraries and kernels set themselves up in these, which they may not do while recording


class GraphedBackward:
    """Replays `losses` and the backward pass of their "loss", on batches of the shapes of the first.

    Whatever is not a tensor is recorded once, so the network must not read the objects' categories.
    """

    def __init__(
        self,
        losses: Callable[[Sequence[Example]], dict[str, Tensor]],
        weights: Iterable[Tensor],
        clip: Sequence[Example],
    ) -> None:
        self._weights, self._graph = list(weights), torch.cuda.CUDAGraph()
        device = self._weights[0].device
        recorded = [example.converted(lambda values: values.to(device, copy=True)) for example in clip]
        self._inputs, stream = _tensors(recorded), torch.cuda.Stream(device)
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_STEPS):
                torch.autograd.grad(losses(recorded)["loss"], self._weights, allow_unused=True)
        with torch.cuda.graph(self._graph, stream=stream):
            found = losses(recorded)
            self._gradients = torch.autograd.grad(found["loss"], self._weights, allow_unused=True)
        self._losses = {name: value.detach() for name, value in found.items()}

    def __call__(self, clip: Sequence[Example]) -> dict[str, Tensor]:
        """Set each weight's gradient, and return the losses. Both are overwritten by the next call."""
        for recorded, new in zip(self._inputs, _tensors(clip)):
            recorded.copy_(new)
        self._graph.replay()
        for weight, gradient in zip(self._weights, self._gradients):
            weight.grad = gradient
        return self._losses


def _tensors(clip: Sequence[Example]) -> list[Tensor]:
    found: list[Tensor] = []
    for example in clip:
        example.converted(found.append)
    return found
