import numpy as np
import pytest
import torch
from support import random_pose, tensor

from geodtm import DTM, FrameFeatures, History
from geodtm.dtm import KeyframeHistory
from geodtm.geometry.poses import pose_from, transform, turn

IDENTITY, ONE = torch.eye(4)[None], torch.ones(1)


def random_frame():
    return FrameFeatures(torch.randn(1, 10, 3), torch.randn(1, 10, 4), torch.randn(1, 10, 2))


def filled(length=3, frames=3, **options):
    history = History(length, **options)
    for _ in range(frames):
        history.push(random_frame(), IDENTITY, ONE)
    return history


def test_a_still_object_coincides_with_itself_under_a_moving_camera():
    rng, history = np.random.default_rng(0), History(4)
    surface, normals, world_from_object = rng.normal(0, 0.1, (10, 3)), rng.normal(size=(10, 3)), random_pose(rng)
    for _ in range(6):
        pose = random_pose(rng) @ world_from_object
        seen = FrameFeatures(
            tensor([transform(pose, surface)]), torch.zeros(1, 10, 1), normals=tensor([normals @ pose[:3, :3].T])
        )
        current = history.align(seen, tensor([pose]), tensor([0.25]))
        for frame in (current, *history.frames):
            np.testing.assert_allclose(frame.points[0], surface / 0.25, atol=1e-4)
            np.testing.assert_allclose(frame.normals[0], normals, atol=1e-5)
        history.push(seen, tensor([pose]), tensor([0.25]))


@pytest.mark.parametrize("length", [0, 1, 2, 5])
def test_streaming_equals_a_list_of_the_last_frames(backend, length):
    dtm, history, past = DTM(4, 2, 3, backend), History(length), []
    for _ in range(8):
        frame = random_frame()
        window = ([(past or [frame])[0]] * length + past)[len(past) :]
        with torch.no_grad():
            for _ in range(2):
                torch.testing.assert_close(dtm(frame, history), dtm(frame, window))
        history.push(frame, IDENTITY, ONE)
        past.append(frame)
    assert len(history) == length
    history.clear()
    torch.testing.assert_close(dtm(frame, history), dtm(frame, [frame] * length))


@torch.no_grad()
def test_gates_between_stored_frames_are_worked_out_once():
    dtm, history, calls = DTM(4, 2), filled(4, 4), []
    dtm.relation.register_forward_hook(lambda _, inputs, gates: calls.append(len(gates)))
    counts = []
    for pushed in (False, False, True):
        if pushed:
            history.push(random_frame(), IDENTITY, ONE)
        calls.clear()
        dtm(random_frame(), history)
        counts.append(sum(calls))
    assert counts == [4 + 3, 4, 4 + 1]


@pytest.mark.parametrize(
    "change",
    [
        lambda dtm: dtm.relation[0].weight.data.add_(1),
        lambda dtm: dtm.load_state_dict(DTM(4, 2).state_dict()),
        lambda dtm: setattr(dtm, "relation", DTM(4, 2).relation),
        lambda dtm: setattr(dtm, "normalisation", "none"),
    ],
)
@torch.no_grad()
def test_nothing_is_reused_across_a_change_of_the_module(change):
    dtm, history, frame = DTM(4, 2), filled(), random_frame()
    before = dtm(frame, history)
    change(dtm)
    torch.testing.assert_close(dtm(frame, history), dtm(frame, list(history.frames)))
    assert not torch.allclose(dtm(frame, history), before)


def test_gradients_are_whole_after_inference_and_after_an_earlier_backward_pass():
    dtm, history, frame = DTM(4, 2), filled(), random_frame()
    weights = list(dtm.parameters())
    expected = torch.autograd.grad(dtm(frame, list(history.frames)).sum(), weights)
    with torch.no_grad():
        dtm(frame, history)
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(dtm(frame, history).sum(), weights), expected)


@torch.no_grad()
def test_nothing_from_half_precision_is_reused_in_full():
    dtm, history, frame = DTM(4, 2, ops="fused"), filled(), random_frame()
    with torch.autocast("cpu", torch.bfloat16):
        assert dtm(frame, history).isfinite().all()
    assert torch.equal(dtm(frame, history), dtm(frame, list(history.frames)))


def test_the_caller_may_reuse_its_tensors():
    history, frame = History(1), random_frame()
    history.push(frame, IDENTITY, ONE)
    kept = frame.joined().clone()
    frame.mapped(torch.Tensor.zero_)
    assert torch.equal(history.frames[0].joined(), kept)


@pytest.mark.parametrize("detach", [True, False])
def test_stored_frames_pass_gradients_only_on_request(detach):
    history, frame = History(2, detach), random_frame()
    frame.point_features.requires_grad_()
    history.push(frame, IDENTITY, ONE)
    DTM(4, 2)(random_frame(), history).sum().backward()
    assert (frame.point_features.grad is None) == detach


def test_an_earlier_keyframe_returns_with_its_view():
    history, windows = KeyframeHistory(3, spacing_deg=30), []
    for number, degrees in enumerate([0, 10, 20, 40, 50, 80, 45, 5]):
        pose = pose_from(turn([0, np.radians(degrees), 0]), [0, 0, 1])
        history.push(FrameFeatures(torch.zeros(1, 1, 3), torch.full((1, 1, 1), number)), tensor([pose]), ONE)
        windows.append([int(frame.point_features) for frame in history.frames])
    assert windows == [[0], [0, 1], [0, 1, 2], [3, 1, 2], [3, 2, 4], [5, 3, 4], [3, 5, 6], [0, 6, 7]]


def test_each_track_of_a_batch_has_its_own_keyframes():
    history = KeyframeHistory(2, spacing_deg=30)
    for number, degrees in enumerate([(0, 0), (10, 40), (20, 50)]):
        poses = pose_from(turn([[0, np.radians(one), 0] for one in degrees]), [0, 0, 1])
        history.push(FrameFeatures(torch.zeros(2, 1, 3), torch.full((2, 1, 1), number)), tensor(poses), ONE.repeat(2))
    assert [frame.point_features.ravel().tolist() for frame in history.frames] == [[0, 1], [2, 2]]
