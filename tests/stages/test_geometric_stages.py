import numpy as np
import pytest
from support import AWKWARD_CAMERA, box_distance, errors, random_pose

from geodtm import Frame
from geodtm.geometry.cameras import project
from geodtm.geometry.poses import look_at, pose_from, transform, turn
from geodtm.stages import Target
from geodtm.stages.alignment import Level, align, information, measure_fit
from geodtm.stages.confidence import looseness
from geodtm.stages.crop import BallCrop, BoxCrop, CubeCrop
from geodtm.stages.motion import VelocityMotion
from geodtm.stages.odometry import Odometry
from geodtm.stages.pose_graph import PoseGraph
from geodtm.stages.recovery import continued_share
from geodtm.stages.resting import RestingTest
from geodtm.stages.surface import Surface
from geodtm.synthetic.meshes import box_projection, painted
from geodtm.synthetic.render import Light, render
from geodtm.synthetic.shapes import cuboid, lathed
from geodtm.synthetic.textures import WHITE, smooth_noise
from geodtm.view import view_of_ball

SIZE = np.array([0.2, 0.12, 0.08])
POSE = pose_from(turn([0.6, 0.7, 0.1]), [0.04, -0.02, 0.7])
LEVELS = (Level(8, 300, 0.15, 3), Level(10, 1000, 0.03, 1, 0.03))


def picture(*bodies, texture=WHITE, timestamp=None, wall_at=3):
    wall = cuboid([9, 9, 0.1]), pose_from(translation=[0, 0, wall_at])
    meshes = [(painted("", surface, texture, box_projection(surface, 0.3)), pose) for surface, pose in (*bodies, wall)]
    drawn = render(meshes, AWKWARD_CAMERA, (240, 320), Light(np.eye(3)[2], np.zeros(3), np.ones(3)), 0)
    return Frame(drawn.colour.clip(0, 1), drawn.depth, AWKWARD_CAMERA, timestamp)


def view(frame, pose=POSE):
    return view_of_ball(frame, pose[:3, 3], 0.17, 64)


def remembered(frame, pose=POSE, size=SIZE):
    surface = Surface(size, 0.03)
    points, surfels = surface.candidates(view(frame), pose)
    surface.absorb(surfels, np.ones(len(points), np.float32), view(frame), pose)
    return surface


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


def test_alignment_recovers_a_motion():
    surfels, rng = remembered(picture((cuboid(SIZE), POSE))).surfels, np.random.default_rng(0)
    for _ in range(5):
        moved = POSE @ random_pose(rng, 0.08, 0.008)
        seen = view(picture((cuboid(SIZE), moved)))
        found = align(surfels, seen, POSE, 0.25, LEVELS, (1e-5, 1e-5))
        assert np.less(errors(found, moved), [0.7, 0.1]).all()
        assert measure_fit(surfels, seen, found, 0.004).matched > 0.9


@pytest.mark.parametrize("patterned", [True, False])
def test_colour_shows_the_spin_of_a_cylinder_and_nothing_else_moves_it(patterned):
    can, pose = lathed([0, 0.05, 0.05, 0], [-0.08, -0.08, 0.08, 0.08]), pose_from(turn([0.4, 0, 0]), POSE[:3, 3])
    texture = (
        0.5 + 0.2 * smooth_noise(np.random.default_rng(0), (20, 20))[..., None].repeat(3, 2) if patterned else WHITE
    )
    spun, size = pose @ pose_from(turn([0, np.radians(4), 0])), np.array([0.1, 0.16, 0.1])
    surfels = remembered(picture((can, pose), texture=texture), pose, size).surfels
    found = align(
        surfels, view(picture((can, spun if patterned else pose), texture=texture)), pose, 0.2, LEVELS, (1e-3, 1e-4)
    )
    assert errors(found, spun if patterned else pose)[0] < 1.5


def test_the_fit_tells_hidden_from_gone_and_the_surface_forgets_only_the_gone():
    surface = remembered(picture((cuboid(SIZE), POSE)))
    count, nothing = len(surface.surfels), (np.empty((0, 9), np.float32), np.empty(0, np.float32))
    hidden, gone = view(picture((cuboid([1, 1, 0.01]), pose_from(translation=[0, 0, 0.4])))), view(picture())
    assert measure_fit(surface.surfels, hidden, POSE, 0.004).hidden > 0.99
    assert measure_fit(surface.surfels, gone, POSE, 0.004).contradicted > 0.99
    for seen, left in [(hidden, count), (gone, 0)]:
        for _ in range(8):
            surface.absorb(*nothing, seen, POSE)
        assert len(surface.surfels) == pytest.approx(left, abs=0.05 * count)


