"""A scene of one object."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from geodtm.errors import InputError
from geodtm.mapping import ObjectModel
from geodtm.records import Estimate, Frame
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.scene import Scene
from geodtm.tracking.track import Track

_NAME = "object"


class Tracker:
    """Follows one object. `Scene` has the same methods for several."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.scene = pipeline, Scene(pipeline)

    @classmethod
    def from_config(cls, source: str | Path = "realtime", overrides: Sequence[str] = ()) -> Tracker:
        """As `Scene.from_config`."""
        return cls(Scene.from_config(source, overrides).pipeline)

    def spawn(self) -> Tracker:
        """A tracker for another object or video, with the same weights."""
        return Tracker(self.pipeline)

    def start(self, frame: Frame, **options: Any) -> Estimate:
        """Begin a new track in a new world, forgetting any earlier one. The options are those of `Scene.add`."""
        self.scene = Scene(self.pipeline)
        return self.scene.add(_NAME, frame, **options)

    def step(self, frame: Frame, mask: Any = None) -> Estimate:
        """Follow the object into the next frame. A `mask` (H, W) says which pixels it covers; an empty one, none."""
        return self._started().step(frame, {_NAME: mask})[_NAME]

    def correct(self, frame: Frame, *, pose: Any = None, mask: Any = None, box: Any = None) -> Estimate:
        """As `Scene.correct`."""
        return self._started().correct(_NAME, frame, pose=pose, mask=mask, box=box)

    @property
    def camera_from_world(self) -> np.ndarray | None:
        return self.scene.camera_from_world

    @property
    def track(self) -> Track:
        return self._started().tracks[_NAME]

    def model(self) -> ObjectModel | None:
        return self.track.model

    def mask(self, frame: Frame) -> np.ndarray | None:
        """As `Scene.mask`."""
        return self._started().mask(_NAME, frame)

    def surface(self) -> np.ndarray:
        """The fused surface (M, 9) in the object's frame: points, normals and colours. Empty if none is kept."""
        return self.track.surface()

    def history_points(self) -> list[np.ndarray]:
        return self.track.history_points()

    def _started(self) -> Scene:
        if not self.scene.tracks:
            raise InputError("The tracker has no object yet. Call start() first.")
        return self.scene
