"""A loss on every frame of a clip, through the same network that tracks."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from geodtm.stages.network import Network
from geodtm.stages.records import Example
from geodtm.tracking.rollout import unroll


def clip_losses(network: Network, clip: Sequence[Example], encode_history: bool = False) -> dict[str, Tensor]:
    """The head's named losses. See `unroll` for `encode_history`."""
    return network.head.losses(unroll(network, clip, encode_history), clip)
