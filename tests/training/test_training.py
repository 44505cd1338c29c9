import csv

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import QUICK_TRAINING, box_distance, errors, follow, poses_of, torchrun

import geodtm
from geodtm.config import compose, resolve
from geodtm.parallel import torch_threads
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.weights import read_header
from geodtm.training.clips import ClipBatches
from geodtm.training.learner import Learner
from geodtm.training.losses import clip_losses
from geodtm.training.settings import Settings
from geodtm.training.soap import Soap
from geodtm.training.windows import store_windows

LEARNT = ["realtime", "six_pack", "six_pack_dtm", "captra", "captra_dtm"]


def prepared(name, data, cache, overrides=()):
    config = compose("pipelines", name, ["ops=fused", *QUICK_TRAINING, *overrides])
    pipeline, settings = Pipeline(config, {"camera": None, "can": 1}), Settings.from_config(resolve(config)["training"])
    tracks = store_windows(geodtm.open_dataset(data, "train"), settings.window, cache, None)
    return pipeline, ClipBatches(tracks, pipeline.cropper, settings, 0)


def test_examples_are_labelled_right_and_disturbed(tabletop, tmp_path):
    _, batches = prepared("captra", tabletop, tmp_path, ["training.batch=8", "loop.passes=1", "crop.box_share=0"])
    clip = batches[0]
    for example in clip:
        for points, labels, pose, size in zip(
            example.crop.points, example.truth.on_object, example.truth.pose, example.truth.size
        ):
            distances = box_distance(points.numpy(), pose.numpy(), size.numpy())
            assert labels.sum() > 5 and np.median(distances[labels]) < 0.002 < np.median(distances[~labels])
    prior, settled = (
        np.mean(errors(getattr(clip[1], name).pose.numpy(), clip[1].truth.pose.numpy())[1])
        for name in ("prior", "settled")
    )
    assert prior > settled > 0
    assert torch.equal(batches[0][2].crop.points, clip[2].crop.points) and not torch.equal(
        batches[1][2].crop.points, clip[2].crop.points
    )


@pytest.mark.parametrize("name", LEARNT)
def test_every_weight_learns_and_the_loss_falls(tabletop, tmp_path, name):
    pipeline, batches = prepared(name, tabletop, tmp_path)
    optimiser, clip, losses = torch.optim.Adam(pipeline.network.parameters(), 0.003), batches[0], []
    for _ in range(25):
        optimiser.zero_grad()
        losses.append(sum(clip_losses(pipeline.network, clip).values()))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.8 * losses[0]
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in pipeline.network.parameters())


@pytest.mark.parametrize("name", ["realtime", "six_pack_dtm", "captra_dtm"])
def test_mixed_precision_gives_about_the_same_loss(tabletop, tmp_path, name):
    pipeline, batches = prepared(name, tabletop, tmp_path)
    full = sum(clip_losses(pipeline.network, batches[0]).values())
    try:
        with torch.autocast("cpu", torch.bfloat16):
            mixed = sum(clip_losses(pipeline.network, batches[0]).values())
        mixed.backward()
    except RuntimeError as error:
        if torch.__version__ >= "2.3":
            raise
        pytest.skip(f"this torch has too little bfloat16 on the CPU: {error}")
    assert mixed.item() == pytest.approx(full.item(), rel=0.1)


@pytest.mark.parametrize("name", LEARNT[1:])
def test_both_backends_run_the_hosts_alike(backend, tabletop, name):
    sequence, poses = geodtm.open_dataset(tabletop, "test")[0], []
    for ops in ("fused", backend):
        torch.manual_seed(0)
        pipeline = Pipeline(compose("pipelines", name, [f"ops={ops}", "loop.passes=1", "loop.start_passes=1"]))
        pipeline.network.eval()
        poses.append(poses_of(follow(geodtm.Tracker(pipeline), sequence, [sequence.frame(0), sequence.frame(1)])))
    np.testing.assert_allclose(*poses, atol=1e-3)


