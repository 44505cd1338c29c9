"""The settings of `realtime`'s refinement. `pipelines/refinement/surface.yaml` explains each and gives its value."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from geodtm.config import Settings
from geodtm.config.limits import Share

Angle = Annotated[float, Field(gt=0, le=90)]


class HypothesisSettings(Settings):
    motion_diagonals: Annotated[float, Field(gt=0, le=1)]
    motion_deg: Angle
    resting_motion_deg: Angle
    score_drop: Share
    score_margin: Share
    loose_turn_deg: Angle


class LabelSettings(Settings):
    frames: Annotated[int, Field(ge=1, le=10_000)]
    view_deg: Angle


class PresenceSettings(Settings):
    """Each is a pair: for the expected pose in an unbroken track, and for any pose at all."""

    matched: tuple[Share, Share]
    score: tuple[Share, Share]
    likeness: tuple[Share, Share]
    weakest_term: tuple[Share, Share]
