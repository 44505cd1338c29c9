import numpy as np
from hypothesis import given
from pictures import POSE, SIZE, SKIN, pattern, picture, spun
from support import errors, random_pose, seeds

from geodtm import Tracker
from geodtm.geometry.poses import inverse, pose_from, transform
from geodtm.stages import Observation, Target
from geodtm.stages.realtime.labelling import CarriedLabels
from geodtm.stages.realtime.settings import LabelSettings
from geodtm.synthetic.shapes import cuboid


def network_frames(tracker, poses, others=lambda at: ()):
    frames = [picture((cuboid(SIZE), pose, pattern()), *others(at)) for at, pose in enumerate(poses)]
    tracker.start(frames[0], pose=poses[0], size=SIZE)
    used = []
    for at in range(1, len(frames)):
        assert np.less(errors(tracker.step(frames[at]).pose, poses[at]), [2, 0.5]).all()
        used += [at] * tracker.track.uses_network
    return used


@given(seeds)
def test_labels_keep_their_place_on_the_object(seed):
    rng, labels = np.random.default_rng(seed), CarriedLabels(LabelSettings(frames=3, view_deg=10))
    before, after, points, chances = random_pose(rng), random_pose(rng), rng.normal(size=(9, 3)), rng.random(9)
    labels.take(Observation(Target(before, SIZE), 1.0, points, chances), before)
    np.testing.assert_allclose(labels.at(after).points, transform(after @ inverse(before), points), atol=1e-9)
    np.testing.assert_array_equal(labels.at(after).probability, chances)


def test_labels_fall_due_with_age_and_with_a_new_view():
    labels, ahead = CarriedLabels(LabelSettings(frames=3, view_deg=10)), pose_from(translation=[0, 0, 1])
    assert labels.are_due(ahead)
    labels.take(Observation(Target(ahead, SIZE), 1.0), ahead)
    assert [labels.are_due(spun(ahead, degrees)) for degrees in (0, 9, 11)] == [False, False, True]
    labels.carry()
    assert not labels.are_due(ahead)
    labels.carry()
    assert labels.are_due(ahead)


def test_the_network_rests_until_the_object_turns_or_is_covered(realtime):
    def hand(at):
        return [(cuboid([0.1, 1, 0.01]), pose_from(translation=[0.09, 0, 0.5]), SKIN)] * (at >= 5)

    assert network_frames(realtime, [POSE] * 7) == [1]
    assert network_frames(realtime, [POSE] * 6, hand) == [1, 5]
    turning = network_frames(realtime, [spun(POSE, 4 * at) for at in range(12)])
    assert 2 < len(turning) < 6 and np.diff(turning).min() > 1
    assert all(keyframe.encoded for keyframe in realtime.model().keyframes) and len(realtime.model().keyframes) > 1


def test_the_network_can_be_run_on_every_frame():
    assert network_frames(Tracker.from_config("realtime", ["refinement.labels.frames=1"]), [POSE] * 4) == [1, 2, 3]
