"""6-PACK and CAPTRA track under the settings that their weights were trained with, unless the user states others."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import deepcopy
from functools import cache

from geodtm.config import Config, compose, differences
from geodtm.config.values import look_up

_PIPELINES = {
    "geodtm.stages.six_pack.head.SixPackHead": "six_pack_dtm",
    "geodtm.stages.captra.head.CaptraHead": "captra_dtm",
}
_NETWORK = ("encoder", "temporal", "head")
_SLOTS = ("crop", "history", *_NETWORK)
_TRAINED = (*_SLOTS, "size", "loop.passes", "loop.start_passes")


def is_host(config: Config) -> bool:
    return str(look_up(config, "head._target_")) in _PIPELINES


def departures(config: Config, other: Config) -> set[str]:
    """The keys that weights record, and in which the two configs differ."""
    return {key for key in differences(config, other) if _is_trained(key)}


def as_trained(config: Config, trained: Config, overrides: Sequence[str]) -> Config:
    """A host's `config`, with the values of `trained` wherever it only repeats the shipped pipeline."""
    if not (differing := departures(config, trained)):
        return config
    stated = departures(config, _shipped(_PIPELINES[look_up(config, "head._target_")])) | set(map(key_of, overrides))
    # A chosen class keeps all its settings, and the weights never replace a class of the network.
    chosen = {
        slot
        for slot in _SLOTS
        if f"{slot}._target_" in differing and (slot in _NETWORK or {slot, f"{slot}._target_"} & stated)
    }
    # The training block may refer to sizes that an earlier release lacked.
    taken = {key for key in differing if not key.startswith("size.") or look_up(trained, key) is not None}
    kept = {key for key in stated if "." in key and _is_trained(key)} | chosen
    return with_values(with_values(config, trained, taken), config, kept)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def with_values(config: Config, source: Config, keys: Iterable[str]) -> Config:
    """A copy of `config` in which these dotted keys are as in `source`."""
    config = deepcopy(config)
    for key in keys:
        ours, theirs, (name, *rest) = config, source, key.split(".")
        while rest and isinstance(ours.get(name), dict) and isinstance(theirs.get(name), dict):
            ours, theirs, (name, *rest) = ours[name], theirs[name], rest
        if name in theirs:
            ours[name] = deepcopy(theirs[name])
        else:
            ours.pop(name, None)
    return config


def _is_trained(key: str) -> bool:
    return f"{key}.".startswith(tuple(f"{block}." for block in _TRAINED))


@cache
def _shipped(pipeline: str) -> Config:
    return compose("pipelines", pipeline)
