"""Actions, holders and sensors of the manipulation recipe, against known geometry."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation
from support import box_distance, points_of

import geodtm
from geodtm.config import compose
from geodtm.geometry.cameras import pinhole
from geodtm.geometry.poses import look_at, pose_from, transform
from geodtm.synthetic.actions import MOVES, Grip, Planner
from geodtm.synthetic.camera import Camera
from geodtm.synthetic.dataset import generate, split_recipe
from geodtm.synthetic.depth_sensors import DEPTH_SENSORS, DepthFlaws, DepthSensor
from geodtm.synthetic.filters import smoothed
from geodtm.synthetic.holders import HOLDERS, holding
from geodtm.synthetic.meshes import box_projection, painted, surface_points
from geodtm.synthetic.render import Light, Rendering
from geodtm.synthetic.scenes import Body, Scene
from geodtm.synthetic.shadows import cast_shadows, enclosure
from geodtm.synthetic.shapes import cuboid, random_object
from geodtm.synthetic.textures import WHITE

SHAPE, LENS = (96, 128), pinhole(500, 500, 63.5, 47.5)


def block(name, *size, tint=1):
    return painted(name, cuboid(size), WHITE, box_projection(cuboid(size), 1), tint)


@pytest.mark.parametrize("move", MOVES)
def test_the_object_moves_only_when_gripped_and_otherwise_stands_on_something(move):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        mesh = random_object(rng, 0.15, 0)
        action = Planner(rng, mesh, 0.5, 0.15, np.radians(5), 0.01).plan(150, {move: 1})
        path, held = action.world_from_object, np.zeros(len(action.world_from_object), bool)
        for grip in action.grips:
            held[grip.first : grip.last] = True
        lowest = Body(mesh, path).bounds()[:, 0, 2]
        floors = np.array([0, *(top[2] for top in action.stands)])
        assert lowest.min() > -1e-9 and np.abs(lowest[~held, None] - floors).min(axis=1).max() < 1e-9
        assert np.abs(np.diff(path, axis=0)[~held[1:]]).max() < 1e-12
        assert (lowest.max() > 0.02) == (move in ("carry", "stack", "hand_over"))
        rotations = Rotation.from_matrix(path[:, :3, :3])
        assert np.degrees((rotations[1:] * rotations[:-1].inv()).magnitude()).max() < 11


@pytest.mark.parametrize("kind", HOLDERS)
def test_a_holder_comes_touches_the_object_and_leaves(kind):
    size = np.array([0.05, 0.06, 0.07])
    subject, frames = Body.still(block("block", *size), pose_from(translation=[0, 0, 0.2]), 90), np.arange(90)
    for seed in range(3):
        rng = np.random.default_rng(seed)
        holder = HOLDERS[kind](rng, None)
        shoulder, eye = np.array([0.5, 0, 0.5]), np.array([0, -0.7, 0.5])
        links = holding(rng, lambda made=holder: made, subject, [Grip(0, 35, 55)], shoulder, eye, frames)
        gaps = []
        for now in (0, 45, 89):
            points = [transform(link.world_from_body[now], surface_points(rng, link.mesh, 300)) for link in links]
            gaps.append(box_distance(np.concatenate(points), subject.world_from_body[now], size).min())
        assert min(gaps[0], gaps[2]) > 0.15 and -0.012 < gaps[1] < 0.005


def test_smoothing_is_gaussian_and_keeps_steps_over_the_tolerance():
    image = np.random.default_rng(0).random((20, 30), np.float32)
    np.testing.assert_allclose(smoothed(image, 1.5), gaussian_filter(image, 1.5, mode="nearest", radius=3), atol=1e-5)
    step = np.float32(np.arange(30) > 12) * np.ones((20, 1), np.float32)
    np.testing.assert_array_equal(smoothed(step, 3, tolerance=0.5), step)


def measured(flaws, near=0.5, enclosed=0.0):
    """A square of 40 pixels and a wire of 2, before a wall at 1 m."""
    depth = np.ones(SHAPE, np.float32)
    depth[28:68, 30:70] = depth[:, 110:112] = near
    colour, ones = np.full((*SHAPE, 3), 0.5, np.float32), np.ones(SHAPE, np.float32)
    rendering = Rendering(colour, depth, ones, np.zeros(SHAPE, np.int16), np.ones(1))
    return DepthSensor(np.random.default_rng(0), flaws, SHAPE, 500).measure(rendering, enclosed * ones)


def test_a_matching_window_rounds_corners_drops_thin_parts_and_fattens():
    plain, fat = (measured(DepthFlaws(window_mrad=12, fattening=share)) < 0.75 for share in (0, 0.3))
    assert plain[48].sum() == 40 and not plain[28, 30] and not plain[:, 100:].any()
    assert 44 <= fat[48, :100].sum() <= 52


def test_only_low_things_melt_into_their_background():
    flaws = DepthFlaws(smoothing_mrad=8, melting=0.1)
    assert measured(flaws, near=0.98)[48, 110] > 0.992 and measured(flaws, near=0.5)[48, 110] == 0.5


def test_the_shadow_behind_an_edge_is_as_wide_as_the_parallax():
    holes = np.flatnonzero(measured(DepthFlaws(baseline_m=0.04))[48, :100] == 0)
    assert holes[0] == 70 and len(holes) == pytest.approx(0.04 * 500 * (1 / 0.5 - 1), abs=2)


def test_flying_pixels_lie_between_the_surfaces_and_multipath_adds_depth():
    row = measured(DepthFlaws(window_mrad=4, flying_share=10))[48, :100]
    assert set(np.flatnonzero((row > 0.52) & (row < 0.95))) >= {29, 30, 69, 70} and row[50] == 0.5
    assert measured(DepthFlaws(multipath_m=0.04), enclosed=0.25)[48, 50] == pytest.approx(0.51)


@pytest.mark.parametrize(("growth", "ratio"), [(1, 2), (2, 4)])
def test_noise_grows_with_distance(growth, ratio):
    depth = measured(DepthFlaws(noise_m=0.003, noise_growth=growth, noise_size_mrad=4))
    assert depth[:, 75:105].std() / depth[28:68, 30:70].std() == pytest.approx(ratio, rel=0.2)


@pytest.mark.parametrize("kind", DEPTH_SENSORS)
def test_each_kind_of_sensor_errs_by_millimetres_on_a_wall(kind):
    ones = np.ones(SHAPE, np.float32)
    wall = Rendering(np.full((*SHAPE, 3), 0.5, np.float32), 0.7 * ones, ones, np.zeros(SHAPE, np.int16), np.ones(1))
    for seed in range(5):
        sensor = DepthSensor.of_kind(np.random.default_rng(seed), kind, 1, SHAPE, 500)
        frames = np.array([sensor.measure(wall, 0 * ones) for _ in range(6)])
        assert np.abs(frames - 0.7).mean() < 0.008 and 0.0002 < frames.std(axis=0).mean() < 0.003


def test_a_cube_casts_its_shadow_and_encloses_the_table_at_its_foot():
    camera = look_at(np.array([[0, -0.7, 0.7]]), np.zeros((1, 3)))
    light = Light(np.array([-1, 0, 1]) / np.sqrt(2) @ camera[0, :3, :3], np.ones(3), np.ones(3))
    cube = Body.still(block("cube", 0.06, 0.06, 0.06), pose_from(translation=[0, 0, 0.03]), 1)
    table = Body.still(block("table", 2, 2, 0.02), pose_from(translation=[0, 0, -0.01]), 1)
    scene = Scene([cube], [table], camera, LENS, [light])
    depth = scene.render(0, SHAPE).depth

    def at(image, *point):
        u, v, z = LENS @ transform(np.linalg.inv(camera[0]), np.array([point]))[0]
        return image[round(v / z), round(u / z)]

    shadow, enclosed = cast_shadows(scene, 0, depth, 0), enclosure(depth, LENS)
    assert [at(shadow, x, 0, 0) for x in (-0.06, 0.06, 0.11)] == [0, 1, 0] and at(shadow, 0, 0, 0.06) == 0
    assert at(enclosed, 0, -0.035, 0) > 0.1 > 0.01 > at(enclosed, 0, 0, 0.06)


def test_colour_is_out_of_step_with_depth_and_blurred_in_proportion_to_speed():
    def seen(speed, blur=1):
        """The middle and the variance, in pixels, of a white plate's picture along its path."""
        path = pose_from(translation=[[speed * now / 500, 0, 1] for now in (-1, 0, 1)])
        wall = Body.still(block("room", 3, 3, 0.01, tint=0), pose_from(translation=[0, 0, 1.5]), 3)
        lights = [Light(np.array([0.6, 0, -0.8]), np.zeros(3), np.full(3, 0.4))] * 3
        scene = Scene(
            [Body(block("plate", 0.04, 0.1, 0.001), path)], [wall], np.tile(np.eye(4), (3, 1, 1)), LENS, lights
        )
        camera = Camera(np.random.default_rng(6), scene, SHAPE, "stereo", 1, blur, 0)
        profile = np.maximum(camera.capture(scene.render(1, SHAPE), 1)[0][35:60].mean(axis=(0, 2)) - 8, 0)
        middle = np.average(np.arange(128), weights=profile)
        return np.array([middle, np.average((np.arange(128) - middle) ** 2, weights=profile)])

    still, slow, fast, back = map(seen, (0, 10, 20, -20))
    assert fast[0] - still[0] == pytest.approx(2 * (slow[0] - still[0]), abs=1.2)
    assert fast[0] + back[0] == pytest.approx(2 * still[0], abs=0.3) and abs(fast[0] - back[0]) > 0.5
    assert fast[1] > slow[1] > still[1] and seen(20, blur=0)[1] == pytest.approx(seen(0, blur=0)[1], rel=0.1)


