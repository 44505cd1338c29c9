"""The `training` block of a pipeline. `pipelines/training/realtime.yaml` explains each setting."""

from __future__ import annotations

from dataclasses import dataclass

from geodtm.config import Config, construct
from geodtm.errors import InputError
from geodtm.evaluation.noise import PoseNoise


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
    learning_rate: float
    weight_decay: float
    colour_jitter: float
    window: WindowSettings
    box_noise: PoseNoise
    start_noise: PoseNoise
    prior_noise: PoseNoise
    history_noise: PoseNoise
    validate_every: int
    validation_clips: int
    validation_protocol: str
    validation_overrides: list[str]
    checkpoint_every: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if self.__annotations__[name] == "int" and value < (least := 2 if name == "frames" else 1):
                raise InputError(f"'training.{name}' is {value}, but must be at least {least}.")

    @classmethod
    def from_config(cls, block: Config) -> Settings:
        kinds = {key: PoseNoise for key in block if key.endswith("_noise")} | {"window": WindowSettings}
        nested = {key: construct(f"training.{key}", kind, block[key]) for key, kind in kinds.items() if key in block}
        return construct("training", cls, {**block, **nested})
