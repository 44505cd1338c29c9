"""What every recipe of the generator has. `datasets/objects.yaml` explains each setting."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Optional, Protocol

import numpy as np
from pydantic import AfterValidator, Field

from geodtm.errors import unknown
from geodtm.synthetic.categories import CATEGORIES
from geodtm.synthetic.meshes import Mesh
from geodtm.synthetic.render import Rendering
from geodtm.synthetic.scenes import Scene
from geodtm.synthetic.sensor import Sensor

# Given a diagonal and a category or None, it returns a mesh of that diagonal or of the category's natural size.
MakeObject = Callable[[float, Optional[str]], Mesh]
MAX_OBJECTS = 100


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("must be a range [low, high] with low ≤ high")
    return bounds


def within(lowest: float, highest: float) -> AfterValidator:
    def check(bounds: tuple[float, float]) -> tuple[float, float]:
        if bounds[0] < lowest or bounds[1] > highest:
            raise ValueError(f"must lie between {lowest} and {highest}")
        return bounds

    return AfterValidator(check)


def one_of(what: str, choices: Collection[str]) -> AfterValidator:
    """Checks a name, or each name in a list."""

    def check(value: Collection[str]) -> Collection[str]:
        for name in [value] if isinstance(value, str) else value:
            if name not in choices:
                raise unknown(what, name, choices)
        return value

    return AfterValidator(check)


def _not_all_zero(weights: dict[str, float]) -> dict[str, float]:
    if not any(weights.values()):
        raise ValueError("must have a weight above 0")
    return weights


Amount = Annotated[float, Field(ge=0, le=1000)]
Share = Annotated[float, Field(ge=0, le=1)]
Strength = Annotated[float, Field(ge=0, le=20)]
_Count = Annotated[int, Field(ge=0, le=MAX_OBJECTS)]
Range = Annotated[tuple[Amount, Amount], AfterValidator(_ordered)]
PositiveRange = Annotated[Range, within(0.0001, 1000)]
CountRange = Annotated[tuple[_Count, _Count], AfterValidator(_ordered)]
Weights = Annotated[dict[str, Amount], AfterValidator(_not_all_zero)]


def draw(rng: np.random.Generator, bounds: tuple[float, float]) -> float:
    """Small values are likelier than large ones."""
    return float(rng.uniform(*np.sqrt(bounds)) ** 2)


def pick(rng: np.random.Generator, weights: Mapping[str, float]) -> str:
    chances = np.array(list(weights.values()), float)
    return str(rng.choice(list(weights), p=chances / chances.sum()))


class SensorModel(Protocol):
    def capture(self, rendering: Rendering, index: int) -> tuple[np.ndarray, np.ndarray]:
        """uint8 colour and float32 depth, from the clean rendering of the scene's frame `index`."""


@dataclass(frozen=True)
class Recipe(ABC):
    """Each clip draws its own value from a range. `geodtm.config.construct` checks the annotations."""

    frames: Annotated[int, Field(ge=1, le=100_000)]
    width: Annotated[int, Field(ge=8, le=4096)]
    height: Annotated[int, Field(ge=8, le=4096)]
    focal: PositiveRange
    meshes: Optional[str]  # noqa: UP045 (pydantic reads it on Python 3.9)
    categories: Annotated[list[str], one_of("category", CATEGORIES)]
    plain_share: Share
    annotated: Annotated[int, Field(ge=1)]
    light_change: Strength
    noise: Strength
    blur: Strength

    stores_camera_poses: ClassVar[bool] = False

    def some_category(self, rng: np.random.Generator) -> str | None:
        return str(rng.choice(self.categories)) if self.categories and not self.meshes else None

    @abstractmethod
    def stage(self, rng: np.random.Generator, make_object: MakeObject) -> Scene: ...

    def sensor(self, rng: np.random.Generator, scene: Scene) -> SensorModel:
        return Sensor(rng, scene, (self.height, self.width), self.noise, self.blur)

    def annotates(self, number: int, mesh: Mesh, visibility: np.ndarray) -> bool:
        """Whether a scene's object is worth storing the poses of, given its visible share (T,)."""
        return number == 0
