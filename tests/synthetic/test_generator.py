import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import AWKWARD_CAMERA, box_distance, points_of, random_pose

import geodtm
from geodtm.geometry.poses import pose_from, transform
from geodtm.synthetic.categories import CATEGORIES, random_instance
from geodtm.synthetic.dataset import generate
from geodtm.synthetic.meshes import box_projection, painted
from geodtm.synthetic.render import Light, render
from geodtm.synthetic.shapes import cuboid, random_object
from geodtm.synthetic.textures import WHITE

LIGHT = Light(np.array([0, 0, -1.0]), np.full(3, 0.5), np.full(3, 0.5))
SMALL = ["frames=3", "width=160", "height=120"]


def block(*size):
    return painted("block", cuboid(size), WHITE, box_projection(cuboid(size), 1))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_turned_cuboid_is_drawn_exactly():
    pose, size = (
        pose_from(translation=[0.05, 0, 0.8]) @ random_pose(np.random.default_rng(0), offset=0),
        np.array([0.3, 0.1, 0.2]),
    )
    picture = render([(block(*size), pose)], AWKWARD_CAMERA, (240, 320), LIGHT, 1)
    points = points_of(geodtm.Frame(picture.colour.clip(0, 1), picture.depth, AWKWARD_CAMERA), picture.owner == 0)
    assert len(points) > 3000 and picture.visibility[0] == 1
    assert np.abs(box_distance(points, pose, size)).max() < 1e-6


def test_a_floor_that_reaches_behind_the_camera():
    picture = render([(block(20, 0.2, 20), pose_from(translation=[0, 1.1, 0]))], AWKWARD_CAMERA, (240, 320), LIGHT, 0)
    np.testing.assert_allclose(picture.depth[200:, 7], 295 / (np.arange(200, 240) - 112.25), rtol=1e-6)
    assert not picture.depth[:112].any()


def test_visibility_counts_what_is_hidden_and_what_is_out_of_view():
    plate, camera = block(0.2, 0.2, 1e-4), np.array([[300, 0, 159.5], [0, 300, 119.5], [0, 0, 1]])
    places = [[0, 0, 1], [160 / 300, 0, 1], [0.1, 0.1, 0.9]]
    picture = render([(plate, pose_from(translation=place)) for place in places], camera, (240, 320), LIGHT, 3)
    np.testing.assert_allclose(picture.visibility, [0.75, 0.5, 1], atol=0.01)


def test_depth_agrees_with_open3d_ray_casting(open3d):
    rng = np.random.default_rng(3)
    mesh, pose = random_object(rng, 0.5, 0), pose_from(translation=[0, 0, 0.8]) @ random_pose(rng, offset=0)
    scene = open3d.t.geometry.RaycastingScene()
    scene.add_triangles(transform(pose, mesh.vertices).astype(np.float32), mesh.faces.astype(np.uint32))
    rays = np.stack([*np.mgrid[:240, :320][::-1], np.ones((240, 320))], -1) @ np.linalg.inv(AWKWARD_CAMERA).T
    expected = scene.cast_rays(np.concatenate([0 * rays, rays], -1).astype(np.float32))["t_hit"].numpy()
    found = render([(mesh, pose)], AWKWARD_CAMERA, (240, 320), LIGHT, 0).depth
    assert (found > 0).sum() > 1000
    assert (np.abs(found - np.nan_to_num(expected, posinf=0)) > 1e-4).sum() <= 3


def test_shapes_are_centred_finite_and_varied():
    rng = np.random.default_rng(0)
    meshes = [random_object(rng, 0.2, 0.3) for _ in range(60)] + [
        random_instance(rng, name, 0.3) for name in CATEGORIES
    ]
    for mesh in meshes:
        assert np.isfinite(mesh.corners).all()
        np.testing.assert_allclose(mesh.vertices.max(0), mesh.size / 2, atol=1e-9)
        assert mesh.symmetry_axis is None or mesh.size[0] == pytest.approx(mesh.size[2])
    assert len({mesh.name for mesh in meshes}) == 7 + len(CATEGORIES)
    assert len({tuple(mesh.size.round(4)) for mesh in meshes}) == len(meshes)


def test_poses_masks_and_depth_agree(tmp_path):
    generate(tmp_path, split="train", clips=8, overrides=[*SMALL, "noise=0", "blur=0", "annotated=3"], workers=1)
    checked = 0
    for sequence in geodtm.open_dataset(tmp_path):
        for track in sequence.objects:
            for index, frame in enumerate(sequence):
                points = points_of(frame, sequence.mask(index) == track.mask_id)
                assert (len(points) > 0) == (track.visibility[index] > 0)
                assert box_distance(points, track.poses[index], track.size).max(initial=0) < 0.001
                checked += len(points)
    assert checked > 10000


