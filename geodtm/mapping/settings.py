"""The settings of an object model. `pipelines/refinement/surface.yaml` explains each and gives its value."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from geodtm.config import Settings

Positive = Annotated[float, Field(gt=0, le=1000)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0, le=1000)]


class RegistrationSettings(Settings):
    depth_samples: Positive = 40
    outline_samples: Positive = 30
    texture_samples: Positive = 40
    depth_points: Annotated[int, Field(ge=50, le=10_000)] = 700
    tolerance_diagonals: Positive = 0.02
    colour_shift_pixels: Positive = 1.0
    colour_lag_frames: Share = 0.3
    latest: bool = True


class MappingSettings(Settings):
    keyframe_spacing_deg: Annotated[float, Field(ge=5, le=90)] = 15
    max_keyframes: Annotated[int, Field(ge=1, le=256)] = 96
    contour_points: Count = 80
    patches: Count = 60
    max_surfels: Annotated[int, Field(ge=500, le=100_000)] = 8000
    max_surfel_weight: Positive = 10
    object_colour_rate: Share = 0.05
    background_colour_rate: Share = 0.3
