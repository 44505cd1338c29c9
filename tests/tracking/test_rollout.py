from dataclasses import replace

import numpy as np
import pytest
import torch
from support import blanked, random_pose

from geodtm.config import compose
from geodtm.geometry.poses import pose_from, transform, turn
from geodtm.stages import Head, Proposal, Target
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.rollout import Anchor, Rollout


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
    pipeline.network.register_forward_hook(lambda _, inputs, outputs: calls.append(len(inputs[1].pose)))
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
