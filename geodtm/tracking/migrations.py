"""Bringing the pipeline configs that earlier releases stored up to date."""

from __future__ import annotations

from typing import Any

_MOVED = {
    "geodtm.stages.light_encoder.LightEncoder": "geodtm.stages.realtime.encoder.LightEncoder",
    "geodtm.stages.matching_head.MatchingHead": "geodtm.stages.realtime.head.MatchingHead",
}


def migrated(config: Any) -> Any:
    """A composed config, from a weights file, a checkpoint or a `config.yaml`, in today's terms."""
    if not isinstance(config, dict):
        return config
    return {key: _MOVED.get(value, value) if key == "_target_" else migrated(value) for key, value in config.items()}
