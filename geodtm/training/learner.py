"""The Lightning module: a loss on every frame of a clip, through the same network that tracks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from geodtm.dtm import FrameFeatures
from geodtm.stages import Crop, Prior, Proposal
from geodtm.stages.network import Network
from geodtm.stages.records import Example
from geodtm.training.settings import OPTIMISERS, SCHEDULES, Settings

_MAX_GRADIENT = 1.0


def clip_losses(network: Network, clip: Sequence[Example], encode_history: bool = False) -> dict[str, Tensor]:
    """All frames are encoded at once; each serves first as the current frame and then as history.

    With `encode_history`, it is encoded again for that, at its settled pose, as the last pass of a tracker would.
    """
    histories, state = network.new_histories(), None
    proposals: list[Proposal] = []
    current = stored = _encoded(network, clip, [one.prior for one in clip])
    if encode_history and network.reads_history:
        with torch.no_grad():
            stored = _encoded(network, clip[:-1], [one.settled for one in clip[:-1]])
    for at, example in enumerate(clip):
        proposal = network.propose(current[at], example.prior, histories, state)
        state = network.head.update(proposal, state) if proposals else network.head.start(proposal, example.prior)
        proposals.append(proposal)
        if len(proposals) < len(clip):
            network.remember(stored[at], proposal, example.settled, histories)
    return network.head.losses(proposals, clip)


def _encoded(network: Network, clip: Sequence[Example], priors: Sequence[Prior]) -> list[dict[str, FrameFeatures]]:
    encoded = network.encode(Crop.join([one.crop for one in clip]), Prior.join(priors))
    return [dict(zip(encoded, frame)) for frame in zip(*(features.chunks(len(clip)) for features in encoded.values()))]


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
