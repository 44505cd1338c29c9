"""Hydra composition of the shipped YAML, and building the objects that it names."""

from __future__ import annotations

import inspect
import re
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from geodtm.errors import InputError, unknown
from geodtm.files import reading

Config = dict[str, Any]
Built = TypeVar("Built")

# Their values are paths, whose spaces, commas and accents Hydra's grammar would misread.
_PATH_KEYS = ("weights", "meshes")
_REFERENCE = re.compile(r"\$\{[\w.]+\}")
_HYDRA_LOCK = threading.Lock()


def shipped_folder(kind: str) -> Path:
    """`pipelines` or `datasets`: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).parent
    return package / kind if (package / kind).is_dir() else package.parent / kind


def compose(kind: str, source: str | Path, overrides: Sequence[str] = ()) -> Config:
    """Compose a shipped name or a YAML file with `KEY=VALUE` overrides. References stay unresolved."""
    shipped, path = shipped_folder(kind), Path(source)
    if path.suffix.lower() not in (".yaml", ".yml"):
        if str(source) not in _options([shipped]):
            raise unknown(kind.removesuffix("s"), source, _options([shipped]))
        return _compose(str(source), [shipped], overrides)
    with reading(path, "a YAML file of keys and values", yaml.YAMLError):
        content = dict(yaml.safe_load(path.read_text(encoding="utf-8-sig")))
    if "defaults" not in content:
        return _compose_content(content, [shipped, path.resolve().parent], overrides)
    return _compose(_register(content), [shipped, path.resolve().parent], overrides)


def recompose(kind: str, config: Config, overrides: Sequence[str]) -> Config:
    """Apply more overrides to a composed config."""
    return _compose_content(config, [shipped_folder(kind)], overrides) if overrides else config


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
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def build(slot: str, settings: Any, base: type[Built], **context: Any) -> Built:
    """Construct the subclass of `base` that `settings["_target_"]` names, with the other settings as arguments."""
    if not isinstance(settings, Mapping) or "_target_" not in settings:
        raise InputError(f"'{slot}' needs a '_target_' that names a subclass of {base.__name__}.")
    arguments = dict(settings)
    target = arguments.pop("_target_")
    try:
        found = hydra.utils.get_object(target)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"'{slot}' names the class '{target}', which cannot be imported. Is it on PYTHONPATH?"
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"'{slot}' names '{target}', which is not a subclass of {base.__name__}.")
    return construct(slot, found, arguments, **context)


def construct(slot: str, kind: type[Built], settings: Mapping[str, Any], **context: Any) -> Built:
    """Call `kind(**settings)`, adding the parts of `context` that it asks for, and refusing unknown keys."""
    parameters = inspect.signature(kind).parameters
    named = [name for name, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    for key in settings:
        if key not in named:
            raise unknown(f"key in '{slot}':", key, set(named) - set(context))
    arguments = {**{key: value for key, value in context.items() if key in named}, **settings}
    for name in named:
        default = parameters[name].default
        if name not in arguments and default is inspect.Parameter.empty:
            raise InputError(f"'{slot}' needs a value for '{name}'.")
        if name in settings:
            _check_type(f"{slot}.{name}", settings[name], parameters[name].annotation)
    return kind(**arguments)


def _check_type(key: str, value: Any, annotation: Any) -> None:
    name = getattr(annotation, "__name__", annotation)
    allowed = {"int": (int,), "float": (int, float), "bool": (bool,), "str": (str,)}.get(name)
    if allowed and type(value) not in allowed:
        raise InputError(f"'{key}' is {value!r}, but must be of type {name}.")


def _calls_resolver(value: Any) -> bool:
    if isinstance(value, (Mapping, list)):
        return any(map(_calls_resolver, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str) and "${" in _REFERENCE.sub("", value)


def _options(folders: Sequence[Path], group: str = "") -> set[str]:
    return {file.stem for folder in folders for file in (folder / group).glob("*.yaml")}


def _is_group(folders: Sequence[Path], key: str) -> bool:
    return key.isidentifier() and bool(_options(folders, key))


def _register(content: Config) -> str:
    name = f"geodtm_config_{threading.get_ident()}"
    ConfigStore.instance().store(name=name, node=content)
    return name


def _compose_content(content: Config, folders: Sequence[Path], overrides: Sequence[str]) -> Config:
    """A finished config has no defaults list, so give it one for the groups that the overrides swap."""
    swapped = {key: None for key in (item.partition("=")[0] for item in overrides) if _is_group(folders, key)}
    kept = {key: value for key, value in content.items() if key not in swapped}
    return _compose(_register({"defaults": ["_self_", *({key: None} for key in swapped)], **kept}), folders, overrides)


def _compose(name: str, folders: Sequence[Path], overrides: Sequence[str]) -> Config:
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
        config = _run_hydra(name, folders, swaps + values)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if values:
            _check_keys(_compose(name, folders, swaps), [item.partition("=")[0] for item in values])
        cause = str(error).split("Config search path:")[0]
        raise InputError(f"The config cannot be composed: {' '.join(cause.split())}") from error
    _check_keys(config, list(paths))
    return {**config, **paths}


def _check_keys(config: Config, keys: Sequence[str]) -> None:
    for key in keys:
        level: Any = config
        for part in [] if key.startswith(("+", "~")) else key.split("."):
            if isinstance(level, str) and _REFERENCE.fullmatch(level):
                raise InputError(
                    f"'{key}' lies in a block taken from '{level[2:-1]}'. Set {level[2:-1]}.{part} instead."
                )
            if not isinstance(level, Mapping) or part not in level:
                raise unknown("key", key, set(level) - {"_target_"} if isinstance(level, Mapping) else [])
            level = level[part]


def _run_hydra(name: str, folders: Sequence[Path], overrides: Sequence[str]) -> Config:
    with _HYDRA_LOCK:
        # The caller may itself be a Hydra application, whose global state has to come back untouched.
        outer = GlobalHydra.instance().hydra
        GlobalHydra.instance().clear()
        try:
            with hydra.initialize_config_dir(str(folders[0]), version_base="1.3"):
                further = ",".join(QuotedString(f"file://{f}", Quote.double).with_quotes() for f in folders[1:])
                composed = hydra.compose(name, [*overrides, f"hydra.searchpath=[{further}]"])
                return cast(Config, OmegaConf.to_container(composed))
        finally:
            GlobalHydra.instance().hydra = outer
