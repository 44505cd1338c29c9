import copy
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from support import assert_same_poses, blanked, errors, follow, poses_of, random_pose, seeds

import geodtm
from geodtm import Frame, Tracker


def mean_angle(tracker, sequences):
    return geodtm.evaluate(tracker.spawn, sequences).overall["rotation_deg"]


def test_realtime_follows_unseen_objects(realtime, moving_clips):
    figures = geodtm.evaluate(realtime.spawn, moving_clips).overall
    assert figures["5deg5cm"] > 90 and figures["translation_cm"] < 0.5 and figures["lost"] == 0


def test_icp_beats_holding_still(open3d, moving_clips):
    icp, hold = (mean_angle(Tracker.from_config(name), moving_clips) for name in ("icp", "hold"))
    assert icp < hold / 2


def test_hold_never_moves(moving_clips):
    hold = Tracker.from_config("hold")
    poses = poses_of([*follow(hold, moving_clips[0]), hold.step(moving_clips[0].frame(1), np.ones((300, 400)))])
    np.testing.assert_allclose(poses, moving_clips[0].objects[0].poses[[0] * len(poses)], atol=1e-8)


def test_the_learnt_stages_work_alone_and_need_their_own_history(moving_clips):
    learnt = Tracker.from_config("realtime", ["refinement=none", "motion=none", "loop.lost_below=0"])
    own, angles = mean_angle(learnt, moving_clips), []
    assert own < mean_angle(Tracker.from_config("hold"), moving_clips) / 4
    for sequence, other in zip(moving_clips, moving_clips[::-1]):
        tracker, donor, (truth,) = learnt.spawn(), learnt.spawn(), sequence.objects
        follow(tracker, sequence, [sequence.frame(0)])
        follow(donor, other, [other.frame(0)])
        for index in range(1, 8):
            tracker.track.memory.histories = copy.deepcopy(donor.track.memory.histories)
            angles.append(errors(tracker.step(sequence.frame(index)).pose, truth.poses[index], truth.symmetry_axis)[0])
            donor.step(other.frame(index))
    assert np.mean(angles) > 3 * own


def test_both_backends_give_the_same_poses(backend, moving_clips):
    frames = list(moving_clips[0])[:3]
    trackers = [Tracker.from_config("realtime", ["refinement=none", f"ops={ops}"]) for ops in ("fused", backend)]
    np.testing.assert_allclose(*(poses_of(follow(tracker, moving_clips[0], frames)) for tracker in trackers), atol=1e-4)


def test_starting_again_forgets_and_spawned_trackers_keep_apart(realtime, moving_clips):
    expected = [poses_of(follow(realtime, sequence)) for sequence in moving_clips[:2]]
    trackers = [realtime.spawn(), realtime]
    for tracker, sequence in zip(trackers, moving_clips):
        follow(tracker, sequence, [sequence.frame(0)])
    for index in range(1, 16):
        for tracker, sequence, poses in zip(trackers, moving_clips, expected):
            assert_same_poses(tracker.step(sequence.frame(index)).pose, poses[index])


def test_any_array_type_and_a_reused_buffer_give_the_same_poses(realtime, moving_clips):
    sequence, (truth,) = moving_clips[0], moving_clips[0].objects
    expected, rgb, depth = (
        poses_of(follow(realtime, sequence)),
        np.empty((300, 400, 3), np.uint8),
        np.empty((300, 400), np.float32),
    )
    forms = [
        lambda: (rgb, depth),
        lambda: (
            torch.tensor(rgb).permute(2, 0, 1).contiguous().permute(1, 2, 0),
            torch.tensor(depth).double().requires_grad_(),
        ),
        lambda: (rgb[..., ::-1].copy()[..., ::-1], np.asfortranarray(np.where(depth > 0, depth, np.nan))),
        lambda: (np.dstack([rgb, rgb[..., 0]]) / 255, np.where(depth > 0, depth, np.inf).tolist()),
    ]
    for index, frame in enumerate(sequence):
        rgb[:], depth[:] = frame.rgb, frame.depth
        frame = Frame(*forms[index % 4](), torch.tensor(frame.intrinsics))
        estimate = (
            realtime.step(frame)
            if index
            else realtime.start(frame, pose=truth.poses[0].tolist(), size=torch.tensor(truth.size))
        )
        assert_same_poses(estimate.pose, expected[index])
        estimate.pose[:], estimate.size[:] = 0, 0


