import numpy as np
import pytest
from hypothesis import given
from scipy.spatial.transform import Rotation
from support import random_pose, seeds

from geodtm.geometry.poses import inverse, pose_from
from geodtm.geometry.twists import adjoint, moved_by, twist_between


@pytest.mark.parametrize("angle", [0, 1e-9, 0.3, 2, np.pi - 1e-4, np.pi])
@given(seeds)
def test_twists_agree_with_scipy_at_every_angle(angle, seed):
    rng = np.random.default_rng(seed)
    pose, shift, axis = random_pose(rng), rng.normal(size=3), rng.normal(size=3)
    vector = angle * axis / np.linalg.norm(axis)
    end = pose @ pose_from(Rotation.from_rotvec(vector).as_matrix(), shift)
    np.testing.assert_allclose(moved_by(pose, np.r_[shift, vector]), end, atol=1e-12)
    np.testing.assert_allclose(moved_by(pose, twist_between(pose, end)), end, atol=1e-6)


@given(seeds)
def test_the_adjoint_moves_a_twist_to_another_frame_of_the_same_body(seed):
    rng = np.random.default_rng(seed)
    pose_b, b_from_a, twist = random_pose(rng), random_pose(rng), rng.normal(0, 1e-6, 6)
    np.testing.assert_allclose(inverse(b_from_a), np.linalg.inv(b_from_a), atol=1e-12)
    moved = moved_by(pose_b @ b_from_a, twist) @ inverse(b_from_a)
    np.testing.assert_allclose(twist_between(pose_b, moved), adjoint(b_from_a) @ twist, atol=1e-9)
