import numpy as np
import pytest
from support import AWKWARD_CAMERA, box_distance

from geodtm import Frame
from geodtm.geometry.cameras import project
from geodtm.geometry.poses import pose_from, transform, turn
from geodtm.stages import Target
from geodtm.stages.crop import BallCrop, BoxCrop, CubeCrop
from geodtm.stages.motion import VelocityMotion
from geodtm.synthetic.meshes import box_projection, painted
from geodtm.synthetic.render import Light, render
from geodtm.synthetic.shapes import cuboid
from geodtm.synthetic.textures import WHITE
from geodtm.view import view_of_ball

SIZE = np.array([0.2, 0.12, 0.08])
POSE = pose_from(turn([0.6, 0.7, 0.1]), [0.04, -0.02, 0.7])


def picture(*bodies, texture=WHITE, timestamp=None, wall_at=3):
    wall = cuboid([9, 9, 0.1]), pose_from(translation=[0, 0, wall_at])
    meshes = [(painted("", surface, texture, box_projection(surface, 0.3)), pose) for surface, pose in (*bodies, wall)]
    drawn = render(meshes, AWKWARD_CAMERA, (240, 320), Light(np.eye(3)[2], np.zeros(3), np.ones(3)), 0)
    return Frame(drawn.colour.clip(0, 1), drawn.depth, AWKWARD_CAMERA, timestamp)


def view(frame, pose=POSE):
    return view_of_ball(frame, pose[:3, 3], 0.17, 64)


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
