"""The stages of a tracker, built from its config."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import Field

from geodtm.config import Config, Settings, build, compose, construct, recompose, resolve, shipped_folder
from geodtm.config.limits import Passes, Share
from geodtm.dtm import KeyframeHistory
from geodtm.errors import InputError, unknown
from geodtm.ops import get_ops
from geodtm.stages import Camera, Cropper, Motion, Refinement
from geodtm.stages.network import Network
from geodtm.stages.odometry import Odometry
from geodtm.tracking.migrations import migrated
from geodtm.tracking.rollout import Rollout
from geodtm.tracking.weights import (
    SUFFIX,
    WEIGHTS_FILE,
    check_stages_known,
    find_weights,
    fitted_to,
    load_weights,
    names_a_run,
    read_header,
)

_KEYS = (
    *("camera", "motion", "crop", "encoder", "temporal", "branches", "history", "head", "refinement"),
    *("size", "loop", "categories", "ops", "weights", "device", "seed", "training"),
)
_CATEGORY_USES = ("ignored", "shared", "separate")
_SMALL_NETWORK = 500_000  # weights


class Loop(Settings):
    """See `pipelines/base/slots.yaml`."""

    passes: Passes
    start_passes: Passes
    lost_below: Share
    admit: Literal["tracked", "always"]
    masks: bool
    centred_camera: bool
    range_m: tuple[Annotated[float, Field(gt=0)], Annotated[float, Field(gt=0)]]


class Pipeline:
    """Stages with untrained weights. They hold nothing about any one object.

    `categories` are those of the training data, each with its axis of symmetry.
    """

    def __init__(self, config: Config, categories: Mapping[str, int | None] | None = None) -> None:
        self.config, settings = config, _checked(config)
        self.category_use = settings["categories"]
        self.categories = {} if self.category_use == "ignored" else dict(categories or {})
        self.family = [self]
        get_ops(settings["ops"])
        if not isinstance(settings["seed"], int) or settings["seed"] < 0:
            raise InputError(f"The seed is {settings['seed']!r}, but must be an integer from 0 up.")
        self.seed, self.device = settings["seed"], _device(settings["device"])
        self.loop = construct("loop", Loop, settings["loop"])
        self.motion = build("motion", settings["motion"], Motion)
        unnamed = Odometry() if getattr(self.motion, "odometry", False) else Camera()
        self.camera = unnamed if settings["camera"] is None else build("camera", settings["camera"], Camera)
        self.refinement = build("refinement", settings["refinement"], Refinement, ops=settings["ops"])
        self.cropper: Cropper | None = None
        self.network: Network | None = None
        if settings["head"] is not None:
            self.cropper = build("crop", settings["crop"], Cropper, ops=settings["ops"])
            self.network = Network(settings, self.categories).to(self.device)
        histories = {} if self.network is None else self.network.new_histories()
        self.anchors_history = any(isinstance(history, KeyframeHistory) for history in histories.values())
        weights = [] if self.network is None else self.network.parameters()
        self.is_small = sum(weight.numel() for weight in weights) < _SMALL_NETWORK

    @classmethod
    def trained(cls, source: str | Path, overrides: Sequence[str] = ()) -> Pipeline:
        """From a shipped name, a YAML file, a training run's folder or a weights file."""
        config = _config_of(source, overrides)
        if _checked(config)["head"] is None:
            return cls(config)
        # Building layers draws initial weights, which must not disturb the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            try:
                paths = find_weights(config, source, overrides)
            except InputError:
                cls(config)  # a mistake in the config is the likelier cause, and has the better message
                raise
            family = [cls(fitted_to(config, path, overrides), read_header(path)["categories"]) for path in paths]
        for pipeline, path in zip(family, paths):
            assert pipeline.network is not None
            load_weights(pipeline.network.eval(), path)
            pipeline.family = family
        return family[0]

    @cached_property
    def rollout(self) -> Rollout | None:
        if self.network is None or self.cropper is None:
            return None
        return Rollout(self.network, self.cropper, self.device)

    def for_category(self, category: str | None) -> Pipeline:
        """Among the same stages with weights from other data, the one that knows `category`; or else this one."""
        return next((pipeline for pipeline in self.family if category in pipeline.categories), self)

    def known_category(self, category: str | None) -> str | None:
        """`category`, or the only one that there is; an error if the weights need one that they were trained on."""
        if not self.categories or category in self.categories:
            return category
        known = sorted({name for pipeline in self.family for name in pipeline.categories})
        if category is None and len(known) == 1:
            return known[0]
        problem = "need the object's category" if category is None else f"never saw the category '{category}'"
        raise InputError(f"These weights {problem}. They know {', '.join(known)}; realtime tracks any object.")


def _checked(config: Config) -> Config:
    settings = resolve(config)
    for key in set(settings) - set(_KEYS):
        raise unknown("key", key, _KEYS)
    if missing := [key for key in _KEYS if key not in settings]:
        raise InputError(f"The pipeline lacks {', '.join(missing)}. Put a shipped pipeline in its defaults list.")
    if settings["categories"] not in _CATEGORY_USES:
        raise unknown("value of categories", settings["categories"], _CATEGORY_USES)
    return settings


def _config_of(source: str | Path, overrides: Sequence[str]) -> Config:
    path = Path(source)
    if path.suffix != SUFFIX:
        if not names_a_run(source, (shipped_folder("pipelines") / f"{source}.yaml").exists()):
            return compose("pipelines", source, overrides, migrated, training=False)
        path /= WEIGHTS_FILE
    stored = read_header(path)["config"]
    check_stages_known(path, resolve(stored))
    return recompose("pipelines", {**stored, "weights": str(path), "device": "cpu"}, overrides, training=False)


def _device(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(
            f"The device '{name}' cannot be used: {str(error).splitlines()[0]}. Try device=cpu."
        ) from error
