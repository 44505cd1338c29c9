import numpy as np
import pytest
from pictures import POSE, SIZE, SKIN, pattern, picture
from scipy.linalg import block_diag
from support import AWKWARD_CAMERA, box_distance, errors, random_pose

from geodtm import Frame
from geodtm.geometry.cameras import project
from geodtm.geometry.poses import inverse, look_at, pose_from, transform, turn
from geodtm.geometry.twists import diagonal_covariance
from geodtm.registration import Registration
from geodtm.stages import Target
from geodtm.stages.crop import BallCrop, BoxCrop, CubeCrop
from geodtm.stages.motion import VelocityMotion
from geodtm.stages.odometry import Odometry
from geodtm.stages.realtime.confidence import filtered
from geodtm.stages.realtime.rest import Rest
from geodtm.synthetic.shapes import cuboid
from geodtm.view import view_of_ball


@pytest.mark.parametrize("cells", [16, 64, 300])
def test_a_view_of_a_slanted_plane_is_exact_at_any_scale(cells):
    seen = view_of_ball(picture((cuboid([2, 2, 1e-6]), POSE)), POSE[:3, 3], 0.12, cells)
    assert np.abs((seen.points - POSE[:3, 3]) @ POSE[:3, 2]).max() < 2e-4
    assert (seen.normals @ -POSE[:3, 2]).min() > 0.999
    np.testing.assert_allclose(project(seen.points[3, 9], seen.intrinsics), [9, 3], atol=0.6 * max(1, cells / 100))


@pytest.mark.parametrize("cropper", [BoxCrop(200, 48, 0.1), CubeCrop(200, 48), BallCrop(200, 48), BallCrop(3000, 16)])
def test_crops_hold_points_of_the_object_and_know_their_cells(cropper):
    frame, rng = picture((cuboid(SIZE), POSE)), np.random.default_rng(0)
    crop = cropper(frame, Target(POSE, SIZE), rng)
    assert crop.points.shape == (1, cropper.points, 3)
    assert np.abs(box_distance(crop.points[0].numpy(), POSE, SIZE)).max() < 0.005
    np.testing.assert_array_equal(crop.depth[0][tuple(crop.cells[0].T)], crop.points[0, :, 2])
    assert cropper(frame, Target(pose_from(translation=[0, 0, 1.8]), SIZE), rng) is None


def test_velocity_is_carried_over_dropped_frames():
    def pose(time):
        return pose_from(turn([0, 0.02 * time, 0]) @ POSE[:3, :3], transform(POSE, np.array([0.01 * time, 0, 0])))

    motion = VelocityMotion(persistence=1)
    state = motion.start(picture(timestamp=0), Target(pose(0), SIZE))
    motion.predict(picture(timestamp=1), state)
    motion.update(Target(pose(1), SIZE), state)
    np.testing.assert_allclose(motion.predict(picture(timestamp=4), state).pose, pose(4), atol=1e-5)


def test_odometry_follows_a_camera_round_a_heap_of_boxes():
    rng = np.random.default_rng(0)
    heap = [(cuboid(rng.uniform(0.15, 0.35, 3)), random_pose(rng, offset=0.3), pattern(at)) for at in range(12)]
    heap.append((cuboid([2.5, 2.5, 0.1]), pose_from(translation=[0, 0, -0.4]), pattern()))
    cameras = [inverse(look_at(np.array([np.cos(a), np.sin(a), 1.2]), np.zeros(3))) for a in np.arange(15) * 0.04]
    frames = [
        picture(*((shape, camera @ pose, paint) for shape, pose, paint in heap), wall_at=-1) for camera in cameras
    ]
    odometry = Odometry()
    state = odometry.start(frames[0])
    found = [odometry.follow(frame, [], state) for frame in frames[1:]][-1]
    assert np.less(errors(found @ cameras[0], cameras[-1]), [1, 1]).all()
    assert odometry.follow(Frame(frames[0].rgb, 0 * frames[0].depth, AWKWARD_CAMERA), [], state) is None


@pytest.mark.parametrize(("speed", "arms"), [(0.01, 0), (0, 1)])
def test_odometry_sees_a_slide_along_a_flat_wall_and_an_arm_does_not_move_a_fixed_camera(speed, arms):
    frames = [
        picture(
            (cuboid([3, 3, 0.01]), pose_from(translation=[-speed * at, 0, 1]), pattern()),
            *[(cuboid([0.06, 0.5, 0.06]), pose_from(turn([0, 0.7, 0]), [0.01 * at, 0, 0.7]), SKIN)] * arms,
        )
        for at in range(8)
    ]
    odometry = Odometry()
    state = odometry.start(frames[0])
    found = [odometry.follow(frame, [], state) for frame in frames[1:]][-1]
    assert np.less(errors(found, pose_from(translation=[-7 * speed, 0, 0])), [0.5, 0.7]).all()


def test_rest_takes_out_jitter_and_gives_way_to_motion():
    covariance, rng = diagonal_covariance(0.001, 0.02), np.random.default_rng(0)
    rest, misses = Rest(POSE, np.eye(4)), []
    for x in [0] * 20 + [0.015, 0.03, 0.045] + [0.045] * 5:
        true = pose_from(translation=[x, 0, 0]) @ POSE
        found = Registration(
            true @ random_pose(rng, 0.015, 0.0005),
            {},
            block_diag(np.linalg.inv(covariance), np.eye(2))[None],
            np.eye(6),
        )
        misses.append((*errors(rest.steadied(found, 1, np.eye(4)), true), rest.believed))
    degrees, centimetres, believed = np.array(misses).T
    assert degrees[:20].max() < 0.3 and centimetres.max() < 0.2
    assert believed[:20].all() and not believed[20:23].any() and believed[-1]


def test_covariance_grows_only_along_what_is_not_measured():
    covariance, information = np.zeros((6, 6)), np.diag([1e6] * 5 + [0])
    for _ in range(50):
        covariance = filtered(covariance, 0.01 * np.eye(6), information)
    np.testing.assert_allclose(covariance.diagonal(), [1e-6] * 5 + [0.5], rtol=1e-3)


def test_odometry_finds_the_camera_again_after_a_jump():
    rng = np.random.default_rng(1)
    heap = [(cuboid(rng.uniform(0.1, 0.3, 3)), random_pose(rng, offset=0.2), pattern(at)) for at in range(10)]
    heap.append((cuboid([3, 3, 0.1]), pose_from(translation=[0, 0, -0.3]), pattern()))
    first, jump = (
        inverse(look_at(np.array([0.8, 0, 1.1]), np.zeros(3))),
        pose_from(turn([0.1, -0.15, 2.2]), [0.04, 0, 0.03]),
    )
    before, after = (
        picture(*((shape, camera @ pose, paint) for shape, pose, paint in heap), wall_at=-1)
        for camera in (first, jump @ first)
    )
    odometry = Odometry()
    assert np.less(errors(odometry.follow(after, [], odometry.start(before)), jump), [1, 1.5]).all()
