"""Bringing the pipeline configs that earlier releases stored up to date."""

from __future__ import annotations

from copy import deepcopy
from functools import cache
from typing import Any

from geodtm.config import Config, read_yaml, shipped_folder

_MOVED = {
    "geodtm.stages.light_encoder.LightEncoder": "geodtm.stages.realtime.encoder.LightEncoder",
    "geodtm.stages.matching_head.MatchingHead": "geodtm.stages.realtime.head.MatchingHead",
    "geodtm.stages.surface_refinement.SurfaceRefinement": "geodtm.stages.realtime.refinement.SurfaceRefinement",
}
_SURFACE = "geodtm.stages.realtime.refinement.SurfaceRefinement"
_FIRST_LOST_BELOW = 0.1  # the confidence by which the first surface refinement said that the object was absent


def migrated(config: Config) -> Config:
    """A composed config, from a weights file, a checkpoint or a `config.yaml`, in today's terms."""
    if not isinstance(config.get("loop"), dict):
        return config
    config = {"camera": None, **_renamed(config)}
    config["loop"] = {**_shipped("base/slots")["loop"], **config["loop"]}
    old = config.get("refinement")
    if isinstance(old, dict) and old.get("_target_") == _SURFACE and "hypotheses" not in old:
        # Its calibration weighed cues that no longer exist.
        config["refinement"] = {**_shipped("refinement/surface"), "restarts": old.get("restarts")}
        if config["loop"]["lost_below"] == _FIRST_LOST_BELOW:
            config["loop"]["lost_below"] = 0
    return deepcopy(config)


def _renamed(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _MOVED.get(item, item) if key == "_target_" else _renamed(item) for key, item in value.items()}


@cache
def _shipped(name: str) -> Config:
    return read_yaml(shipped_folder("pipelines") / f"{name}.yaml", "a shipped config")
