"""CAPTRA's segmentation, coordinate and rotation heads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from geodtm.config import Settings, limits
from geodtm.dtm import FrameFeatures
from geodtm.errors import InputError
from geodtm.geometry.se3 import full_precision, pose_from
from geodtm.stages.aids import TurnFit
from geodtm.stages.base import Head
from geodtm.stages.captra.losses import PointOutputs, captra_losses
from geodtm.stages.captra.pointnet import SharedMlp
from geodtm.stages.captra.solve import mean_rotation, rotation_from, scale_and_translation, shares
from geodtm.stages.pose_fit import Fitted, PoseFit, fit_losses
from geodtm.stages.records import BranchOutput, Example, Prior, Proposal, Truth

_FEWEST_POINTS = 4
_USUAL_SHARE = 0.1  # of the crop's points on the object, from which the score is 1


class _PointRotations(nn.Module):
    """A rotation (B, N, 3, 3) from each point."""

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for before, after in zip([channels, *widths], widths):
            self.layers.extend(nn.Sequential(nn.Conv1d(before, after, 1), nn.GroupNorm(after // 2, after), nn.ReLU()))
        self.axes = nn.Linear(widths[-1], 6)
        with torch.no_grad():  # start at the identity
            self.axes.weight.mul_(0.1)
            self.axes.bias.copy_(torch.eye(3)[:2].flatten())

    def forward(self, features: Tensor, frame: FrameFeatures, symmetric: Tensor) -> Tensor:
        axes = self.axes(self.layers(features.mT).mT).float()
        return rotation_from(axes[..., :3], axes[..., 3:], symmetric[:, None])


class CaptraTracking(Settings):
    scale_limit: Annotated[float, Field(ge=1, le=100)]


class CaptraHead(Head):
    """It takes the branches `coordinates` and `rotation`. Its state is the first frame's diagonal.

    Args:
        rotation: the hidden widths of the rotation head.
        tracking: `scale_limit`, the factor by which the diagonal may differ from the first frame's.
        pose_fit: the width of a `PoseFit` to use in place of that head and its mean over points, or 0.
        turn_fit: the same for release 0.1.0's `TurnFit`.
    """

    def __init__(
        self,
        channels: Mapping[str, int],
        rotation: Annotated[Sequence[Annotated[limits.Width, Field(multiple_of=2)]], Field(min_length=1, max_length=8)],
        tracking: CaptraTracking,
        pose_fit: limits.WidthOrZero = 0,
        turn_fit: limits.WidthOrZero = 0,
    ) -> None:
        super().__init__()
        if set(channels) != {"coordinates", "rotation"}:
            raise InputError(
                "CAPTRA's head takes the branches coordinates and rotation. Start from the captra pipeline."
            )
        self.scale_limit, width = tracking.scale_limit, channels["coordinates"]
        self.segment, self.coordinates = (
            nn.Linear(width, 2),
            nn.Sequential(SharedMlp(width, width), nn.Linear(width, 3)),
        )
        self.rotation: nn.Module
        if pose_fit or turn_fit:
            self.rotation = (PoseFit if pose_fit else TurnFit)(channels["rotation"], pose_fit or turn_fit)
        else:
            self.rotation = _PointRotations(channels["rotation"], rotation)

    def forward(self, branches: Mapping[str, BranchOutput], prior: Prior, state: Tensor | None) -> Proposal:
        inputs = branches["rotation"].current, branches["coordinates"].refined, branches["rotation"].refined
        if self.training:
            # No later frame of a clip depends on this one's pose, so `losses` runs the head on all frames at once.
            identity = torch.eye(4, device=prior.pose.device).expand_as(prior.pose)
            return Proposal(identity, torch.ones_like(prior.diagonal), details=inputs)
        outputs, _ = self._at_points(*inputs, prior.symmetric)
        points, probability, coordinates, rotations = vars(outputs).values()
        with torch.no_grad(), full_precision():
            mask = probability > 0.5
            share, diagonal = shares(mask), prior.diagonal
            turned = mean_rotation(rotations, share, prior.symmetric)
            scale, middle, offset = scale_and_translation(coordinates, points, share, turned, prior.symmetric)
            first = torch.ones_like(diagonal) if state is None else state / diagonal
            scale = scale.clamp(first / self.scale_limit, first * self.scale_limit)
            enough = (mask.sum(1, keepdim=True) >= _FEWEST_POINTS) & scale[:, None].isfinite()
            translation = torch.where(enough, (middle - scale[:, None] * offset) * diagonal[:, None], 0)
            size = torch.where(
                enough, _proportions(coordinates, mask, prior.symmetric) * (scale * diagonal)[:, None], prior.size
            )
            score = enough[:, 0] * (mask.float().mean(1) / _USUAL_SHARE).clamp(max=1)
        if state is None:
            # A start pass only centres the box, so that the first frame is stored under the given rotation.
            centred = 1 / (1 + translation.norm(dim=1) / diagonal)
            return Proposal(
                pose_from(torch.ones_like(size).diag_embed(), translation), score * centred, None, probability
            )
        return Proposal(pose_from(turned, translation), score, size, probability)

    def start(self, proposal: Proposal, prior: Prior) -> Tensor:
        return prior.diagonal

    def losses(self, proposals: Sequence[Proposal], clip: Sequence[Example]) -> dict[str, Tensor]:
        prior, truth = Prior.join([one.prior for one in clip]), Truth.join([one.truth for one in clip])
        frames, *features = zip(*(proposal.details for proposal in proposals))
        for_coordinates, for_rotation = map(torch.cat, features)
        outputs, fitted = self._at_points(FrameFeatures.join(frames), for_coordinates, for_rotation, prior.symmetric)
        terms = captra_losses(outputs, prior, truth)
        return terms if fitted is None else {**terms, **fit_losses(fitted, prior, truth)}

    def _at_points(
        self, frame: FrameFeatures, for_coordinates: Tensor, for_rotation: Tensor, symmetric: Tensor
    ) -> tuple[PointOutputs, Fitted | None]:
        probability = self.segment(for_coordinates).float().softmax(2)[..., 0]
        coordinates = self.coordinates(for_coordinates).float().sigmoid() - 0.5
        found = self.rotation(for_rotation, frame, symmetric)
        fitted = found if isinstance(found, Fitted) else None
        rotations = found.view(len(symmetric), -1, 3, 3) if fitted is None else fitted.motion[:, None, :3, :3].mT
        return PointOutputs(frame.points.float(), probability, coordinates, rotations), fitted


def _proportions(coordinates: Tensor, mask: Tensor, symmetric: Tensor) -> Tensor:
    """The box's edges (B, 3) for a diagonal of 1, from the furthest coordinates on the object."""
    on_object = coordinates * mask[..., None]
    extents, radius = on_object.abs().amax(1), on_object[..., ::2].norm(dim=2).amax(1)
    extents = torch.where(symmetric[:, None], torch.stack([radius, extents[:, 1], radius], 1), extents)
    return nn.functional.normalize(extents.clamp(min=0.01), dim=1)
