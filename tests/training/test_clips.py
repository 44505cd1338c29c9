"""What training clips hold, so that the network meets in training what it meets in tracking."""

import numpy as np
import pytest
import torch
from support import errors

import geodtm
from geodtm.config import compose, resolve
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.rollout import unroll
from geodtm.tracking.weights import SHIPPED, read_header
from geodtm.training.clips import ClipBatches
from geodtm.training.settings import Settings
from geodtm.training.windows import store_windows


def clip_of(data, cache, *overrides, name="realtime"):
    config = compose("pipelines", name, ["ops=fused", "training.batch=12", "training.frames=4", *overrides])
    pipeline, settings = Pipeline(config), Settings.from_config(resolve(config)["training"])
    tracks = store_windows(geodtm.open_dataset(data, "train"), settings.window, cache, None)
    return pipeline.network, ClipBatches(tracks, pipeline.cropper, settings, 0)[0]


def test_stored_poses_share_their_drift_and_the_anchor_has_none(tabletop, tmp_path):
    _, clip = clip_of(
        tabletop, tmp_path, "training.history_noise.rotation_deg=0", "training.drift_noise.rotation_deg=9"
    )
    first, *later = ((one.truth.pose.inverse() @ one.settled.pose).numpy() for one in clip)
    assert errors(first, np.eye(4))[0].max() < 0.1 and errors(later[0], np.eye(4))[0].mean() > 3
    assert max(errors(one, later[0])[0].max() for one in later) < 0.1


def degrees_off(clip, name):
    """(frames, batch)"""
    return np.array([errors(getattr(one, name).pose.numpy(), one.truth.pose.numpy())[0] for one in clip])


@pytest.mark.parametrize(("history", "starts"), [("fifo", 0.3), ("keyframes", 1)])
def test_only_a_start_is_stored_without_error_in_a_hosts_clips(tabletop, tmp_path, history, starts):
    _, clip = clip_of(tabletop, tmp_path, f"history={history}", "training.batch=40", name="captra_dtm")
    first, *later = degrees_off(clip, "settled")
    assert np.mean(first < 0.1) == pytest.approx(starts, abs=0.15) and 2 < np.median(later) < 6


def test_a_frame_stands_for_one_of_the_passes_that_tracking_makes(tabletop, tmp_path):
    exact = "training.later_pass_noise.rotation_deg=0", "training.batch=40"
    for passes in (1, 3):
        _, clip = clip_of(tabletop, tmp_path, f"loop.passes={passes}", *exact, name="captra")
        assert np.mean(degrees_off(clip[1:], "prior") > 0.1) == pytest.approx(1 / passes, abs=0.1)


@pytest.mark.parametrize("size", ["small", "paper"])
@pytest.mark.parametrize("name", ["six_pack_dtm", "captra_dtm"])
def test_a_host_trains_at_the_settings_that_it_tracks_at(name, size):
    config = resolve(compose("pipelines", name, [f"size={size}"]))
    training = config["training"]
    assert not training["crop"] and training["passes"] == config["loop"]["passes"]
    assert training["frames"] >= 2 * config["history"]["length"]


def test_the_first_frame_anchors_and_only_a_given_mask_replaces_the_heads_labels(tabletop, tmp_path):
    (network, clip), windows = clip_of(tabletop, tmp_path), []
    network.head.register_forward_pre_hook(lambda _, inputs: windows.append(inputs[0]["main"].history))
    own = [proposal.object_probability for proposal in unroll(network, clip)]
    given, (anchor, recent) = clip[0].mask.given, windows[3].frames
    assert 0 < given.sum() < len(given) and [window.repeats.sum() for window in windows] == [0, 12, 0, 0]
    assert torch.equal(anchor.object_probability[given], clip[0].mask.on_object[given].float())
    assert torch.equal(anchor.object_probability[~given], own[0][~given])
    assert torch.equal(recent.object_probability, own[2])


def test_encoding_the_history_again_leaves_batch_norm_alone(tabletop, tmp_path):
    (_, clip), statistics = clip_of(tabletop, tmp_path), []
    for again in (False, True):
        torch.manual_seed(0)
        network = Pipeline(compose("pipelines", "captra_dtm", ["ops=fused"])).network
        with torch.no_grad():
            unroll(network, clip[:2], again)
        statistics.append(dict(network.encoders.named_buffers()))
    torch.testing.assert_close(*statistics)


@pytest.mark.parametrize("name", ["realtime", "realtime_no_dtm"])
def test_realtime_tracks_at_the_settings_that_it_was_trained_at(name):
    trained, shipped = resolve(read_header(SHIPPED / f"{name}.safetensors")["config"]), compose("pipelines", "realtime")
    assert {**trained["crop"], **trained["training"]["crop"]} == shipped["crop"]
    assert (trained["history"], trained["head"]) == (shipped["history"], shipped["head"])
    assert shipped["loop"]["passes"] == 1 and trained["training"]["frames"] > trained["history"]["length"] + 1
