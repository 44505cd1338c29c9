"""A composed config: plain dictionaries whose values may refer to other keys."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from geodtm.errors import InputError

Config = dict[str, Any]

REFERENCE = re.compile(r"\$\{([\w.]+)\}")


def check_plain(stored: Config, path: Path) -> None:
    """A config inside a data file may not call resolvers or load other files."""
    if _calls_resolver(stored) or {"defaults", "hydra"} & set(stored):
        raise InputError(f"The config in {path} may hold only values and references to its own keys.")


def as_plain(config: Config) -> Config:
    """The config with each value that calls a resolver replaced by its result, fit to be stored."""

    def settled(value: Any, result: Any) -> Any:
        if isinstance(value, dict):
            return {key: settled(item, result[key]) for key, item in value.items()}
        return result if _calls_resolver(value) else value

    return settled(config, resolve(config))


def resolve(config: Config) -> Config:
    try:
        return cast(Config, OmegaConf.to_container(OmegaConf.create(config), resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise InputError(f"The config is incomplete: {str(error).splitlines()[0]}") from error


def to_yaml(config: Config) -> str:
    return OmegaConf.to_yaml(config)


def flatten(config: Mapping[str, Any], prefix: str = "") -> Config:
    """The leaves of `config` under their dotted keys."""
    leaves = {}
    for key, value in config.items():
        leaves.update(flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value})
    return leaves


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    ours, theirs = flatten(first), flatten(second)
    pairs = {key: (ours.get(key), theirs.get(key)) for key in sorted({*ours, *theirs})}
    return {key: pair for key, pair in pairs.items() if _as_stored(pair[0]) != _as_stored(pair[1])}


def _as_stored(value: Any) -> Any:
    """Validation turns some lists into tuples, and files turn them back."""
    return [_as_stored(item) for item in value] if isinstance(value, (list, tuple)) else value


def _calls_resolver(value: Any) -> bool:
    if isinstance(value, (Mapping, list)):
        return any(map(_calls_resolver, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str) and "${" in REFERENCE.sub("", value)
