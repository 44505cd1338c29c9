"""The settings of an object model. `pipelines/refinement/surface.yaml` explains each and gives its value."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from geodtm.config import Settings
from geodtm.config.limits import Share

Positive = Annotated[float, Field(gt=0, le=1000)]
Count = Annotated[int, Field(ge=0, le=1000)]


class RegistrationSettings(Settings):
    depth_samples: Positive
    outline_samples: Positive
    texture_samples: Positive
    depth_sample_pixels: Positive
    depth_points: Annotated[int, Field(ge=50, le=10_000)]
    tolerance_diagonals: Positive
    colour_shift_pixels: Positive
    colour_lag_frames: Share


class MappingSettings(Settings):
    keyframe_spacing_deg: Annotated[float, Field(ge=5, le=90)]
    max_keyframes: Annotated[int, Field(ge=1, le=256)]
    contour_points: Count
    patches: Count
    max_surfels: Annotated[int, Field(ge=500, le=100_000)]
    max_surfel_weight: Positive
    object_colour_rate: Share
    background_colour_rate: Share
