"""The layouts of users' own recordings, and ordinary variation in their files."""

import json
import re
import shutil

import layouts
import numpy as np
import pytest
from PIL import Image
from support import AWKWARD_CAMERA, box_distance, points_of

from geodtm import Frame, InputError, open_dataset
from geodtm.sources import open_stream

ORIGIN = np.array([0.03, -0.05, 0.02])


def assert_same_frames(folder, source):
    (sequence,) = open_dataset(folder)
    assert len(sequence) == 4
    for found, expected in zip(sequence, source):
        np.testing.assert_array_equal(found.rgb, expected.rgb)
        np.testing.assert_allclose(found.depth, expected.depth, atol=1e-6)
        np.testing.assert_allclose(found.intrinsics, expected.intrinsics)
    return sequence


@pytest.mark.parametrize(
    ("write", "name"), [(layouts.write_plain, "folder"), (layouts.write_tum, "tum"), (layouts.write_open3d, "open3d")]
)
def test_layouts_without_annotations(tmp_path, moving_clips, write, name):
    sequence = assert_same_frames(write(tmp_path / "é 1", moving_clips[0]), moving_clips[0])
    assert (sequence.format, sequence.objects) == (name, [])


@pytest.mark.parametrize("write", [layouts.write_bop, layouts.write_foundation_pose])
def test_annotated_poses_stay_in_their_own_object_frame(tmp_path, moving_clips, write):
    source = moving_clips[0]
    sequence = assert_same_frames(write(tmp_path / "test/000001", source, ORIGIN), source)
    (track,), (truth,) = sequence.objects, source.objects
    np.testing.assert_allclose(track.object_pose(3) @ [*-ORIGIN, 1], truth.poses[3, :, 3], atol=1e-7)
    np.testing.assert_array_equal(sequence.mask(2) == track.mask_id, source.mask(2) == 1)
    assert (
        np.percentile(box_distance(points_of(source.frame(0), source.mask(0) == 1), track.poses[0], track.size), 90)
        < 0.005
    )
    assert np.linalg.norm(track.size) == pytest.approx(np.linalg.norm(truth.size), rel=0.25)


def test_a_mesh_gives_the_box_of_an_annotated_folder(tmp_path, moving_clips):
    folder = layouts.write_foundation_pose(tmp_path, moving_clips[0], ORIGIN)
    (folder / "mesh").mkdir()
    (folder / "mesh/textured_simple.obj").write_text("v -0.1 0 0 1 1 1\r\nvn 9 9 9\r\nv 0.3 0.2 0.1 1 1 1\r\n")
    (track,) = open_dataset(folder)[0].objects
    np.testing.assert_allclose([track.size, track.object_from_box[:3, 3]], [[0.4, 0.2, 0.1], [0.1, 0.1, 0.05]])


@pytest.mark.parametrize(
    ("name", "frames", "fx", "cy", "depth"),
    [
        ("tum", 4, 517.3, 255.3, 0.93),
        ("bop", 1, 542.06, 233.99, 0.66),
        ("open3d", 4, 615.23, 244.25, 1.81),
        ("kubric", 2, 444.44, 119.5, 1.03),
    ],
)
def test_genuine_samples(genuine, cli, name, frames, fx, cy, depth):
    (listed,) = json.loads(cli("inspect", genuine / "samples" / name, "--json").splitlines()[0])
    assert (listed["format"], listed["frames"]) == (name, frames)
    np.testing.assert_allclose(
        [listed["intrinsics"][0][0], listed["intrinsics"][1][2], listed["median_depth_m"]], [fx, cy, depth], atol=0.01
    )


def resave(folder, change):
    for file in list(folder.iterdir()):
        pixels = np.array(Image.open(file))
        file.unlink()
        change(file, pixels)


def float_depth(pixels):
    return np.where(pixels == 0, np.resize([np.nan, np.inf, -1], pixels.shape), pixels / 1000)


