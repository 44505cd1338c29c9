"""Every option of every slot works in every pipeline, or is refused; and every setting has limits."""

import numpy as np
import pytest
import torch
from support import QUICK_TRAINING, follow, poses_of

import geodtm
from geodtm import InputError, Tracker
from geodtm.config import applicable, build, compose, recompose, resolve, shipped_folder
from geodtm.stages import Cropper
from geodtm.stages.network import Network
from geodtm.tracking.pipeline import Pipeline
from geodtm.training.clips import ClipBatches
from geodtm.training.losses import clip_losses
from geodtm.training.settings import Settings
from geodtm.training.windows import WindowSettings, store_windows

FOLDER = shipped_folder("pipelines")
NOT_SLOTS = ("base", "training", "size", "head")
OPTIONS = {
    group.name: sorted(file.stem for file in group.glob("*.yaml") if file.stem != "icp")  # That one needs Open3D.
    for group in sorted(FOLDER.iterdir())
    if group.is_dir() and group.name not in NOT_SLOTS
}
# Each round takes the next option of every slot, so a few rounds try them all.
ROUNDS = [
    [f"{slot}={options[turn % len(options)]}" for slot, options in OPTIONS.items()]
    for turn in range(max(map(len, OPTIONS.values())))
]


@pytest.fixture(scope="module")
def tracks(tabletop, tmp_path_factory):
    sequences = geodtm.open_dataset(tabletop, "train")[:1]
    return store_windows(sequences, WindowSettings(pixels=64, radius=1.3), tmp_path_factory.mktemp("windows"), None)


@pytest.mark.parametrize(
    ("name", "head"),
    [("realtime", "matching"), ("realtime", "six_pack"), ("six_pack_dtm", "matching"), ("captra", "captra")],
)
def test_every_option_trains_and_tracks(name, head, tracks, moving_clips):
    for options in ROUNDS:
        # The hosts' heads read no history without DTM.
        dropped = "history=" if head != "matching" and "temporal=none" in options else "nothing"
        overrides = [f"head={head}", "ops=fused", "loop.start_passes=1", *QUICK_TRAINING]
        pipeline = Pipeline(compose("pipelines", name, [*overrides, *(o for o in options if dropped not in o)]))
        settings = Settings.from_config(resolve(pipeline.config)["training"])
        loss = sum(clip_losses(pipeline.network, ClipBatches(tracks, pipeline.cropper, settings, 0)[0]).values())
        loss.backward()
        pipeline.network.eval()
        poses = poses_of(follow(Tracker(pipeline), moving_clips[0], [moving_clips[0].frame(at) for at in range(3)]))
        assert torch.isfinite(loss) and np.isfinite(poses).all(), options


def test_a_baseline_takes_the_options_that_need_no_network(moving_clips):
    for options in ROUNDS:
        usable = applicable("hold", options)
        assert {item.split("=")[0] for item in set(options) - set(usable)} == {"crop", "encoder", "history", "temporal"}
        frames = [moving_clips[0].frame(at) for at in range(2)]
        assert np.isfinite(poses_of(follow(Tracker.from_config("hold", usable), moving_clips[0], frames))).all()


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("realtime", ["head=captra"], "Start from the captra pipeline"),
        ("captra", ["head=six_pack"], "exactly one branch"),
        ("icp", ["head=matching"], "Start from realtime, six_pack or captra"),
        ("realtime", ["branches=3"], "'branches' must give"),
        ("realtime", ["size=paper"], "'size=paper' would have no effect"),
        ("realtime", ["head=none", "encoder.neighbours=3"], "nothing learnt runs"),
        ("realtime", ["head=none", "head.rounds=2"], "'head' is empty"),
        ("hold", ["weights=realtime"], "nothing learnt runs"),
        ("hold", ["loop.passes=2"], "nothing learnt runs"),
        ("six_pack", ["history.length=6"], "reads no history"),
        ("captra", ["size.six_pack.points=100"], "no stage of this pipeline uses it"),
        ("captra_dtm", ["size.neighbours=8", "temporal.neighbours=3"], "'size.neighbours=8' would have no effect"),
        ("hold", ["hydra.run.dir=here"], "would have no effect"),
        ("realtime", ["history.length=100000"], "history.length × crop.points .* at most 65,536"),
        ("realtime", ["temporal=dtm"], "geodtm train DATA --pipeline realtime --out RUN temporal=dtm"),
    ],
)
def test_what_cannot_work_or_would_do_nothing_is_refused(name, overrides, message):
    with pytest.raises(InputError, match=message):
        Tracker.from_config(name, overrides)


def test_training_settings_are_refused_where_nothing_trains():
    config = compose("pipelines", "captra")
    for override in ("training.steps=5", "size.captra.steps=5"):
        assert resolve(recompose("pipelines", config, [override]))["training"]["steps"] == 5
        with pytest.raises(InputError, match="would have no effect"):
            recompose("pipelines", config, [override], training=False)


@pytest.mark.parametrize(("more", "neighbours"), [([], 4), (["size=paper"], 16), (["size.neighbours=7"], 7)])
def test_a_stage_that_needs_a_size_gets_one(more, neighbours):
    assert resolve(compose("pipelines", "realtime", ["temporal=dtm", *more]))["temporal"]["neighbours"] == neighbours


@pytest.mark.parametrize("name", ["realtime", "six_pack_dtm", "captra_dtm"])
def test_every_number_of_the_learnt_stages_has_limits(name):
    config = resolve(compose("pipelines", name, ["ops=fused"]))
    config["branches"] = {key: {slot: config[slot] for slot in branch} for key, branch in config["branches"].items()}

    def numbers(block):
        for key, value in block.items() if isinstance(block, dict) else enumerate(block):
            if isinstance(value, (dict, list)):
                yield from numbers(value)
            elif type(value) in (int, float):
                yield block, key, value

    for slot in ("crop", "encoder", "temporal", "history", "head"):
        for block, key, value in list(numbers(config[slot])):
            for block[key] in (-1, 10**9, float("nan"), True, "many"):
                with pytest.raises(InputError, match=f"{slot}\\."):
                    build("crop", config["crop"], Cropper)
                    Network(config).new_histories()
            block[key] = value


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.yaml")), ids=lambda file: file.stem)
def test_each_pipeline_names_its_backend(file):
    assert compose("pipelines", file.stem)["ops"] in ("fused", ["pytorch3d", "fused"])
