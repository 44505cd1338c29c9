"""Geometry that the published hosts have to learn, and that small ones, with far less training, are given.

Points (B, N, 3) are in the prior's object frame, in box diagonals.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from geodtm.dtm import FrameFeatures
from geodtm.geometry.fits import solve
from geodtm.geometry.se3 import full_precision, small_motion
from geodtm.stages.layers import mlp
from geodtm.stages.records import Prior

SURFACE_CUES, BOX_CUES, RAW_GEOMETRY = 13, 10, 6


def raw_geometry(points: Tensor, normals: Tensor) -> Tensor:
    """(B, N, 6). Among a frame's features, they let DTM tell how far a point lies from the stored surface."""
    return torch.cat([6 * points, normals], 2)


def surface_cues(points: Tensor, normals_camera: Tensor, prior: Prior) -> Tensor:
    """(B, N, 13): the normal, its products with itself and with the point, and the line of sight."""
    rotation = prior.pose[:, :3, :3]
    normals = (normals_camera @ rotation).float()
    sight = torch.nn.functional.normalize(prior.pose[:, None, :3, 3] @ rotation, dim=2).expand_as(normals)
    lever, outward = torch.linalg.cross(points, normals), (normals * points).sum(2, keepdim=True)
    return torch.cat([normals, 2 * normals * normals.roll(1, 2), 4 * lever, 3 * outward, sight / 2], 2)


def box_cues(points: Tensor, prior: Prior) -> Tensor:
    """(B, N, 10): the place in the prior's box, how far it is beyond each face and any, and the box's proportions."""
    half = (prior.size / (2 * prior.diagonal[:, None]))[:, None]
    beyond, proportions = (8 * (points.abs() - half)).clamp(-2, 2), (4 * half - 1).expand_as(points)
    return torch.cat([(points / half).clamp(-2, 2), beyond, beyond.amax(2, keepdim=True), proportions], 2)


class TurnFit(nn.Module):
    """A rotation by weighted least squares, from how far each point and its normal are predicted to be out of place.

    Only the weights of release 0.1.0 use it. It has no labels to go by, and may track the table; see `PoseFit`.
    """

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.layers = mlp(channels + 3, hidden, hidden, 13)
        for layer in list(self.layers)[:-1:2]:
            assert isinstance(layer, nn.Linear)
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")

    def forward(self, features: Tensor, frame: FrameFeatures, symmetric: Tensor) -> Tensor:
        """(B, 3, 3), from `features` (B, N, C) at the aligned `frame`'s points. It never spins a symmetric object."""
        assert frame.normals is not None
        points = frame.points.float()
        offsets, trust, relevance = self.layers(torch.cat([features, 3 * points], 2)).float().split([6, 6, 1], 2)
        with full_precision():
            axes = torch.eye(3, device=points.device)
            levers = torch.linalg.cross(
                torch.stack([points, frame.normals.float()], 2)[..., None, :], axes[None, None, None]
            )
            shifts = torch.stack([axes, 0 * axes]).expand_as(levers)  # translation moves points, but not normals
            rows = torch.cat([shifts, levers], 4).flatten(1, 3)
            weighted = (nn.functional.softplus(trust) * (3 * relevance).softmax(1)).flatten(1)[:, None] * rows.mT
            damping = 1e-3 * torch.eye(6, device=points.device)
            pull = weighted @ (0.2 * offsets).flatten(1)[..., None]
            twist = solve(weighted @ rows + damping, pull)[..., 0]
            spin = symmetric[:, None] & (torch.arange(6, device=points.device) == 4)
            return small_motion(twist.masked_fill(spin, 0))[:, :3, :3]