VARIATIONS = {
    "alpha": ("rgb", lambda file, pixels: Image.fromarray(pixels).convert("RGBA").save(file)),
    "upper case": ("rgb", lambda file, pixels: Image.fromarray(pixels).save(file.with_suffix(".PNG"))),
    "prefix": (
        "depth",
        lambda file, pixels: Image.fromarray(pixels).save(file.with_name(f"depth_{int(file.stem):04d}.png")),
    ),
    "65535": (
        "depth",
        lambda file, pixels: Image.fromarray(np.where(pixels == 0, np.uint16(65535), pixels)).save(file),
    ),
    "npy": ("depth", lambda file, pixels: np.save(file.with_suffix(".npy"), np.asfortranarray(float_depth(pixels)))),
    "integer npy": ("depth", lambda file, pixels: np.save(file.with_suffix(".npy"), pixels[..., None])),
    "tiff": (
        "depth",
        lambda file, pixels: Image.fromarray(float_depth(pixels).astype(np.float32)).save(file.with_suffix(".tiff")),
    ),
}


@pytest.mark.parametrize("variation", VARIATIONS)
def test_ordinary_variation_gives_the_same_frames(tmp_path, moving_clips, variation):
    folder = layouts.write_plain(tmp_path, moving_clips[0], names=["1", "2", "10", "300"])
    resave(folder / VARIATIONS[variation][0], VARIATIONS[variation][1])
    for stray in (".DS_Store", "rgb/._1.png", "depth/Thumbs.db", "rgb/notes.txt"):
        (folder / stray).write_bytes(b"stray")
    assert assert_same_frames(folder, moving_clips[0]).frame_names == ["1", "2", "10", "300"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda folder: resave(folder / "depth", lambda file, _: file.with_suffix(".raw").touch()),
            r"only 4 \.raw files",
        ),
        (
            lambda folder: resave(folder / "depth", lambda file, _: file.with_stem("5" + file.stem).touch()),
            "cannot be paired",
        ),
        (lambda folder: (folder / "cam_K.txt").unlink(), r"cam_K\.txt is missing"),
        (lambda folder: shutil.rmtree(folder / "depth"), "depth is missing"),
        (lambda folder: np.savetxt(folder / "cam_K.txt", np.eye(3)), "in pixels"),
        (lambda folder: np.savetxt(folder / "cam_K.txt", AWKWARD_CAMERA.T), "transposed"),
        (lambda folder: Image.new("L", (400, 300)).save(folder / "depth/000000.png"), "8-bit or colourised"),
        (lambda folder: Image.new("RGB", (400, 300)).save(folder / "depth/000000.png"), "8-bit or colourised"),
        (lambda folder: Image.new("I;16", (400, 400)).save(folder / "depth/000000.png"), "Align the depth"),
        (lambda folder: Image.new("1", (9000, 2)).save(folder / "rgb/000000.png"), "limit is 1 to 8192"),
        (lambda folder: shutil.copy(folder / "rgb/000000.png", folder / "rgb/000000.jpg"), "both frame"),
    ],
)
def test_bad_recordings_are_refused_with_the_cause(tmp_path, moving_clips, spoil, message):
    spoil(layouts.write_plain(tmp_path, moving_clips[0]))
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path)[0].frame(0)


def test_low_resolution_depth_keeps_slopes_and_edges():
    small = 1 + 0.01 * np.arange(8.0) * np.ones((6, 1))
    small[3:] = 2
    depth = Frame(np.zeros((24, 32), np.uint8), small, AWKWARD_CAMERA).depth
    np.testing.assert_allclose(depth[:12, 2:30], np.tile(1 + 0.01 * (np.arange(2, 30) - 1.5) / 4, (12, 1)), atol=1e-6)
    np.testing.assert_allclose(depth[12:], 2)


def test_folder_names_may_be_capitalised_and_idle_options_are_refused(tmp_path, moving_clips, cli):
    folder = layouts.write_plain(tmp_path, moving_clips[0])
    for name in ("rgb", "depth"):
        (folder / name).rename(folder / name.upper())
    assert_same_frames(folder, moving_clips[0])
    assert "no effect" in cli("inspect", folder, "data.depth_scale=5000", status=2)


