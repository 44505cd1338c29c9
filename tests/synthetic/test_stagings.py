"""Thrown objects, and the hard cases."""

import numpy as np
import pytest
from support import box_distance, errors, points_of

import geodtm
from geodtm.geometry.poses import pose_from
from geodtm.synthetic.cases import EVENT_FRAME
from geodtm.synthetic.dataset import generate
from geodtm.synthetic.physics import simulate
from geodtm.synthetic.scenes import block

SMALL = ["width=96", "height=72", "clutter=[2,2]"]


def test_a_thrown_block_follows_a_parabola_and_a_dropped_one_rests_on_the_floor():
    cube = block(np.random.default_rng(0), "cube", np.full(3, 0.1), 1)
    poses = pose_from(translation=[[0, 0, 1], [1, 1, 0.1]])
    thrown, resting = simulate([cube, cube], poses, np.array([[0.3, 0, 0]]), 12, 12, 1.0)
    time = np.arange(12) / 12
    np.testing.assert_allclose(thrown[:, :3, 3].T, [0.3 * time, 0 * time, 1 - time**2 / 2], atol=0.006)
    np.testing.assert_allclose(resting[:, :3, 3], [[1, 1, 0.05]] * 12, atol=0.002)


def test_tossed_clips_have_movis_camera_and_exact_boxes(tossed):
    tracks = [(clip, track) for clip in tossed for track in clip.objects]
    assert {track.moving for _, track in tracks} == {True, False}
    for clip, track in tracks:
        frame = clip.frame(9)
        assert frame.depth.shape == (256, 256) and frame.intrinsics[0, 0] == 280
        assert track.category in ("bag", "bottle_can_cup", "shoe") and 0.075 <= track.size.max() <= 0.3
        points = points_of(frame, clip.mask(9) == track.mask_id)
        assert box_distance(points, track.poses[9], track.size).max(initial=0) < 0.002


def case(tmp_path, name, *overrides):
    generate(tmp_path, f"case_{name}", "test", 1, overrides=[*SMALL, *overrides], workers=1)
    (clip,) = geodtm.open_dataset(tmp_path)
    return clip, clip.objects[0]


def test_a_covered_object_is_wholly_hidden_and_moves_meanwhile(tmp_path):
    _, truth = case(tmp_path, "moved", "frames=18", "hidden_frames=3", "camera_turn_deg=[0,0]")
    assert np.flatnonzero(truth.visibility == 0).tolist() == [12, 13, 14]
    assert errors(truth.poses[15], truth.poses[11]) == pytest.approx((30, 10), abs=1)


def test_an_object_leaves_at_one_side_and_returns_at_the_other(tmp_path):
    _, truth = case(tmp_path, "left_view", "frames=38")
    assert (truth.visibility[20:28] == 0).all() and truth.visibility[-1] > 0.3
    assert truth.poses[19, 0, 3] * truth.poses[29, 0, 3] < 0


def test_dropped_frames_have_timestamps(tmp_path):
    gaps = np.diff([frame.timestamp for frame in case(tmp_path, "dropped_frames", "frames=16")[0]]) * 30
    np.testing.assert_allclose(gaps, gaps.round(), atol=1e-6)
    assert gaps.min() == pytest.approx(1) and gaps.max() > 1.5


def test_a_spoilt_frame_does_no_lasting_harm(tmp_path, realtime):
    generate(tmp_path, "case_spoilt_frames", "val", 1, overrides=["frames=23"], workers=1)
    (clip,) = geodtm.open_dataset(tmp_path)
    scored = geodtm.evaluate(realtime.spawn, [clip]).errors
    assert not clip.frame(EVENT_FRAME + 8).depth.any()
    assert [int(error.frame) for error in scored if error.status == "lost"] == [EVENT_FRAME, EVENT_FRAME + 8]
    assert scored[-1].within(5)
