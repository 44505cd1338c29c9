"""What every recipe of the generator has. `datasets/objects.yaml` explains each setting."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Optional

import numpy as np

from geodtm.errors import InputError, unknown
from geodtm.synthetic.categories import CATEGORIES
from geodtm.synthetic.meshes import Mesh
from geodtm.synthetic.scenes import Scene

# Given a diagonal and a category or None, it returns a mesh of that diagonal or of the category's natural size.
MakeObject = Callable[[float, Optional[str]], Mesh]
_MAX_SIDE, MAX_OBJECTS = 4096, 100


@dataclass(frozen=True)
class Recipe(ABC):
    """Lists of two numbers are ranges, from which each clip draws its own value."""

    frames: int
    width: int
    height: int
    focal: tuple[float, float]
    meshes: str | None
    categories: Sequence[str]
    plain_share: float
    annotated: int
    light_change: float
    noise: float
    blur: float

    def __post_init__(self) -> None:
        for entry in fields(self):
            name, kind, value = entry.name, str(entry.type), getattr(self, entry.name)
            if kind.startswith("list") and not is_range(value):
                raise InputError(f"'{name}' is {value}, but must be a range [low, high] with 0 ≤ low ≤ high.")
            if kind in ("int", "float") and value < (kind == "int"):
                raise InputError(f"'{name}' is {value}, but must be at least {int(kind == 'int')}.")
        self.check_positive("focal")
        if max(self.width, self.height) > _MAX_SIDE:
            raise InputError(f"The limit is {_MAX_SIDE} pixels a side.")
        for name in set(self.categories) - set(CATEGORIES):
            raise unknown("category", name, CATEGORIES)

    def check_positive(self, *names: str) -> None:
        for name in names:
            if np.min(getattr(self, name)) <= 0:
                raise InputError(f"'{name}' must be above 0.")

    def some_category(self, rng: np.random.Generator) -> str | None:
        return str(rng.choice(self.categories)) if self.categories and not self.meshes else None

    @abstractmethod
    def stage(self, rng: np.random.Generator, make_object: MakeObject) -> Scene: ...

    def annotates(self, number: int, mesh: Mesh, visibility: np.ndarray) -> bool:
        """Whether a scene's object is worth storing the poses of, given its visible share (T,)."""
        return number == 0


def is_range(value: Any) -> bool:
    numbers = isinstance(value, list) and len(value) == 2 and all(isinstance(end, (int, float)) for end in value)
    return numbers and 0 <= value[0] <= value[1]