@pytest.mark.parametrize("axis", [None, 0, 2])
def test_results_stay_in_the_users_object_frame(realtime, moving_clips, axis):
    sequence, (truth,), offset = (
        moving_clips[0],
        moving_clips[0].objects,
        random_pose(np.random.default_rng(0), offset=0.1),
    )
    start = {
        "pose": truth.poses[0] @ np.linalg.inv(offset),
        "size": truth.size,
        "object_from_box": offset,
        "symmetry_axis": axis,
    }
    estimates = follow(realtime, sequence, **start)
    np.testing.assert_allclose(estimates[0].pose, start["pose"], atol=1e-8)
    np.testing.assert_allclose(estimates[-1].size, truth.size)
    assert np.less(errors(estimates[-1].pose @ offset, truth.poses[-1], truth.symmetry_axis), [5, 1]).all()
    in_box = (realtime.surface()[:, :3] - offset[:3, 3]) @ offset[:3, :3]
    assert len(in_box) > 200 and (np.abs(in_box) < truth.size / 2 + 0.015).all()


@pytest.mark.parametrize(
    "spoil", [blanked, lambda frame: Frame(frame.rgb, np.full_like(frame.depth, 0.2), frame.intrinsics)]
)
def test_a_hidden_object_is_lost_held_and_found_again(realtime, moving_clips, spoil):
    frames, (truth,) = list(moving_clips[0]), moving_clips[0].objects
    frames[6:8] = map(spoil, frames[6:8])
    estimates = follow(realtime, moving_clips[0], frames)
    for estimate in estimates[6:8]:
        assert estimate.status == "lost" and estimate.confidence < 0.1
        np.testing.assert_array_equal(estimate.pose, estimates[5].pose)
    assert estimates[-1].status == "tracked"
    assert errors(estimates[-1].pose, truth.poses[-1], truth.symmetry_axis)[0] < 5


def test_a_mask_finds_an_object_that_jumped_and_an_empty_one_loses_it(realtime, moving_clips):
    sequence, (truth,) = moving_clips[0], moving_clips[0].objects
    frame, mask = sequence.frame(0), sequence.mask(0) == 1
    realtime.start(frame, pose=truth.poses[0], size=truth.size)
    assert realtime.step(frame, np.zeros_like(mask)).status == "lost"
    away = -1 if truth.poses[0, 0, 3] > 0 else 1
    shifted = [np.roll(picture, 130 * away, axis=1) for picture in (frame.rgb, frame.depth, mask)]
    for _ in range(3):
        estimate = realtime.step(Frame(*shifted[:2], frame.intrinsics), shifted[2])
    expected = truth.poses[0, :3, 3] + [130 * away * truth.poses[0, 2, 3] / frame.intrinsics[0, 0], 0, 0]
    assert estimate.status == "tracked" and np.linalg.norm(estimate.pose[:3, 3] - expected) < 0.03


def test_an_object_that_comes_back_elsewhere_is_found(realtime, moving_clips):
    sequence, (truth,) = moving_clips[0], moving_clips[0].objects
    frame, away = sequence.frame(0), -130 if truth.poses[0, 0, 3] > 0 else 130
    elsewhere = Frame(np.roll(frame.rgb, away, axis=1), np.roll(frame.depth, away, axis=1), frame.intrinsics)
    estimate = follow(realtime, sequence, [frame, frame, *[blanked(frame)] * 20, *[elsewhere] * 10])[-1]
    expected = truth.poses[0, :3, 3] + [away * truth.poses[0, 2, 3] / frame.intrinsics[0, 0], 0, 0]
    assert estimate.status == "tracked" and np.linalg.norm(estimate.pose[:3, 3] - expected) < 0.03


