"""What stages hand to one another. Records of tensors are batched; records of arrays describe one object."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from geodtm.dtm import FrameFeatures, Window

Record = TypeVar("Record", bound="Batched")


@dataclass(frozen=True)
class Batched:
    """A record whose fields are tensors or tuples with a leading batch axis."""

    @classmethod
    def join(cls: type[Record], parts: Sequence[Record]) -> Record:
        if len(parts) == 1:
            return parts[0]
        columns = [[getattr(part, entry.name) for part in parts] for entry in fields(cls)]
        return cls(*(torch.cat(column) if isinstance(column[0], Tensor) else sum(column, ()) for column in columns))

    def converted(self: Record, change: Callable[[Any], Any]) -> Record:
        """A copy with `change` applied to every tensor."""
        return type(self)(*(value if isinstance(value, tuple) else change(value) for value in vars(self).values()))

    def to(self: Record, device: torch.device) -> Record:
        return self.converted(lambda tensor: tensor.to(device))


@dataclass(frozen=True)
class Prior(Batched):
    """Where the objects are taken to be before the network looks."""

    pose: Tensor  # camera_from_object (B, 4, 4)
    size: Tensor  # (B, 3)
    symmetric: Tensor  # bool (B,)
    category: tuple[str | None, ...]

    @property
    def diagonal(self) -> Tensor:
        return self.size.norm(dim=1)


@dataclass(frozen=True)
class Target:
    """One object at one moment. Its box is centred on its origin, and an axis of symmetry is its y axis."""

    pose: np.ndarray  # camera_from_object (4, 4)
    size: np.ndarray
    symmetric: bool = False
    category: str | None = None
    fitted: bool = False  # whether the box is geodtm's guess, which may be improved, and not the user's
    fixed_axes: bool = True  # whether a better box must keep its rotation

    @property
    def diagonal(self) -> float:
        return float(np.sqrt(self.size @ self.size))

    def at(self, pose: np.ndarray) -> Target:
        return replace(self, pose=pose)

    def as_prior(self) -> Prior:
        pose, size = (torch.from_numpy(values[None].astype(np.float32)) for values in (self.pose, self.size))
        return Prior(pose, size, torch.from_numpy(np.array([self.symmetric])), (self.category,))


@dataclass(frozen=True)
class Crop(Batched):
    """N points near an object, in camera space, and the S×S window of the frame that they come from."""

    points: Tensor  # (B, N, 3)
    normals: Tensor  # (B, N, 3), facing the camera
    cells: Tensor  # (B, N, 2), each point's row and column in the window
    image: Tensor  # (B, S, S, 3), from 0 to 1
    depth: Tensor  # (B, S, S), 0 where missing


@dataclass(frozen=True)
class BranchOutput:
    current: FrameFeatures  # the encoder's features, aligned by the prior
    refined: Tensor  # (B, N, C), from the temporal stage
    history: Window


@dataclass(frozen=True)
class Proposal:
    """A head's answer.

    Attributes:
        correction: (B, 4, 4), in metres; the new pose is `prior.pose @ correction`.
        score: (B,), from 0 to 1. It picks the best start pass, and is the confidence if nothing refines the pose.
        size: (B, 3), if the head estimates it.
        object_probability: (B, N), if the head tells the object's points from the rest.
        details: whatever else the head's own losses and state need.
    """

    correction: Tensor
    score: Tensor
    size: Tensor | None = None
    object_probability: Tensor | None = None
    details: Any = None


@dataclass(frozen=True)
class Truth(Batched):
    """The labels of one training frame."""

    pose: Tensor  # camera_from_object (B, 4, 4)
    size: Tensor  # (B, 3)
    on_object: Tensor  # bool (B, N), for the crop's points


@dataclass(frozen=True)
class GivenMask(Batched):
    """Stands in for a user's mask, which overrules the head's labels when the frame enters the history."""

    given: Tensor  # bool (B,)
    on_object: Tensor  # bool (B, N)


@dataclass(frozen=True)
class Example:
    """One training frame: what the network is given, and what it should find."""

    crop: Crop
    prior: Prior
    truth: Truth
    settled: Prior  # stands in for the tracker's final estimate when the frame enters the history
    mask: GivenMask | None = None

    def converted(self, change: Callable[[Any], Any]) -> Example:
        return Example(*(part and part.converted(change) for part in vars(self).values()))


@dataclass(frozen=True)
class Prediction:
    """A motion model's expectation for a new frame.

    Attributes:
        alternatives: poses under other assumptions, likeliest first.
    """

    pose: np.ndarray
    alternatives: list[np.ndarray] = field(default_factory=list)


@dataclass(frozen=True)
class Observation:
    """What is known of the object in a frame so far.

    Attributes:
        points: (N, 3) in camera space, with `object_probability` (N,); both None if no head labelled any.
        mask: bool (H, W), if the user gave one.
    """

    target: Target
    confidence: float
    points: np.ndarray | None = None
    object_probability: np.ndarray | None = None
    mask: np.ndarray | None = None


class Refined(NamedTuple):
    """A refinement's answer. A plain pair of pose and confidence will do in its place."""

    pose: np.ndarray
    confidence: float
    covariance: np.ndarray | None = None  # (6, 6), of a twist in the target's frame
    present: bool = True  # whether the object was seen at all
    resting: bool = False  # whether it has long stood still in the world
    jumped: bool = False  # whether a search found it, so that earlier frames say nothing about its motion
