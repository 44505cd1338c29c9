"""The learnt part of a tracker: named branches and a head. Tracking and training both run it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

from torch import Tensor, nn

from geodtm.config import Config, build
from geodtm.dtm import FrameFeatures, History, NoHistory, Temporal, Window
from geodtm.errors import InputError
from geodtm.stages.base import Encoder, Head
from geodtm.stages.records import BranchOutput, Crop, Prior, Proposal


class Network(nn.Module):
    """Built from the `branches`, `head`, `history` and `ops` of a resolved pipeline config."""

    def __init__(self, config: Config, categories: Collection[str] = ()) -> None:
        super().__init__()
        self.history_settings, self.categories = config["history"], tuple(categories)
        self.encoders, self.temporals = nn.ModuleDict(), nn.ModuleDict()
        channels, stored, shared = {}, {}, {"ops": config["ops"], "categories": list(categories)}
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
            channels[name], stored[name] = temporal.out_channels, encoder.point_channels + encoder.rgb_channels
        self.head = build("head", config["head"], Head, **shared, channels=channels, stored_channels=stored)

    @property
    def reads_history(self) -> bool:
        return not all(isinstance(temporal, NoHistory) for temporal in self.temporals.values())

    @contextmanager
    def frozen_statistics(self) -> Iterator[None]:
        """Batch norm keeps its running statistics meanwhile, though in training it still uses the batch's own."""
        norms = [one for one in self.modules() if self.training and getattr(one, "track_running_stats", False)]
        for norm in norms:
            vars(norm)["track_running_stats"] = False
        try:
            yield
        finally:
            for norm in norms:
                vars(norm)["track_running_stats"] = True

    def new_histories(self) -> dict[str, History]:
        return {name: build("history", self.history_settings, History) for name in self.encoders}

    def encode(self, crop: Crop, prior: Prior) -> dict[str, FrameFeatures]:
        return {name: encoder(crop, prior) for name, encoder in self.encoders.items()}

    def forward(
        self, crop: Crop, prior: Prior, windows: Mapping[str, Window], state: Any
    ) -> tuple[dict[str, FrameFeatures], Proposal]:
        """One step: a pure function of fixed-shape tensors, in which no object depends on another of the batch."""
        features = self.encode(crop, prior)
        return features, self.propose(features, prior, windows, state)

    def propose(
        self, features: Mapping[str, FrameFeatures], prior: Prior, windows: Mapping[str, Window], state: Any
    ) -> Proposal:
        branches = {}
        for name, window in windows.items():
            current = window.align(features[name], prior.pose, prior.diagonal)
            branches[name] = BranchOutput(current, self.temporals[name](current, window), window)
        return self.head(branches, prior, state)

    def annotate(self, features: Mapping[str, FrameFeatures], labels: Tensor | None) -> dict[str, FrameFeatures]:
        """The features as they enter the history, given each point's object probability (B, N)."""
        if labels is None:
            return dict(features)
        return {name: cast(Encoder, self.encoders[name]).annotate(one, labels) for name, one in features.items()}
