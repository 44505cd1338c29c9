import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import blanked, random_pose

from geodtm import InputError
from geodtm.config import compose, to_yaml
from geodtm.dtm import Window
from geodtm.geometry.poses import pose_from, transform, turn
from geodtm.stages import Head, Proposal, Target
from geodtm.tracking import batching
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.rollout import Anchor, Rollout
from geodtm.tracking.weights import WEIGHTS_FORMAT, save_tensors


def rollout_of(pipeline):
    return Rollout(pipeline.network.eval(), pipeline.cropper, pipeline.device)


@pytest.fixture(scope="module")
def clip(moving_clips):
    sequence = moving_clips[0]
    return list(sequence)[:6], [Target(pose, sequence.objects[0].size) for pose in sequence.objects[0].poses]


def play(rollout, clip, starts):
    """Tracks of one object that start at different frames and offsets, each followed by the head alone."""
    (frames, truth), memories, targets, found = clip, {}, {}, {start: [] for start in starts}
    for at, frame in enumerate(frames):
        masks, own = [None] * len(memories), list(memories.values())
        passes = rollout.run(frame, list(targets.values()), masks, own, 2)
        for start, one in zip(memories, passes):
            targets[start] = truth[at].at(truth[at].pose @ random_pose(np.random.default_rng(start), 0.1, 0.003))
            found[start].append(np.r_[one.after.pose.ravel(), one.score])
        rollout.remember(frame, passes, list(targets.values()), masks, own)
        if at in starts:
            memories[at], targets[at] = rollout.new_memory(np.random.default_rng(at)), truth[at]
            assert rollout.start(frame, truth[at], None, memories[at], 1)
    return found


class Counting(Head):
    """A user's head, whose state is not all tensors."""

    def forward(self, branches, prior, state):
        correction = torch.eye(4).repeat(len(prior.pose), 1, 1)
        if state is not None:
            correction[:, :3, 3] = 1e-3 * state["frames"] * state["size"]
        return Proposal(correction, torch.ones(len(correction)), details=[prior.size])

    def start(self, proposal, prior):
        return {"frames": 1, "size": prior.size}

    def update(self, proposal, state):
        return {"frames": state["frames"] + 1, "size": proposal.details[0]}


@pytest.mark.parametrize("name", ["realtime", "six_pack_dtm", "captra_dtm", "own"])
def test_an_object_does_not_depend_on_its_batch(clip, name):
    pipeline = Pipeline(compose("pipelines", "realtime" if name == "own" else name, ["ops=fused", "history.length=3"]))
    if name == "own":
        pipeline.network.head = Counting()
    rollout, calls = rollout_of(pipeline), []
    step = rollout._step
    rollout._step = lambda crop, *rest: calls.append(len(crop.points)) or step(crop, *rest)
    together = play(rollout, clip, [0, 2, 3])
    assert max(calls) == (1 if name == "own" else 3)
    for start, found in together.items():
        np.testing.assert_allclose(found, play(rollout, clip, [start])[start], atol=2e-4)


def test_an_anchor_takes_the_oldest_place_under_its_corrected_box(realtime, clip):
    rollout, (frames, truth) = rollout_of(realtime.pipeline), clip
    memory = rollout.new_memory(np.random.default_rng(0))
    rollout.start(frames[0], truth[0], None, memory, 1)
    stored = [rollout.remember(frames[at], [None], [truth[at]], [None], [memory])[0] for at in (1, 2)]
    corrected = Target(truth[1].pose @ pose_from(turn([0.1, -0.2, 0.05]), [0.01, 0, -0.02]), 1.2 * truth[1].size)
    (newest,) = rollout.remember(frames[3], [None], [truth[3]], [None], [memory], [Anchor(stored[0], corrected)])
    for points, target, frame in zip(memory.points(), (corrected, truth[3]), (stored[0], newest)):
        np.testing.assert_allclose(transform(target.pose, points * target.diagonal), frame.points, atol=1e-5)
    rollout.anchor(memory, Anchor(newest, truth[3]))
    np.testing.assert_allclose(
        transform(truth[2].pose, memory.points()[1] * truth[2].diagonal), stored[1].points, atol=1e-5
    )


