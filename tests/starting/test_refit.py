import numpy as np
import pytest
from hypothesis import given
from scipy.spatial.transform import Rotation
from support import random_pose, seeds

from geodtm.geometry.boxes import Box, corners
from geodtm.geometry.overlap import box_ious
from geodtm.geometry.poses import axis_from_y, pose_from, rotation_error, transform, turn, unit
from geodtm.mapping.box import refitted
from geodtm.mapping.surfels import CONFIRMED
from geodtm.registration import SURFEL
from geodtm.stages import Refined, Target
from geodtm.tracking.start import ObjectFrame

CUBE = np.full(3, 0.1)
ALL_ROUND = np.vstack([np.eye(3), -np.eye(3)])


def surfels_on(size, pose, rng, bearings=ALL_ROUND, noise=0.001):
    """On the faces of a cuboid that some line of sight meets."""
    normals = ALL_ROUND[rng.integers(6, size=3000)]
    points = np.where(normals != 0, normals / 2, rng.uniform(-0.5, 0.5, normals.shape)) * size
    surfels = np.zeros(len(points), SURFEL)
    surfels["point"] = transform(pose, points + normals * rng.normal(0, noise, (len(points), 1)))
    surfels["normal"] = unit(normals @ pose[:3, :3].T + rng.normal(0, 0.1, normals.shape))
    surfels["weight"] = CONFIRMED
    return surfels[(normals @ pose[:3, :3].T @ bearings.T).min(axis=1) < -0.2]


def iou(box, pose, size):
    return box_ious(box.pose[None], box.size, pose, size)[0]


@given(seeds)
def test_any_first_guess_ends_as_the_cuboids_box_with_the_nearest_axes(seed):
    rng = np.random.default_rng(seed)
    size, pose = rng.choice([0.05, 0.1], 3), random_pose(rng, offset=0.02)
    box = Box(np.eye(4), rng.uniform(0.03, 0.2, 3), fitted=True)
    found = refitted(box, surfels_on(size, pose, rng), ALL_ROUND)
    assert iou(found, pose, size) > 0.6
    assert np.abs(found.pose[:3, :3].T @ pose[:3, :3]).max(axis=0).min() > np.cos(np.radians(8))
    assert np.degrees(rotation_error(found.pose, box.pose)) < 63  # no two boxes' nearest axes lie further apart


def test_three_faces_are_enough_for_a_cubes_box():
    rng, sight = np.random.default_rng(0), np.array([[0.0, 0, 1]])
    pose = pose_from(Rotation.align_vectors(sight, [[1, 1, 1]])[0].as_matrix())
    found = refitted(Box(np.eye(4), CUBE * 1.5, fitted=True), surfels_on(CUBE, pose, rng, sight), sight)
    assert iou(found, pose, CUBE) > 0.7


def test_a_hidden_face_keeps_its_guess_until_it_is_seen():
    rng, size, front = np.random.default_rng(0), np.array([0.1, 0.1, 0.02]), np.array([[0.0, 0, 1]])
    guess = Box(pose_from(translation=[0, 0, 0.04]), CUBE + 0.007, fitted=True)
    assert refitted(guess, surfels_on(size, np.eye(4), rng, front), front) is guess
    turned = np.vstack([front, unit(np.array([1.0, 0, 0.3]))])
    found = refitted(guess, surfels_on(size, np.eye(4), rng, turned), turned)
    assert found.size == pytest.approx(size + 0.007, abs=0.004)
    assert np.abs(found.pose - np.eye(4)).max() < 0.003


@pytest.mark.parametrize("bearings", [ALL_ROUND, unit(np.array([[0.2, 0.5, 1]]))])
def test_noise_and_stray_surfels_do_not_move_a_box(bearings):
    rng, boxes = np.random.default_rng(1), [Box(np.eye(4), CUBE * 1.3, fitted=True)]
    for _ in range(30):
        surfels = surfels_on(CUBE, np.eye(4), rng, bearings, noise=0.002)
        surfels["point"][:100] *= 1.5
        surfels["weight"][1:100] = 1
        boxes.append(refitted(boxes[-1], surfels, bearings))
    assert boxes[-1] is boxes[1]
    assert np.array_equal(boxes[-1].pose[:3, :3], np.eye(3))


def test_the_users_box_and_axes_stay():
    surfels = surfels_on(CUBE, pose_from(turn([0.3, 0.4, 0])), np.random.default_rng(0))
    box = Box(np.eye(4), CUBE / 2)
    assert refitted(box, surfels, ALL_ROUND) is box
    found = refitted(box._replace(fitted=True, fixed_axes=True), surfels, ALL_ROUND)
    assert np.array_equal(found.pose[:3, :3], np.eye(3))
    assert (found.size > CUBE).all()


@pytest.mark.parametrize("symmetry_axis", [None, 0, 1, 2])
@pytest.mark.parametrize("placed", [False, True])
@pytest.mark.parametrize("size", [[0.1, 0.2, 0.3], [0.4, 0.25, 0.15]])
def test_a_new_box_is_reported_in_a_frame_that_stays(symmetry_axis, placed, size):
    rng = np.random.default_rng(0)
    frame = ObjectFrame(random_pose(rng) if placed else None, axis_from_y(symmetry_axis))
    target, box = Target(random_pose(rng), np.array([0.1, 0.2, 0.3])), Box(random_pose(rng, 0.2, 0.02), np.array(size))
    before, after = (frame.estimate(target, one, Refined(target.pose, 1.0)) for one in (None, box))
    assert np.array_equal(after.pose, before.pose)
    found = transform(after.camera_from_box, corners(after.size))
    expected = transform(target.pose @ box.pose, corners(box.size))
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0), atol=1e-9)