def test_frame_times_are_read_and_checked(tmp_path, moving_clips):
    folder = layouts.write_plain(tmp_path / "timed", moving_clips[0])
    (folder / "frame_times.txt").write_bytes("\ufeff# seconds\r\n0\r\n0.04\r\n\r\n0.12\r\n0.16".encode())
    assert [frame.timestamp for frame in open_dataset(folder)[0]] == [0, 0.04, 0.12, 0.16]
    for text, cause in [
        ("0 1 2", "holds 3 numbers"),
        ("", "no numbers"),
        ("0 2 1 3", "go backwards"),
        ("0 1 nan 3", "not finite"),
        ("0 33 67 100", "milliseconds"),
        ("0 1\n2 3", "2 columns"),
    ]:
        (folder / "frame_times.txt").write_text(text)
        with pytest.raises(InputError, match=cause):
            open_dataset(folder)


@pytest.mark.parametrize(
    ("lost", "kept", "line"),
    [
        (["rgb/000002.png"], [0, 1, 3], r"1 file .* 1 depth \(000002.png\)"),
        (["depth/000000.png", "depth/000003.png"], [1, 2], r"2 files .* 2 colour \(000000.png, …\)"),
        (["rgb/000000.png", "depth/000002.png"], [1, 3], r"2 files .* 1 colour .* and 1 depth"),
    ],
)
def test_times_poses_and_masks_stay_with_their_frames_when_some_are_left_out(tmp_path, moving_clips, lost, kept, line):
    source = moving_clips[0]
    folder = layouts.write_foundation_pose(tmp_path, source, np.zeros(3))
    (folder / "frame_times.txt").write_text("time\n0\n0,1\n0,2\n0,3")
    for name in lost:
        (folder / name).unlink()
    (sequence,) = open_dataset(folder)
    assert len(sequence.warnings) == 1 and re.search(line, sequence.warnings[0])
    assert [frame.timestamp for frame in sequence] == pytest.approx(np.array(kept) / 10)
    for index, original in enumerate(kept):
        np.testing.assert_allclose(sequence.frame(index).depth, source.frame(original).depth, atol=1e-6)
        np.testing.assert_allclose(sequence.objects[0].object_pose(index), source.objects[0].poses[original], atol=1e-7)
        np.testing.assert_array_equal(sequence.mask(index), source.mask(original) == 1)


def test_skipped_files_are_named_by_their_type(tmp_path, moving_clips):
    folder = layouts.write_plain(tmp_path, moving_clips[0], 2)
    (folder / "depth/000001.png").rename(folder / "depth/000001.raw")
    assert re.search(r"1 colour.*1 \.raw file", *open_dataset(folder)[0].warnings)


def test_a_generated_clip_keeps_its_poses_without_a_frame(tmp_path, moving_clips):
    folder = shutil.copytree(moving_clips[0].path, tmp_path / "clip")
    (folder / "depth/000001.png").unlink()
    listing = folder / "objects.json"
    listing.write_text(json.dumps(json.loads(listing.read_text()), indent=2), encoding="utf-16")
    expected = np.delete(moving_clips[0].objects[0].poses, 1, axis=0)
    np.testing.assert_array_equal(open_dataset(folder)[0].objects[0].poses, expected)


@pytest.mark.parametrize("has_mesh", [False, True])
def test_annotated_poses_in_centimetres_are_refused(tmp_path, moving_clips, has_mesh):
    folder = layouts.write_foundation_pose(tmp_path, moving_clips[0], ORIGIN)
    for file in (folder / "annotated_poses").iterdir():
        np.savetxt(file, np.loadtxt(file)[:3] * [1, 1, 1, 100])
    if has_mesh:
        (folder / "mesh").mkdir()
        (folder / "mesh/model.obj").write_text("v -0.1 -0.1 -0.1\nv 0.1 0.1 0.1\n")
    with pytest.raises(InputError, match="in metres"):
        _ = open_dataset(folder)[0].objects


def test_an_object_that_appears_later_is_not_merged_with_the_first(tmp_path, moving_clips):
    folder, ids = layouts.write_plain(tmp_path, moving_clips[0], 2), np.zeros((6, 8), np.uint8)
    ids[:2] = 3
    layouts.save(folder / "masks/000000.png", ids)
    ids[4:] = 5
    layouts.save(folder / "masks/000001.png", ids)
    (sequence,) = open_dataset(folder)
    np.testing.assert_array_equal(sequence.mask(1) == sequence.mask(0).max(), ids == 3)