@pytest.mark.parametrize("split", ["train", "val"])
def test_poses_masks_depth_and_camera_poses_agree(tmp_path, split):
    small = ["frames=4", "width=96", "height=72", "noise=0", "hand_held_share=1", "mid_action_share=0"]
    generate(tmp_path, "manipulation", split, 4, overrides=small, workers=1)
    for clip in geodtm.open_dataset(tmp_path):
        (track,) = clip.objects
        points = points_of(clip.frame(3), clip.mask(3) == 1)
        assert len(points) > 5 and box_distance(points, track.poses[3], track.size).max() < 0.001
        cameras = np.loadtxt(clip.path / "world_from_camera.txt").reshape(4, 4, 4)
        assert np.ptp(cameras, axis=0).max() > 1e-4 > np.ptp(cameras @ track.poses, axis=0).max()


def test_any_phase_of_an_action_can_be_staged_and_is_repeatable():
    recipe = replace(split_recipe(compose("datasets", "manipulation"), "train")[0], width=48, height=48)

    def paths(seed):
        rng = np.random.default_rng(seed)
        scene = recipe.stage(rng, lambda diagonal, _: random_object(rng, diagonal, 0))
        return np.array([body.world_from_body for body in scene.objects + scene.props])

    staged = [paths(seed) for seed in range(12)]
    np.testing.assert_array_equal(staged[0], paths(0))
    assert 6 <= sum(np.ptp(poses[0], axis=0).any() for poses in staged) < 12
    np.testing.assert_allclose(np.linalg.det(np.concatenate(staged)), 1, atol=1e-6)


def test_an_override_inside_a_block_holds_for_a_split_that_has_its_own():
    overrides = ["holders.hand=0"]
    assert split_recipe(compose("datasets", "manipulation", overrides), "train", overrides)[0].holders["hand"] == 0


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+sensors.sonar=1", "time_of_flight"),
        ("speed=[0,1]", "between 0.0005 and 1"),
        ("hand_held_share=2", "hand_held_share"),
        ("sensors={stereo:0,time_of_flight:0,structured_light:0}", "weight above 0"),
        ("frames=6000", "5000"),
        ("splits.val.clips=many", "splits.val.clips"),
        ("splits.val=3", "splits.val"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, override, message):
    with pytest.raises(geodtm.InputError, match=message):
        generate(tmp_path / "out", "manipulation", "val", overrides=[override])
    assert not (tmp_path / "out").exists()
