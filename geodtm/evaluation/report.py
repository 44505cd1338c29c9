"""The outcome of an evaluation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from geodtm.evaluation.metrics import FrameError, summarise

# The least and greatest visible share of each level.
OCCLUSION_LEVELS = {"clear": (0.9, float("inf")), "partial": (0.5, 0.9), "heavy": (0.1, 0.5), "hidden": (0.0, 0.1)}


@dataclass(frozen=True)
class Report:
    """Each scored frame's errors, and their summaries. A group without frames holds only `{"frames": 0}`."""

    errors: list[FrameError]
    protocol: dict[str, Any]

    @property
    def overall(self) -> dict[str, float]:
        return summarise(self.errors)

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
        return {
            key: getattr(self, key) for key in ("overall", "still", "moving", "categories", "occlusion", "protocol")
        }
