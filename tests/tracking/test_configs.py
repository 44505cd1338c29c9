import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import follow, poses_of

import geodtm
from geodtm import InputError, Tracker
from geodtm.config import compose, resolve, to_yaml
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.weights import SHIPPED, WEIGHTS_FORMAT, read_header, save_tensors

OWN_STAGES = """
import torch
from geodtm.stages import Head, Proposal, Refinement

class Nudge(Refinement):
    def __init__(self, metres: float):
        self.metres = metres

    def start(self, frame, observation, rng):
        return [0]

    def refine(self, frame, observation, prediction, state):
        state[0] += 1
        pose = observation.target.pose.copy()
        pose[0, 3] += self.metres * state[0]
        return pose, 0.75

class Scripted(Head):
    '''Moves 1 cm along x in every pass, and likes its third start pass best.'''
    def __init__(self, channels):
        super().__init__()
        self.seen = []

    def forward(self, branches, prior, state):
        self.seen.append((state, {name: int((~one.history.repeats).sum()) for name, one in branches.items()}))
        correction = torch.eye(4)[None]
        correction[0, 0, 3] = 0.01
        return Proposal(correction, torch.tensor([1.0 if len(self.seen) == 3 else 0.5]))

    def start(self, proposal, prior):
        return 0

    def update(self, proposal, state):
        return state + 1
"""


@pytest.fixture
def own_stages(tmp_path, monkeypatch):
    (tmp_path / "own_stages.py").write_text(OWN_STAGES)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("realtim", [], "hold, icp, realtime"),
        ("realtime", ["temporal=lstm"], "dtm, dtm_light, none"),
        ("realtime", ["history.lenght=6"], "detach, length, spacing_deg"),
        ("realtime", ["+crop.radius=1"], "cells, margin, points"),
        ("realtime", ["+colour=1"], "Unknown key 'colour'"),
        ("realtime", ["history.length=long"], "'history.length' is 'long', but must be a valid integer"),
        ("realtime", ["history.length"], "KEY=VALUE"),
        ("realtime", ["ops=cuda"], "fused, pytorch3d"),
        ("realtime", ["device=abacus"], "device=cpu"),
        ("realtime", ["weights=best"], "realtime"),
        ("realtime", ["temporal.normalisation=batch"], "layer, none, softmax"),
        (
            "realtime",
            ["temporal.neighbours=9"],
            "geodtm train DATA --pipeline realtime --out RUN temporal.neighbours=9",
        ),
        ("realtime", ["temporal.neighbours=9", "weights=realtime"], "neighbours is 9, not 6"),
        ("hold", ["refinement._target_=os.getcwd"], "not a subclass of Refinement"),
        ("hold", ["refinement._target_=nowhere.Stage"], "cannot be imported"),
    ],
)
def test_mistakes_are_named_with_the_choices(name, overrides, message):
    with pytest.raises(InputError, match=message):
        Tracker.from_config(name, overrides)


@pytest.mark.parametrize(
    "overrides",
    [["history.length=6"], ["history=fifo", "crop.points=100"], ["head=none"], ["motion=velocity", "loop.passes=2"]],
)
def test_settings_outside_the_network_keep_the_shipped_weights(moving_clips, overrides):
    assert (
        geodtm.evaluate(Tracker.from_config("realtime", overrides).spawn, moving_clips[:1]).overall["10deg10cm"] == 100
    )


def test_a_host_tracks_as_it_was_trained_unless_told_otherwise(tmp_path):
    def settings(source, *overrides):
        config = resolve(Pipeline.trained(source, [f"weights={path}", *overrides]).config)
        return config["loop"]["passes"], config["crop"]["points"], config["history"].get("spacing_deg")

    trained = ["loop.passes=5", "size.captra.points=77", "size.captra.point_channels=16", "history=keyframes"]
    path, config = tmp_path / "weights.safetensors", compose("pipelines", "captra_dtm", trained)
    save_tensors(path, WEIGHTS_FORMAT, Pipeline(config).network.state_dict(), config=config, categories={})
    (tmp_path / "mine.yaml").write_text("defaults: [captra_dtm, _self_]\ncrop: {points: 50}\n")
    assert settings("captra_dtm") == (5, 77, 180)
    assert settings("captra_dtm", "loop.passes=3", "history=fifo") == (3, 77, None)  # today's defaults, but stated
    assert settings(tmp_path / "mine.yaml") == (5, 50, 180)
    for source, overrides in [("captra", []), ("captra_dtm", ["size.captra.point_channels=32"])]:
        with pytest.raises(InputError, match="trained with another network"):
            settings(source, *overrides)


