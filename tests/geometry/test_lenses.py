"""Against a scene that is ray-traced through each camera, with OpenCV's lens models as the reference."""

import json

import cv2
import layouts
import numpy as np
import pytest
from hypothesis import given, strategies
from scipy.ndimage import maximum_filter, minimum_filter
from support import AWKWARD_CAMERA, random_pose, seeds

import geodtm
from geodtm.geometry.cameras import pinhole
from geodtm.geometry.lenses import Lens, Rig
from geodtm.geometry.poses import inverse, pose_from, turn

SHAPE, DEPTH_SHAPE = (224, 344), (150, 200)
BROWN, FISHEYE = np.array([-0.2, 0.08, 0.004, -0.003, 0.01]), np.array([0.3, 0.05, -0.01, 0.002])
DEPTH_CAMERA, DEPTH_BROWN = pinhole(150, 147, 97, 77), np.array([0.12, -0.05, 0.002, 0.001, 0])
COLOUR_FROM_DEPTH = pose_from(turn([0.04, -0.02, 0.05]), [0.05, -0.004, 0.003])


def rendered(matrix, shape, distortion=None, pose=None):
    """A ball before a slanted wall, both painted with waves: colour, depth, and the ball's mask."""
    pixels = np.dstack(np.mgrid[: shape[0], : shape[1]][::-1]).reshape(-1, 1, 2).astype(float)
    library, pose = cv2.fisheye if distortion is FISHEYE else cv2, np.eye(4) if pose is None else pose
    rays = np.c_[library.undistortPoints(pixels, matrix, distortion)[:, 0], np.ones(len(pixels))] @ pose[:3, :3].T
    normal, to_ball = np.array([0.3, 0.2, 1]), [0.05, 0.02, 0.6] - pose[:3, 3]
    along, squares = rays @ to_ball, np.square(rays).sum(axis=1)
    reach = along**2 - squares * (to_ball @ to_ball - 0.12**2)
    z = np.where(reach > 0, (along - np.sqrt(abs(reach))) / squares, (1.2 - normal @ pose[:3, 3]) / (rays @ normal))
    rgb = np.round(128 + 100 * np.sin(40 * (pose[:3, 3] + rays * z[:, None])))
    return rgb.reshape(*shape, 3).astype(np.uint8), z.reshape(shape).astype(np.float32), (reach > 0).reshape(shape)


def assert_true(rgb, depth, least_seen):
    true_rgb, true_depth, ball = rendered(AWKWARD_CAMERA, SHAPE)
    clear = maximum_filter(ball, 5) == minimum_filter(ball, 5)
    seen = clear & (depth > 0)
    assert np.percentile(np.abs(rgb.astype(int) - true_rgb)[clear], 90) <= 2
    error = (depth - true_depth)[seen]
    assert np.median(np.abs(error)) < 0.001 and abs(error.mean()) < 0.0005 and np.abs(error).max() < 0.015
    assert seen.sum() > least_seen * clear.sum() and (depth[ball & clear] > 0).all()


@pytest.mark.parametrize(("distortion", "model"), [(BROWN, "plumb_bob"), (FISHEYE, "equidistant")])
def test_distorted_colour_with_aligned_depth(distortion, model):
    rig = Rig(Lens.of("", AWKWARD_CAMERA, distortion, model))
    assert_true(*rig.rectified(*rendered(AWKWARD_CAMERA, SHAPE, distortion)[:2]), 0.99)


@pytest.mark.parametrize("shrink", [1, 0.4])
def test_depth_from_another_camera_of_lower_or_higher_resolution(shrink):
    lens = Lens.of("", DEPTH_CAMERA, DEPTH_BROWN).scaled(1 / shrink, 1 / shrink)
    depth = rendered(lens.matrix, np.divide(DEPTH_SHAPE, shrink).astype(int), DEPTH_BROWN, COLOUR_FROM_DEPTH)[1]
    depth[0, :4] = np.nan, np.inf, -1, 1e-30
    rig = Rig(Lens.of("", AWKWARD_CAMERA, BROWN), lens, COLOUR_FROM_DEPTH)
    assert_true(*rig.rectified(rendered(AWKWARD_CAMERA, SHAPE, BROWN)[0], depth), 0.95)


@pytest.mark.parametrize("pose_file", ["colour_from_depth.txt", "depth_from_color.txt"])
def test_a_folder_with_two_calibrations(tmp_path, pose_file):
    rgb, _, ball = rendered(AWKWARD_CAMERA, SHAPE, BROWN)
    depth = rendered(DEPTH_CAMERA, DEPTH_SHAPE, DEPTH_BROWN, COLOUR_FROM_DEPTH)[1]
    for name, image in {"rgb": rgb, "depth": np.round(1000 * depth).astype(np.uint16), "masks": ball}.items():
        layouts.save(tmp_path / name / "0.png", image)
    (tmp_path / "camera.json").write_text(json.dumps({"K": AWKWARD_CAMERA.tolist(), "D": BROWN.tolist()}))
    np.savetxt(tmp_path / pose_file, COLOUR_FROM_DEPTH if pose_file[0] == "c" else inverse(COLOUR_FROM_DEPTH))
    with pytest.raises(geodtm.InputError, match="depth camera's matrix"):
        geodtm.open_stream(tmp_path)
    (tmp_path / "depth_camera.yaml").write_text(
        "fx: 150\nfy: 147\ncx: 97\ncy: 77\nk1: 0.12\nk2: -0.05\np1: 0.002\np2: 0.001"
    )
    (frame,) = geodtm.open_stream(tmp_path)
    assert_true(frame.rgb, frame.depth, 0.95)
    assert np.mean((geodtm.open_dataset(tmp_path)[0].mask(0) > 0) != rendered(AWKWARD_CAMERA, SHAPE)[2]) < 0.002


@given(seeds, strategies.sampled_from(["rational_polynomial", "equidistant"]))
def test_the_models_are_opencvs_and_can_be_inverted(seed, model):
    rng, library = np.random.default_rng(seed), cv2.fisheye if model == "equidistant" else cv2
    distortion = rng.uniform(-1, 1, 8) * [0.2, 0.05, 0.003, 0.003, 0.01, 0.1, 0.02, 0.01]
    distortion, points = distortion[: 4 if model == "equidistant" else 8], rng.uniform(-0.5, 0.5, (20, 2))
    rays = np.c_[points, np.ones(20)][None]
    expected = library.projectPoints(rays, np.zeros(3), np.zeros(3), np.eye(3), distortion)[0].reshape(-1, 2) @ [1, 1j]
    lens = Lens.of("", AWKWARD_CAMERA, distortion, model)
    np.testing.assert_allclose(lens.distorted(points @ [1, 1j]), expected, atol=1e-9)
    np.testing.assert_allclose(lens.undistorted(expected), points @ [1, 1j], atol=1e-5)


@given(seeds)
def test_any_placing_of_the_cameras_gives_finite_depth_in_front(seed):
    rng, lens = np.random.default_rng(seed), Lens.of("", pinhole(20, 20, 10, 8))
    depth = Rig(lens, lens, random_pose(rng, 1, 0.3)).rectified(np.zeros((16, 20, 3), "u1"), rng.random((16, 20)))[1]
    assert ((depth >= 0) & (depth < 4)).all()


def test_an_unknown_model_is_refused_only_if_it_distorts():
    assert not any(Lens.of("", AWKWARD_CAMERA, [0] * 5, "ftheta").distortion)
    with pytest.raises(geodtm.InputError, match="ftheta"):
        Lens.of("", AWKWARD_CAMERA, [0.9], "ftheta")
