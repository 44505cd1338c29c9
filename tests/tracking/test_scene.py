import gc
import weakref

import numpy as np
import pytest
import torch
from pictures import CAN, CAN_POSE, CAN_SIZE, POSE, RED, SIZE, SKIN, pattern, picture, spun
from support import blanked, errors

from geodtm import Frame, InputError, Scene
from geodtm.geometry.poses import inverse, look_at, pose_from, turn
from geodtm.geometry.twists import twist_between
from geodtm.synthetic.shapes import cuboid

EDGES = np.array([0.12, 0.09, 0.07])
CAMERAS = [
    inverse(look_at(np.array([0.5 * np.cos(a), 0.5 * np.sin(a), 0.45]), np.zeros(3))) for a in np.arange(12) / 40
]
PLACES = {
    "still": [pose_from(turn([0, 0, 0.6]), [0.02, -0.15, 0.035])] * 12,
    "other": [pose_from(turn([0, 0, -0.7]), [-0.17, 0.0, 0.035])] * 12,
    "slid": [pose_from(turn([0, 0, 0.5 + 0.03 * at]), [0.008 * at, 0.13, 0.035]) for at in range(12)],
}


@pytest.fixture(scope="module")
def frames():
    tints = (1, 0.4, 0.3), (0.3, 1, 0.4), (0.4, 0.5, 1)
    return [
        picture(
            (cuboid([3, 3, 0.1]), camera @ pose_from(translation=[0, 0, -0.05]), pattern(9)),
            *((cuboid(EDGES), camera @ poses[at], pattern(1, tint)) for poses, tint in zip(PLACES.values(), tints)),
            timestamp=100 + at / 20,
        )
        for at, camera in enumerate(CAMERAS)
    ]


@pytest.fixture
def scene(realtime):
    return Scene(realtime.pipeline)


def add(scene, name, frames, at=0):
    return scene.add(name, frames[at], pose=CAMERAS[at] @ PLACES[name][at], size=EDGES)


@pytest.mark.parametrize("known", [False, True])
def test_objects_have_their_place_and_velocity_in_the_world(scene, frames, known):
    if known:
        frames = [Frame(f.rgb, f.depth, f.intrinsics, f.timestamp, camera) for f, camera in zip(frames, CAMERAS)]
    world, steps = np.eye(4) if known else CAMERAS[0], [{name: add(scene, name, frames) for name in PLACES}]
    steps += map(scene.step, frames[1:])
    assert np.less(errors(scene.camera_from_world @ world, CAMERAS[-1]), [0.5, 0.5]).all()
    for name, estimate in steps[-1].items():
        assert np.less(errors(estimate.world_from_object, world @ PLACES[name][-1]), [1.5, 0.5]).all()
        np.testing.assert_allclose(scene.camera_from_world @ estimate.world_from_object, estimate.pose, atol=1e-9)
        velocity = np.mean([step[name].velocity for step in steps[1:]], axis=0).reshape(2, 3) @ world[:3, :3]
        np.testing.assert_allclose(velocity, np.array([[0.16, 0, 0], [0, 0, 0.6]]) * (name == "slid"), atol=0.05)
    between = np.array([inverse(step["still"].pose) @ step["other"].pose for step in steps])
    assert errors(between[1:], between[:-1])[0].mean() < 0.2


def test_objects_come_and_go_and_share_one_network_call_when_they_need_it(scene, frames, monkeypatch):
    batches, needs, step = [], [], scene.pipeline.rollout._step
    add(scene, "still", frames)
    add(scene, "other", frames)
    monkeypatch.setattr(scene.pipeline.rollout, "_step", lambda *a: batches.append(len(a[0].points)) or step(*a))
    for at in range(1, 12):
        batches.clear()
        estimates = scene.step(frames[at])
        needs.append([name for name, track in scene.tracks.items() if track.uses_network])
        assert batches == [len(needs[-1])] * bool(needs[-1])
        if at == 3:
            add(scene, "slid", frames, 3)
        if at == 8:
            scene.remove("still")
            scene.remove("other")
    assert needs[0] == ["still", "other"] and needs[3] == ["slid"] and sum(map(len, needs)) < 6
    assert list(estimates) == ["slid"]
    assert np.less(errors(estimates["slid"].world_from_object, CAMERAS[0] @ PLACES["slid"][-1]), [1.5, 0.5]).all()


def test_names_are_checked_and_a_refused_start_changes_nothing(scene, frames):
    with pytest.raises(InputError):
        scene.add("still", blanked(frames[5]), box=(100, 80, 200, 160))
    assert scene.camera_from_world is None
    add(scene, "still", frames)
    for call in (lambda: scene.remove("mug"), lambda: scene.step(frames[1], {"mug": None}), lambda: scene.model("mug")):
        with pytest.raises(InputError, match=r"Unknown object 'mug'.*still"):
            call()
    with pytest.raises(InputError, match="already has"):
        add(scene, "still", frames)


def test_an_unknown_camera_leaves_the_world_unknown(scene, frames):
    add(scene, "still", frames)
    noise = Frame(np.random.default_rng(0).random((240, 320, 3)), np.zeros((240, 320)), frames[0].intrinsics)
    assert scene.step(noise)["still"].status == "lost" and scene.camera_from_world is None
    assert scene.step(frames[1])["still"].world_from_object is not None


