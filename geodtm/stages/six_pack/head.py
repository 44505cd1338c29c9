"""6-PACK's dense fusion, anchors, keypoints and pose fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from geodtm.config import Settings, limits
from geodtm.dtm import FrameFeatures
from geodtm.errors import InputError
from geodtm.geometry.fits import fit_rigid
from geodtm.geometry.se3 import full_precision, inverse_transformation, pose_from, to_object, transform_points
from geodtm.stages.aids import TurnFit
from geodtm.stages.base import Head
from geodtm.stages.layers import for_relu, mlp
from geodtm.stages.pose_fit import Fitted, PoseFit, fit_losses
from geodtm.stages.records import BranchOutput, Example, Prior, Proposal, Truth
from geodtm.stages.six_pack.encoder import half_side
from geodtm.stages.six_pack.losses import SPHERE_RADIUS, AnchorOutputs, six_pack_losses

# No shift first; then along one axis, two and three.
_SHIFTS = sorted(product((0, -1, 1), repeat=3), key=lambda shift: sum(map(abs, shift)))
_SHIFT_GAIN, _FIRST_RESIDUAL = 10, 0.0005
_PAIRS_AT_ONCE = 2**16


class DenseFusion(nn.Module):
    """ψ(a): a descriptor for each anchor, from every point's colour and its offset from that anchor.

    The joined inputs of each layer are multiplied apart, so colour terms are computed once and not for every anchor,
    and the last, linear layer runs after the pooling. The function is the same.
    """

    def __init__(self, colour: int, widths: Sequence[int], learnt_pooling: bool) -> None:
        super().__init__()
        first, second, mixed, hidden, self.width = widths
        self.g1, self.g2 = nn.Linear(3, first), nn.Linear(first, second)
        self.c1, self.c2 = nn.Linear(colour, first), nn.Linear(first, second)
        self.mix_geometry, self.mix_colour = nn.Linear(second, mixed, bias=False), nn.Linear(second, mixed)
        self.join_geometry = nn.Linear(first + second + mixed, hidden, bias=False)
        self.join_colour, self.out = nn.Linear(first + second, hidden), nn.Linear(hidden, self.width)
        for_relu(self)
        self.relevance = nn.Linear(first + second, 1) if learnt_pooling else None

    def forward(self, points: Tensor, colours: Tensor, anchors: Tensor) -> Tensor:
        """Points (B, N, 3), colours (B, N, C) and anchors (B, A, 3) give (B, A, width)."""
        c1 = self.c1(colours).relu()
        c2 = self.c2(c1).relu()
        mixed_colour, joined_colour = self.mix_colour(c2)[:, None], self.join_colour(torch.cat([c1, c2], 2))[:, None]
        relevance = 0 if self.relevance is None else 3 * self.relevance(torch.cat([c1, c2], 2)).mT
        projected, pooled = self.g1(points)[:, None], []
        for part in anchors.split(max(1, _PAIRS_AT_ONCE // points[..., 0].numel()), dim=1):
            g1 = (projected - functional.linear(part, self.g1.weight)[:, :, None]).relu_()
            g2 = self.g2(g1).relu_()
            mixed = (self.mix_geometry(g2) + mixed_colour).relu_()
            hidden = functional.leaky_relu_(self.join_geometry(torch.cat([g1, g2, mixed], 3)) + joined_colour)
            nearness = (relevance - torch.cdist(part, points)).softmax(2)
            pooled.append((nearness[:, :, None] @ hidden)[:, :, 0])
        return self.out(torch.cat(pooled, 1))


@dataclass(frozen=True)
class Reference:
    keypoints: Tensor  # (B, K, 3) in metres, from the first frame; they serve the whole video
    residual: Tensor  # (B,), of the last fit


@dataclass(frozen=True)
class _Details:
    frame: FrameFeatures  # aligned by the prior
    refined: Tensor
    found: Reference | None = None


class SixPackTracking(Settings):
    shifts: Literal[1, 7, 19, 27]


class SixPackHead(Head):
    """Keypoints from the likeliest anchor, fitted to the first frame's.

    Args:
        grid: anchors along each axis, half a unit apart.
        fusion: the widths of the fusion's first, second, mixed, hidden and output layers.
        hidden: the width of the attention and keypoint MLPs.
        trained_anchors: how many anchors a training frame looks at: the one nearest the truth, and others at random.
        rotation_weight: of that term of the loss.
        learnt_pooling: weigh each point by a learnt relevance as well as by its distance from the anchor.
        tracking: `shifts`, how many shifted copies of the cloud are tried in each frame: 1, 7, 19 or 27.
        pose_fit: the width of a `PoseFit` that aligns the cloud before the anchors see it, or 0 for none. With one,
            the keypoints are a rigid group, and the anchor's descriptor only places it.
        turn_fit: the width of release 0.1.0's `TurnFit`, which turns that group instead, or 0 for none.
    """

    anchors: Tensor
    shifts: Tensor
    constellation: Tensor

    def __init__(
        self,
        channels: Mapping[str, int],
        grid: Literal[1, 3, 5, 7, 9],
        keypoints: Annotated[int, Field(ge=3, le=256)],
        fusion: Annotated[limits.Widths, Field(min_length=5, max_length=5)],
        hidden: limits.Width,
        trained_anchors: Annotated[int, Field(ge=1, le=9**3)],
        rotation_weight: Annotated[float, Field(ge=0, le=1000)],
        learnt_pooling: bool,
        tracking: SixPackTracking,
        pose_fit: limits.WidthOrZero = 0,
        turn_fit: limits.WidthOrZero = 0,
    ) -> None:
        super().__init__()
        if len(channels) != 1:
            raise InputError("6-PACK's head takes exactly one branch, as realtime and six_pack have.")
        self.trained_anchors, self.rotation_weight = trained_anchors, rotation_weight
        ticks = (torch.arange(grid) - grid // 2) / 2
        self.register_buffer("anchors", torch.cartesian_prod(ticks, ticks, ticks), persistent=False)
        self.register_buffer("shifts", torch.tensor(_SHIFTS[: tracking.shifts]).float(), persistent=False)
        self.register_buffer("constellation", SPHERE_RADIUS * _spiral(keypoints), persistent=False)
        (width,) = channels.values()
        self.fusion = DenseFusion(width, fusion, learnt_pooling)
        self.pose_fit = PoseFit(width, pose_fit) if pose_fit else None
        self.turn_fit = TurnFit(width, turn_fit) if turn_fit else None
        self.attention = mlp(self.fusion.width, hidden, 1, activation=nn.LeakyReLU)
        self.offsets = mlp(self.fusion.width, hidden, 3 * keypoints, activation=nn.LeakyReLU)
        # Start with the keypoints spread over the sphere that the losses want them on.
        last = self.offsets[-1]
        assert isinstance(last, nn.Linear)
        with torch.no_grad():
            last.bias.copy_(self.constellation.flatten())

    def forward(self, branches: Mapping[str, BranchOutput], prior: Prior, state: Reference | None) -> Proposal:
        (branch,) = branches.values()
        unit = half_side(prior.size)[:, None, None]
        points = branch.current.points
        if self.training:
            # No later frame of a clip depends on this one's pose, so `losses` runs the head on all frames at once.
            identity = torch.eye(4, device=points.device).expand(len(points), 4, 4)
            return Proposal(identity, torch.ones_like(unit[:, 0, 0]), details=_Details(branch.current, branch.refined))
        # Moving the cloud one way is moving the anchors the other, so the shifts are just more anchors.
        anchors = self.anchors.expand(len(points), 1, -1, 3)
        if state is not None:
            reach = (_SHIFT_GAIN * state.residual[:, None, None] / unit).clamp(max=1)
            anchors = anchors + (reach * self.shifts)[:, :, None]
        fitted = self.pose_fit(branch.refined, branch.current, prior.symmetric) if self.pose_fit else None
        outputs = self._at_anchors(branch.current, branch.refined, fitted, anchors.flatten(1, 2), prior)
        every, logits = (values.unflatten(1, anchors.shape[1:3]) for values in (outputs.keypoints, outputs.logits))
        with full_precision():
            correction, miss, found = _recentre(every) if state is None else _fit(every, logits, state)
        score = 1 / (1 + (5 * miss / unit[:, 0, 0]) ** 2)
        return Proposal(correction, score, details=_Details(branch.current, branch.refined, found))

    def start(self, proposal: Proposal, prior: Prior) -> Reference | None:
        return proposal.details.found

    def update(self, proposal: Proposal, state: Any) -> Reference | None:
        return state and Reference(state.keypoints, proposal.details.found.residual)

    def losses(self, proposals: Sequence[Proposal], clip: Sequence[Example]) -> dict[str, Tensor]:
        prior, truth = Prior.join([one.prior for one in clip]), Truth.join([one.truth for one in clip])
        frame = FrameFeatures.join([proposal.details.frame for proposal in proposals])
        refined = torch.cat([proposal.details.refined for proposal in proposals])
        fitted = self.pose_fit(refined, frame, prior.symmetric) if self.pose_fit else None
        centre = _aligned(to_object(truth.pose[:, None, :3, 3], prior.pose, prior.diagonal), fitted, prior)
        distances = (self.anchors - centre).norm(dim=2)
        order = torch.rand_like(distances).scatter(1, distances.argmin(1, keepdim=True), -1).argsort(1)
        outputs = self._at_anchors(frame, refined, fitted, self.anchors[order[:, : self.trained_anchors]], prior)
        terms = six_pack_losses(outputs, prior, truth, len(clip), self.rotation_weight)
        return terms if fitted is None else {**terms, **fit_losses(fitted, prior, truth)}

    def _at_anchors(
        self, frame: FrameFeatures, refined: Tensor, fitted: Fitted | None, anchors: Tensor, prior: Prior
    ) -> AnchorOutputs:
        """`anchors` (B, A, 3) are in units of h, in the frame that the `fitted` motion leads to."""
        unit = half_side(prior.size)[:, None, None]
        descriptors = self.fusion(_aligned(frame.points, fitted, prior), refined, anchors)
        offsets = self.offsets(descriptors).float().unflatten(2, (-1, 3))
        if fitted is not None:
            offsets = offsets.mean(2, keepdim=True) + self.constellation
        elif self.turn_fit is not None:
            turned = self.turn_fit(refined, frame, prior.symmetric)
            with full_precision():
                offsets = offsets.mean(2, keepdim=True) + (self.constellation @ turned.mT)[:, None]
        anchors, keypoints = anchors * unit, (anchors[:, :, None] + offsets) * unit[..., None]
        if fitted is not None:
            with full_precision():
                back = inverse_transformation(fitted.motion)
                back = pose_from(back[:, :3, :3], back[:, :3, 3] * prior.diagonal[:, None])
                anchors = transform_points(back.detach(), anchors)
                keypoints = transform_points(back, keypoints.flatten(1, 2)).view_as(keypoints)
        return AnchorOutputs(anchors, self.attention(descriptors)[..., 0].float(), keypoints)


@full_precision()
def _aligned(points: Tensor, fitted: Fitted | None, prior: Prior) -> Tensor:
    """Points (B, N, 3) in box diagonals as the anchors see them: moved by the fit, and in units of h."""
    points = points if fitted is None else transform_points(fitted.motion.detach(), points)
    return points * (prior.diagonal / half_side(prior.size))[:, None, None]


def _recentre(every: Tensor) -> tuple[Tensor, Tensor, Reference]:
    """On the first frame: move to the centroid of the middle anchor's keypoints."""
    keypoints = every[:, 0, every.shape[2] // 2].detach()
    centroid = keypoints.mean(1)
    correction = pose_from(torch.ones_like(centroid).diag_embed(), centroid)
    return correction, centroid.norm(dim=1), Reference(keypoints, torch.full_like(centroid[:, 0], _FIRST_RESIDUAL))


def _fit(every: Tensor, logits: Tensor, reference: Reference) -> tuple[Tensor, Tensor, Reference]:
    """Fit the reference to each shift's keypoints, and take the shift that leaves the least residual."""
    keypoints = every.take_along_dim(logits.argmax(2)[:, :, None, None, None], 2)[:, :, 0]
    source = reference.keypoints[:, None].expand_as(keypoints)
    poses = fit_rigid(source, keypoints)
    residuals = (source @ poses[..., :3, :3].mT + poses[..., None, :3, 3] - keypoints).norm(dim=3).mean(2)
    residual, best = residuals.min(1)
    batch = torch.arange(len(best), device=best.device)
    return poses[batch, best], residual, Reference(keypoints[batch, best], residual)


def _spiral(count: int) -> Tensor:
    """Unit vectors (count, 3) about a centroid of zero, spread by the golden angle."""
    height, angle = (2 * torch.arange(count) + 1) / count - 1, torch.arange(count) * 2.39996323
    ring = (1 - height**2).sqrt()
    directions = torch.stack([ring * angle.cos(), height, ring * angle.sin()], 1)
    return directions - directions.mean(0)
