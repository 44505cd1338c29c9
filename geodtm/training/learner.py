"""A step of training: a loss on every frame of a batch of clips, and an update of the weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from geodtm.errors import InputError
from geodtm.stages.network import Network
from geodtm.stages.records import Example
from geodtm.training.cuda_graph import GraphedBackward
from geodtm.training.guest import seed_torch
from geodtm.training.losses import clip_losses
from geodtm.training.settings import OPTIMISERS, SCHEDULES, Settings

_MAX_GRADIENT_NORM = 1.0


def precision_for(device: torch.device, cuda_graph: bool = False) -> str:
    """Cards before Ampere only emulate bfloat16, though `is_bf16_supported` counts them."""
    if device.type != "cuda" or cuda_graph:
        return "32-true"
    return "bf16-mixed" if torch.cuda.get_device_capability(device)[0] >= 8 else "16-mixed"


class Learner:
    """`done` counts steps from the start of the run, across restarts; the learning rate depends on nothing else."""

    def __init__(self, network: Network, settings: Settings, seed: int, fabric: Any) -> None:
        self.network, self.settings, self.seed, self.fabric, self.done = network, settings, seed, fabric, 0
        matrices = [
            weight for name, weight in network.named_parameters() if weight.ndim > 1 and name.endswith("weight")
        ]
        others = [weight for weight in network.parameters() if not any(weight is matrix for matrix in matrices)]
        groups = [{"params": matrices, "weight_decay": settings.weight_decay}, {"params": others, "weight_decay": 0}]
        self.optimiser = OPTIMISERS[settings.optimiser](groups)
        self._losses, self._stepper = fabric.setup(_ClipLosses(network, settings), self.optimiser)
        self._graph: GraphedBackward | None = None
        if settings.cuda_graph and len(network.categories) > 1:
            raise InputError(
                "A CUDA graph cannot tell the network each object's category. Set training.cuda_graph=false."
            )

    def step(self, clip: list[Example]) -> dict[str, float]:
        """Learn from a batch, and return its losses. Under `torchrun`, the processes' gradients are averaged."""
        device, share = self.fabric.device, SCHEDULES[self.settings.schedule]((self.done + 0.5) / self.settings.steps)
        for group in self.optimiser.param_groups:
            group["lr"] = self.settings.learning_rate * share
        # Dropout then draws the same numbers whether or not the run was interrupted.
        seed_torch(hash((self.seed, self.done, self.fabric.global_rank)), device)
        losses = self._backward(clip)
        norm = self.fabric.clip_gradients(
            self._losses, self._stepper, None, _MAX_GRADIENT_NORM, error_if_nonfinite=False
        )
        if not norm.isfinite():
            self.optimiser.zero_grad()  # one bad batch must not ruin the weights
        self._stepper.step()
        self.done += 1
        return dict(zip(losses, torch.stack(list(losses.values())).tolist()))

    def _backward(self, clip: list[Example]) -> dict[str, Tensor]:
        device = self.fabric.device
        if self.settings.cuda_graph and device.type == "cuda" and self.fabric.world_size == 1:
            losses = _ClipLosses(self.network, self.settings)
            self._graph = self._graph or GraphedBackward(losses, self.network.parameters(), clip)
            return self._graph(clip)
        # Fabric would round the poses and points in a list to half precision, but leaves an iterator alone.
        found = self._losses(example.converted(lambda values: values.to(device)) for example in clip)
        self.optimiser.zero_grad()
        self.fabric.backward(found["loss"])
        return found


class _ClipLosses(nn.Module):
    """Mixed precision and gradient averaging wrap a module's `forward`."""

    def __init__(self, network: Network, settings: Settings) -> None:
        super().__init__()
        self.network, self.settings = network, settings

    def forward(self, clip: Iterator[Example]) -> dict[str, Tensor]:
        losses = clip_losses(self.network, list(clip), self.settings.encode_history)
        return {**losses, "loss": torch.stack(list(losses.values())).sum()}