def test_a_stage_of_ones_own_in_yaml(tmp_path, own_stages, moving_clips):
    folder = tmp_path / "my pipelines, é"
    (folder / "refinement").mkdir(parents=True)
    (folder / "refinement/nudge.yaml").write_text("_target_: own_stages.Nudge\nmetres: 0.5\n")
    (folder / "mine.yml").write_bytes("\ufeffdefaults:\r\n  - hold\r\n  - override refinement: nudge\r\n".encode())
    estimates = follow(Tracker.from_config(folder / "mine.yml", ["refinement.metres=0.01"]), moving_clips[0])
    assert (estimates[3].pose[0, 3] - estimates[0].pose[0, 3], estimates[3].confidence) == pytest.approx((0.06, 0.75))


def test_the_loop_hosts_two_branches_start_passes_and_state(own_stages, moving_clips):
    config = compose("pipelines", "captra", ["loop.start_passes=4", "loop.passes=2", "motion=none"])
    pipeline = Pipeline({**config, "head": {"_target_": "own_stages.Scripted"}})
    poses = poses_of(follow(Tracker(pipeline), moving_clips[0], list(moving_clips[0])[:3]))
    np.testing.assert_allclose(
        (np.linalg.inv(moving_clips[0].objects[0].poses[0]) @ poses)[:, 0, 3], [0.02, 0.04, 0.06], atol=1e-6
    )
    expected = [(None, 0)] * 4 + [(0, 1)] * 2 + [(1, 2)] * 2
    assert pipeline.network.head.seen == [
        (state, {"coordinates": count, "rotation": count}) for state, count in expected
    ]


def test_a_saved_config_and_a_weights_file_are_pipelines_whose_stages_can_be_swapped(tmp_path):
    (tmp_path / "config.yaml").write_text(to_yaml(compose("pipelines", "realtime")))
    for source in (tmp_path / "config.yaml", SHIPPED / "realtime.safetensors"):
        config = Tracker.from_config(source, ["refinement=none", "history.length=2"]).pipeline.config
        assert (config["refinement"], config["history"]["length"]) == ({"_target_": "geodtm.stages.Refinement"}, 2)


def test_it_leaves_the_callers_random_numbers_alone():
    before = torch.get_rng_state()
    Tracker.from_config("realtime")
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda header, _: header.update(version=2), "Upgrade geodtm"),
        (lambda header, _: header["config"]["refinement"].update(_target_="this.Stage"), "not geodtm's"),
        (lambda header, _: header["config"].update(seed="${oc.env:HOME}"), "only values and references"),
        (lambda _, tensors: tensors.pop("head.key.bias"), r"head\.key\.bias"),
    ],
)
def test_bad_weights_files_are_refused(tmp_path, spoil, message):
    header, tensors = read_header(SHIPPED / "realtime.safetensors"), load_file(SHIPPED / "realtime.safetensors")
    spoil(header, tensors)
    save_file(tensors, tmp_path / "weights.safetensors", {"geodtm": json.dumps(header)})
    with pytest.raises(InputError, match=message):
        Tracker.from_config(tmp_path)


def test_shipped_weights_are_small_and_say_how_they_were_made():
    files = list(SHIPPED.glob("*.safetensors"))
    assert sum(file.stat().st_size for file in files) < 40e6
    assert all(read_header(file)["command"].startswith("geodtm train") for file in files)


def test_a_run_never_silently_takes_a_shipped_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "realtime").mkdir()
    assert Tracker.from_config("realtime").pipeline.config["weights"] is None
    shutil.copy(SHIPPED / "realtime.safetensors", tmp_path / "realtime/weights.safetensors")
    with pytest.raises(InputError, match="both a shipped name and a run"):
        Tracker.from_config("realtime")
    assert Tracker.from_config("./realtime").pipeline.config["weights"].endswith("weights.safetensors")