def test_tum_lists_however_they_were_saved_and_the_cameras_poses(tmp_path, moving_clips):
    folder = layouts.write_tum(tmp_path, moving_clips[0])
    lines = (folder / "rgb.txt").read_text().splitlines()[:0:-1]
    rows = [line.replace(".", ",", 1).replace(" ", ";").replace("/", "\\") for line in [*lines, lines[0]]]
    (folder / "rgb.txt").write_text("\r\n".join(["time;file", *rows, ";"]), encoding="utf-16")
    (folder / "groundtruth.txt").write_text("# t x y z qx qy qz qw\n100.012 1 2 3 0 0 0.70711 0.70711\n")
    sequence = assert_same_frames(folder, moving_clips[0])
    assert "1 depth (early.png)" in sequence.warnings[0]
    np.testing.assert_allclose(sequence.camera_from_world(0) @ [1, 3, 3, 1], [1, 0, 0, 1], atol=1e-6)
    assert sequence.camera_from_world(3) is None
    asked, unasked = (next(open_stream(sequence.path, camera_poses=wanted)) for wanted in (True, None))
    assert unasked.camera_from_world is None and (asked.camera_from_world == sequence.camera_from_world(0)).all()


def test_each_bop_sensor_is_a_sequence_and_may_be_grey_in_12_bits(tmp_path, moving_clips):
    source = moving_clips[0]
    folder = layouts.write_bop(tmp_path / "test/000001", source, ORIGIN)
    for part in list(folder.iterdir()):
        for sensor in ("left", "xyz"):
            copy = shutil.copytree if part.is_dir() else shutil.copy
            copy(part, part.with_stem(f"{part.stem}_{sensor}"))
        shutil.rmtree(part) if part.is_dir() else part.unlink()
    grey = (folder / "rgb_xyz").rename(folder / "gray_xyz")
    resave(grey, lambda file, pixels: layouts.save(file, np.uint16(np.round(pixels[..., 1] * (4095 / 255)))))
    left, xyz = open_dataset(folder)
    assert (left.name, xyz.name) == ("000001_left", "000001_xyz")
    np.testing.assert_array_equal(xyz.frame(2).rgb[..., 0], source.frame(2).rgb[..., 1])
    np.testing.assert_allclose(xyz.objects[0].poses, source.objects[0].poses[:4], atol=1e-7)
    np.testing.assert_array_equal(xyz.mask(1), source.mask(1) == 1)


def test_bop_copies_keep_their_names_as_they_come_and_go(tmp_path, moving_clips):
    folder = layouts.write_bop(tmp_path / "test/000001", moving_clips[0], np.zeros(3))
    listed = {8: [0, 300], 9: [305], 10: [10, 310], 11: [900, 315]}
    entry = {"obj_id": 5, "cam_R_m2c": np.eye(3).ravel().tolist()}
    poses = {f"{key:06d}": [{**entry, "cam_t_m2c": [x, 0, 800]} for x in xs] for key, xs in listed.items()}
    (folder / "scene_gt.json").write_text(json.dumps(poses), encoding="utf-8-sig")
    found = {track.name: 1000 * track.poses[:, 0, 3] for track in open_dataset(folder)[0].objects}
    assert list(found) == ["obj_000005", "obj_000005_2", "obj_000005_3"]
    expected = [[0, np.nan, 10, np.nan], [300, 305, 310, 315], [np.nan, np.nan, np.nan, 900]]
    np.testing.assert_allclose(list(found.values()), expected, atol=1e-6)


def test_a_frame_lets_go_of_the_cameras_buffers():
    rgb, depth = np.ones((6, 8, 3), np.uint8), np.ones((6, 8), np.float32)
    frame = Frame(memoryview(rgb), depth, AWKWARD_CAMERA)
    rgb[:], depth[:] = 0, 0
    assert frame.rgb.all() and frame.depth.all()


def test_a_frame_takes_a_networks_tensors():
    rgb, depth = np.random.default_rng(0).integers(255, size=(6, 8, 3)), np.arange(48.0).reshape(6, 8)
    frame = Frame(rgb.transpose(2, 0, 1)[None], depth[None, None], AWKWARD_CAMERA)
    np.testing.assert_array_equal(frame.rgb, rgb)
    np.testing.assert_array_equal(frame.depth, depth)
