"""Composing a config from shipped and users' YAML files and `KEY=VALUE` overrides."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from geodtm.config.values import REFERENCE, Config
from geodtm.config.yaml_files import read_yaml
from geodtm.errors import InputError, unknown

# Their values are paths, whose spaces, commas and accents Hydra's grammar would misread.
_PATH_KEYS = ("weights", "meshes")
_SUFFIXES = (".yaml", ".yml")


def shipped_folder(kind: str) -> Path:
    """`pipelines` or `datasets`: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / kind if (package / kind).is_dir() else package.parent / kind


def compose(
    kind: str, source: str | Path, overrides: Sequence[str] = (), migrate: Callable[[Config], Config] | None = None
) -> Config:
    """Compose a shipped name or a YAML file with `KEY=VALUE` overrides. References stay unresolved.

    A file with no defaults list, such as a stored `config.yaml`, passes through `migrate` before the overrides.
    """
    shipped, path = shipped_folder(kind), Path(source)
    if path.suffix.lower() not in _SUFFIXES:
        if str(source) not in _options([shipped]):
            raise unknown(kind.removesuffix("s"), source, _options([shipped]))
        return _compose({"defaults": [str(source)]}, [shipped], overrides)
    content, folders = read_yaml(path, "a YAML file of keys and values"), [shipped, path.resolve().parent]
    if not isinstance(content, dict):
        raise InputError(f"{path} should be a YAML file of keys and values.")
    if "defaults" in content:
        return _compose(content, folders, overrides)
    return _compose_finished(migrate(content) if migrate else content, folders, overrides)


def recompose(kind: str, config: Config, overrides: Sequence[str]) -> Config:
    """Apply more overrides to a composed config."""
    return _compose_finished(config, [shipped_folder(kind)], overrides) if overrides else config


def _options(folders: Sequence[Path], group: str = "") -> set[str]:
    return {file.stem for folder in folders for suffix in _SUFFIXES for file in (folder / group).glob(f"*{suffix}")}


def _is_group(folders: Sequence[Path], key: str) -> bool:
    return key.isidentifier() and bool(_options(folders, key))


def _compose_finished(content: Config, folders: Sequence[Path], overrides: Sequence[str]) -> Config:
    """A finished config has no defaults list, so give it one for the groups that the overrides swap."""
    swapped = {key: None for key in (item.partition("=")[0] for item in overrides) if _is_group(folders, key)}
    kept = {key: value for key, value in content.items() if key not in swapped}
    return _compose({"defaults": ["_self_", *({key: None} for key in swapped)], **kept}, folders, overrides)


def _compose(content: Config, folders: Sequence[Path], overrides: Sequence[str]) -> Config:
    # Importing Hydra takes time that a weights file's own config does not need.
    from geodtm.config.hydra_loader import run_hydra

    swaps, values, paths = [], [], {}
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"The override '{override}' is not of the form KEY=VALUE.")
        if key in _PATH_KEYS:
            paths[key] = value
        elif not _is_group(folders, key):
            values.append(override)
        elif value in _options(folders, key):
            swaps.append(override)
        else:
            raise unknown(key, value, _options(folders, key))
    try:
        config = run_hydra(content, folders, swaps + values)
    except InputError:
        if values:
            _check_keys(run_hydra(content, folders, swaps), [item.partition("=")[0] for item in values])
        raise
    _check_keys(config, list(paths))
    return {**config, **paths}


def _check_keys(config: Config, keys: Sequence[str]) -> None:
    for key in keys:
        level: Any = config
        for part in [] if key.startswith(("+", "~")) else key.split("."):
            if isinstance(level, str) and REFERENCE.fullmatch(level):
                raise InputError(
                    f"'{key}' lies in a block taken from '{level[2:-1]}'. Set {level[2:-1]}.{part} instead."
                )
            if not isinstance(level, Mapping) or part not in level:
                raise unknown("key", key, set(level) - {"_target_"} if isinstance(level, Mapping) else [])
            level = level[part]
