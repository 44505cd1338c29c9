"""A batch of encoded frames."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from geodtm.errors import InputError, check_shape
from geodtm.ops.base import is_readable

_PER_POINT = ("points", "point_features", "rgb_features", "normals", "object_probability")


@dataclass(frozen=True, eq=False)
class FrameFeatures:
    """Clouds padded to N points, with a feature vector at each point.

    Attributes:
        points: (B, N, 3).
        point_features: (B, N, Cp).
        rgb_features: (B, N, Cr), sampled at the points' pixels; None for a network without colour.
        lengths: (B,), how many leading points of each cloud are real; None if all are. Padding may hold anything.
        normals: (B, N, 3). A `History` turns them with the points, for heads to use; DTM ignores them.
        object_probability: (B, N), likewise only carried along.
    """

    points: Tensor
    point_features: Tensor
    rgb_features: Tensor | None = None
    lengths: Tensor | None = None
    normals: Tensor | None = None
    object_probability: Tensor | None = None

    def __post_init__(self) -> None:
        check_shape("points", self.points.shape, ("B", "N", 3))
        batch, count = self.points.shape[:2]
        check_shape("point_features", self.point_features.shape, (batch, count, "Cp"))
        if self.rgb_features is not None:
            check_shape("rgb_features", self.rgb_features.shape, (batch, count, "Cr"))
        if self.lengths is not None:
            check_shape("lengths", self.lengths.shape, (batch,))
            if self.lengths.is_floating_point() or (
                is_readable(self.lengths) and not ((self.lengths >= 0) & (self.lengths <= count)).all()
            ):
                raise InputError(f"lengths must be integers from 0 to {count}, but are {self.lengths.tolist()}.")

    def joined(self) -> Tensor:
        """The paper's f = f_rgb ⊕ f_points: (B, N, Cr + Cp)."""
        return (
            self.point_features if self.rgb_features is None else torch.cat([self.rgb_features, self.point_features], 2)
        )

    def mapped(self, change: Callable[[Tensor], Tensor]) -> FrameFeatures:
        """A copy with `change` applied to every per-point tensor."""
        tensors = {name: getattr(self, name) for name in _PER_POINT}
        return replace(self, **{name: change(tensor) for name, tensor in tensors.items() if tensor is not None})

    @staticmethod
    def join(parts: Sequence[FrameFeatures]) -> FrameFeatures:
        """Several batches as one. Smaller clouds are padded."""
        if len(parts) == 1:
            return parts[0]
        count = max(part.points.shape[1] for part in parts)
        if any(part.lengths is not None or part.points.shape[1] != count for part in parts):
            parts = [part._padded(count) for part in parts]
        names = [name for name in (*_PER_POINT, "lengths") if getattr(parts[0], name) is not None]
        return FrameFeatures(**{name: torch.cat([getattr(part, name) for part in parts]) for name in names})

    def _padded(self, count: int) -> FrameFeatures:
        batch, own = self.points.shape[:2]
        padded = self.mapped(lambda values: functional.pad(values, (0, 0) * (values.ndim - 2) + (0, count - own)))
        lengths = self.points.new_full((batch,), own, dtype=torch.long) if self.lengths is None else self.lengths
        return replace(padded, lengths=lengths)

    def rows(self, which: slice) -> FrameFeatures:
        """Some clouds of the batch."""
        return FrameFeatures(**{name: values[which] for name, values in vars(self).items() if values is not None})

    def chunks(self, count: int) -> list[FrameFeatures]:
        """The batch cut into `count` equal ones."""
        if count == 1:
            return [self]
        parts = {name: values.chunk(count) for name, values in vars(self).items() if values is not None}
        return [FrameFeatures(**{name: values[at] for name, values in parts.items()}) for at in range(count)]

    def blank_padding(self, values: Tensor) -> Tensor:
        """`values` (B, N, ...) with zeros at the padding."""
        if self.lengths is None:
            return values
        padding = torch.arange(values.shape[1], device=values.device) >= self.lengths[:, None]
        return values.masked_fill(padding.view(*padding.shape, *[1] * (values.ndim - 2)), 0)

    def tidied(self) -> FrameFeatures:
        """The same clouds with zeros as padding, and at least one row even if they are empty."""
        if self.points.shape[1] == 0:
            padded = self.mapped(lambda values: values.sum(1, keepdim=True))
            return replace(padded, lengths=self.points.new_zeros(len(self.points), dtype=torch.long))
        return self if self.lengths is None else self.mapped(self.blank_padding)
