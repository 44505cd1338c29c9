import numpy as np
import pytest
import torch
from hypothesis import given
from scipy.spatial.transform import Rotation
from support import AWKWARD_CAMERA, random_pose, seeds, tensor

from geodtm import InputError
from geodtm.geometry import cameras, se3
from geodtm.geometry.poses import as_rigid, axis_from_y, look_at, pose_from, rotation_error, transform, turn


@given(seeds)
def test_turns_and_angles_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    vector = rng.normal(size=3) * rng.choice([0, 1e-8, 0.1, 1.5])
    np.testing.assert_allclose(turn(vector), Rotation.from_rotvec(vector).as_matrix(), atol=1e-12)
    pose = random_pose(rng)
    angle = rotation_error(pose @ pose_from(turn(vector)), pose)
    assert angle == pytest.approx(Rotation.from_rotvec(vector).magnitude(), abs=1e-12)


def test_a_symmetric_object_is_judged_by_its_axis():
    assert rotation_error(pose_from(turn([0, 1, 0])), np.eye(4), 1) == pytest.approx(0)
    assert rotation_error(pose_from(turn([np.pi, 0, 0])), np.eye(4), 1) == pytest.approx(np.pi)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_y_is_turned_onto_the_axis_of_symmetry(axis):
    assert axis_from_y(axis)[:3, 1].tolist() == np.eye(3)[axis].tolist()
    assert np.linalg.det(axis_from_y(axis)) == 1


def test_a_camera_that_looks_along_x_has_the_sky_at_the_top():
    camera_from_world = np.linalg.inv(look_at(np.zeros(3), np.array([2.0, 0, 0])))
    np.testing.assert_allclose(transform(camera_from_world, np.array([[2, 0, 1], [2, -1, 0]])), [[0, -1, 2], [1, 0, 2]])


def test_a_rounded_pose_is_made_exactly_rigid():
    pose = random_pose(np.random.default_rng(0))
    found = as_rigid("pose", pose.round(2)[:3])
    np.testing.assert_allclose(found[:3, :3] @ found[:3, :3].T, np.eye(3), atol=1e-12)
    np.testing.assert_allclose(found, pose, atol=0.01)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        (np.diag([1.1, 1.1, 1.1, 1]), "not rigid"),
        (np.diag([1, 1, -1, 1]), "not rigid"),
        (pose_from(translation=[0, 0, 1]).T, "transposed"),
        (np.full((4, 4), np.nan), "NaN"),
        (np.eye(3), "shape"),
    ],
)
def test_bad_poses_are_refused(matrix, cause):
    with pytest.raises(InputError, match=cause):
        as_rigid("pose", matrix)


def test_back_projection_by_hand_and_there_and_back():
    pixels, depth = np.array([[171.5, 112.25], [481.5, 53.25]]), np.array([1.0, 2.0])
    points = cameras.back_project(pixels, depth, AWKWARD_CAMERA)
    np.testing.assert_allclose(points, [[0, 0, 1], [2, -0.4, 2]], atol=1e-9)
    np.testing.assert_allclose(cameras.project(points, AWKWARD_CAMERA), pixels)
    window = cameras.window_intrinsics(AWKWARD_CAMERA, (1.5, 3.25), 10)
    np.testing.assert_allclose(cameras.project(points[1], window), [48, 5])


@given(seeds)
def test_to_object_undoes_the_pose(seed):
    rng = np.random.default_rng(seed)
    pose, points = random_pose(rng), rng.normal(size=(5, 3))
    found = se3.to_object(tensor([transform(pose, points)]), tensor([pose]), tensor([0.5]))
    np.testing.assert_allclose(found[0], 2 * points, atol=1e-4)


def test_small_motions_are_rigid_with_a_finite_gradient_at_zero():
    twist = torch.tensor([[0.1, 0.2, 0.3, 0.02, -0.01, 0.03]], dtype=torch.float64)
    np.testing.assert_allclose(se3.small_motion(twist)[0], pose_from(turn(twist[0, 3:]), twist[0, :3]), atol=1e-5)
    rotation = se3.small_motion(100 * twist)[0, :3, :3]
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-12)
    assert torch.autograd.gradcheck(se3.small_motion, torch.zeros_like(twist, requires_grad=True))
