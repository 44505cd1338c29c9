"""CUDA against the CPU. Skipped without a GPU."""

import copy
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from support import follow, poses_of

import geodtm
from geodtm import DTM, FrameFeatures, History
from geodtm.config import compose, resolve
from geodtm.ops import get_ops
from geodtm.tracking.pipeline import Pipeline
from geodtm.training.clips import ClipBatches
from geodtm.training.losses import clip_losses
from geodtm.training.settings import Settings
from geodtm.training.windows import store_windows

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
LEARNT = ["realtime", "six_pack", "six_pack_dtm", "captra", "captra_dtm"]


@pytest.fixture(autouse=True)
def full_precision_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@contextmanager
def no_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(("size", "k"), [(1, 3), (7, 7), (160, 6), (700, 17), (4096, 128), (20000, 16)])
def test_search(backend, size, k):
    """Points on a grid, so that distances are exact and many are equal."""
    ops, query, cloud = get_ops(backend), *(torch.randint(-9, 9, (3, count, 3)).float() for count in (301, size))
    for lengths in (None, torch.tensor([size, size // 2, 0])):
        expected = get_ops("fused").nearest(query, cloud, k, lengths)
        found = ops.nearest(query.cuda(), cloud.cuda(), k, None if lengths is None else lengths.cuda())
        torch.testing.assert_close(
            found.distance[:2].cpu().clamp(max=99)[: 1 + (size > 1)], expected.distance[: 1 + (size > 1)]
        )
        torch.testing.assert_close(found.mean_weights().cpu(), expected.mean_weights())
        assert backend != "fused" or torch.equal(found.index.cpu(), expected.index)


@pytest.mark.parametrize("channels", [1, 21, 48, 320])
@pytest.mark.parametrize("name", ["weighted_max", "weighted_sum"])
def test_pooling(backend, name, channels):
    inputs = torch.randn(2, channels, 11).mT, torch.randint(11, (2, 13, 5)), torch.rand(2, 13, 5)
    pull, results = torch.randn(2, 13, channels), []
    for device in ("cuda", "cpu"):
        features, index, weights = (one.to(device, copy=True) for one in inputs)
        pooled = getattr(get_ops(backend), name)(features.requires_grad_(), index, weights)
        results.append([pooled, *torch.autograd.grad(pooled, features, pull.to(device))])
    torch.testing.assert_close(*results, check_device=False)


@pytest.mark.parametrize(("size", "count"), [(4, 9), (300, 77), (4096, 512)])
def test_farthest_point_sampling(size, count):
    ops, points = get_ops("fused"), torch.randint(-99, 99, (3, size, 3)).float()
    assert torch.equal(ops.farthest(points.cuda(), count).cpu(), ops.farthest(points, count))


def test_dtm_streams_without_waiting_and_as_on_the_cpu():
    dtm, results = DTM(32, 32, ops="fused"), []
    frames = [FrameFeatures(*(torch.rand(2, 500, width) for width in (3, 32, 32))) for _ in range(6)]
    for device in ("cuda", "cpu"):
        own, history = copy.deepcopy(dtm).to(device), History(4)
        pose, diagonal = torch.eye(4, device=device).repeat(2, 1, 1), torch.ones(2, device=device)
        moved = [frame.mapped(lambda values, device=device: values.to(device)) for frame in frames]
        with no_waiting():
            for frame in moved:
                refined = own(history.align(frame, pose, diagonal), history)
                history.push(frame, pose, diagonal)
        results.append([refined, *torch.autograd.grad(refined.square().mean(), list(own.parameters()))])
    torch.testing.assert_close(*results, check_device=False, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", LEARNT)
def test_tracking_is_as_on_the_cpu_and_a_step_never_waits(tabletop, name, monkeypatch):
    sequence = geodtm.open_dataset(tabletop, "test")[0]
    truth, overrides = sequence.objects[0], ["ops=fused", "refinement=none", "loop.lost_below=0"]
    start = {"pose": truth.poses[0], "size": truth.size, "category": truth.category}
    cpu, gpu = (geodtm.Tracker.from_config(name, [*overrides, f"device={device}"]) for device in ("cpu", "cuda"))
    expected = poses_of(follow(cpu, sequence, **start))
    np.testing.assert_allclose(poses_of(follow(gpu, sequence, **start))[:3], expected[:3], atol=2e-3)
    monkeypatch.setattr("geodtm.stages.network.Network.forward", no_waiting()(geodtm.stages.network.Network.forward))
    follow(gpu, sequence, **start)


@pytest.mark.parametrize("name", LEARNT)
def test_losses_and_gradients_are_as_on_the_cpu(tabletop, tmp_path, name):
    every_anchor = ["head.trained_anchors=27"] if "six" in name else []  # each device would draw others
    config = compose("pipelines", name, ["ops=fused", "training.batch=4", "training.frames=3", *every_anchor])
    pipeline, settings = Pipeline(config, {"camera": None, "can": 1}), Settings.from_config(resolve(config)["training"])
    tracks = store_windows(geodtm.open_dataset(tabletop, "train"), settings.window, tmp_path, None)
    clip, losses, gradients = ClipBatches(tracks, pipeline.cropper, settings, 0)[0], [], []
    for device in ("cuda", "cpu"):
        network = copy.deepcopy(pipeline.network).to(device)
        moved = [example.converted(lambda values, device=device: values.to(device)) for example in clip]
        losses.append(clip_losses(network, moved, settings.encode_history))
        sum(losses[-1].values()).backward()
        gradients.append(torch.cat([weight.grad.flatten().cpu() for weight in network.parameters()]))
    torch.testing.assert_close(*losses, check_device=False, atol=1e-4, rtol=5e-3)
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[1].norm()
