"""What users stored with release 0.1.0 still opens, is replaced on request, and resumes."""

import json
import shlex
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, errors, follow, poses_of

import geodtm
from geodtm.config import shipped_folder, to_yaml
from geodtm.outputs.track import read_table
from geodtm.tracking.weights import SHIPPED, read_header

FIXTURES = ROOT / "tests/fixtures/released-0.1.0"
GENERATED_WITH = "frames=3 width=160 height=120 distance=[2.4,2.6] clutter=[0,0] occluder_share=0 plain_share=0"
# With each of its hosts' weights, that release found this z axis and position in the fixture's last frame.
HOST_POSES = {
    "six_pack-tossed": [-0.8734, -0.4267, 0.2347, 0.0025, -0.0015, 0.3426],
    "six_pack-tabletop": [-0.8423, -0.4159, 0.3428, -0.0046, 0.0153, 0.3432],
    "six_pack_dtm-tossed": [-0.8187, -0.4712, 0.3283, -0.0084, 0.0025, 0.3555],
    "six_pack_dtm-tabletop": [-0.843, -0.4067, 0.3519, 0.0005, 0.016, 0.3464],
    "captra-tossed": [-0.8702, -0.4043, 0.2816, -0.0073, -0.0042, 0.3412],
    "captra-tabletop": [-0.8388, -0.3856, 0.3844, -0.0105, 0.0124, 0.3574],
    "captra_dtm-tossed": [-0.8203, -0.4652, 0.3327, -0.0048, -0.0005, 0.3385],
    "captra_dtm-tabletop": [-0.8416, -0.3845, 0.3794, -0.0123, 0.0123, 0.362],
}


