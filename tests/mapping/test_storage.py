"""Saved objects and mesh files."""

import json

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from pictures import POSE, SIZE, pattern, picture, spun
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy.spatial import ConvexHull
from support import box_distance, errors, random_pose, seeds

from geodtm import InputError, ObjectModel
from geodtm.geometry.cameras import project
from geodtm.geometry.poses import inverse, pose_from, transform, turn
from geodtm.mapping.symmetries import Symmetries
from geodtm.synthetic.shapes import cuboid
from geodtm.tracking.weights import SHIPPED

BOX_IN_OBJECT = pose_from(turn([0.3, -1.0, 0.5]), [0.05, 0.02, -0.03])
HEADER = {"format": "geodtm-object", "version": 1, "keyframes": 1, "symmetry_axis": None}


def turned(degrees):
    return picture((cuboid(SIZE), spun(POSE, degrees), pattern()))


def object_pose(degrees):
    return spun(POSE, degrees) @ inverse(BOX_IN_OBJECT)


@pytest.fixture(scope="module")
def saved(realtime, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "object.safetensors"
    realtime.start(turned(0), pose=object_pose(0), size=SIZE, object_from_box=BOX_IN_OBJECT)
    realtime.model().save(path)
    return path


@pytest.fixture(scope="module")
def brick(tmp_path_factory):
    path = tmp_path_factory.mktemp("brick") / "brick.stl"
    trimesh.creation.box(SIZE).export(path)
    return ObjectModel.load(path)


def test_a_saved_object_keeps_its_frame_and_goes_on_learning_in_a_copy(realtime, saved, tmp_path):
    model = ObjectModel.load(saved)
    first = realtime.start(turned(0), model=model, pose=object_pose(0))
    np.testing.assert_allclose(first.camera_from_box, POSE, atol=1e-9)
    for degrees in range(6, 25, 6):
        estimate = realtime.step(turned(degrees))
    assert np.less(errors(estimate.pose, object_pose(24)), [1, 0.3]).all() and len(realtime.model().keyframes) > 1
    model.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()
    assert np.abs(box_distance(realtime.model().mesh().vertices, BOX_IN_OBJECT, SIZE)).mean() < 0.002


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("surfels.keyframe", lambda values: values + 1, "belong to a keyframe"),
        ("surfels.normal", lambda values: values[1:], "surfels.normal is float32"),
        ("keyframes.0.pose", lambda values: values * np.nan, "NaN"),
        ("model.object_from_model", lambda values: values * [2, 1, 1, 1], "not rigid"),
        ("box.size", lambda values: -values, "positive"),
        ("keyframes.0.snapshot.depth", lambda values: values[1:], "snapshot.depth"),
    ],
)
def test_a_damaged_array_is_named(saved, tmp_path, name, change, message):
    arrays = load_file(saved)
    save_file({**arrays, name: change(arrays[name])}, tmp_path / "bad", {"geodtm": json.dumps(HEADER)})
    with pytest.raises(InputError, match=f"bad cannot be read.*{message}"):
        ObjectModel.load(tmp_path / "bad")


def test_other_files_are_refused_by_their_cause(saved, tmp_path):
    save_file(load_file(saved), tmp_path / "later", {"geodtm": json.dumps({**HEADER, "version": 2})})
    (tmp_path / "cut").write_bytes(saved.read_bytes()[:-9])
    (tmp_path / "points.obj").write_text("v 0 0 0\nv 1 0 0\n")
    (tmp_path / "nan.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 nan 0\nf 1 2 3\n")
    trimesh.creation.box(1000 * SIZE).export(tmp_path / "mm.ply")
    causes = {"later": "version 2", "cut": "cannot be read", "none.stl": "missing", "": "folder"}
    causes |= {"points.obj": "0 triangles", "nan.obj": "NaN", "mm.ply": "millimetres.*model_scale"}
    for name, cause in {**causes, SHIPPED / "realtime.safetensors": "not in the format 'geodtm-object'"}.items():
        with pytest.raises(InputError, match=cause):
            ObjectModel.load(tmp_path / name)
    np.testing.assert_allclose(ObjectModel.load(tmp_path / "mm.ply", 0.001).box.size, SIZE, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"size": SIZE}, "own box"), ({"model_scale": 2}, "metres already"), ({"symmetry_axis": 2}, "cannot become")],
)
def test_options_that_contradict_a_model_are_refused(realtime, saved, options, message):
    with pytest.raises(InputError, match=message):
        realtime.start(turned(0), model=saved, **options)


