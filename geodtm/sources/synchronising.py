"""Pairing colour and depth images by time, as they arrive."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from statistics import median
from typing import Generic, TypeVar

from geodtm.data.pairing import max_offset

Item = TypeVar("Item")
COLOUR, DEPTH = 0, 1
_MAX_WAITING = 64  # images of one kind, while the other is late


class Synchroniser(Generic[Item]):
    """Two images are a pair if each is the other's nearest in time, and they are near enough."""

    def __init__(self) -> None:
        self._waiting: tuple[deque, deque] = deque(maxlen=_MAX_WAITING), deque(maxlen=_MAX_WAITING)
        self._times: tuple[deque, deque] = deque(maxlen=16), deque(maxlen=16)

    def add(self, kind: int, time: float, image: Item) -> None:
        self._waiting[kind].append((time, image))
        self._times[kind].append(time)

    def settled(self, ended: bool = False) -> Iterator[tuple[float, Item, Item]]:
        """The pairs that no later image can change, each with its depth image's time."""
        colour, depth = self._waiting
        while colour and depth:
            offset = abs(colour[0][0] - depth[0][0])
            earlier, later = (colour, depth) if colour[0][0] < depth[0][0] else (depth, colour)
            if offset and len(earlier) < 2 and not ended:
                return
            if offset > max_offset(self._period()) or (len(earlier) > 1 and abs(earlier[1][0] - later[0][0]) < offset):
                earlier.popleft()
            else:
                yield depth[0][0], colour.popleft()[1], depth.popleft()[1]

    def _period(self) -> float:
        """The usual step of the faster stream."""
        steps = ([late - early for early, late in zip(times, list(times)[1:]) if late > early] for times in self._times)
        return min((median(own) for own in steps if own), default=float("inf"))


def paired(
    images: Iterable[tuple[int, float, Item]], name: object, warn: Callable[[str], None]
) -> Iterator[tuple[float, Item, Item]]:
    """From (kind, seconds, image) to (seconds, colour, depth). At the end, `warn` is told how many had no partner."""
    synchroniser, counts, latest, pairs = Synchroniser[Item](), [0, 0], [0.0, 0.0], 0
    for image in chain(images, [None]):
        if image is not None:
            synchroniser.add(*image)
            counts[image[0]], latest[image[0]] = counts[image[0]] + 1, image[1]
        for pair in synchroniser.settled(ended=image is None):
            pairs += 1
            yield pair
    if max(counts) > pairs:
        clocks = f" The last two are {abs(latest[0] - latest[1]):.3g} s apart." if min(counts) and not pairs else ""
        warn(
            f"Left out {counts[COLOUR] - pairs} colour and {counts[DEPTH] - pairs} depth images of {name} without a "
            f"partner near in time.{clocks}"
        )
