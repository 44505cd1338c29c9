"""The Lightning module: a loss on every frame of a clip, through the same network that tracks."""

from __future__ import annotations

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from geodtm.stages.network import Network
from geodtm.stages.records import Example
from geodtm.training.losses import clip_losses
from geodtm.training.settings import OPTIMISERS, SCHEDULES, Settings

_MAX_GRADIENT = 1.0


class Learner(LightningModule):
    """`done` counts steps from the start of the run, across restarts; the learning rate depends on nothing else."""

    def __init__(self, network: Network, settings: Settings, seed: int) -> None:
        super().__init__()
        self.network, self.settings, self.seed, self.done = network, settings, seed, 0
        matrices = [
            weight for name, weight in network.named_parameters() if weight.ndim > 1 and name.endswith("weight")
        ]
        others = [weight for weight in network.parameters() if not any(weight is matrix for matrix in matrices)]
        groups = [{"params": matrices, "weight_decay": settings.weight_decay}, {"params": others, "weight_decay": 0}]
        self.optimiser = OPTIMISERS[settings.optimiser](groups)
        self.latest_losses: dict[str, float] = {}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimiser

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> list[Example]:
        return [example.converted(lambda array: torch.from_numpy(array).to(device)) for example in batch]

    def training_step(self, clip: list[Example], _: int) -> Tensor:
        share = SCHEDULES[self.settings.schedule]((self.done + 0.5) / self.settings.steps)
        for group in self.optimiser.param_groups:
            group["lr"] = self.settings.learning_rate * share
        # Dropout then draws the same numbers whether or not the run was interrupted.
        torch.manual_seed(hash((self.seed, self.done, self.global_rank)))
        losses = clip_losses(self.network, clip, self.settings.encode_history)
        losses["loss"] = torch.stack(list(losses.values())).sum()
        self.latest_losses = dict(zip(losses, torch.stack(list(losses.values())).tolist()))
        self.done += 1
        return losses["loss"]

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if not torch.nn.utils.clip_grad_norm_(self.parameters(), _MAX_GRADIENT, foreach=True).isfinite():
            self.zero_grad(set_to_none=True)  # one bad batch must not ruin the weights
