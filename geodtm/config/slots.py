"""Which keys of a composed pipeline take effect, so that no override is dropped in silence."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from geodtm.config.limits import MAX_STORED_POINTS
from geodtm.config.values import Config, calls_resolver, flatten, look_up, references
from geodtm.errors import InputError

# Keys that take effect only where another refers to them.
_REFERRED_TO = ("size", "encoder", "temporal")
_LEARNT = ("crop", "branches", "history", "training", "weights", "categories")
_LEARNT_IN_LOOP = ("loop.passes", "loop.start_passes", "loop.admit")
_NO_HISTORY = "geodtm.dtm.NoHistory"
_HOSTS = ("geodtm.stages.six_pack.", "geodtm.stages.captra.")  # Their heads see the history only through DTM.


def check_slots(config: Config) -> None:
    """Refuse a head that lacks the stages before it, and a history that would not fit in memory."""
    if config.get("head") is None:
        return
    branches = look_up(config, "branches")
    if branches is None:
        raise InputError("This pipeline has no learnt stages to feed a head. Start from realtime, six_pack or captra.")
    if not (isinstance(branches, Mapping) and all(_is_branch(config, name) for name in branches)):
        raise InputError("'branches' must give each branch a name, under which stand the keys encoder and temporal.")
    length, points = look_up(config, "history.length"), look_up(config, "crop.points")
    if isinstance(length, int) and isinstance(points, int) and length * points > MAX_STORED_POINTS:
        raise InputError(
            f"history.length × crop.points is {length} × {points}, but must be at most {MAX_STORED_POINTS:,}."
        )


def without_effect(config: Config, overrides: Sequence[str], training: bool = True) -> dict[str, str]:
    """The overrides that nothing in `config` would read, each with the reason."""
    switched_off = dict(_switched_off(config, training))
    leaves = flatten(config)
    live = {key for key in leaves if not any(_overlap(key, other) for other in (*_REFERRED_TO, *switched_off))}
    unvisited = set(live)
    while unvisited:
        value = leaves[unvisited.pop()]
        # What a resolver reads cannot be told beforehand, so it may be anything.
        targets = list(config) if calls_resolver(value) else references(value)
        unvisited |= (found := {key for target in targets for key in leaves if _overlap(key, target)} - live)
        live |= found
    reasons = {}
    for override in overrides:
        key = override.partition("=")[0].lstrip("+")
        if any(_overlap(key, leaf) for leaf in leaves) and not any(_overlap(key, leaf) for leaf in live):
            usual = switched_off.get("branches", "no stage of this pipeline uses it")
            reasons[override] = next((why for other, why in switched_off.items() if _overlap(key, other)), usual)
    return reasons


def _switched_off(config: Config, training: bool) -> Iterator[tuple[str, str]]:
    if config.get("head") is None:
        yield from ((key, "this pipeline has no head, so nothing learnt runs") for key in (*_LEARNT, *_LEARNT_IN_LOOP))
        return
    if not training:
        yield "training", "only `geodtm train` reads it"
    branches = look_up(config, "branches")
    if isinstance(branches, Mapping) and str(look_up(config, "head._target_")).startswith(_HOSTS):
        temporals: set[Any] = {str(look_up(config, f"branches.{name}.temporal._target_")) for name in branches}
        if temporals == {_NO_HISTORY}:
            yield "history", "with temporal=none, this head reads no history"


def _is_branch(config: Config, name: Any) -> bool:
    return isinstance(name, str) and isinstance(look_up(config, f"branches.{name}"), Mapping)


def _overlap(key: str, other: str) -> bool:
    """Whether one dotted key is the other, or lies inside it."""
    return f"{key}.".startswith(f"{other}.") or other.startswith(f"{key}.")
