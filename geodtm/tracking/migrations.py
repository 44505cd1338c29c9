"""Bringing the pipeline configs that earlier releases stored up to date."""

from __future__ import annotations

from typing import Any

from geodtm.config import Config, read_yaml, shipped_folder

_MOVED = {
    "geodtm.stages.light_encoder.LightEncoder": "geodtm.stages.realtime.encoder.LightEncoder",
    "geodtm.stages.matching_head.MatchingHead": "geodtm.stages.realtime.head.MatchingHead",
}
_FIRST_REFINEMENT = "geodtm.stages.surface_refinement.SurfaceRefinement"
_FIRST_LOST_BELOW = 0.1  # the confidence by which that refinement said that the object was absent


def migrated(config: Config) -> Config:
    """A composed config, from a weights file, a checkpoint or a `config.yaml`, in today's terms."""
    if "camera" in config or not isinstance(config.get("loop"), dict):
        return config
    config = {**_renamed(config), "camera": None}
    config["loop"] = {**_shipped("base/slots")["loop"], **config["loop"]}
    old = config.get("refinement")
    if isinstance(old, dict) and old.get("_target_") == _FIRST_REFINEMENT:
        # Its calibration weighed cues that no longer exist.
        config["refinement"] = {**_shipped("refinement/surface"), "restarts": old.get("restarts")}
        if config["loop"]["lost_below"] == _FIRST_LOST_BELOW:
            config["loop"]["lost_below"] = 0
    return config


def _renamed(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _MOVED.get(item, item) if key == "_target_" else _renamed(item) for key, item in value.items()}


def _shipped(name: str) -> Config:
    return read_yaml(shipped_folder("pipelines") / f"{name}.yaml", "a shipped config")