def test_odometry_follows_a_camera_round_a_heap_of_boxes():
    rng = np.random.default_rng(0)
    heap = [(cuboid(rng.uniform(0.15, 0.35, 3)), random_pose(rng, offset=0.3)) for _ in range(12)]
    heap.append((cuboid([2.5, 2.5, 0.1]), pose_from(translation=[0, 0, -0.4])))
    cameras = [np.linalg.inv(look_at(np.array([np.cos(a), np.sin(a), 1.2]), np.zeros(3))) for a in np.arange(15) * 0.04]
    frames = [picture(*((surface, camera @ pose) for surface, pose in heap), wall_at=-1) for camera in cameras]
    elsewhere = Target(pose_from(translation=[0, 0, 9]), SIZE)
    odometry = Odometry(frames[0], elsewhere)
    found = [odometry.follow(frame, elsewhere) for frame in frames[1:]][-1]
    degrees, centimetres = errors(found @ cameras[0], cameras[-1])
    assert degrees < 1 and centimetres < 1
    assert odometry.follow(Frame(frames[0].rgb, 0 * frames[0].depth, AWKWARD_CAMERA), elsewhere) is None


def test_velocity_is_carried_over_dropped_frames():
    def pose(time):
        return pose_from(turn([0, 0.02 * time, 0]) @ POSE[:3, :3], transform(POSE, np.array([0.01 * time, 0, 0])))

    motion = VelocityMotion(persistence=1)
    state = motion.start(picture(timestamp=0), Target(pose(0), SIZE))
    motion.predict(picture(timestamp=1), state)
    motion.update(Target(pose(1), SIZE), state)
    np.testing.assert_allclose(motion.predict(picture(timestamp=4), state).pose, pose(4), atol=1e-5)


def test_rest_is_given_up_for_steady_creep_but_not_for_jitter_and_regained_slowly():
    test, camera, verdicts = RestingTest(POSE, 0.2), np.eye(4), []
    for x in [0.003, 0] * 3 + [0.015, 0.03, 0.045, 0.06] + [0.06] * 12:
        pose = pose_from(translation=[x, 0, 0]) @ POSE
        verdicts.append(test.judge(camera, pose, pose, merit_lost=0))
    assert all(verdicts[:6]) and not any(verdicts[6:15]) and verdicts[-1]
    assert not test.judge(camera, pose, pose, merit_lost=0.2)


def test_a_face_is_told_from_a_wall_that_it_also_fits():
    facing = pose_from(turn([0.2, 0, 0]), POSE[:3, 3])
    surface = remembered(picture((cuboid(SIZE), facing)), facing)
    for size, continued in [(SIZE, 0), ([2, 2, SIZE[2]], 1)]:
        seen = view(picture((cuboid(size), facing)))
        assert measure_fit(surface.surfels, seen, facing, 0.004).matched > 0.9
        assert continued_share(surface, seen, facing) == pytest.approx(continued, abs=0.1)


def test_the_pose_graph_takes_the_error_out_of_a_keyframe():
    graph, poses = PoseGraph(0.25), [POSE @ pose_from(turn([0, angle, 0])) for angle in (0, 0.45, -0.5)]
    errors_in = [np.eye(4), np.eye(4), pose_from(turn([0.05, 0.06, -0.04]), [0.004, 0, -0.005])]
    for pose, error in zip(poses, errors_in):
        seen = view(picture((cuboid(SIZE), pose)))
        assert graph.wants(pose @ error)
        corrections = graph.add(Surface(SIZE, 0.2).candidates(seen, pose @ error)[1], seen, pose @ error, 0.3)
    assert np.less(errors(corrections, np.array(errors_in)), [[1], [0.2]]).all()
    assert not graph.wants(POSE) and graph.nearest(poses[2]) == 2


def test_the_turn_of_a_plain_cylinder_is_loose_and_a_boxs_is_not():
    can, found = lathed([0, 0.04, 0.04, 0], [-0.06, -0.06, 0.06, 0.06]), []
    for shape in (can, cuboid(SIZE)):
        frame = picture((shape, POSE))
        found.append(information(remembered(frame).surfels, view(frame), POSE, 0.25, LEVELS[-1]))
    assert looseness(found[0]) > 1 > max(looseness(found[0], symmetric=True), looseness(found[1]))