def test_a_killed_run_resumes_to_the_same_weights_without_unpickling(tabletop, tmp_path, cli, monkeypatch):
    def arguments(out):
        return (
            "train",
            tabletop,
            "--out",
            tmp_path / out,
            *QUICK_TRAINING,
            "training.steps=5",
            "training.checkpoint_every=2",
        )

    cli(*arguments("whole"))
    step = Learner.step

    def failing(self, clip):
        if self.done == 3:
            raise OSError("the machine went down")
        return step(self, clip)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", failing)
        cli(*arguments("broken"), status=2)
    assert read_header(tmp_path / "broken/weights.safetensors")["step"] == 2
    monkeypatch.delattr("torch.load")
    cli(*arguments("broken"))
    torch.testing.assert_close(
        *(load_file(tmp_path / out / "weights.safetensors") for out in ("whole", "broken")), rtol=0, atol=0
    )
    assert (tmp_path / "broken/curves.csv").read_text() == (tmp_path / "whole/curves.csv").read_text()
    assert float(list(csv.DictReader((tmp_path / "whole/curves.csv").read_text().splitlines()))[-1]["val_miou"]) > 0
    assert (tmp_path / "whole/curves.png").exists()
    assert "training.steps=5" in read_header(tmp_path / "whole/weights.safetensors")["command"]
    assert "training.batch was 2, not 3" in cli(*arguments("whole"), "training.batch=3", status=2)


def test_a_host_resumes_only_with_the_passes_that_it_trains_for(tabletop, tmp_path, cli):
    arguments = "train", tabletop, "--pipeline", "captra", "--out", tmp_path, *QUICK_TRAINING
    cli(*arguments)
    assert "training.passes was 3, not 2" in cli(*arguments, "loop.passes=2", status=2)


def test_training_can_start_from_the_shipped_weights(tabletop, tmp_path, cli, realtime):
    cli("train", tabletop, "--out", tmp_path, *QUICK_TRAINING, "weights=realtime", "training.learning_rate=1e-7")
    tuned = geodtm.Tracker.from_config(tmp_path).pipeline.network.state_dict()
    torch.testing.assert_close(tuned, realtime.pipeline.network.state_dict(), atol=1e-5, rtol=0)


def test_two_processes_train_together(tabletop, tmp_path, cli):
    arguments = "train", tabletop, "--pipeline", "captra_dtm", "--cache", tmp_path / "cache", *QUICK_TRAINING, "--out"
    cli(*arguments, tmp_path / "one")
    torchrun(*arguments, tmp_path / "two")
    one, two = (load_file(tmp_path / out / "weights.safetensors")["head.segment.weight"] for out in ("one", "two"))
    assert 0 < (one - two).abs().max() < 0.02
    assert read_header(tmp_path / "two/weights.safetensors")["step"] == 2


def test_a_loader_worker_changes_nothing(tabletop, tmp_path, cli):
    arguments = "train", tabletop, "--cache", tmp_path / "cache", *QUICK_TRAINING, "--out"
    cli(*arguments, tmp_path / "one")
    with torch_threads(2):
        cli(*arguments, tmp_path / "two")
    torch.testing.assert_close(*(load_file(tmp_path / out / "weights.safetensors") for out in ("one", "two")))


def test_soap_solves_a_badly_conditioned_problem_that_adam_does_not():
    mixing = torch.linalg.qr(torch.randn(8, 8))[0] * torch.logspace(0, -2, 8)
    inputs, wanted, misses = torch.randn(64, 8) @ mixing.T, torch.randn(4, 8), []
    for kind in (Soap, torch.optim.Adam):
        weight = torch.zeros(4, 8, requires_grad=True)
        optimiser = kind([weight], lr=0.05)
        for _ in range(200):
            optimiser.zero_grad()
            (inputs @ (weight - wanted).T).square().mean().backward()
            optimiser.step()
        misses.append((weight - wanted).norm().item())
    assert misses[0] < misses[1] / 4


@pytest.mark.parametrize("name", LEARNT)
def test_training_keeps_to_the_networks_device(tabletop, tmp_path, name, monkeypatch):
    """Like a GPU's, tensors on the meta device refuse to mix with the CPU's."""
    pipeline, batches = prepared(name, tabletop, tmp_path, ["history=fifo"] if name == "realtime" else [])
    clip = [example.converted(lambda values: values.to("meta")) for example in batches[0]]
    if torch.__version__ < "2.3":
        pytest.skip("this torch has too few meta kernels")
    monkeypatch.setattr(torch, "equal", lambda *_: True)  # they hold no values to compare
    loss = sum(clip_losses(pipeline.network.to("meta"), clip, encode_history=True).values())
    loss.backward()
    assert loss.is_meta and all(weight.grad.is_meta for weight in pipeline.network.parameters())


def test_what_cannot_be_trained_says_why(tabletop, tmp_path, cli):
    assert "nothing to train" in cli("train", tabletop, "--pipeline", "hold", "--out", tmp_path, status=2)
    assert "only ['camera', 'can']" in cli("train", tabletop, "--category", "mug", "--out", tmp_path, status=2)
    assert "training.frames" in cli("train", tabletop, "--out", tmp_path, "training.frames=9", status=2)
