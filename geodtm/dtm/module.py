"""The local and global updates and their aggregation (eqs. 8-10)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

import torch
from pydantic import Field
from torch import Tensor, nn

from geodtm.config import limits
from geodtm.dtm.difference import Neighbourhood, Pool, difference
from geodtm.dtm.features import FrameFeatures
from geodtm.dtm.history import History
from geodtm.dtm.memo import Memo
from geodtm.errors import InputError, unknown
from geodtm.ops import get_ops
from geodtm.ops.base import is_readable

Value = TypeVar("Value")
Places = tuple[int, ...]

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

    def __init__(self, point_channels: int, rgb_channels: int = 0, out_channels: limits.Width | None = None) -> None:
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
        neighbours: limits.Neighbours = 16,
        ops: str | None = None,
        out_channels: limits.Width | None = None,
        normalisation: str = "softmax",
        updates: str = "both",
        temperature: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0,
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
        count, current, memo = current.points.shape[1], current.tidied(), None
        if isinstance(history, History):
            past = history.window(current)
            # Checking the memo reads the weights, which a GPU would have to wait for.
            if history.memo is not None and is_readable(current.points):
                memo = history.memo
                memo.check((self.neighbourhood, self.normalisation, self.updates), self.relation)
        else:
            past = tuple(frame.tidied() for frame in history)
        frames = (*(past[:1] if self.oldest_only else past), current)
        for frame in frames:
            self._check(frame, current.points.shape[0])
        now = len(frames) - 1
        local = [(at, at + 1) for at in range(now) if self.updates != "global"]
        overall = [(at, now) for at in range(now + self.include_current) if self.updates != "local"]
        pairs = _Pairs(self, frames, local + overall, memo)

        refined, messages = list(pairs.joined), {}
        for older, newer in local:
            messages[older, newer] = pairs.message(older, newer, refined[older])
            refined[newer] = _NORMALISATIONS[self.normalisation](refined[newer] + messages[older, newer])  # eq. 8
        summed = own = pairs.joined[now]
        for pair in overall:
            summed = summed + (messages[pair] if pair in messages else pairs.message(*pair, refined[pair[0]]))  # eq. 9
        return current.blank_padding(self.aggregate(torch.cat([summed, refined[now], own], 2)))[:, :count]  # eq. 10

    def _check(self, frame: FrameFeatures, batch: int) -> None:
        rgb_channels = 0 if frame.rgb_features is None else frame.rgb_features.shape[2]
        found = frame.points.shape[0], frame.point_features.shape[2], rgb_channels
        if found != (expected := (batch, self.point_channels, self.rgb_channels)):
            raise InputError(
                f"DTM expects (batch, point_channels, rgb_channels) = {expected}, but a frame has {found}."
            )


def _batches_pairs(frame: FrameFeatures) -> bool:
    """A GPU spends its time on launching kernels. On a CPU, joining the pairs costs more than it saves."""
    return not frame.points.is_cpu


class _Pairs:
    """The gate and the neighbours for each (older, newer) pair of places in `frames`, whose last is the current one.

    Each is worked out once, or taken from the `memo` if it concerns stored frames only.
    """

    def __init__(
        self, dtm: DTM, frames: Sequence[FrameFeatures], wanted: Sequence[tuple[int, int]], memo: Memo | None
    ) -> None:
        self.dtm, self.frames, self.memo = dtm, frames, memo
        # A short history repeats a frame, which is then known by its first place.
        self.first = [[other is frame for other in frames].index(True) for frame in frames]
        self.joined = [frame.joined() for frame in frames]
        self.clouds = [
            FrameFeatures(frame.points, joined, lengths=frame.lengths) for frame, joined in zip(frames, self.joined)
        ]
        pairs = sorted({(self.first[older], self.first[newer]) for older, newer in wanted})
        self.within = self._each(sorted({(older,) for older, _ in pairs}), self._pool_within)
        self.links = self._each(pairs, self._link)

    def message(self, older: int, newer: int, refined: Tensor) -> Tensor:
        """What the `refined` features of one frame pass to each point of another: the AvgPool of eqs. 8 and 9."""
        gate, back = self.links[self.first[older], self.first[newer]]
        return self.dtm.neighbourhood.ops.weighted_sum(gate * refined, back.index, back.weights)

    def _each(self, keys: Sequence[Places], compute: Callable[[list[Places]], list[Value]]) -> dict[Places, Value]:
        """The value for each key, from the memo or else from `compute`, which takes a batch of keys."""
        found = {} if self.memo is None else self.memo.recall(self.frames, keys)
        missing, current = [key for key in keys if key not in found], self.clouds[-1]
        together = all(cloud.points.shape == current.points.shape for cloud in self.clouds) and _batches_pairs(current)
        for batch in [missing] if together and missing else [[key] for key in missing]:
            for key, value in zip(batch, compute(batch)):
                found[key] = value
                if self.memo is not None and self.first[-1] not in key:
                    self.memo.store([self.frames[at] for at in key], value)
        return found

    def _pool_within(self, keys: list[Places]) -> list[Pool]:
        cloud = FrameFeatures.join([self.clouds[at] for (at,) in keys])
        return self.dtm.neighbourhood.by_distance(cloud, cloud).chunks(len(keys))

    def _link(self, keys: list[Places]) -> list[tuple[Tensor, Pool]]:
        older, newer = (FrameFeatures.join([self.clouds[key[side]] for key in keys]) for side in (0, 1))
        search, within = self.dtm.neighbourhood, Pool.join([self.within[key[:1]] for key in keys])
        across, features = search.by_distance(older, newer), (older.point_features, newer.point_features)
        gates = self.dtm.relation(difference(search.ops, *features, across, within, self.dtm.rgb_channels))
        return list(zip(gates.chunk(len(keys)), search.evenly(newer, older).chunks(len(keys))))
