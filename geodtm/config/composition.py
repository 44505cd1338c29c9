"""Composing a config from shipped and users' YAML files and `KEY=VALUE` overrides."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from geodtm.config.slots import check_slots, without_effect
from geodtm.config.values import REFERENCE, Config, check_expansion, references
from geodtm.config.yaml_files import read_yaml
from geodtm.errors import InputError, unknown

# Their values are paths, whose spaces, commas and accents Hydra's grammar would misread.
_PATH_KEYS = ("weights", "meshes")
_SUFFIXES = (".yaml", ".yml")
_DEFAULT_SIZE = "small"
_MAX_OVERRIDE = 4096  # characters


def shipped_folder(kind: str) -> Path:
    """`pipelines` or `datasets`: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / kind if (package / kind).is_dir() else package.parent / kind


def compose(
    kind: str,
    source: str | Path,
    overrides: Sequence[str] = (),
    migrate: Callable[[Config], Config] | None = None,
    training: bool = True,
) -> Config:
    """Compose a shipped name or a YAML file with `KEY=VALUE` overrides. References stay unresolved.

    A file with no defaults list, such as a stored `config.yaml`, passes through `migrate` before the overrides.
    An override that would have no effect is refused. Without `training`, so is one that only training reads.
    """
    return _checked(kind, _compose_source(kind, source, overrides, migrate), overrides, training)


def recompose(kind: str, config: Config, overrides: Sequence[str], training: bool = True) -> Config:
    """Apply more overrides to a composed config."""
    composed = _compose(config, [shipped_folder(kind)], overrides) if overrides else config
    return _checked(kind, composed, overrides, training)


def applicable(pipeline: str | Path, overrides: Sequence[str]) -> list[str]:
    """Of overrides that are meant for several pipelines, those that take effect in this one."""
    dropped = without_effect(_compose_source("pipelines", pipeline, overrides), overrides)
    return [override for override in overrides if override not in dropped]


def _checked(kind: str, config: Config, overrides: Sequence[str], training: bool) -> Config:
    if kind == "pipelines":
        check_slots(config)
        for override, reason in (without_effect(config, overrides, training) if overrides else {}).items():
            raise InputError(f"'{override}' would have no effect: {reason}. Leave it out.")
    return config


def _compose_source(
    kind: str, source: str | Path, overrides: Sequence[str], migrate: Callable[[Config], Config] | None = None
) -> Config:
    shipped, path = shipped_folder(kind), Path(source)
    if path.suffix.lower() not in _SUFFIXES:
        if str(source) not in _options([shipped]):
            raise unknown(kind.removesuffix("s"), source, _options([shipped]))
        return _compose({"defaults": [str(source)]}, [shipped], overrides)
    content = read_yaml(path, "a YAML file of keys and values")
    if not isinstance(content, dict):
        raise InputError(f"{path} should be a YAML file of keys and values.")
    if migrate and "defaults" not in content:
        content = migrate(content)
    return _compose(content, [shipped, path.resolve().parent], overrides)


def _options(folders: Sequence[Path], group: str = "") -> set[str]:
    return {file.stem for folder in folders for suffix in _SUFFIXES for file in (folder / group).glob(f"*{suffix}")}


def _is_group(folders: Sequence[Path], key: str) -> bool:
    return key.isidentifier() and bool(_options(folders, key))


def _compose(content: Config, folders: Sequence[Path], overrides: Sequence[str]) -> Config:
    # Importing Hydra takes time that a weights file's own config does not need.
    from geodtm.config.hydra_loader import run_hydra

    swaps, values, paths = _sorted_out(folders, overrides)
    # In a finished config, a swap replaces the whole block.
    kept = content if "defaults" in content else {key: value for key, value in content.items() if key not in swaps}

    def composed(values: Sequence[str]) -> Config:
        try:
            return run_hydra(kept, folders, swaps, values)
        except InputError:
            if values:
                _check_keys(composed([]), [item.partition("=")[0] for item in values])
            raise

    # The stages of 6-PACK and CAPTRA take their widths from a size, which other pipelines get when they need one.
    sizeless = [value for value in values if not value.startswith("size.")]
    config = composed(sizeless)
    if lacks_size := config.get("size", {}) is None and any(key.startswith("size.") for key in references(config)):
        swaps["size"] = _DEFAULT_SIZE
    if lacks_size or sizeless != values:
        config = composed(values)
    check_expansion(config)
    _check_keys(config, list(paths))
    return {**config, **paths}


def _sorted_out(folders: Sequence[Path], overrides: Sequence[str]) -> tuple[dict[str, str], list[str], Config]:
    """The option for each group that is swapped, the overrides of values, and the paths."""
    if isinstance(overrides, str):
        raise InputError(f"The overrides must be a list, as in {[overrides]}.")
    swaps, values, paths = {}, [], {}
    for override in overrides:
        typed, equals, value = str(override).partition("=")
        key = typed.lstrip("+")
        if not equals or not key:
            raise InputError(f"The override '{override}' is not of the form KEY=VALUE.")
        if len(override) > _MAX_OVERRIDE:
            raise InputError(f"The override of '{key[:40]}' is longer than the limit of {_MAX_OVERRIDE} characters.")
        if re.split(r"\W", key)[0] in ("hydra", "defaults"):
            raise InputError(f"'{override}' would have no effect: geodtm uses Hydra only to compose. Leave it out.")
        if key in _PATH_KEYS:
            paths[key] = None if value == "null" else os.path.expanduser(value)  # noqa: PTH111 (Path would drop "./")
        elif not _is_group(folders, key):
            values.append(override)
        elif value in _options(folders, key):
            swaps[key] = value
        else:
            raise unknown(key, value, _options(folders, key))
    return swaps, values, paths


def _check_keys(config: Config, keys: Sequence[str]) -> None:
    for key in keys:
        level: Any = config
        for part in [] if key.startswith(("+", "~")) else key.split("."):
            if isinstance(level, str) and REFERENCE.fullmatch(level):
                raise InputError(
                    f"'{key}' lies in a block taken from '{level[2:-1]}'. Set {level[2:-1]}.{part} instead."
                )
            if level is None:
                raise InputError(f"'{key}' cannot be set, as '{key.partition('.' + part)[0]}' is empty in this config.")
            if not isinstance(level, Mapping) or part not in level:
                raise unknown("key", key, set(level) - {"_target_"} if isinstance(level, Mapping) else [])
            level = level[part]
