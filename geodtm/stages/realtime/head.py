"""`realtime`'s head: label the points, match them against the history, and fit a pose to the matches."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from geodtm.config import limits
from geodtm.dtm import Window
from geodtm.errors import InputError
from geodtm.geometry.fits import fit_small_motion
from geodtm.geometry.se3 import (
    compose_transformations,
    full_precision,
    inverse_transformation,
    to_object,
    transform_points,
)
from geodtm.ops.base import is_readable
from geodtm.stages.base import Head
from geodtm.stages.layers import SelfAttention, mlp
from geodtm.stages.records import BranchOutput, Example, Prior, Proposal

_MATCH_CUES = 8
_MASKED = -1e4  # the log label of a point that must get no attention
_SETTLED = 0.06  # after a smaller step, in radians and diagonals, an object skips to the last round
_GOOD_ANGLE, _GOOD_OFFSET = math.radians(10), 0.1  # what the score predicts; the offset is in metres


@dataclass
class _Rounds:
    """What each round found, for the losses. Lengths are in box diagonals."""

    points: Tensor
    logits: list[Tensor]
    matches: list[Tensor] = field(default_factory=list)
    motions: list[Tensor] = field(default_factory=list)
    score_logit: Tensor | None = None


class MatchingHead(Head):
    """Soft matches by appearance, normal and distance, then a weighted rigid fit, over rounds of narrowing reach.

    Args:
        descriptor: the width of the learnt descriptors.
        hidden: the width of the layers that judge each match.
        rounds: of matching and fitting in one pass.
        attention: transformer blocks on the refined features, through which each point sees the whole crop.
    """

    def __init__(
        self,
        channels: Mapping[str, int],
        descriptor: limits.Width,
        hidden: limits.Width,
        rounds: limits.Passes,
        attention: Annotated[int, Field(ge=0, le=16)] = 0,
        stored_channels: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__()
        if len(channels) != 1:
            raise InputError("The matching head takes exactly one branch, as realtime and six_pack have.")
        (width,), (stored,) = channels.values(), (stored_channels or channels).values()
        self.context = nn.Sequential(*(SelfAttention(width) for _ in range(attention)))
        self.query, self.key = nn.Linear(width, descriptor), nn.Linear(stored, descriptor)
        self.summary, self.label = mlp(width, hidden, activate_last=True), nn.Linear(hidden, 1)
        self.evidence = nn.ModuleList(mlp(hidden + _MATCH_CUES, hidden, activate_last=True) for _ in range(rounds))
        self.verdict = nn.ModuleList(nn.Linear(hidden, 3) for _ in range(rounds))
        self.score = mlp(hidden + 1, hidden, 1)
        # A row for each round: the logarithms of the reach, and of the weights of descriptor, normal and label.
        reach = torch.logspace(math.log10(0.13), math.log10(0.045), rounds)[:, None]
        self.log_scales = nn.Parameter(torch.cat([reach, torch.tensor([[1.0, 3, 1]]).expand(rounds, 3)], 1).log())
        self.log_damping = nn.Parameter(torch.tensor([0.1] * 3 + [0.02] * 3).log())

    def forward(self, branches: Mapping[str, BranchOutput], prior: Prior, state: Any) -> Proposal:
        (branch,) = branches.values()
        points, normals = branch.current.points, branch.current.normals
        if normals is None:
            raise InputError("The matching head needs an encoder that passes the crop's normals on.")
        refined = self.context(branch.refined)
        summary = self.summary(refined)
        rounds = _Rounds(points, [self.label(summary)[..., 0]])
        motion = identity = torch.eye(4, device=points.device).repeat(points.shape[0], 1, 1)
        if not branch.history.frames:
            return Proposal(motion, points.new_ones(len(points)), None, rounds.logits[0].sigmoid(), rounds)

        memory = self._memory(branch.history)
        query, damping = self.query(refined), self.log_damping.exp()
        settled: Tensor | None = None
        for at, (scales, weigh, decide) in enumerate(zip(self.log_scales.exp(), self.evidence, self.verdict)):
            # A settled object sits out all rounds but the last. If all do, the work can be saved too.
            resting = None if decide is self.verdict[-1] else settled
            if resting is not None and is_readable(resting) and resting.all():
                continue
            match, plane, cues = _match(query, points, normals, memory, scales)
            evidence = weigh(torch.cat([summary, cues], 2))
            label, plane_trust, point_trust = decide(evidence).float().unbind(2)
            logit = rounds.logits[0] + label
            probability = logit.sigmoid()
            weights = (
                probability * functional.softplus(plane_trust + 1),
                probability * functional.softplus(point_trust - 2),
            )
            with full_precision():
                step = fit_small_motion(points, match, plane, *weights, damping)
                step = step if resting is None else torch.where(resting, identity, step)
                # Each round answers for its own step only.
                motion = step @ motion.detach()
                turn, shift = step.detach()[:, :3].mT.split([3, 1], 1)
                points, normals = torch.baddbmm(shift, points, turn), normals @ turn
            if at < len(self.verdict) - 2:
                settled = (step - identity).abs().amax((1, 2), keepdim=True) < _SETTLED
            rounds.logits.append(logit)
            rounds.matches.append(match)
            rounds.motions.append(motion)

        share = probability.detach()[..., None]
        pooled = torch.cat([(evidence * share).sum(1) / (share.sum(1) + 1), 3 * share.mean(1)], 1)
        rounds.score_logit = self.score(pooled)[:, 0]
        correction = inverse_transformation(motion.detach())
        correction[:, :3, 3] *= prior.diagonal[:, None]
        return Proposal(correction, rounds.score_logit.sigmoid(), None, probability, rounds)

    def _memory(self, window: Window) -> Tensor:
        """The stored points (B, M, ·) as both keys and values of the attention in `_match`."""
        parts: list[Tensor] = []
        for frame, repeats in zip(window.frames, window.repeats[..., None, None].unbind(1)):
            assert frame.normals is not None and frame.object_probability is not None
            label = (frame.object_probability[..., None] + 1e-3).log().masked_fill(repeats, _MASKED)
            # Recent frames overlap so much that half of each one's points will do.
            parts.append(torch.cat([frame.joined(), frame.points, frame.normals, label], 2)[:, :: 2 if parts else 1])
        features, points, normals, label = torch.cat(parts, 1).split([self.key.in_features, 3, 3, 1], 2)
        return torch.cat([self.key(features), points, normals, points.square().sum(2, keepdim=True), label], 2)

    @full_precision()
    def losses(self, proposals: Sequence[Proposal], clip: Sequence[Example]) -> dict[str, Tensor]:
        terms: dict[str, list[Tensor]] = {"label": [], "match": [], "pose": [], "score": []}
        for proposal, example in zip(proposals, clip):
            rounds, prior, truth = proposal.details, example.prior, example.truth
            on_object = truth.on_object.float()
            for logit in (rounds.logits[0], rounds.logits[-1]):
                terms["label"].append(3 * functional.binary_cross_entropy_with_logits(logit, on_object))
            if rounds.score_logit is None:
                continue
            true_points = to_object(example.crop.points, truth.pose, prior.diagonal)
            # Frames that show almost nothing of the object count for less.
            share = on_object / (on_object.sum(1, keepdim=True) + 10) / len(on_object)
            for match, motion in zip(rounds.matches, rounds.motions):
                terms["match"].append(2 * (share * _gap(match, true_points)).sum())
                terms["pose"].append(20 * (share * _gap(transform_points(motion, rounds.points), true_points)).sum())
            good = _is_good(compose_transformations(prior.pose, proposal.correction), example)
            terms["score"].append(0.05 * functional.binary_cross_entropy_with_logits(rounds.score_logit, good.float()))
        return {name: torch.stack(values).mean() for name, values in terms.items() if values}


def _match(
    query: Tensor, points: Tensor, normals: Tensor, memory: Tensor, scales: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each point's soft match, the normal that they share, and cues to the match's worth.

    The affinity is descriptor·descriptor − distance²/(2·reach²) + normal·normal + log label, each with its weight.
    Up to a constant per point that is one dot product, so one attention call does it all.
    """
    reach, by_descriptor, by_normal, by_label = scales
    sharpness, width = reach**-2, query.shape[2]
    constants = torch.stack([-sharpness / 2, by_label]).expand(*points.shape[:2], 2)
    with full_precision():
        probe = torch.cat([query * by_descriptor, points * sharpness, normals * by_normal, constants], 2)
        probe = probe * math.sqrt(probe.shape[2])  # undoes the attention's own scaling
        found = functional.scaled_dot_product_attention(probe[:, None], memory[:, None], memory[:, None])[:, 0]
    descriptor, match, normal, squared, label = found.split([width, 3, 3, 1, 1], 2)
    plane = functional.normalize(normal + normals, dim=2, eps=0.1)
    offset, likeness = (match - points).detach(), (query * descriptor).sum(2, keepdim=True)
    across = (offset * plane.detach()).sum(2, keepdim=True) * 25
    cues = [
        offset.norm(dim=2, keepdim=True) * 15,
        across,
        across.abs(),
        (squared - match.square().sum(2, keepdim=True)).detach().clamp(min=0).sqrt() * 20,
        (normal * normals).sum(2, keepdim=True).detach() * 2,
        normal.detach().norm(dim=2, keepdim=True) * 2,
        likeness * 0.2,
        label.detach() * 0.5,
    ]
    return match, plane, torch.cat(cues, 2)


def _gap(found: Tensor, true: Tensor) -> Tensor:
    """The distance, growing only logarithmically past a tenth of the diagonal, where nothing can be learnt."""
    return 0.1 * torch.log1p(((found - true).square().sum(2) + 1e-6).sqrt() / 0.1)


def _is_good(pose: Tensor, example: Example) -> Tensor:
    error = compose_transformations(inverse_transformation(example.truth.pose), pose)
    whole = (error[:, :3, :3].diagonal(dim1=1, dim2=2).sum(1) - 1) / 2
    cosine = torch.where(example.prior.symmetric, error[:, 1, 1], whole)
    seen = example.truth.on_object.sum(1) >= 3
    return seen & (cosine > math.cos(_GOOD_ANGLE)) & (error[:, :3, 3].norm(dim=1) < _GOOD_OFFSET)
