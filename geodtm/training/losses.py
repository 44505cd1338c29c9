"""A loss on every frame of a clip, through the same network that tracks."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from geodtm.dtm import FrameFeatures
from geodtm.stages import Crop, Prior, Proposal
from geodtm.stages.network import Network
from geodtm.stages.records import Example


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