@pytest.mark.parametrize("kind", ["pose", "mask", "box"])
def test_a_correction_keeps_the_model_and_the_objects_frame(realtime, kind):
    offset, there = pose_from(turn([0, 0, 0.5]), [0.02, 0, 0]), pose_from(translation=[-0.2, 0.1, 0.1]) @ spun(POSE, 15)
    first, later = (picture((cuboid(SIZE), pose, pattern(0, (1, 0.5, 0.4)))) for pose in (POSE, there))
    realtime.start(first, pose=POSE @ inverse(offset), size=SIZE, object_from_box=offset)
    model, (rows, columns) = realtime.model(), np.nonzero(later.depth < 2)
    realtime.step(later, np.zeros((240, 320)))
    hints = {"pose": there @ inverse(offset), "mask": later.depth < 2}
    hints["box"] = columns.min() - 2, rows.min() - 2, columns.max() + 3, rows.max() + 3
    for estimate in (realtime.correct(later, **{kind: hints[kind]}), realtime.step(later)):
        assert estimate.status == "tracked" and np.less(errors(estimate.pose, hints["pose"]), [2, 0.4]).all()
    assert realtime.model() is model


@pytest.mark.parametrize(("texture", "axis", "sure"), [(RED, None, False), (RED, 1, True), (pattern(), None, True)])
def test_a_new_view_of_a_round_object_is_tracked_but_sure_only_if_its_spin_is_known(realtime, texture, axis, sure):
    poses = [spun(CAN_POSE @ pose_from(turn([0.03 * at, 0, 0]), [0.004 * at, 0, 0]), 3 * at) for at in range(12)]
    first, *rest = (picture((CAN, pose, texture)) for pose in poses)
    realtime.start(first, pose=poses[0], size=CAN_SIZE, symmetry_axis=axis)
    estimate = [*map(realtime.step, rest)][-1]
    assert estimate.status == "tracked" and (estimate.confidence >= 0.9) == sure
    spread = np.degrees(np.sqrt(estimate.covariance.diagonal()[3:]))
    assert np.linalg.eigvalsh(estimate.covariance).min() > 0 and (spread[1] > 4) == (texture is RED)
    assert (np.abs(np.degrees(twist_between(poses[-1], estimate.pose)[3:])) < 5 * spread + 1).all()


@pytest.mark.parametrize("event", ["taken away", "covered"])
def test_a_card_that_is_taken_away_or_covered_is_lost(realtime, event):
    size, pose = np.array([0.14, 0.09, 0.002]), pose_from(turn([0.5, 0, 0]), [0, 0, 0.6])
    card, table = (cuboid(size), pose, pattern(0, (0.5, 0.7, 1))), (cuboid([2, 2, 0.001]), pose)
    hand = cuboid([0.3, 0.14, 0.004]), pose @ pose_from(translation=[0.05, 0, -0.008]), SKIN
    there, gone = picture(card, table), picture(table) if event == "taken away" else picture(card, table, hand)
    realtime.start(there, pose=pose, size=size)
    statuses = [realtime.step(frame).status for frame in [there] * 3 + [gone] * 8 + [there]]
    assert statuses == ["tracked"] * 3 + ["lost"] * 8 + ["tracked"]


def test_a_change_of_exposure_and_white_balance_is_survived(realtime, frames):
    realtime.start(frames[0], pose=CAMERAS[0] @ PLACES["slid"][0], size=EDGES)
    for at, frame in enumerate(frames[1:]):
        gain = (1, 1, 1) if at < 4 else (0.6, 0.4, 0.3)
        estimate = realtime.step(Frame(np.uint8(frame.rgb * gain), frame.depth, frame.intrinsics))
        assert estimate.status == "tracked"
    assert np.less(errors(estimate.pose, CAMERAS[-1] @ PLACES["slid"][-1]), [1.5, 0.3]).all()


def test_no_frame_is_kept_and_the_default_dtype_does_not_matter(scene, frames):
    add(scene, "slid", frames)
    frame = Frame(frames[1].rgb, frames[1].depth, frames[1].intrinsics)
    torch.set_default_dtype(torch.float64)
    try:
        estimate, depth = scene.step(frame)["slid"], weakref.ref(frame.depth)
    finally:
        torch.set_default_dtype(torch.float32)
    del frame
    gc.collect()
    assert depth() is None and errors(estimate.pose, CAMERAS[1] @ PLACES["slid"][1])[0] < 1


def test_many_resting_objects_take_turns_and_one_that_moves_or_goes_is_noticed_at_once(scene):
    places = [pose_from(turn([0.6, 0.7, 0.1]), [x, y, 0.9]) for x in (-0.2, 0, 0.2) for y in (-0.1, 0.1)]

    tints = (1, 0.3, 0.3), (0.3, 1, 0.3), (0.3, 0.3, 1), (1, 1, 0.2), (1, 0.2, 1), (0.2, 1, 1)

    def shown(gone=None):
        bodies = [(cuboid(EDGES), places[at], pattern(at, tints[at])) for at in range(6) if at != gone]
        return picture(*bodies, wall_at=1.5, camera_from_world=np.eye(4))

    still = shown()
    for name, pose in enumerate(places):
        scene.add(str(name), still, pose=pose, size=EDGES)
    waits = []
    for _ in range(8):
        scene.step(still)
        waits.append([track.waited for track in scene.tracks.values()])
    assert sorted(waits[-1]) == [0, 0, 0, 1, 1, 1] and np.add(waits[-1], waits[-2]).tolist() == [1] * 6
    moved, gone, _ = np.flatnonzero(np.equal(waits[-1], 0))
    places[moved] = pose_from(translation=[0.01, 0, 0]) @ places[moved]
    estimates = scene.step(shown(gone))
    assert [estimate.status == "lost" for estimate in estimates.values()] == [at == gone for at in range(6)]
    assert (
        np.max(errors(np.array([one.pose for one in estimates.values()]), np.array(places)), axis=1) < [1.5, 0.3]
    ).all()
