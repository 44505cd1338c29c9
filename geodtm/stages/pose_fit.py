"""How the small hosts get a pose from their features: by a least-squares fit, with a loss on every point."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from geodtm.dtm import FrameFeatures
from geodtm.geometry.fits import solve
from geodtm.geometry.se3 import compose_transformations, full_precision, inverse_transformation, pose_from, small_motion
from geodtm.stages.aids import RAW_GEOMETRY, raw_geometry
from geodtm.stages.layers import for_relu, length, mlp
from geodtm.stages.records import Prior, Truth

_BLOCKS = 2
_DAMPING, _SPIN_DAMPING = 0.02, 1e4


@dataclass(frozen=True)
class Fitted:
    """In the prior's object frame, in box diagonals."""

    points: Tensor  # (B, N, 3)
    normals: Tensor  # (B, N, 3)
    logits: Tensor  # (B, N), of being the object
    offsets: Tensor  # (B, N, 2, 3), how each point and its normal would change if the prior were right
    motion: Tensor  # (B, 4, 4), fitted to the offsets; the inverse of the pose's correction


class PoseFit(nn.Module):
    """Predicts how far each point is out of place and how far to trust that, and fits a rigid motion to it all.

    A mean over points has to learn which motions each shape leaves free; here the normal equations know it.
    """

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.local, self.label = for_relu(nn.Linear(channels + RAW_GEOMETRY, hidden)), nn.Linear(hidden, 1)
        self.contexts = nn.ModuleList(mlp(hidden, hidden, hidden, activation=nn.SiLU) for _ in range(_BLOCKS))
        self.blocks = nn.ModuleList(for_relu(nn.Linear(hidden, hidden)) for _ in range(_BLOCKS))
        self.out = nn.Linear(hidden, 9)
        # Random offsets are worse than none, and the quickest way for training to stop them is to kill the units.
        nn.init.zeros_(self.out.weight)

    def forward(self, features: Tensor, frame: FrameFeatures, symmetric: Tensor) -> Fitted:
        """From `features` (B, N, C) at the aligned `frame`'s points."""
        assert frame.normals is not None
        points, normals = frame.points.float(), frame.normals.float()
        local = functional.silu(self.local(torch.cat([features, raw_geometry(points, normals)], 2)))
        logits = self.label(local)[..., 0].float()
        on_object = logits.detach().sigmoid()[:, None]
        share = (on_object / (on_object.sum(2, keepdim=True) + 1)).to(local)
        for block, context in zip(self.blocks, self.contexts):
            local = local + functional.silu(block(local) + context(share @ local))
        out = self.out(local / _BLOCKS).float()
        with full_precision():
            offsets = torch.stack([0.1 * out[..., :3], 0.3 * out[..., 3:6]], 2)
            weights = functional.softplus(out[..., 6:] + functional.logsigmoid(logits.detach())[..., None])
            return Fitted(points, normals, logits, offsets, fit_offsets(points, normals, offsets, weights, symmetric))


def fit_offsets(points: Tensor, normals: Tensor, offsets: Tensor, weights: Tensor, symmetric: Tensor) -> Tensor:
    """One Gauss-Newton step (B, 4, 4) towards `offsets`, as in `Fitted`. It never spins a symmetric object.

    `weights` (B, N, 3) are of three terms: the point's offset across the surface, its whole offset, and the normal's.
    """
    (plane, point, normal), (moved, turned) = weights[..., None].unbind(2), offsets.unbind(2)
    cross, identity = torch.linalg.cross, torch.eye(3, device=points.device)
    point, normal = 0.1 * point, 0.05 * normal  # so that a plane's term leads at first

    rows = torch.cat([normals, cross(points, normals)], 2)
    across = (normals * moved).sum(2, keepdim=True)
    pull = (plane * across * rows).sum(1) + torch.cat(
        [(point * moved).sum(1), (point * cross(points, moved) + normal * cross(normals, turned)).sum(1)], 1
    )
    # The last two terms have three rows a point, whose products are summed in closed form.
    spread = (point * points).mT @ points + (normal * normals).mT @ normals
    inertia = spread.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] * identity - spread
    lever, mass = cross(identity[None], (point * points).sum(1, keepdim=True)), point.sum(1, keepdim=True) * identity
    system = (plane * rows).mT @ rows + torch.cat([torch.cat([mass, lever.mT], 2), torch.cat([lever, inertia], 2)], 1)
    spin = symmetric[:, None] & (torch.arange(6, device=points.device) == 4)
    damping = torch.where(spin, _SPIN_DAMPING, _DAMPING).diag_embed()
    return small_motion(solve(system + damping, pull[..., None])[..., 0])


@full_precision()
def fit_losses(fitted: Fitted, prior: Prior, truth: Truth) -> dict[str, Tensor]:
    """On every point's label and offsets, and on the motion that was fitted to them."""
    true = _true_motion(prior, truth)
    share = truth.on_object / (truth.on_object.sum(1, keepdim=True) + 5)
    change = true[:, :3, :3].mT - torch.eye(3, device=true.device)
    misses = fitted.offsets[:, :, 0] - (fitted.points @ change + true[:, None, :3, 3])
    # Across the surface, the shift that all points share is left out, so that its noise does not hide the rotation.
    shift = share[:, None] @ misses / (share.sum(1)[:, None, None] + 1e-6)
    across = ((misses - shift) * fitted.normals).sum(2, keepdim=True)
    error = fitted.motion - true
    terms = {
        "fit_labels": functional.binary_cross_entropy_with_logits(fitted.logits, truth.on_object.float()),
        "fit_points": (share * (2 * _robust(length(across), 0.05) + _robust(length(misses), 0.1))).sum(1),
        "fit_normals": 2 * (share * _robust(length(fitted.offsets[:, :, 1] - fitted.normals @ change), 0.2)).sum(1),
        "fit_rotation": 2 * _robust(length(error[:, :3, :3].flatten(1)), 0.2),
        "fit_translation": _robust(length(error[:, :3, 3]), 0.1),
    }
    return {name: term.mean() for name, term in terms.items()}


def _robust(error: Tensor, scale: float) -> Tensor:
    """Grows only logarithmically past `scale`, or rare large errors would swamp the small ones that decide 5°."""
    return torch.log1p(error / scale)


def _true_motion(prior: Prior, truth: Truth) -> Tensor:
    """(B, 4, 4) in box diagonals. That of a symmetric object only tilts its axis, as no spin can be seen."""
    true = compose_transformations(inverse_transformation(prior.pose), truth.pose)
    identity, axis = torch.eye(3, device=true.device), true[:, None, :3, 1]
    skew = torch.linalg.cross(identity[None], torch.linalg.cross(identity[None, 1:2], axis))
    tilt = identity + skew + skew @ skew / (1 + axis[..., 1:2]).clamp(min=1e-3)
    rotation = torch.where(prior.symmetric[:, None, None], tilt, true[:, :3, :3])
    return inverse_transformation(pose_from(rotation, true[:, :3, 3] / prior.diagonal[:, None]))
