"""The contract of each slot in the loop.

A stage holds only settings and weights, so many objects can share it. What belongs to one object is the state that
`start` returns, which the tracker hands back on every later call.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from geodtm.dtm import FrameFeatures
from geodtm.errors import InputError
from geodtm.mapping import ObjectModel
from geodtm.records import Frame
from geodtm.stages.records import BranchOutput, Crop, Example, Observation, Prediction, Prior, Proposal, Refined, Target


class Camera:
    """Follows the camera, once a frame for all objects. This base cannot. The world is the first frame's camera."""

    def start(self, frame: Frame) -> Any:
        return None

    def follow(self, frame: Frame, targets: Sequence[Target], state: Any) -> np.ndarray | None:
        """`camera_from_world`, or None if the frame does not tell. `targets` are the objects, as last seen."""
        return None


class Motion:
    """Says where to look in a new frame. This base expects the last trusted pose.

    Here and in the refinement, `frame.camera_from_world` holds the camera's pose if that is given or was followed.
    """

    def start(self, frame: Frame, target: Target) -> Any:
        return [target.pose]

    def predict(self, frame: Frame, state: Any) -> Prediction:
        """Called once on every later frame."""
        return Prediction(state[0])

    def update(self, target: Target, state: Any) -> None:
        """Called after `predict` with the final estimate, unless the object is lost."""
        state[0] = target.pose


class Cropper:
    """Cuts the network's input out of a frame."""

    def __call__(self, frame: Frame, target: Target, rng: np.random.Generator) -> Crop | None:
        """A batch of one, or None if there is nothing near `target`."""
        raise NotImplementedError


class Encoder(nn.Module):
    """Gives each point of a crop its features.

    A constructor that has the parameter is given `ops`, its `branch`'s name, or the network's `categories`.
    """

    point_channels: int
    rgb_channels: int = 0
    refined_channels: int | None = None  # the width that the temporal stage should give; by default the sum

    def forward(self, crop: Crop, prior: Prior) -> FrameFeatures:
        """Features at the crop's points, which stay in camera space."""
        raise NotImplementedError

    def annotate(self, features: FrameFeatures, object_probability: Tensor) -> FrameFeatures:
        """The features as they should enter the history, now that the head has labelled the points."""
        return replace(features, object_probability=object_probability)


class Head(nn.Module):
    """Turns refined features into a pose correction.

    A constructor that has a `channels` parameter is given each branch's refined width, by name.
    """

    def forward(self, branches: Mapping[str, BranchOutput], prior: Prior, state: Any) -> Proposal:
        """`state` is None during the start passes."""
        raise NotImplementedError

    def start(self, proposal: Proposal, prior: Prior) -> Any:
        """The state for later frames, from the best start pass."""
        return ()

    def update(self, proposal: Proposal, state: Any) -> Any:
        """The state after a frame that entered the history."""
        return state

    def losses(self, proposals: Sequence[Proposal], clip: Sequence[Example]) -> dict[str, Tensor]:
        """Named, weighted scalars for a whole clip. Training minimises their sum."""
        raise NotImplementedError


class Refinement:
    """Improves a pose and says how far to trust it. This base passes the head's answer on."""

    def start(self, frame: Frame, observation: Observation, rng: np.random.Generator) -> Any:
        return None

    def resume(
        self, frame: Frame, observation: Observation, model: ObjectModel, exact: bool, rng: np.random.Generator
    ) -> tuple[Any, Refined]:
        """Like `start`, from a model that it may change. Unless the pose is `exact`, the object has to be found."""
        raise InputError("This pipeline keeps no model of the object, so it cannot start from one. Use realtime.")

    def still_at(self, frame: Frame, state: Any) -> np.ndarray | None:
        """The pose of a `resting` object, if a quick test shows it in its place. It is then spared this frame."""
        return None

    def needs_network(self, frame: Frame, observation: Observation, prediction: Prediction, state: Any) -> bool:
        """Called before `refine`, with the predicted pose. If not, the network and its history leave this frame out."""
        return True

    def refine(
        self, frame: Frame, observation: Observation, prediction: Prediction, state: Any
    ) -> Refined | tuple[np.ndarray, float]:
        """The pose, and the confidence in it."""
        return observation.target.pose, observation.confidence

    def update(self, frame: Frame, observation: Observation, state: Any) -> None:
        """Called after `refine` with the final estimate, unless the object is lost."""

    def correct(self, frame: Frame, observation: Observation, exact: bool, state: Any) -> Refined:
        """The user says where the object is: by an `exact` pose, or else by a mask, to which the pose was moved."""
        return Refined(observation.target.pose, 1.0)

    def model(self, state: Any) -> ObjectModel | None:
        return None

    def mask(self, frame: Frame, state: Any) -> np.ndarray | None:
        """Booleans (H, W): where the object shows in the latest frame, in which it was tracked."""
        return None

    def surface(self, state: Any) -> np.ndarray:
        """What is remembered of the object's surface (M, 9): points, normals and colours."""
        model = self.model(state)
        return np.empty((0, 9)) if model is None else model.surface()
