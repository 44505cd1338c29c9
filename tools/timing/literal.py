"""The baseline for DTM's speed: equations 3-10 as they read, on PyTorch3D and torch-scatter, with nothing reused."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from geodtm import DTM, FrameFeatures, History
from geodtm.dtm import Temporal
from geodtm.ops import get_ops


class LiteralDTM(Temporal):
    """It has the layers of `dtm`, and gives its results."""

    def __init__(self, dtm: DTM) -> None:
        super().__init__()
        self.dtm, self.out_channels, self.ops = dtm, dtm.out_channels, get_ops("pytorch3d")

    def forward(self, current: FrameFeatures, history: History | Sequence[FrameFeatures]) -> Tensor:
        past = history.window(current) if isinstance(history, History) else history
        refined = [past[0].joined()]
        for at, frame in enumerate([*past[1:], current]):
            refined.append((frame.joined() + self._passed(past[at], refined[at], frame)).softmax(2))  # eq. 8
        overall = current.joined()
        for at, frame in enumerate(past):
            overall = overall + self._passed(frame, refined[at], current)  # eq. 9
        return self.dtm.aggregate(torch.cat([overall, refined[-1], current.joined()], 2))  # eq. 10

    def _passed(self, a: FrameFeatures, refined: Tensor, b: FrameFeatures) -> Tensor:
        across, within, back = (
            self.ops.nearest(query.points, cloud.points, self.dtm.neighbourhood.k)
            for query, cloud in ((a, b), (a, a), (b, a))
        )
        streams = [(a.point_features, b.point_features)]
        streams += [] if a.rgb_features is None else [(a.rgb_features, b.rgb_features)]
        direct = [own - self.ops.weighted_max(other, across.index, across.distance_weights()) for own, other in streams]
        spread = [self.ops.weighted_max(values, within.index, within.distance_weights()) for values in direct]
        difference = torch.cat([part for pair in zip(direct[::-1], spread) for part in pair], 2)  # eqs. 3-7
        return self.ops.weighted_sum(self.dtm.relation(difference) * refined, back.index, back.mean_weights())
