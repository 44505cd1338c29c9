import numpy as np
import pytest
from pictures import POSE, RED, SIZE, SKIN, pattern, picture, spun
from support import box_distance, errors

from geodtm import Frame, ObjectModel
from geodtm.geometry.boxes import Box
from geodtm.geometry.poses import pose_from, turn
from geodtm.geometry.twists import diagonal_covariance
from geodtm.mapping.pose_graph import PoseGraph
from geodtm.synthetic.shapes import cuboid

GAINS, UNSURE = np.full(3, 1 / 255), diagonal_covariance(0.01, 0.1)


@pytest.fixture
def model(realtime):
    refinement = realtime.pipeline.refinement
    return ObjectModel(Box(np.eye(4), SIZE), refinement.mapping, refinement.registration)


def learn(model, frame, pose):
    model.learn(model.window(frame, GAINS, None, pose), pose, None, UNSURE if model.keyframes else None)


def off_surface(model):
    return np.abs(box_distance(model.surfels["point"], np.eye(4), SIZE))


def test_a_full_turn_gives_all_four_sides(model):
    for degrees in range(0, 360, 12):
        learn(model, picture((cuboid(SIZE), spun(POSE, degrees), pattern())), spun(POSE, degrees))
    normals = model.surfels["normal"]
    assert np.percentile(off_surface(model), 95) < 0.003
    assert min((sign * normals[:, axis] > 0.9).sum() for axis in (0, 2) for sign in (1, -1)) > 100


def test_a_keyframe_with_a_wrong_pose_is_drawn_back_with_its_surface(model):
    error = pose_from(turn([0.04, 0.05, -0.03]), [0.003, 0, -0.004])
    for degrees, wrong in [(0, False), (25, False), (-28, True)]:
        pose = spun(POSE, degrees)
        learn(model, picture((cuboid(SIZE), pose, pattern())), pose @ error if wrong else pose)
    assert len(model.keyframes) == 3 and np.less(errors(model.keyframes[2].pose, pose), [0.5, 0.3]).all()
    assert np.percentile(off_surface(model), 95) < 0.003


def test_later_views_outweigh_a_bent_first_one(model):
    frame = picture((cuboid(SIZE), POSE, RED))
    learn(model, Frame(frame.rgb, frame.depth + 0.005 * np.sin(np.arange(320) / 12), frame.intrinsics), POSE)
    before = off_surface(model).mean()
    for _ in range(30):
        learn(model, frame, POSE)
    assert off_surface(model).mean() < before / 3


def test_a_finger_of_the_objects_colour_does_not_join_where_space_was_empty(model):
    body, tip = (cuboid(SIZE * (1, 1, 0.1)), POSE, RED), POSE @ pose_from(translation=[0, 0, -0.037])
    learn(model, picture(body), POSE)
    for _ in range(10):
        learn(model, picture(body, (cuboid([0.05, 0.03, 0.006]), tip, RED)), POSE)
    assert (model.surfels["point"][:, 2] < -0.03).sum() == 0


def test_confirmed_surface_outlasts_an_occluder_and_a_few_wrong_poses(model):
    frame = picture((cuboid(SIZE), POSE, RED))
    for _ in range(12):
        learn(model, frame, POSE)
    known = len(model.surfels)
    for _ in range(20):
        learn(
            model,
            picture((cuboid(SIZE), POSE, RED), (cuboid([0.1, 1, 0.01]), pose_from(None, [0.07, 0, 0.5]), SKIN)),
            POSE,
        )
    for _ in range(4):
        learn(model, frame, POSE @ pose_from(translation=[0.05, 0, 0]))
    assert (model.surfels["weight"] > 3).sum() > 0.9 * known


def test_the_pose_graph_shares_a_loops_error_by_information():
    graph, twist = PoseGraph(), np.r_[0.01, 0, 0, 0, 0, 0.03]
    for _ in range(3):
        graph.add_node()
    for old, new, gap, weight in [(0, 1, 0, 1), (1, 2, 0, 1), (0, 2, 1, 0.5)]:
        graph.add_edge(old, new, gap * twist, weight * np.eye(6))
    corrections, covariance = graph.optimise()
    np.testing.assert_allclose(corrections, np.outer([0, -0.25, -0.5], twist), atol=1e-12)
    np.testing.assert_allclose(covariance, np.eye(6), atol=1e-12)
    np.testing.assert_allclose(graph.optimise()[0], 0, atol=1e-12)
