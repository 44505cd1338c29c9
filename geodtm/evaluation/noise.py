"""Random errors of pose and size, for start protocols and for training."""

from __future__ import annotations

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from geodtm.config import Settings
from geodtm.geometry.poses import pose_from, turn, unit

_SMALLEST_SCALE = 0.3


class PoseNoise(Settings):
    """By default, no noise.

    Attributes:
        distribution: "normal": the angle and the offset's length are normal with these deviations, in directions
            drawn evenly. "uniform": each Euler angle and each axis of the offset is uniform within ± these bounds.
        diagonal_m: the deviation of the box's diagonal.
        size: the relative deviation of each edge.
        spread: the deviation of the logarithm of a factor on the angle, and of one on the offset; it fattens tails.
    """

    rotation_deg: Annotated[float, Field(ge=0, le=360)] = 0
    translation_m: Annotated[float, Field(ge=0, le=100)] = 0
    translation_diagonals: Annotated[float, Field(ge=0, le=100)] = 0
    diagonal_m: Annotated[float, Field(ge=0, le=100)] = 0
    size: Annotated[float, Field(ge=0, le=5)] = 0
    spread: Annotated[float, Field(ge=0, le=5)] = 0
    distribution: Literal["normal", "uniform"] = "normal"

    def draw(self, rng: np.random.Generator, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For boxes of `size` (..., 3): errors (..., 4, 4) to compose on the right of poses, and disturbed sizes."""
        diagonal = np.linalg.norm(size, axis=-1, keepdims=True)
        factors = np.exp(self.spread * rng.normal(size=(2, *diagonal.shape)))
        angle = factors[0] * np.radians(self.rotation_deg)
        offset = factors[1] * (self.translation_m + self.translation_diagonals * diagonal)
        if self.distribution == "normal":
            directions = unit(rng.normal(size=(2, *size.shape))) * rng.normal(size=(2, *diagonal.shape))
            error = pose_from(turn(angle * directions[0]), offset * directions[1])
        else:
            shares = rng.uniform(-1, 1, (2, *size.shape))
            about_x, about_y, about_z = (turn(angle * shares[0] * axis) for axis in np.eye(3))
            error = pose_from(about_z @ about_y @ about_x, offset * shares[1])
        scale = np.maximum(_SMALLEST_SCALE, 1 + self.diagonal_m * rng.normal(size=diagonal.shape) / diagonal)
        return error, size * scale * np.exp(self.size * rng.normal(size=size.shape))