@pytest.fixture
def released(request, tmp_path, monkeypatch):
    """The working folder is a copy of the fixtures, or of the larger set in the test data."""
    larger = getattr(request, "param", "fixtures") == "test data"
    source = request.getfixturevalue("genuine") / "released/a4777ac" if larger else FIXTURES
    for file in (path for path in source.rglob("*") if path.is_file()):
        (copy := tmp_path / "released" / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    monkeypatch.chdir(tmp_path / "released")
    return tmp_path / "released"


both_sets = pytest.mark.parametrize("released", ["fixtures", "test data"], indirect=True)


def stored_command(run):
    return shlex.split(read_header(run / "weights.safetensors")["command"])[1:]


def with_steps(command, steps):
    return [f"training.steps={steps}" if word.startswith("training.steps=") else word for word in command]


@both_sets
def test_old_runs_track_and_resume(released, cli):
    for run in released.glob("run*"):
        command, before = stored_command(run), load_file(run / "weights.safetensors")
        sequence = geodtm.open_dataset(command[1], "test")[0]
        truth = sequence.objects[0]
        start = {"pose": truth.poses[0], "size": truth.size, "category": truth.category}
        estimates = follow(geodtm.Tracker.from_config(run), sequence, [sequence.frame(0), sequence.frame(1)], **start)
        assert errors(estimates[1].pose, truth.poses[1])[1] < 5
        assert "Trained for 3 steps" in cli(*with_steps(command, 3))
        assert [row.split(",")[0] for row in (run / "curves.csv").read_text().splitlines()] == ["step", "2", "3"]
        after = load_file(run / "weights.safetensors")
        assert any(not torch.equal(after[name], before[name]) for name in before)
        torch.testing.assert_close(after, before, atol=0.02, rtol=0)


@pytest.mark.parametrize("pipeline", ["realtime", "mine.yaml"])
def test_an_old_run_keeps_its_config_when_the_shipped_one_changes(released, cli, monkeypatch, pipeline):
    changed = shutil.copytree(shipped_folder("pipelines"), released / "pipelines")
    (changed / "head/matching.yaml").write_text("_target_: geodtm.stages.Later\n")
    (changed / "training/realtime.yaml").write_text("steps: 9\nlearning_rate: 0.5\n")
    monkeypatch.setattr("geodtm.config.composition.shipped_folder", lambda kind: changed)
    command = [pipeline if word == "realtime" else word for word in stored_command(released / "run")]
    if pipeline == "mine.yaml":  # as if the run had been begun from a file that inherits from the shipped one
        (released / pipeline).write_text("defaults: [realtime, _self_]\ntraining: {learning_rate: 0.004}\n")
        monkeypatch.setattr("geodtm.training.resuming._read_command", lambda _: (pipeline, ["seed=0", *command[8:]]))
    for steps in (3, 4):
        cli(*with_steps(command, steps))
    header = read_header(released / "run/weights.safetensors")
    assert (header["step"], header["config"]["training"]["learning_rate"]) == (4, 0.004)
    if pipeline == "mine.yaml":
        (released / pipeline).write_text("defaults: [realtime, _self_]\ntraining: {learning_rate: 0.001}\n")
    more = ["training.learning_rate=0.001"] if pipeline == "realtime" else []
    assert "learning_rate was 0.004, not 0.001" in cli(*with_steps(command, 5), *more, status=2)


def test_an_old_run_refuses_other_counts(released, cli):
    shutil.copytree("objects/val/val_000000", "objects/train/train_000001")
    assert "data.sequences was 1, not 2" in cli(*with_steps(stored_command(released / "run"), 3), status=2)
    assert not list(released.glob("run/.*"))


def released_weights(name):
    """Those that have been trained again since have the release in their name."""
    return f"{name}-0.1.0" if (SHIPPED / f"{name}-0.1.0.safetensors").exists() else name


def last_pose(tracker, category):
    (sequence,) = geodtm.open_dataset(FIXTURES / "objects", "test")
    truth = sequence.objects[0]
    return follow(tracker, sequence, pose=truth.poses[0], size=truth.size, category=category)[-1].pose[:3, 2:].T.ravel()


@pytest.mark.parametrize("name", HOST_POSES)
def test_the_hosts_old_weights_give_the_same_poses_in_todays_pipelines(name):
    pipeline, data = name.split("-")
    tracker = geodtm.Tracker.from_config(pipeline, ["ops=fused", f"weights={released_weights(name)}"])
    # Rounding can decide which points are cropped, or which start pass wins.
    np.testing.assert_allclose(last_pose(tracker, "shoe" if data == "tossed" else "mug"), HOST_POSES[name], atol=5e-3)


def test_a_hosts_old_config_file_still_finds_its_own_weights(tmp_path):
    config = read_header(SHIPPED / f"{released_weights('six_pack_dtm-tossed')}.safetensors")["config"]
    (tmp_path / "config.yaml").write_text(to_yaml(config))
    tracker = geodtm.Tracker.from_config(tmp_path / "config.yaml", ["ops=fused"])
    np.testing.assert_allclose(last_pose(tracker, "shoe"), HOST_POSES["six_pack_dtm-tossed"], atol=5e-3)


@both_sets
def test_old_results_are_read_tracked_again_and_replaced(released, cli):
    run = json.loads((released / "results/run.json").read_text())
    poses = read_table(released / "results")[2]
    cli("evaluate", run["recording"], "--poses", "results", "--out", "scores", "--overwrite")
    assert json.loads((released / "scores/metrics.json").read_text())["protocol"]["name"] == "pose files"
    (released / "results/poses/mine.txt").write_text("mine")
    command = "track", run["recording"], "--object", run["objects"][0]["name"], "--no-video", "--out", "results"
    assert "--overwrite" in cli(*command, status=2)
    cli(*command, "--overwrite")
    assert np.less(errors(read_table(released / "results")[2][:3], poses[:3]), [[10], [2]]).all()
    assert (released / "results/poses/mine.txt").exists() and not (released / "results/overlay.mp4").exists()


@both_sets
def test_an_old_config_file_tracks(released):
    sequence = geodtm.open_dataset("objects", "test")[0]
    poses = poses_of(follow(geodtm.Tracker.from_config("results/config.yaml"), sequence))
    assert errors(poses[1], sequence.objects[0].poses[1])[1] < 1


@pytest.mark.parametrize("name", ["config.yaml", "overlay.mp4", "poses/000001.txt"])
def test_a_users_file_among_old_results_is_kept(released, cli, name):
    (released / "results" / name).write_text("mine")
    command = "track", "objects/test/test_000000", "--box", 40, 20, 120, 100, "--out", "results", "--overwrite"
    assert name in cli(*command, status=2)
    assert (released / "results" / name).read_text() == "mine"


def test_old_generated_data_opens_and_grows(released, cli, realtime):
    (sequence,) = geodtm.open_dataset("objects", "test")
    assert (errors(poses_of(follow(realtime, sequence)), sequence.objects[0].poses)[1] < 1).all()
    cli("generate", "objects", "--split", "test", "--clips", 2, "--seed", 3, *GENERATED_WITH.split())
    assert len(geodtm.open_dataset("objects", "test")) == 2
