"""`realtime`'s encoder."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from geodtm.config import limits
from geodtm.dtm import FrameFeatures
from geodtm.geometry.se3 import to_object
from geodtm.ops import get_ops
from geodtm.ops.base import gather
from geodtm.stages.base import Encoder
from geodtm.stages.layers import mlp
from geodtm.stages.records import Crop, Prior

_RING = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]
_PATCH = [(0, 0), *_RING, *((3 * row, 3 * column) for row, column in _RING)]
_LABEL_CHANNELS = 2


class LightEncoder(Encoder):
    """Small MLPs on each point's patch of colour and depth and its place in the box, with context from others.

    The last two point channels say "object" and "not object". They are zero until the head has labelled the frame,
    so DTM carries the history's labels over to the current points without a second encoding.
    """

    patch: Tensor

    def __init__(
        self,
        point_channels: Annotated[limits.Width, Field(gt=_LABEL_CHANNELS)],
        rgb_channels: limits.Width,
        neighbours: limits.Neighbours,
        ops: str | None = None,
    ) -> None:
        super().__init__()
        self.point_channels, self.rgb_channels = point_channels, rgb_channels
        self.neighbours, self.ops = neighbours, get_ops(ops)
        self.register_buffer("patch", torch.tensor(_PATCH), persistent=False)
        channels = point_channels + rgb_channels
        self.colour = mlp(3 * len(_PATCH), channels, rgb_channels, activate_last=True)
        self.shape = mlp(len(_PATCH) - 1 + 13, channels, point_channels, activate_last=True)
        self.context = mlp(2 * channels + point_channels, point_channels - _LABEL_CHANNELS, activate_last=True)

    def forward(self, crop: Crop, prior: Prior) -> FrameFeatures:
        side, diagonal = crop.image.shape[1], prior.diagonal[:, None, None]
        cells = (crop.cells[:, :, None] + self.patch).clamp_(0, side - 1)
        window = torch.cat([crop.image, crop.depth[..., None]], 3).flatten(1, 2)
        patches = gather(window, cells[..., 0] * side + cells[..., 1])
        own_colour, depths = patches[:, :, :1, :3], patches[:, :, 1:, 3]
        colours = torch.cat([4 * own_colour - 2, 5 * (patches[:, :, 1:, :3] - own_colour)], 2).flatten(2)
        relief = ((depths - crop.points[..., 2:]) * (10 / diagonal)).clamp_(-2, 2).masked_fill_(depths == 0, 2.5)

        place = to_object(crop.points, prior.pose, prior.diagonal)
        beyond_box = (place.abs() - prior.size[:, None] / (2 * diagonal)).mul_(15).clamp_(min=-3)
        sight = torch.nn.functional.normalize(crop.points, dim=2)
        normals = crop.normals @ prior.pose[:, :3, :3]
        facing, outward = (crop.normals * sight).sum(2, keepdim=True), (normals * place).sum(2, keepdim=True)
        outside = beyond_box.amax(2, keepdim=True)
        # A finger on the object looks like the hand beyond the box, so points also learn from those of their colour.
        brightness = own_colour[:, :, 0].mean(2, keepdim=True)
        hue = (own_colour[:, :, 0] - brightness) / (brightness + 0.15) + 0.2 * brightness
        alike = self.ops.nearest(hue, hue, self.neighbours)
        evenly = alike.mean_weights()
        alike_outside = self.ops.weighted_sum(outside.clamp(-0.5, 1.0), alike.index, evenly)
        geometry = [relief, 3 * place, beyond_box, outside, 3 * alike_outside, normals, facing, 4 * outward]

        rgb_features, shape = self.colour(colours), self.shape(torch.cat(geometry, 2))
        own, near = torch.cat([rgb_features, shape], 2), self.ops.nearest(place, place, self.neighbours).index
        context = [
            own,
            self.ops.weighted_max(own, near, torch.ones_like(evenly)),
            self.ops.weighted_sum(shape, alike.index, evenly),
        ]
        point_features = torch.nn.functional.pad(self.context(torch.cat(context, 2)), (0, _LABEL_CHANNELS))
        return FrameFeatures(crop.points, point_features, rgb_features, normals=crop.normals)

    def annotate(self, features: FrameFeatures, object_probability: Tensor) -> FrameFeatures:
        labels = 2 * torch.stack([object_probability, 1 - object_probability], 2)
        labelled = torch.cat([features.point_features[..., :-_LABEL_CHANNELS], labels], 2)
        return replace(features, point_features=labelled, object_probability=object_probability)
