"""6-PACK's colour network, and the point MLP that gives DTM its second stream."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from geodtm.config import limits
from geodtm.dtm import FrameFeatures
from geodtm.errors import InputError
from geodtm.geometry.se3 import to_object
from geodtm.ops.base import gather
from geodtm.stages.aids import BOX_CUES, RAW_GEOMETRY, SURFACE_CUES, box_cues, raw_geometry, surface_cues
from geodtm.stages.base import Encoder
from geodtm.stages.crop import CubeCrop
from geodtm.stages.layers import CategoryEmbedding, for_relu, mlp
from geodtm.stages.records import Crop, Prior

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PYRAMID = (1, 2, 3, 6)


def half_side(size: Tensor) -> Tensor:
    """h (B,): 6-PACK's unit of length, in which its cube runs from −1 to 1."""
    return CubeCrop.HALF_SIDE * size.amax(1)


def _activation(channels: int, normalised: bool, kind: type[nn.Module] = nn.ReLU) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(math.gcd(channels, 2), channels), kind()) if normalised else kind()


class _Residual(nn.Module):
    """ResNet's basic block."""

    def __init__(self, before: int, after: int, normalised: bool, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, dilation, dilation, bias=False),
            _activation(after, normalised),
            nn.Conv2d(after, after, 3, 1, dilation, dilation, bias=False),
        )
        self.skip = nn.Identity() if (before, stride) == (after, 1) else nn.Conv2d(before, after, 1, stride, bias=False)

    def forward(self, image: Tensor) -> Tensor:
        return (self.layers(image) + self.skip(image)).relu()


class PspNet(nn.Module):
    """PSPNet on ResNet-18: images (B, 3, S, S) to features (B, decoder[-1], S, S), or smaller with a short decoder."""

    def __init__(
        self, stages: Sequence[int], pyramid: int, decoder: Sequence[int], dropout: float, normalised: bool
    ) -> None:
        super().__init__()
        blocks = [
            nn.Conv2d(3, stages[0], 7, 2, 3, bias=False),
            _activation(stages[0], normalised),
            nn.MaxPool2d(3, 2, 1),
        ]
        for before, after, stride, dilation in zip([stages[0], *stages], stages, (1, 2, 1, 1), (1, 1, 2, 4)):
            blocks += [
                _Residual(before, after, normalised, stride),
                _Residual(after, after, normalised, dilation=dilation),
            ]
        self.backbone, width = nn.Sequential(*blocks), stages[-1]
        self.pools = nn.ModuleList(
            nn.Sequential(nn.AdaptiveAvgPool2d(cells), nn.Conv2d(width, width, 1, bias=False)) for cells in _PYRAMID
        )
        self.merge = nn.Sequential(
            nn.Conv2d(5 * width, pyramid, 1), _activation(pyramid, normalised), nn.Dropout2d(dropout)
        )
        self.decoder = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(before, after, 3, padding=1),
                _activation(after, normalised, nn.PReLU),
                nn.Dropout2d(dropout * share),
            )
            for before, after, share in zip([pyramid, *decoder], decoder, (0.5, 0.5, 0))
        )

    def forward(self, image: Tensor) -> Tensor:
        coarse = self.backbone(image)
        pooled = [functional.interpolate(pool(coarse), coarse.shape[2:], mode="bilinear") for pool in self.pools]
        features = self.merge(torch.cat([*pooled, coarse], 1))
        for step, shrink in zip(self.decoder, (4, 2, 1)):
            features = step(functional.interpolate(features, math.ceil(image.shape[2] / shrink), mode="bilinear"))
        return features


class SixPackEncoder(Encoder):
    """The colour stream is `embedding` wide. Learnt features are non-negative, as DTM's weighted maximum needs.

    Args:
        stages, pyramid, decoder: the widths of PSPNet's parts.
        dropout: after the pyramid; the decoder has half of it.
        cues: give the point MLP normals and the box as well as positions, and a further layer.
        normalised: use group norm in PSPNet. Without it, as in release 0.1.0, training leaves the image unused.
        raw: the last channels of the streams are each point's own colour, and its position and normal.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(
        self,
        stages: Annotated[limits.Widths, Field(max_length=4)],
        pyramid: limits.Width,
        decoder: Annotated[limits.Widths, Field(max_length=3)],
        embedding: limits.Width,
        point_channels: limits.Width,
        dropout: limits.Share,
        cues: bool,
        normalised: bool = False,
        raw: bool = False,
        categories: Sequence[str] = (),
    ) -> None:
        super().__init__()
        if raw and (embedding <= 3 or point_channels <= RAW_GEOMETRY):
            raise InputError(f"With encoder.raw, embedding must be above 3, and point_channels above {RAW_GEOMETRY}.")
        self.raw = raw
        self.rgb_channels, self.point_channels, self.refined_channels = embedding, point_channels, point_channels
        self.colour = for_relu(PspNet(stages, pyramid, decoder, dropout, normalised))
        self.embed = for_relu(nn.Linear(decoder[-1], embedding))
        self.register_buffer("mean", torch.tensor(_IMAGENET_MEAN), persistent=False)
        self.register_buffer("deviation", torch.tensor(_IMAGENET_STD), persistent=False)
        self.rectify = for_relu(mlp(embedding, embedding - 3 * raw, activate_last=True))
        self.place, self.category = nn.Linear(3, 2 * point_channels), CategoryEmbedding(categories, 2 * point_channels)
        self.cues = for_relu(nn.Linear(SURFACE_CUES + BOX_CUES, 2 * point_channels)) if cues else None
        learnt = point_channels - RAW_GEOMETRY * raw
        self.shape = for_relu(mlp(*[2 * point_channels] * (1 + cues), learnt, activate_last=True))
        # Torch's default would leave nearly every unit linear across the cube, and geometry slow to learn.
        nn.init.normal_(self.place.weight, std=0.7 if cues else 2)

    def forward(self, crop: Crop, prior: Prior) -> FrameFeatures:
        image = (crop.image - self.mean) / self.deviation
        decoded = self.colour(image.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        embedded = self.embed(_at_points(decoded, crop)).log_softmax(2)
        points = to_object(crop.points, prior.pose, prior.diagonal)
        place = self.place(points * (prior.diagonal / half_side(prior.size))[:, None, None]) + self.category(
            prior.category
        )
        if self.cues is not None:
            place = place + self.cues(
                torch.cat([surface_cues(points, crop.normals, prior), box_cues(points, prior)], 2)
            )
        # Adding log C centres the log-softmax on zero, where the next layer's ReLU starts out alive.
        shape, colour = self.shape(place.relu()), self.rectify(embedded + math.log(self.rgb_channels))
        if self.raw:
            shape = torch.cat([shape, raw_geometry(points, crop.normals @ prior.pose[:, :3, :3])], 2)
            colour = torch.cat([colour, _at_points(image, crop)], 2)
        return FrameFeatures(crop.points, shape, colour, normals=crop.normals)


def _at_points(grid: Tensor, crop: Crop) -> Tensor:
    """The values (B, N, C) of a `grid` (B, S, S, C) that covers the crop's window, at any resolution."""
    side = grid.shape[1]
    rows, columns = (crop.cells * side // crop.image.shape[1]).unbind(2)
    return gather(grid.flatten(1, 2), rows * side + columns)