def test_a_look_alike_far_behind_is_not_taken_for_a_hidden_object(realtime, moving_clips):
    frame, (truth,) = moving_clips[0].frame(0), moving_clips[0].objects
    rgb, depth = np.zeros_like(frame.rgb), np.full_like(frame.depth, 0.2)
    # A third of the size at three times the depth is the same object, further away.
    rgb[100:200, 133:267], depth[100:200, 133:267] = (
        frame.rgb[::3, ::3],
        frame.depth[::3, ::3] + 2 * truth.poses[0, 2, 3],
    )
    estimates = follow(realtime, moving_clips[0], [frame, frame, *[Frame(rgb, depth, frame.intrinsics)] * 25])
    assert {estimate.status for estimate in estimates[2:]} == {"lost"}


@given(seeds)
def test_any_frame_at_all_gives_a_rigid_pose(realtime, moving_clips, seed):
    rng, frame = np.random.default_rng(seed), moving_clips[0].frame(0)
    noisy = frame.depth * rng.choice([1, 0.5, 1e-6, 1e9]) + rng.normal(0, rng.choice([0, 0.01, 1]), frame.depth.shape)
    noisy[rng.random(noisy.shape) < rng.choice([0, 0.5, 0.999])] = rng.choice([np.nan, np.inf, 0])
    corner = np.s_[: rng.choice([1, 300]), : rng.choice([2, 400])]
    for estimate in follow(
        realtime, moving_clips[0], [frame, *[Frame(frame.rgb[corner], noisy[corner], frame.intrinsics)] * 2]
    ):
        np.testing.assert_allclose(estimate.pose[:3, :3] @ estimate.pose[:3, :3].T, np.eye(3), atol=1e-9)
        assert np.isfinite(estimate.pose).all() and 0 <= estimate.confidence <= 1


@pytest.mark.parametrize("name", ["realtime", "six_pack_dtm", "captra_dtm"])
def test_tracking_makes_no_tensor_on_the_default_device(tossed, name):
    """One that did would be on the wrong one with `device=cuda`."""
    tracker, truth = Tracker.from_config(name, ["ops=fused"]), tossed[0].objects[0]
    frames, start = list(tossed[0])[:3], {"pose": truth.poses[0], "size": truth.size, "category": truth.category}
    expected = poses_of(follow(tracker, tossed[0], frames, **start))
    with torch.device("meta"):
        assert_same_poses(poses_of(follow(tracker, tossed[0], frames, **start)), expected)


def test_the_callers_thread_count_comes_back(realtime, moving_clips, two_threads):
    follow(realtime, moving_clips[0], list(moving_clips[0])[:2])
    assert torch.get_num_threads() == 2


def test_confidence_stays_high_while_a_visible_object_turns(realtime, moving_clips):
    confidences = [estimate.confidence for clip in moving_clips for estimate in follow(realtime, clip)]
    assert (np.percentile(confidences, [5, 25]) > [0.75, 0.9]).all()


def test_a_step_needs_a_start(realtime, moving_clips):
    with pytest.raises(geodtm.InputError, match=r"start\(\)"):
        realtime.spawn().step(moving_clips[0].frame(0))


def test_the_real_mug_is_followed(realtime, genuine):
    (sequence,), mug = (
        geodtm.open_dataset(genuine / "real/kitchen"),
        json.loads((genuine / "real/kitchen/tracks.json").read_text())[0],
    )
    truth = np.reshape(mug["poses"], (-1, 4, 4))
    frames = [sequence.frame(index) for index in range(len(truth))]
    poses = [
        realtime.start(frames[0], pose=truth[0], size=mug["size"]).pose,
        *(realtime.step(frame).pose for frame in frames[1:]),
    ]
    assert (np.max(errors(np.array(poses), truth), axis=0) < 10).mean() > 0.9
