"""What the user can say about how data is read."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from geodtm.config import Config
from geodtm.data.descriptions import described
from geodtm.errors import InputError

_PREFIX = "data."


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "geodtm" / "data"


@dataclass(frozen=True)
class ReadOptions:
    """`intrinsics` and `depth_scale` outrank a recording's own. `overrides` are of the form `data.KEY=VALUE`."""

    intrinsics: Path | None = None
    depth_scale: float | None = None
    cache: Path = field(default_factory=default_cache)
    overrides: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.depth_scale is not None and not 1 <= self.depth_scale < float("inf"):
            raise InputError(f"The depth scale is {self.depth_scale}. Give the units per metre: 1000 for millimetres.")

    def description(self, name: str) -> Config:
        """`datasets/<name>.yaml`, with the overrides."""
        return described(name, tuple(override.removeprefix(_PREFIX) for override in self.overrides)).model_dump()


def split_overrides(overrides: Sequence[str]) -> tuple[list[str], list[str]]:
    """Those for the pipeline, and those for the data."""
    for_data = [override for override in overrides if override.startswith(_PREFIX)]
    return [override for override in overrides if override not in for_data], for_data
