"""A task that no single frame can answer."""

import torch

from geodtm.dtm import DTM, FrameFeatures, NoHistory

CHANNELS = 16


def frames_of_a_painted_plane():
    """Two frames, each with its own points, of a random paint that has changed by a standard normal amount."""
    before, now = torch.rand(2, 16, 24, 3) * torch.tensor([1, 1, 0])
    slope, paint, change = torch.randn(16, 3, CHANNELS), torch.randn(16, 1, 1), torch.randn(16, 1, 1)
    return FrameFeatures(before, before @ slope + paint - change), FrameFeatures(now, now @ slope + paint), change


def unexplained_variance(network):
    optimiser, losses = torch.optim.Adam(network.parameters(), 0.01), []
    for _ in range(150):
        stored, current, change = frames_of_a_painted_plane()
        loss = (network(current, [stored]) - change).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return sum(losses[-50:]) / 50


def test_only_with_dtm_does_a_network_learn_what_has_changed():
    assert unexplained_variance(DTM(CHANNELS, neighbours=4, ops="fused", out_channels=1)) < 0.15
    assert unexplained_variance(NoHistory(CHANNELS, out_channels=1)) > 0.8
