"""The `training` block of a pipeline. `pipelines/training/realtime.yaml` explains each setting."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from geodtm.config import Config, construct
from geodtm.errors import InputError, unknown
from geodtm.evaluation.noise import PoseNoise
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


@dataclass(frozen=True)
class WindowSettings:
    pixels: int
    radius: float


@dataclass(frozen=True)
class Settings:
    steps: int
    batch: int
    frames: int
    max_gap: int
    optimiser: str
    learning_rate: float
    schedule: str
    weight_decay: float
    colour_jitter: float
    crop: Config
    window: WindowSettings
    box_noise: PoseNoise
    start_noise: PoseNoise
    prior_noise: PoseNoise
    history_noise: PoseNoise
    start_share: float
    encode_history: bool
    validate_every: int
    validation_clips: int
    validation_protocol: str
    validation_overrides: list[str]
    checkpoint_every: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if self.__annotations__[name] == "int" and value < (least := 2 if name == "frames" else 1):
                raise InputError(f"'training.{name}' is {value}, but must be at least {least}.")
        if self.schedule not in SCHEDULES:
            raise unknown("training.schedule", self.schedule, SCHEDULES)
        if self.optimiser not in OPTIMISERS:
            raise unknown("training.optimiser", self.optimiser, OPTIMISERS)

    @classmethod
    def from_config(cls, block: Config) -> Settings:
        kinds = {key: PoseNoise for key in block if key.endswith("_noise")} | {"window": WindowSettings}
        nested = {key: construct(f"training.{key}", kind, block[key]) for key, kind in kinds.items() if key in block}
        return construct("training", cls, {**block, **nested})
