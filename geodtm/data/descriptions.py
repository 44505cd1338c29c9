"""The settings of the data sets that geodtm reads. Their files in `datasets/` explain each."""

from __future__ import annotations

from functools import lru_cache
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from geodtm.config import Settings, compose, construct, resolve

Pinhole = tuple[PositiveFloat, PositiveFloat, float, float]
DepthScale = Annotated[float, Field(ge=1)]
SymmetryAxes = dict[str, Literal[0, 1, 2, None]]


class Nocs(Settings):
    intrinsics: Pinhole
    depth_scale: DepthScale
    categories: list[str]
    symmetry_axes: SymmetryAxes
    validation_scenes: NonNegativeInt


class Movi(Settings):
    metres_per_unit: PositiveFloat
    frame_rate: PositiveFloat
    require_all_shards: bool
    categories: dict[str, str | None]
    symmetry_axes: SymmetryAxes
    labels: list[str]


class Tum(Settings):
    depth_scale: DepthScale
    max_offset_s: NonNegativeFloat
    cameras: dict[str, Pinhole]


class YcbInEoat(Settings):
    models: str | None
    videos: dict[str, list[str]]


_KINDS: dict[str, type[Settings]] = {"nocs_real275": Nocs, "movi_e": Movi, "tum": Tum, "ycbineoat": YcbInEoat}


@lru_cache(maxsize=16)
def described(name: str, overrides: tuple[str, ...]) -> Settings:
    """`datasets/<name>.yaml`, with overrides of the form `KEY=VALUE`."""
    return construct("data", _KINDS[name], resolve(compose("datasets", name, overrides)))
