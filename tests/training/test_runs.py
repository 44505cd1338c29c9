"""Stopping and resuming a run, and training inside another program or a cluster job."""

import random
import shutil
import signal

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from support import QUICK_TRAINING

from geodtm.parallel import World, torch_threads
from geodtm.tracking.weights import read_header
from geodtm.training import learner
from geodtm.training.loader import share_cores
from geodtm.training.train import train


@pytest.fixture(scope="module")
def whole(tabletop, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    train(tabletop, "realtime", out, overrides=QUICK_TRAINING)
    return out


def assert_same_weights(*runs):
    torch.testing.assert_close(*(load_file(run / "weights.safetensors") for run in runs), rtol=0, atol=0)


@pytest.mark.parametrize("steps", [1, 2])
def test_a_signal_saves_the_step_that_it_falls_in(tabletop, whole, tmp_path, cli, monkeypatch, steps):
    command, losses, calls = ("train", tabletop, "--out", tmp_path, "--cache", whole / "cache"), learner.clip_losses, []

    def signalling(*arguments):
        calls.append(signal.raise_signal(signal.SIGTERM) if len(calls) + 1 == steps else None)
        return losses(*arguments)

    monkeypatch.setattr(learner, "clip_losses", signalling)
    assert "SIGTERM" in cli(*command, *QUICK_TRAINING, "--workers", 1, status=143)
    assert read_header(tmp_path / "weights.safetensors")["step"] == steps
    assert "validation" in cli(*command, *QUICK_TRAINING)
    assert_same_weights(whole, tmp_path)


def test_a_run_resumes_on_a_copy_of_its_data_but_not_on_other_data(tabletop, whole, tmp_path, cli):
    data, run = shutil.copytree(tabletop, tmp_path / "data"), shutil.copytree(whole, tmp_path / "run")
    command = "train", data, "--out", run, *QUICK_TRAINING
    cli(*command)
    picture = data / "train/train_000001/rgb/000003.jpg"
    Image.open(picture).point(lambda value: value // 2).save(picture)
    assert "other data" in cli(*command, status=2)


def test_a_resumed_run_takes_free_settings_and_refuses_others(tabletop, whole, tmp_path, cli):
    command = "train", tabletop, "--out", (run := shutil.copytree(whole, tmp_path / "run"))
    cli(*command, *QUICK_TRAINING, "training.checkpoint_every=7")
    assert read_header(run / "weights.safetensors")["config"]["training"]["checkpoint_every"] == 7
    assert "training.batch was 2" in cli(*command, *(one for one in QUICK_TRAINING if "batch" not in one), status=2)
    for words in (["--seed", 1], ["--pipeline", "six_pack"], ["weights=realtime"], ["temporal=none"]):
        assert "a different run" in cli(*command, *QUICK_TRAINING, *words, status=2)


@pytest.mark.parametrize("name", ["curves.csv", "config.yaml", "checkpoint.safetensors"])
def test_a_users_file_is_not_replaced(tabletop, whole, tmp_path, cli, name):
    for run in (tmp_path, shutil.copytree(whole, tmp_path / "run")):
        (run / name).write_text("mine")
        assert name in cli("train", tabletop, "--out", run, *QUICK_TRAINING, status=2)
        assert (run / name).read_text() == "mine"


def test_training_as_a_guest_in_a_slurm_job(tabletop, whole, tmp_path, monkeypatch):
    def state():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002
        return generators, torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()

    for name, value in {"NTASKS": "4", "PROCID": "0", "LOCALID": "0", "NODEID": "0", "JOB_NAME": "job"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad(), torch_threads(2):
            before = state()
            train(tabletop, "realtime", tmp_path, cache=whole / "cache", overrides=QUICK_TRAINING)
            assert state() == before
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(*(load_file(run / "weights.safetensors") for run in (whole, tmp_path)))


@pytest.mark.parametrize(
    ("capability", "expected"), [((7, 0), "16-mixed"), ((7, 5), "16-mixed"), ((8, 0), "bf16-mixed")]
)
def test_only_cards_that_have_bfloat16_use_it(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert learner.precision_for(torch.device("cuda")) == expected


def test_loader_workers_follow_the_cores(monkeypatch):
    monkeypatch.setattr("geodtm.training.loader.usable_cores", lambda: 16)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    cpu, cuda = torch.device("cpu"), torch.device("cuda")
    assert [share_cores(cuda, True, world)[0] for world in (World(), World(0, 4, 4))] == [15, 3]
    assert [share_cores(cpu, True, World(), workers) for workers in (None, 0)] == [(8, 8), (0, 16)]
