"""Carrying the network's labels along with the object, so that most frames can do without the network."""

from __future__ import annotations

import math

import numpy as np

from geodtm.geometry.poses import inverse, transform
from geodtm.mapping.keyframes import bearing
from geodtm.mapping.segmentation import Labels
from geodtm.stages.realtime.settings import LabelSettings
from geodtm.stages.records import Observation


class CarriedLabels:
    """The last labelled points, in the model's frame. A hand that holds the object keeps its place there."""

    def __init__(self, settings: LabelSettings) -> None:
        self._settings, self._age = settings, 0
        self._labels: Labels | None = None
        self._sight = np.zeros(3)

    def are_due(self, pose: np.ndarray) -> bool:
        """Whether they are old, or other surface shows at `pose` than was labelled."""
        turned = self._sight @ bearing(pose) < math.cos(math.radians(self._settings.view_deg))
        return bool(turned) or self._age + 1 >= self._settings.frames

    def take(self, observation: Observation, pose: np.ndarray) -> None:
        """From a frame for which the network was asked. A pipeline without one gives no labels."""
        self._sight, self._age, self._labels = bearing(pose), 0, labels_of(observation)
        if self._labels is not None:
            self._labels = self._labels._replace(points=transform(inverse(pose), self._labels.points))

    def carry(self) -> None:
        self._age += 1

    def at(self, pose: np.ndarray) -> Labels | None:
        return self._labels and self._labels._replace(points=transform(pose, self._labels.points))


def labels_of(observation: Observation) -> Labels | None:
    if observation.points is None or observation.object_probability is None:
        return None
    return Labels(observation.points, observation.object_probability)
