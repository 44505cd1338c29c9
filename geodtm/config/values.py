"""A composed config: plain dictionaries whose values may refer to other keys."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from geodtm.config.yaml_files import MAX_DEPTH, MAX_VALUES
from geodtm.errors import InputError

Config = dict[str, Any]

REFERENCE = re.compile(r"\$\{(\w[\w.]*)\}")
_MAX_RESOLVERS = 16


def check_plain(stored: Config, path: Path) -> None:
    """A config inside a data file may not call resolvers or load other files."""
    if calls_resolver(stored) or {"defaults", "hydra"} & set(stored):
        raise InputError(f"The config in {path} may hold only values and references to its own keys.")


def as_plain(config: Config) -> Config:
    """The config with each value that calls a resolver replaced by its result, fit to be stored."""

    def settled(value: Any, result: Any) -> Any:
        if isinstance(value, dict):
            return {key: settled(item, result[key]) for key, item in value.items()}
        return result if calls_resolver(value) else value

    return settled(config, resolve(config))


def resolve(config: Config) -> Config:
    check_expansion(config)
    try:
        return cast(Config, OmegaConf.to_container(OmegaConf.create(config), resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0].replace("Interpolation key", "the key")
        raise InputError(f"The config gives no value for '{error.full_key}': {cause}.") from error


def check_expansion(config: Config) -> None:
    """References multiply values as aliases do, so they are held to the same limits before any is resolved."""
    count = 0

    def visit(value: Any, depth: int) -> None:
        nonlocal count
        count += 1 + (len(value) // 100 if isinstance(value, str) else 0)
        if count > MAX_VALUES:
            raise InputError(f"With its references expanded, the config holds over the limit of {MAX_VALUES:,} values.")
        if depth > MAX_DEPTH:
            raise InputError(f"The config's references go round in a circle, or over the limit of {MAX_DEPTH} deep.")
        parts = [look_up(config, key, follow=False) for key in references(value)] if isinstance(value, str) else []
        for part in _parts(value) or parts:
            visit(part, depth + 1)

    visit(config, 0)
    resolvers = REFERENCE.sub("", repr(config)).count("${")
    if resolvers > _MAX_RESOLVERS:
        raise InputError(f"The config calls {resolvers} resolvers, and the limit is {_MAX_RESOLVERS}.")


def look_up(config: Config, key: str, follow: bool = True) -> Any:
    """The value under a dotted key, or None. With `follow`, a reference there gives way to its target."""
    value: Any = config
    remaining = key.split(".")
    for _ in range(MAX_DEPTH**2):
        if isinstance(value, str) and (remaining or follow) and (reference := REFERENCE.fullmatch(value)):
            value, remaining = config, [*reference[1].split("."), *remaining]
        elif not remaining:
            return value
        else:
            level = dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, Mapping) else {}
            part = remaining.pop(0)
            value = level.get(part, level.get(int(part)) if part.isdecimal() else None)
    return None


def references(value: Any) -> list[str]:
    """The dotted keys that `value` refers to."""
    if isinstance(value, str):
        return REFERENCE.findall(value)
    return [key for part in _parts(value) for key in references(part)]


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


def calls_resolver(value: Any) -> bool:
    return "${" in REFERENCE.sub("", value) if isinstance(value, str) else any(map(calls_resolver, _parts(value)))


def _parts(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, Mapping) else value if isinstance(value, list) else []
