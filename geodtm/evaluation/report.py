"""The outcome of an evaluation."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from geodtm.evaluation.metrics import FrameError, summarise, summarise_add
from geodtm.records import Estimate

# The least and greatest visible share of each level.
OCCLUSION_LEVELS = {"clear": (0.9, float("inf")), "partial": (0.5, 0.9), "heavy": (0.1, 0.5), "hidden": (0.0, 0.1)}


class ScoredPose(NamedTuple):
    sequence: str
    object: str
    frame: str
    estimate: Estimate  # in the data's own object frame
    number: int  # the object's place in its sequence, from 1


@dataclass(frozen=True)
class Report:
    """Each scored frame's errors, and their summaries. A group without frames holds only `{"frames": 0}`.

    Attributes:
        starts: the errors in each track's start frame, which only ADD and ADD-S count.
        poses: what was scored, the start frames included.
    """

    errors: list[FrameError]
    protocol: dict[str, Any]
    starts: list[FrameError] = field(default_factory=list)
    poses: list[ScoredPose] = field(default_factory=list, repr=False, compare=False)

    @property
    def overall(self) -> dict[str, float]:
        return {**summarise(self.errors), **summarise_add([*self.starts, *self.errors])}

    @property
    def models(self) -> dict[str, dict[str, float]]:
        """ADD and ADD-S for each 3D model that the data has."""
        groups: dict[str, list[FrameError]] = {}
        for error in (*self.starts, *self.errors):
            groups.setdefault(error.model, []).append(error)
        return {name: {**summarise_add(errors), "frames": len(errors)} for name, errors in groups.items() if name}

    @property
    def still(self) -> dict[str, float]:
        return summarise([error for error in self.errors if not error.moving])

    @property
    def moving(self) -> dict[str, float]:
        return summarise([error for error in self.errors if error.moving])

    @property
    def categories(self) -> dict[str, dict[str, float]]:
        names = sorted({error.category for error in self.errors})
        return {name: summarise([error for error in self.errors if error.category == name]) for name in names}

    @property
    def occlusion(self) -> dict[str, dict[str, float]]:
        return {
            level: summarise([error for error in self.errors if low <= error.visibility < high])
            for level, (low, high) in OCCLUSION_LEVELS.items()
        }

    def to_dict(self) -> dict[str, Any]:
        keys = "overall", "still", "moving", "categories", "occlusion", "models", "protocol"
        return {key: getattr(self, key) for key in keys}