def test_the_same_seed_gives_the_same_files_in_parallel_or_resumed(tmp_path):
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    generate(whole, split="val", clips=3, overrides=SMALL, workers=2)
    generate(resumed, split="val", clips=2, overrides=SMALL, workers=1)
    (resumed / "val/val_000001").rename(resumed / "val/.partial-val_000001")
    kept = (resumed / "val/val_000000/cam_K.txt").stat().st_mtime_ns
    generate(resumed, split="val", clips=3, overrides=SMALL, workers=1)
    assert contents(whole) == contents(resumed)
    assert (resumed / "val/val_000000/cam_K.txt").stat().st_mtime_ns == kept


@pytest.mark.skipif("GEODTM_TEST_DATA" not in os.environ, reason="needs data that a release generated")
@pytest.mark.parametrize("recipe", ["objects", "tabletop"])
def test_a_released_split_resumes_with_the_same_clips(tmp_path, recipe):
    stored = Path(os.environ["GEODTM_TEST_DATA"], "released/a4777ac", recipe, "val")
    (tmp_path / "val").mkdir()
    shutil.copyfile(stored / "generated.json", tmp_path / "val/generated.json")
    generate(tmp_path, recipe, "val", 1, overrides=["frames=6", "width=200", "height=150"], workers=1)
    old, new = geodtm.open_dataset(stored)[0], geodtm.open_dataset(tmp_path)[0]
    np.testing.assert_allclose(new.objects[0].poses, old.objects[0].poses, atol=1e-8)
    np.testing.assert_array_equal(new.mask(5), old.mask(5))
    np.testing.assert_array_equal(new.frame(5).depth, old.frame(5).depth)
    # JPEG libraries differ a little.
    assert np.abs(new.frame(5).rgb.astype(int) - old.frame(5).rgb).mean() < 0.5


def test_splits_and_seeds_share_no_shape(tmp_path):
    for seed in (0, 1):
        generate(tmp_path / str(seed), clips=2, seed=seed, overrides=[*SMALL, "frames=1"], workers=1)
    sizes = [one.objects[0].size for seed in "01" for one in geodtm.open_dataset(tmp_path / seed)]
    assert len({tuple(size / size.max()) for size in sizes}) == 12


def test_clips_of_other_settings_are_never_mixed_in(tmp_path, cli):
    cli("generate", tmp_path / "a", "--split", "val", "--clips", 1, *SMALL)
    assert "another seed" in cli("generate", tmp_path / "a", "--split", "val", "--seed", 1, *SMALL, status=2)
    (tmp_path / "a/val/generated.json").unlink()
    assert "did not write" in cli("generate", tmp_path / "a", "--split", "val", *SMALL, status=2)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("frame=3", "frames"),
        ("width=100000", "4096"),
        ("distance=[3,1]", "range"),
        ("categories=[hat]", "laptop"),
        ("noise=loud", "number"),
    ],
)
def test_bad_recipes_are_refused(tmp_path, cli, override, message):
    assert message in cli("generate", tmp_path, override, status=2)


def test_the_users_meshes_keep_their_shape_and_texture(tmp_path):
    folder = tmp_path / "my méshes, 1"
    folder.mkdir()
    Image.fromarray(np.uint8([[[250, 0, 0]] * 8] * 4 + [[[0, 0, 250]] * 8] * 4)).save(folder / "paint.png")
    (folder / "brick.mtl").write_text("newmtl paint\nKd 1 1 1\nmap_Kd paint.png\n")
    brick = cuboid([400, 200, 100])
    lines = ["mtllib brick.mtl", "usemtl paint", "vt 0.5 0.9", *(f"v {x + 900} {y} {z}" for x, y, z in brick.vertices)]
    (folder / "brick.obj").write_text("\n".join([*lines, *(f"f {a}/1 {b}/1 {c}/1" for a, b, c in brick.faces + 1)]))
    generate(tmp_path / "out", split="train", clips=1, overrides=[*SMALL, f"meshes={folder}"])
    (sequence,) = geodtm.open_dataset(tmp_path / "out")
    np.testing.assert_allclose(sequence.objects[0].size / sequence.objects[0].size[2], [4, 2, 1], rtol=1e-5)
    red, _, blue = np.median(sequence.frame(0).rgb[sequence.mask(0) == 1], axis=0)
    assert red > 2 * blue


def test_annotations_of_a_later_version_are_refused(tmp_path, moving_clips):
    shutil.copytree(moving_clips[0].path, tmp_path / "clip")
    listing = tmp_path / "clip/objects.json"
    listing.write_text(json.dumps({**json.loads(listing.read_text()), "version": 2}))
    with pytest.raises(geodtm.InputError, match=r"objects\.json has version 2"):
        geodtm.evaluate(object, geodtm.open_dataset(tmp_path / "clip"))
