"""The settings of the generator. `datasets/objects.yaml` explains each one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from geodtm.config import Config, construct, resolve
from geodtm.errors import InputError, unknown
from geodtm.synthetic.categories import CATEGORIES

SCENARIOS = ("resting", "pushed", "held", "flying")
_MAX_SIDE, _MAX_CLUTTER = 4096, 100


@dataclass(frozen=True)
class Recipe:
    """Lists of two numbers are ranges, from which each clip draws its own value."""

    frames: int
    width: int
    height: int
    focal: list[float]
    meshes: str | None
    categories: Sequence[str]
    diagonal: list[float]
    upright_share: float
    plain_share: float
    clutter: list[int]
    annotated: int
    scenarios: dict[str, float]
    distance: list[float]
    turn_deg: list[float]
    move: list[float]
    camera_turn_deg: list[float]
    occluder_share: float
    light_change: float
    noise: float
    blur: float

    def __post_init__(self) -> None:
        for name, kind in self.__annotations__.items():
            value = getattr(self, name)
            if kind.startswith("list") and not _is_range(value):
                raise InputError(f"'{name}' is {value}, but must be a range [low, high] with 0 ≤ low ≤ high.")
            if kind in ("int", "float") and value < (kind == "int"):
                raise InputError(f"'{name}' is {value}, but must be at least {int(kind == 'int')}.")
        if min(self.focal[0], self.diagonal[0], self.distance[0]) <= 0:
            raise InputError("'focal', 'diagonal' and 'distance' must be above 0.")
        if max(self.width, self.height) > _MAX_SIDE or self.clutter[1] > _MAX_CLUTTER:
            raise InputError(f"The limits are {_MAX_SIDE} pixels a side and {_MAX_CLUTTER} clutter objects.")
        for name in set(self.categories) - set(CATEGORIES):
            raise unknown("category", name, CATEGORIES)
        for name in set(self.scenarios) - set(SCENARIOS):
            raise unknown("scenario", name, SCENARIOS)
        if not all(_is_range([0, weight]) for weight in self.scenarios.values()) or not any(self.scenarios.values()):
            raise InputError("The weights in 'scenarios' must be numbers from 0 up, and not all 0.")


def _is_range(value: Any) -> bool:
    numbers = isinstance(value, list) and len(value) == 2 and all(isinstance(end, (int, float)) for end in value)
    return numbers and 0 <= value[0] <= value[1]


def split_recipe(config: Config, split: str, overrides: Sequence[str] = ()) -> tuple[Recipe, int]:
    """The recipe of one split of a composed config, and its number of clips. Overridden keys hold for every split."""
    settings = resolve(config)
    splits = settings.pop("splits")
    if split not in splits:
        raise unknown("split", split, splits)
    overridden = {item.partition("=")[0] for item in overrides}
    settings.update({key: value for key, value in splits[split].items() if key not in overridden})
    clips = settings.pop("clips")
    return construct("the data set", Recipe, settings), clips
