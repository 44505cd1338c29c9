import copy
import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given, strategies
from support import seeds

from geodtm import DTM, FrameFeatures, History, InputError

K = 4


def random_frame(count, rgb=3, batch=1, dtype=torch.float32):
    points, features, colours = (torch.randn(batch, count, width, dtype=dtype) for width in (3, 5, rgb))
    return FrameFeatures(3 * points, features, colours if rgb else None)


def transcription(dtm, current, history, normalise=lambda f: f.softmax(0), include_current=False):
    """Equations 3-10, a point at a time."""

    def neighbours(point, frame):
        distances = (frame.points[0] - point).norm(dim=1)
        index = distances.argsort()[:K]
        return index, torch.softmax(-distances[index], 0)  # 4

    def max_pool(a, b, values):
        return torch.stack(
            [(w[:, None] * values[i]).max(0).values for i, w in (neighbours(point, b) for point in a.points[0])]
        )

    def difference(a, b):
        p = a.point_features[0] - max_pool(a, b, b.point_features[0])  # 5
        if a.rgb_features is None:
            return torch.cat([p, max_pool(a, a, p)], 1)
        g = a.rgb_features[0] - max_pool(a, b, b.rgb_features[0])  # 3
        u, o = torch.cat([g, max_pool(a, a, p)], 1), torch.cat([p, max_pool(a, a, g)], 1)  # 6, 7
        return torch.cat([u, o], 1)

    def average_pool(older, newer, refined):
        gated = dtm.relation(difference(older, newer)) * refined
        return torch.stack([gated[neighbours(point, older)[0]].mean(0) for point in newer.points[0]])

    frames = [*history, current]
    f = [frame.joined()[0] for frame in frames]
    bar = [f[0]]
    for t in range(1, len(frames)):
        bar.append(
            torch.stack([normalise(row) for row in f[t] + average_pool(frames[t - 1], frames[t], bar[t - 1])])
        )  # 8
    tilde = f[-1] + sum(average_pool(frames[j], current, bar[j]) for j in range(len(history) + include_current))  # 9
    return dtm.aggregate(torch.cat([tilde, bar[-1], f[-1]], 1))  # 10


@given(seeds, strategies.sampled_from([0, 3]), strategies.lists(strategies.integers(1, 9), min_size=1, max_size=5))
def test_values_and_gradients_match_the_equations(backend, seed, rgb, counts):
    torch.manual_seed(seed)
    dtm, frames = DTM(5, rgb, K, backend), [random_frame(count, rgb) for count in counts]
    inputs = [frame.point_features.requires_grad_() for frame in frames] + list(dtm.aggregate.parameters())
    inputs += list(dtm.relation.parameters()) if len(frames) > 1 else []
    found, expected = dtm(frames[-1], frames[:-1])[0], transcription(dtm, frames[-1], frames[:-1])
    torch.testing.assert_close(found, expected)
    pull = torch.randn_like(found)
    torch.testing.assert_close(*(torch.autograd.grad(result, inputs, pull) for result in (found, expected)))


@pytest.mark.parametrize(
    ("options", "reading"),
    [
        ({"normalisation": "none"}, {"normalise": lambda f: f}),
        ({"normalisation": "layer"}, {"normalise": lambda f: (f - f.mean()) / (f.var(unbiased=False) + 1e-5).sqrt()}),
        ({"include_current": True}, {"include_current": True}),
    ],
)
def test_other_readings(backend, options, reading):
    dtm, (current, *history) = DTM(5, 3, K, backend, **options), [random_frame(7) for _ in range(4)]
    torch.testing.assert_close(dtm(current, history)[0], transcription(dtm, current, history, **reading))


@pytest.mark.parametrize(
    ("options", "far_weight", "near_weight"),
    [({}, 1 / 4, 3 / 4), ({"unit_peak": True}, 1 / 3, 1), ({"temperature": 0.5}, 1 / 10, 9 / 10)],
)
def test_a_case_worked_by_hand(backend, options, far_weight, near_weight):
    """One old point with f = 2, and two new ones with f = 1 and 12, which lie 0 and ln 3 from it."""
    old = FrameFeatures(torch.zeros(1, 1, 3), torch.tensor([[[2.0]]]))
    new = FrameFeatures(torch.tensor([[[0, 0, 0], [math.log(3), 0, 0]]]), torch.tensor([[[1.0], [12]]]))
    dtm = DTM(1, ops=backend, normalisation="none", **options)
    dtm.relation, dtm.aggregate = torch.nn.Linear(2, 1, bias=False), torch.nn.Identity()
    dtm.relation.weight.data = torch.tensor([[1.0, 10]])
    message = 11 * (2 - max(near_weight * 1, far_weight * 12)) * 2
    expected = [[f + message, f + message, f] for f in (1.0, 12.0)]
    torch.testing.assert_close(dtm(new, [old])[0], torch.tensor(expected))


