"""Settings: reading YAML, composing it with Hydra, and validating it with pydantic. See `docs/settings.md`."""

from geodtm.config.composition import applicable, compose, recompose, shipped_folder
from geodtm.config.validation import Settings, build, construct
from geodtm.config.values import Config, as_plain, check_plain, differences, flatten, resolve, to_yaml
from geodtm.config.yaml_files import read_yaml

__all__ = [
    "Config",
    "Settings",
    "applicable",
    "as_plain",
    "build",
    "check_plain",
    "compose",
    "construct",
    "differences",
    "flatten",
    "read_yaml",
    "recompose",
    "resolve",
    "shipped_folder",
    "to_yaml",
]
