"""The learnt part of a tracker: named branches and a head. Tracking and training both run it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from torch import nn

from geodtm.config import Config, build
from geodtm.dtm import FrameFeatures, History, NoHistory, Temporal
from geodtm.errors import InputError
from geodtm.stages.base import Encoder, Head
from geodtm.stages.records import BranchOutput, Crop, Prior, Proposal


class Network(nn.Module):
    """Built from the `branches`, `head`, `history` and `ops` of a resolved pipeline config."""

    def __init__(self, config: Config, categories: Collection[str] = ()) -> None:
        super().__init__()
        self.history_settings = config["history"]
        self.encoders, self.temporals = nn.ModuleDict(), nn.ModuleDict()
        channels, shared = {}, {"ops": config["ops"], "categories": list(categories)}
        for name, branch in config["branches"].items():
            if set(branch) != {"encoder", "temporal"}:
                raise InputError(
                    f"The branch '{name}' must have the keys encoder and temporal, but has {list(branch)}."
                )
            self.encoders[name] = encoder = build("encoder", branch["encoder"], Encoder, **shared, branch=name)
            widths = {
                "point_channels": encoder.point_channels,
                "rgb_channels": encoder.rgb_channels,
                "out_channels": encoder.refined_channels,
            }
            self.temporals[name] = temporal = build("temporal", branch["temporal"], Temporal, **shared, **widths)
            channels[name] = temporal.out_channels
        self.head = build("head", config["head"], Head, **shared, channels=channels)

    @property
    def reads_history(self) -> bool:
        return not all(isinstance(temporal, NoHistory) for temporal in self.temporals.values())

    def new_histories(self) -> dict[str, History]:
        return {name: build("history", self.history_settings, History) for name in self.encoders}

    def encode(self, crop: Crop, prior: Prior) -> dict[str, FrameFeatures]:
        return {name: encoder(crop, prior) for name, encoder in self.encoders.items()}

    def propose(
        self, features: Mapping[str, FrameFeatures], prior: Prior, histories: Mapping[str, History], state: Any
    ) -> Proposal:
        branches = {}
        for name, history in histories.items():
            current = history.align(features[name], prior.pose, prior.diagonal)
            branches[name] = BranchOutput(current, self.temporals[name](current, history), history)
        return self.head(branches, prior, state)

    def remember(
        self, features: Mapping[str, FrameFeatures], proposal: Proposal, final: Prior, histories: Mapping[str, History]
    ) -> None:
        for name, history in histories.items():
            stored, encoder = features[name], self.encoders[name]
            if proposal.object_probability is not None:
                assert isinstance(encoder, Encoder)
                stored = encoder.annotate(stored, proposal.object_probability.detach())
            history.push(stored, final.pose, final.diagonal)
