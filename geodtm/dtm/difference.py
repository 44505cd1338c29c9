"""The KNN difference between two frames (eqs. 3-7)."""

from __future__ import annotations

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
        weights = found.distance_weights(self.temperature)
        return Pool(found.index, weights / weights[..., :1].clamp(min=1e-9) if self.unit_peak else weights)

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
