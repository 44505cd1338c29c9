"""PointNet++ with multi-scale grouping. Sampling and grouping go through `ops`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from geodtm.config import Settings, limits
from geodtm.dtm import FrameFeatures
from geodtm.errors import InputError
from geodtm.geometry.se3 import to_object
from geodtm.ops import Neighbours, Ops, get_ops
from geodtm.ops.base import gather
from geodtm.stages.aids import RAW_GEOMETRY, SURFACE_CUES, raw_geometry, surface_cues
from geodtm.stages.base import Encoder
from geodtm.stages.layers import CategoryEmbedding
from geodtm.stages.records import Crop, Prior


class SharedMlp(nn.Sequential):
    """Linear, batch norm and ReLU for each width, on the last axis."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        for before, after in zip(widths, widths[1:]):
            self.extend(
                nn.Sequential(nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU(inplace=True))
            )
        self.width = widths[-1]

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.flatten(0, -2)).unflatten(0, features.shape[:-1])


class SetAbstraction(nn.Module):
    """Describes each of `centres` points by the maxima over balls of several radii round it."""

    def __init__(
        self,
        ops: Ops,
        channels: int,
        centres: int,
        radii: Sequence[float],
        counts: Sequence[int],
        widths: Sequence[Sequence[int]],
    ) -> None:
        super().__init__()
        self.ops, self.centres, self.balls = ops, centres, list(zip(radii, counts))
        self.scales = nn.ModuleList(SharedMlp(channels + 3, *layers) for layers in widths)
        self.width = sum(layers[-1] for layers in widths)

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        centres = gather(points, self.ops.farthest(points, self.centres))
        near = self.ops.nearest(centres, points, max(count for _, count in self.balls))
        joined, origins = (
            torch.cat([features, points], 2),
            nn.functional.pad(centres, (features.shape[2], 0))[:, :, None],
        )
        described = []
        for (radius, count), layers in zip(self.balls, self.scales):
            nearest = Neighbours(near.index[..., :count], near.distance[..., :count])
            members = layers(gather(joined, nearest.keeping(nearest.distance <= radius).index) - origins)
            described.append(self._maximum(members))
        return centres, torch.cat(described, 2)

    def _maximum(self, members: Tensor) -> Tensor:
        """Over axis 2 of (B, M, K, C). The backends do this several times faster than torch, backward included."""
        batch, centres, count = members.shape[:3]
        index = torch.arange(centres * count, device=members.device).view(centres, count).expand(batch, -1, -1)
        return self.ops.weighted_max(members.flatten(1, 2), index, members.new_ones(index.shape))


class Level(Settings):
    """A set abstraction, with a radius (in box diagonals), a count of neighbours and layers for each of its scales."""

    centres: Annotated[int, Field(ge=1, le=8192)]
    radii: Annotated[Sequence[Annotated[float, Field(gt=0, le=100)]], Field(min_length=1, max_length=8)]
    counts: Sequence[limits.Neighbours]
    widths: Sequence[limits.Widths]

    @model_validator(mode="after")
    def _one_of_each_for_a_scale(self) -> Level:
        if not len(self.radii) == len(self.counts) == len(self.widths):
            raise ValueError("must have as many counts and widths as radii")
        return self


class PointNet2(Encoder):
    """Two set abstractions, a global one, and three propagations back to the points.

    Args:
        abstractions: for each level, `centres`, and for each of its balls a radius, a count and the MLP's widths.
        summary: the widths of the global level.
        propagations: the widths of each propagation, coarsest first.
        position_in: the branches that also take the canonical position as an input feature.
        cues: every branch also takes features of the normals.
        raw: the last channels are each point's own position and normal.
    """

    def __init__(
        self,
        abstractions: Annotated[Sequence[Level], Field(min_length=1, max_length=8)],
        summary: limits.Widths,
        propagations: Sequence[limits.Widths],
        point_channels: limits.Width,
        position_in: Sequence[str],
        cues: bool,
        raw: bool = False,
        branch: str = "",
        categories: Sequence[str] = (),
        ops: str | None = None,
    ) -> None:
        super().__init__()
        if len(propagations) != len(abstractions) + 1:
            raise InputError("encoder.propagations must have one entry more than encoder.abstractions.")
        if raw and point_channels <= RAW_GEOMETRY:
            raise InputError(f"With encoder.raw, point_channels must be above {RAW_GEOMETRY}.")
        self.ops, self.point_channels, self.raw = get_ops(ops), point_channels, raw
        self.position_channels, self.cues = 3 * (branch in position_in), cues
        widths = [self.position_channels + cues * SURFACE_CUES]
        self.abstractions, self.propagations = nn.ModuleList(), nn.ModuleList()
        for level in abstractions:
            self.abstractions.append(abstraction := SetAbstraction(self.ops, widths[-1], **dict(level)))
            widths.append(abstraction.width)
        self.summary, self.category = SharedMlp(widths[-1] + 3, *summary), CategoryEmbedding(categories, summary[-1])
        widths[0] += 3
        for skip, coarser, layers in zip(widths[::-1], [summary, *propagations], propagations):
            self.propagations.append(SharedMlp(skip + coarser[-1], *layers))
        self.last = SharedMlp(propagations[-1][-1], point_channels - RAW_GEOMETRY * raw)

    def forward(self, crop: Crop, prior: Prior) -> FrameFeatures:
        canonical = to_object(crop.points, prior.pose, prior.diagonal).float()
        given = [
            canonical[..., : self.position_channels],
            *([surface_cues(canonical, crop.normals, prior)] if self.cues else []),
        ]
        levels = [(canonical, torch.cat(given, 2))]
        for abstraction in self.abstractions:
            levels.append(abstraction(*levels[-1]))
        coarse = levels[-1][0]
        whole = self.summary(torch.cat(levels[-1], 2)).max(1, keepdim=True).values + self.category(prior.category)
        features = whole.expand(-1, coarse.shape[1], -1)
        levels[0] = canonical, torch.cat(levels[0], 2)
        for (points, skip), layers in zip(levels[::-1], self.propagations):
            if points is not coarse:
                near = self.ops.nearest(points, coarse, 3)
                weights = 1 / (near.distance + 1e-8)
                features = self.ops.weighted_sum(features, near.index, weights / weights.sum(2, keepdim=True))
            coarse, features = points, layers(torch.cat([skip, features], 2))
        features = self.last(features)
        if self.raw:
            features = torch.cat([features, raw_geometry(canonical, crop.normals @ prior.pose[:, :3, :3])], 2)
        return FrameFeatures(crop.points, features, normals=crop.normals)