def test_an_obj_file_may_be_indented_or_come_from_windows(tmp_path):
    lines = ["v 0 0 0", "  v .1 0 0", "v\t.1\t.2\t0", "v 0 .2 0", "v 0 0 .3", " f 1 2 3 4"]
    (tmp_path / "card.OBJ").write_bytes("\r\n".join(lines).encode("utf-8-sig") + b"\r\n# caf\xe9\r\n")
    np.testing.assert_allclose(ObjectModel.load(tmp_path / "card.OBJ").mesh().bounds, [[0, 0, 0], [0.1, 0.2, 0]])


@pytest.mark.parametrize("suffix", ["obj", "glb", "ply"])
def test_a_mesh_keeps_its_frame_and_colours_through_saving(tmp_path, suffix):
    """It is red above and blue below, in a texture or at its vertices, and its faces are wound inside out."""
    box = trimesh.creation.box(SIZE).subdivide().subdivide().apply_translation([0.3, 0, 0])
    box.invert()
    heights, image = box.vertices[:, 1] / SIZE[1], np.uint8([[[255, 0, 0]] * 16] * 8 + [[[0, 0, 255]] * 16] * 8)
    box.visual = trimesh.visual.TextureVisuals(np.c_[0 * heights, 0.5 + 0.7 * heights], image=Image.fromarray(image))
    box.visual = box.visual.to_color() if suffix == "ply" else box.visual
    box.export(tmp_path / f"box.{suffix}")
    ObjectModel.load(tmp_path / f"box.{suffix}").save(tmp_path / "saved")
    model = ObjectModel.load(tmp_path / "saved")
    points, normals, colours = np.hsplit(model.surface(), 3)
    np.testing.assert_allclose(box_distance(points, np.eye(4), SIZE), 0, atol=1e-6)
    np.testing.assert_allclose(model.mesh().vertices.mean(axis=0), [0.3, 0, 0], atol=1e-6)
    clear = np.abs(points[:, 1]) > 0.035
    assert (np.sum(points * normals, axis=1) > 0).all()
    assert np.array_equal((colours[:, 0] > colours[:, 2])[clear], points[clear, 1] > 0)


@given(seeds)
@settings(max_examples=20)
def test_the_drawn_outline_lies_on_the_convex_hull_of_the_corners(brick, seed):
    pose = pose_from(translation=[0, 0, 0.7]) @ random_pose(np.random.default_rng(seed), offset=0.08)
    brick._views.clear()
    contour = brick.keyframes_for(pose)[0].contour
    corners, points, beyond = (
        project(transform(pose, part), np.eye(3)) * pose[2, 3]
        for part in (brick.mesh().vertices, contour["point"], contour["point"] + 0.005 * contour["normal"])
    )
    sides = ConvexHull(corners).equations
    on, outside = ((part @ sides[:, :2].T + sides[:, 2]).max(axis=1) for part in (points, beyond))
    assert len(contour) > 80 and np.abs(on).max() < 0.0015 and abs(on.mean()) < 0.0003 and outside.min() > 0.002


def test_a_brick_has_half_turns_as_symmetries_and_no_others(brick):
    symmetries, error = Symmetries(brick), pose_from(turn([0.04, -0.03, 0.02]), [0.002, 0, 0])
    for degrees in (40, 90, 180):
        found = [symmetries.include(pose_from(turn(np.radians(degrees) * axis)) @ error) for axis in np.eye(3)]
        assert found == [degrees == 180] * 3