def test_each_update_can_stand_alone():
    (current, *history), outputs = [random_frame(6) for _ in range(3)], {}
    for updates in ("both", "local", "global"):
        torch.manual_seed(1)
        dtm = DTM(5, 3, K, updates=updates)
        dtm.aggregate = torch.nn.Identity()
        outputs[updates] = dtm(current, history).split(8, dim=2)
    own = current.joined()
    torch.testing.assert_close(outputs["local"], (own, outputs["both"][1], own))
    torch.testing.assert_close(outputs["global"][1], own)
    assert not torch.allclose(outputs["global"][0], own)


def test_gradients_agree_with_finite_differences(backend):
    dtm, (current, older) = DTM(5, 3, K, backend).double(), [random_frame(5, dtype=torch.float64) for _ in range(2)]

    def run(new, old):
        return dtm(
            FrameFeatures(current.points, new, current.rgb_features),
            [FrameFeatures(older.points, older.point_features, old)],
        )

    assert torch.autograd.gradcheck(run, [current.point_features.requires_grad_(), older.rgb_features.requires_grad_()])


@given(seeds)
def test_the_order_of_points_does_not_matter(backend, seed):
    torch.manual_seed(seed)
    dtm, frames, order = DTM(5, 3, K, backend), [random_frame(12) for _ in range(3)], torch.randperm(12)
    shuffled = [frame.mapped(lambda values: values[:, order]) for frame in frames]
    torch.testing.assert_close(dtm(shuffled[0], shuffled[1:]), dtm(frames[0], frames[1:])[:, order])


@given(seeds, strategies.lists(strategies.integers(0, 8), min_size=9, max_size=9))
def test_padding_and_batch_neighbours_do_not_matter(backend, seed, counts):
    torch.manual_seed(seed)
    dtm, lengths, frames = DTM(5, 3, K, backend), torch.tensor(counts).view(3, 3), []
    for row in lengths:
        padding = (torch.arange(8) >= row[:, None])[..., None]
        junk = random_frame(8, batch=3).mapped(lambda values, padding=padding: values.masked_fill(padding, torch.nan))
        frames.append(FrameFeatures(junk.points, junk.point_features, junk.rgb_features, row))
    together = dtm(frames[0], frames[1:])
    for b in range(3):
        parts = [
            [part[b : b + 1, : frame.lengths[b]] for part in (frame.points, frame.point_features, frame.rgb_features)]
            for frame in frames
        ]
        alone = [FrameFeatures(*three) for three in parts]
        torch.testing.assert_close(together[b, : lengths[0, b]], dtm(alone[0], alone[1:])[0])
        assert not together[b, lengths[0, b] :].any()
    together.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in dtm.parameters())


def test_it_can_be_copied_and_change_width():
    dtm, frame = DTM(5, 3, out_channels=11), random_frame(6)
    assert dtm(frame, History(2)).shape == (1, 6, 11)
    torch.testing.assert_close(copy.deepcopy(dtm)(frame, [frame]), dtm(frame, [frame]))


def test_wrong_shapes_are_named():
    with pytest.raises(InputError, match=r"\(1, 5, 3\), but a frame has \(1, 5, 0\)"):
        DTM(5, 3)(random_frame(4, rgb=0), [])
    with pytest.raises(InputError, match=r"points must have shape \(B, N, 3\)"):
        FrameFeatures(torch.zeros(4, 3), torch.zeros(4, 5))
    with pytest.raises(InputError, match="from 0 to 4"):
        FrameFeatures(torch.zeros(1, 4, 3), torch.zeros(1, 4, 5), lengths=torch.tensor([5]))


def test_oldest_only_ignores_the_other_frames():
    dtm, frames = DTM(5, 3, K, oldest_only=True), [random_frame(7) for _ in range(4)]
    torch.testing.assert_close(dtm(frames[-1], frames[:-1])[0], transcription(dtm, frames[-1], frames[:1]))


@pytest.mark.parametrize("include_current", [False, True])
def test_pairs_in_one_batch_as_on_a_gpu_give_the_same(monkeypatch, include_current):
    dtm, frames = DTM(5, 3, K, include_current=include_current), [random_frame(7, batch=2) for _ in range(4)]
    frames[1] = replace(frames[1], lengths=torch.tensor([2, 0]))
    expected, calls = dtm(frames[-1], frames[:-1]), []
    monkeypatch.setattr("geodtm.dtm.module._batches_pairs", lambda _: True)
    dtm.relation.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(dtm(frames[-1], frames[:-1]), expected)
    assert len(calls) == 1
