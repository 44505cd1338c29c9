"""The `training` block of a pipeline. `pipelines/training/realtime.yaml` explains each setting."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, field_validator

from geodtm import config
from geodtm.config.limits import Passes
from geodtm.errors import unknown
from geodtm.evaluation.noise import PoseNoise
from geodtm.evaluation.runner import PROTOCOLS
from geodtm.training.soap import Soap

# The share of the learning rate, given the share of the run that is done.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: min(done / 0.04, math.cos(math.pi / 2 * done**1.5) ** 2),
    "constant": lambda done: 1.0,
    "halving": lambda done: max(0.01, 0.5 ** int(12.5 * done)),
}
OPTIMISERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "soap": Soap,
    "adamw": partial(torch.optim.AdamW, betas=(0.9, 0.99), foreach=True),
}


_Steps = Annotated[int, Field(ge=1, le=10**9)]
_Share = Annotated[float, Field(ge=0, le=1)]


class WindowSettings(config.Settings):
    pixels: Annotated[int, Field(ge=8, le=4096)]
    radius: Annotated[float, Field(gt=0, le=100)]


class Settings(config.Settings):
    """A new field needs a default, as runs resume under the settings that they stored."""

    steps: _Steps
    batch: Annotated[int, Field(ge=1, le=4096)]
    frames: Annotated[int, Field(ge=2, le=256)]
    max_gap: Annotated[int, Field(ge=1, le=1000)]
    optimiser: Literal["adamw", "soap"]
    learning_rate: Annotated[float, Field(ge=0, le=10)]
    schedule: Literal["constant", "cosine", "halving"]
    weight_decay: Annotated[float, Field(ge=0, le=10)]
    colour_jitter: Annotated[float, Field(ge=0, le=5)]
    crop: dict[str, Any]
    window: WindowSettings
    box_noise: PoseNoise
    start_noise: PoseNoise
    prior_noise: PoseNoise
    history_noise: PoseNoise
    start_share: _Share
    encode_history: bool
    validate_every: _Steps
    validation_clips: Annotated[int, Field(ge=1, le=10**6)]
    validation_protocol: str
    validation_overrides: Annotated[list[str], Field(max_length=100)]
    checkpoint_every: _Steps
    keyframe_gap: Annotated[int, Field(ge=0, le=10**6)] = 0
    cuda_graph: bool = False
    channel_swap_share: _Share = 0
    exact_box_share: _Share = 0
    drift_noise: PoseNoise = PoseNoise()
    start_mask_share: _Share = 0
    passes: Passes = 1
    later_pass_noise: PoseNoise = PoseNoise()

    @field_validator("validation_protocol")
    @classmethod
    def _known_protocol(cls, name: str) -> str:
        if name not in PROTOCOLS:
            raise unknown("training.validation_protocol", name, PROTOCOLS)
        return name

    @classmethod
    def from_config(cls, block: config.Config) -> Settings:
        return config.construct("training", cls, block)
