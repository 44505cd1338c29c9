"""The KNN difference between two frames (eqs. 3-7)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from geodtm.dtm.features import FrameFeatures
from geodtm.ops import Ops


@dataclass(frozen=True)
class Pool:
    """Which rows of a cloud each point gathers, and their weights: both (B, N, K)."""

    index: Tensor
    weights: Tensor

    @staticmethod
    def join(parts: Sequence[Pool]) -> Pool:
        if len(parts) == 1:
            return parts[0]
        return Pool(torch.cat([part.index for part in parts]), torch.cat([part.weights for part in parts]))

    def chunks(self, count: int) -> list[Pool]:
        return (
            [self] if count == 1 else [Pool(*pair) for pair in zip(self.index.chunk(count), self.weights.chunk(count))]
        )


@dataclass(frozen=True)
class Neighbourhood:
    """How neighbours are found and weighted."""

    ops: Ops
    k: int
    temperature: float
    unit_peak: bool

    def by_distance(self, query: FrameFeatures, cloud: FrameFeatures) -> Pool:
        """Eq. 4."""
        found = self.ops.nearest(query.points, cloud.points, self.k, cloud.lengths)
        return Pool(found.index, found.distance_weights(self.temperature, self.unit_peak))

    def evenly(self, query: FrameFeatures, cloud: FrameFeatures) -> Pool:
        """The AvgPool of eqs. 8 and 9."""
        found = self.ops.nearest(query.points, cloud.points, self.k, cloud.lengths)
        return Pool(found.index, found.mean_weights())


def difference(ops: Ops, own: Tensor, other: Tensor, across: Pool, within: Pool, rgb_channels: int) -> Tensor:
    """D^{a,b} (B, N, 2C) on the points of a, from the joined features of a and b.

    `across` pools b for each point of a, and `within` pools a itself. Pooling treats each channel alone, so one
    pass serves colour and points together.
    """
    direct = own - ops.weighted_max(other, across.index, across.weights)  # G ⊕ P, eqs. 3 and 5
    spread = ops.weighted_max(direct, within.index, within.weights)
    if rgb_channels == 0:
        return torch.cat([direct, spread], 2)
    widths = [rgb_channels, own.shape[2] - rgb_channels]
    (pixels, points), (spread_pixels, spread_points) = direct.split(widths, 2), spread.split(widths, 2)
    return torch.cat([pixels, spread_points, points, spread_pixels], 2)  # U ⊕ O, eqs. 6 and 7
