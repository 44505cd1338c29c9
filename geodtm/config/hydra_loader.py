"""Running Hydra's composition apart from the state of a program that is itself a Hydra application."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

import yaml
from hydra import version

# `hydra.compose` needs `hydra.initialize`, which replaces the caller's Hydra instance, job name and resolvers, and
# nothing public can put the resolvers back. The loader underneath touches none of them.
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from geodtm.config.values import Config
from geodtm.config.yaml_files import parse_yaml, read_text
from geodtm.errors import InputError

_PRIMARY = "your_config"
_PACKAGE = re.compile(r"^\s*#\s*@package\s+(\S+)", re.MULTILINE)
_MAX_USES = 100
_LOCK = threading.Lock()


def run_hydra(content: Config, folders: Sequence[Path], swaps: Mapping[str, str], values: Sequence[str]) -> Config:
    """Compose `content`, whose defaults list names files in `folders`. Earlier folders are searched first.

    `swaps` gives groups their options, and `values` are overrides of the form `KEY=VALUE`.
    """
    search_path = ConfigSearchPathImpl()
    for provider, path in {"hydra": "pkg://hydra.conf", "main": "geodtm://", "schema": "structured://"}.items():
        search_path.append(provider, path)
    with _LOCK:
        base = version.VersionBase.instance()
        callers_base = base.version_base
        try:
            version.setbase("1.3")
            Plugins.instance().register(_Files)
            _Files.content, _Files.folders = content, folders
            loader = ConfigLoaderImpl(search_path)
            listed = loader.compute_defaults_list(_PRIMARY, [], RunMode.RUN).overrides.known_choices if swaps else {}
            overrides = [f"{'' if group in listed else '+'}{group}='{option}'" for group, option in swaps.items()]
            composed = loader.load_configuration(_PRIMARY, [*overrides, *values], RunMode.RUN, from_shell=False)
        except RecursionError as error:
            raise InputError("The config cannot be composed: a value is nested too deeply.") from error
        except InputError:
            raise
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, TypeError) as error:
            cause = str(error).split("Config search path:")[0] or str(error.__cause__)
            raise InputError(f"The config cannot be composed: {' '.join(cause.split())}") from error
        finally:
            base.version_base = callers_base
    return {key: value for key, value in cast(Config, OmegaConf.to_container(composed)).items() if key != "hydra"}


class _Header(dict):
    """Hydra loads a file once, but reads its header at every use, and so shows when defaults lists multiply."""

    def __init__(self, path: Path | None, package: str | None) -> None:
        super().__init__(package=package)
        self.path, self.uses = path, 0

    def __getitem__(self, key: str) -> Any:
        self.uses += 1
        if self.uses > _MAX_USES:
            raise InputError(f"Defaults lists lead to {self.path} in a circle, or over the limit of {_MAX_USES} times.")
        return super().__getitem__(key)


class _Files(ConfigSource):
    """Gives Hydra the files as `read_yaml` reads them, within its limits."""

    content: ClassVar[Config] = {}
    folders: ClassVar[Sequence[Path]] = ()

    @staticmethod
    def scheme() -> str:
        return "geodtm"

    def load_config(self, config_path: str) -> ConfigResult:
        content, package = self.content, None
        if path := self._find(config_path):
            expected = "a YAML file of keys and values"
            text = read_text(path, expected)
            content, package = parse_yaml(text, path, expected) or {}, _PACKAGE.search(text)
            if not isinstance(content, dict):
                raise InputError(f"{path} should be {expected}.")
        if "hydra" in content:
            raise InputError(f"{path or 'The config'} has a 'hydra' block, which would have no effect. Remove it.")
        header: Any = _Header(path, package and package[1])
        return ConfigResult(
            provider=self.provider, path=self.full_path(), config=OmegaConf.create(content), header=header
        )

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return not config_path.startswith("hydra") and any((folder / config_path).is_dir() for folder in self.folders)

    def is_config(self, config_path: str) -> bool:
        return config_path.removesuffix(".yaml") == _PRIMARY or self._find(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        return sorted({file.stem for folder in self.folders for file in (folder / config_path).glob("*.y*ml")})

    def _find(self, config_path: str) -> Path | None:
        stem = re.sub(r"\.ya?ml$", "", config_path)
        files = (folder / f"{stem}{suffix}" for folder in self.folders for suffix in (".yaml", ".yml"))
        return None if stem == _PRIMARY else next((file for file in files if file.is_file()), None)