def test_a_crop_far_from_the_final_pose_is_encoded_again(realtime, clip):
    rollout, (frames, truth) = rollout_of(realtime.pipeline), clip
    memory = rollout.new_memory(np.random.default_rng(0))
    rollout.start(frames[0], truth[0], None, memory, 1)
    for angle, kept in [(0.1, True), (0.6, False)]:
        (one,) = rollout.run(
            frames[1], [truth[1].at(truth[1].pose @ pose_from(turn([0, angle, 0])))], [None], [memory], 1
        )
        (stored,) = rollout.remember(frames[1], [replace(one, after=truth[1])], [truth[1]], [None], [memory])
        assert np.array_equal(stored.points, one.points) == kept


def test_an_empty_crop_gives_no_pass_and_changes_nothing(realtime, clip):
    rollout, (frames, truth) = rollout_of(realtime.pipeline), clip
    memory, empty = rollout.new_memory(np.random.default_rng(0)), blanked(frames[1])
    rollout.start(frames[0], truth[0], None, memory, 1)
    first = memory.latest
    assert rollout.start(empty, truth[1], None, memory, 1) is None
    assert rollout.run(empty, [truth[1]], [None], [memory], 2) == [None]
    assert rollout.remember(empty, [None], [truth[1]], [None], [memory]) == [None]
    assert memory.latest is first and len(memory.points()) == 1


@pytest.mark.parametrize("temporal", ["dtm_light", "none"])
def test_the_traced_step_is_the_networks_at_any_batch_size_and_follows_its_weights(clip, temporal):
    pipeline = Pipeline.trained("realtime", [f"temporal={temporal}", "history.length=3"])
    traced, eager = rollout_of(pipeline), rollout_of(pipeline)
    eager._step = pipeline.network
    for _ in range(2):
        found, expected = (np.concatenate(list(play(one, clip, [0, 2, 3]).values())) for one in (traced, eager))
        np.testing.assert_allclose(found, expected, atol=1e-4)
        pipeline.network.head.log_scales.data += 0.5
    assert traced._step._graphs and not copy.deepcopy(traced)._step._graphs


class Calls(torch.overrides.TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        self.names.append(function.__name__)
        return function(*arguments, **(options or {}))


@pytest.mark.skipif(torch.__version__ < "2.3", reason="this torch has too few meta kernels")
@pytest.mark.parametrize(("name", "most"), [("realtime", 900), ("six_pack_dtm", 1500), ("captra_dtm", 2500)])
def test_a_step_reads_no_values_and_its_calls_do_not_grow_with_the_batch(clip, name, most):
    """Tensors on the meta device have no values, so whatever would make the host wait for a GPU fails here."""
    pipeline, counts = Pipeline(compose("pipelines", name, ["ops=fused"])), []
    rollout, steps, (frames, truth) = rollout_of(pipeline), [], clip
    rollout._step = lambda *inputs: steps.append(inputs) or pipeline.network(*inputs)
    memory = rollout.new_memory(np.random.default_rng(0))
    rollout.start(frames[0], truth[0], None, memory, 1)
    for batch in (2, 5):
        rollout.run(frames[1], [truth[1]] * batch, [None] * batch, [memory] * batch, 1)
    network = pipeline.network.to("meta")
    for crop, prior, windows, state in steps[1:]:
        windows = {
            name: Window(one.length, [frame.mapped(to_meta) for frame in one.frames], to_meta(one.repeats))
            for name, one in windows.items()
        }
        inputs = crop.converted(to_meta), prior.converted(to_meta), windows, batching._map(to_meta, state)
        with torch.no_grad(), Calls() as calls:
            network(*inputs)
        counts.append(len([one for one in calls.names if one != "__get__"]))
        assert not {"linalg_svd", "linalg_solve", "tensor", "new_tensor"} & set(calls.names)
    assert counts[0] == counts[1] <= most


def to_meta(values):
    return values.to("meta")


def test_the_first_releases_head_and_todays_each_follow_the_weights(tmp_path):
    path, config = tmp_path / "old.safetensors", compose("pipelines", "realtime", ["head.rounds=3"])
    del config["head"]["attention"]
    save_tensors(path, WEIGHTS_FORMAT, Pipeline(config).network.state_dict(), config=config, categories={})
    (tmp_path / "old.yaml").write_text(to_yaml(config))
    old = Pipeline.trained("realtime", [f"weights={path}"]).network.head
    new = Pipeline.trained(tmp_path / "old.yaml").network.head
    assert [(len(head.verdict), len(head.context)) for head in (old, new)] == [(3, 0), (2, 2)]
    with pytest.raises(InputError, match="No shipped weights fit"):
        Pipeline.trained("realtime", ["head.rounds=3"])
