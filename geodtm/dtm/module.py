"""The local and global updates and their aggregation (eqs. 8-10)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from geodtm.dtm.difference import Neighbourhood, Pool, difference
from geodtm.dtm.features import FrameFeatures
from geodtm.dtm.history import History
from geodtm.dtm.memo import Memo
from geodtm.errors import InputError, unknown
from geodtm.ops import get_ops

Value = TypeVar("Value")

_NORMALISATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "softmax": lambda features: features.softmax(2),
    "layer": lambda features: nn.functional.layer_norm(features, features.shape[2:]),
    "none": lambda features: features,
}
_UPDATES = ("both", "local", "global")


class Temporal(nn.Module):
    """Refines a frame's features in the light of earlier frames: (B, N, `out_channels`)."""

    out_channels: int

    def forward(self, current: FrameFeatures, history: History | Sequence[FrameFeatures]) -> Tensor:
        raise NotImplementedError


class Aggregate(nn.Module):
    """The MLP of eq. 10, with a residual on f, which is the last `channels` of its input."""

    def __init__(self, in_channels: int, channels: int, out_channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.layers = nn.Sequential(nn.Linear(in_channels, channels), nn.ReLU(), nn.Linear(channels, out_channels))
        self.residual = nn.Identity() if out_channels == channels else nn.Linear(channels, out_channels, bias=False)

    def forward(self, joined: Tensor) -> Tensor:
        return self.layers(joined) + self.residual(joined[..., -self.channels :])


class NoHistory(Temporal):
    """The baseline: the MLP of eq. 10 on the current frame alone, so that DTM is not credited with mere depth."""

    def __init__(self, point_channels: int, rgb_channels: int = 0, out_channels: int | None = None) -> None:
        super().__init__()
        channels = point_channels + rgb_channels
        self.out_channels = out_channels or channels
        self.aggregate = Aggregate(channels, channels, self.out_channels)

    def forward(self, current: FrameFeatures, history: History | Sequence[FrameFeatures]) -> Tensor:
        return current.blank_padding(self.aggregate(current.blank_padding(current.joined())))


class DTM(Temporal):
    """The difference-based temporal module (eqs. 3-10). The defaults are the printed form. It keeps no state.

    Args:
        point_channels: Cp.
        rgb_channels: Cr, or 0 for points alone.
        neighbours: K. A cloud with fewer points uses them all; an empty one sends no message.
        ops: "pytorch3d" or "fused"; by default the first, if it is installed.
        out_channels: by default Cr + Cp.
        normalisation: of eq. 8: "softmax", "layer" or "none".
        updates: "both"; "local", which puts f in place of eq. 9; or "global", which puts f in place of eq. 8.
        temperature: divides the distances in eq. 4.
        unit_peak: scale eq. 4 so that the nearest neighbour weighs 1.
        include_current: start the sum of eq. 9 at j = 0, comparing the frame with itself.
        oldest_only: ignore all of the history but its oldest frame.

    Attributes:
        relation: B of eqs. 8 and 9, (..., 2C) → (..., C).
        aggregate: the MLP of eq. 10, (..., 3C) → (..., `out_channels`).
    """

    def __init__(
        self,
        point_channels: int,
        rgb_channels: int = 0,
        neighbours: int = 16,
        ops: str | None = None,
        out_channels: int | None = None,
        normalisation: str = "softmax",
        updates: str = "both",
        temperature: float = 1.0,
        unit_peak: bool = False,
        include_current: bool = False,
        oldest_only: bool = False,
    ) -> None:
        super().__init__()
        if normalisation not in _NORMALISATIONS:
            raise unknown("normalisation", normalisation, _NORMALISATIONS)
        if updates not in _UPDATES:
            raise unknown("updates", updates, _UPDATES)
        if min(point_channels, rgb_channels + 1, neighbours, temperature) <= 0:
            raise InputError("point_channels, neighbours and temperature must be above 0, and rgb_channels 0 or more.")
        channels = point_channels + rgb_channels
        self.point_channels, self.rgb_channels = point_channels, rgb_channels
        self.out_channels = out_channels or channels
        self.neighbourhood = Neighbourhood(get_ops(ops), neighbours, temperature, unit_peak)
        self.normalisation, self.updates, self.include_current = normalisation, updates, include_current
        self.oldest_only = oldest_only
        self.relation = nn.Sequential(
            nn.Linear(2 * channels, channels),
            nn.ReLU(),
            nn.Linear(channels, channels),
            nn.ReLU(),
            nn.Linear(channels, channels),
            nn.Sigmoid(),
        )
        self.aggregate = Aggregate(3 * channels, channels, self.out_channels)

    def forward(self, current: FrameFeatures, history: History | Sequence[FrameFeatures]) -> Tensor:
        """Refine `current`, which is aligned in object space, as are the frames of `history`, oldest first.

        Returns (B, N, `out_channels`), zero at the padding.
        """
        count, current = current.points.shape[1], current.tidied()
        if isinstance(history, History):
            history.memo.check((self.neighbourhood, self.normalisation, self.updates), self.relation)
            past, memo = history.window(current), history.memo
        else:
            past, memo = tuple(frame.tidied() for frame in history), Memo()
        past = past[:1] if self.oldest_only else past
        frames = (*past, current)
        for frame in frames:
            self._check(frame, len(current.points))
        work = _Updates(self, current, memo)
        own = overall = work.joined(current)
        if self.updates != "local":
            for end in range(1, len(past) + 1 + self.include_current):
                overall = overall + work.message(frames[:end], current)  # eq. 9
        # Oldest first, so that a long history does not recurse deeply.
        chain = [work.refined(frames[:end]) for end in range(1, len(frames) + 1)]
        refined = self.aggregate(torch.cat([overall, chain[-1], own], 2))  # eq. 10
        return current.blank_padding(refined)[:, :count]

    def _check(self, frame: FrameFeatures, batch: int) -> None:
        rgb_channels = 0 if frame.rgb_features is None else frame.rgb_features.shape[2]
        found = len(frame.points), frame.point_features.shape[2], rgb_channels
        if found != (expected := (batch, self.point_channels, self.rgb_channels)):
            raise InputError(
                f"DTM expects (batch, point_channels, rgb_channels) = {expected}, but a frame has {found}."
            )


class _Updates:
    """One call's work. Each piece is done once: in the history's memo if it concerns stored frames only."""

    def __init__(self, dtm: DTM, current: FrameFeatures, lasting: Memo) -> None:
        self.dtm, self.current, self.lasting, self.passing = dtm, current, lasting, Memo()

    def joined(self, frame: FrameFeatures) -> Tensor:
        return self._once("joined", (frame,), frame.joined)

    def refined(self, frames: tuple[FrameFeatures, ...]) -> Tensor:
        """Eq. 8, run along `frames`: the refined features of the last."""
        own, normalise = self.joined(frames[-1]), _NORMALISATIONS[self.dtm.normalisation]
        if len(frames) == 1 or self.dtm.updates == "global":
            return own
        return self._once("refined", frames, lambda: normalise(own + self.message(frames[:-1], frames[-1])))

    def message(self, frames: tuple[FrameFeatures, ...], newer: FrameFeatures) -> Tensor:
        """What the last of `frames` passes to each point of `newer`: the AvgPool term of eqs. 8 and 9."""
        older, neighbourhood = frames[-1], self.dtm.neighbourhood

        def compute() -> Tensor:
            back = self._once("back", (older, newer), lambda: neighbourhood.evenly(newer, older))
            gate = self._once("gate", (older, newer), lambda: self._gate(older, newer))
            return neighbourhood.ops.weighted_sum(gate * self.refined(frames), back.index, back.weights)

        return self._once("message", (*frames, newer), compute)

    def _gate(self, older: FrameFeatures, newer: FrameFeatures) -> Tensor:
        across, within = self._pool(older, newer), self._pool(older, older)
        ops, rgb_channels = self.dtm.neighbourhood.ops, self.dtm.rgb_channels
        return self.dtm.relation(difference(ops, self.joined(older), self.joined(newer), across, within, rgb_channels))

    def _pool(self, query: FrameFeatures, cloud: FrameFeatures) -> Pool:
        if query is not cloud:
            return self.dtm.neighbourhood.by_distance(query, cloud)
        return self._once("within", (cloud,), lambda: self.dtm.neighbourhood.by_distance(cloud, cloud))

    def _once(self, kind: str, frames: tuple[FrameFeatures, ...], compute: Callable[[], Value]) -> Value:
        return (self.passing if self.current in frames else self.lasting).recall(kind, frames, compute)
