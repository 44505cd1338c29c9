"""The layouts of users' own recordings, and ordinary variation in their files."""

import json
import shutil

import layouts
import numpy as np
import pytest
from PIL import Image, ImageFilter
from support import AWKWARD_CAMERA, box_distance, points_of

from geodtm import Frame, InputError, open_dataset
from geodtm.data.images import read_depth, read_mask
from geodtm.data.matrices import read_intrinsics, read_pose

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
        ("tum", 5, 517.3, 255.3, 0.93),
        ("bop", 1, 542.06, 233.99, 0.66),
        ("open3d", 4, 615.23, 244.25, 1.81),
        ("kubric", 2, 444.44, 119.5, 1.03),
    ],
)
def test_genuine_samples(genuine, cli, name, frames, fx, cy, depth):
    (listed,) = json.loads(cli("inspect", genuine / "samples" / name, "--json"))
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
        (lambda folder: (folder / "depth/000002.png").unlink(), r"cannot be paired: .*000002\.png"),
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


def test_depth_files_are_never_unpickled(tmp_path):
    np.save(tmp_path / "0.npy", np.array([[{}]]), allow_pickle=True)
    with pytest.raises(InputError, match=r"0\.npy cannot be read"):
        read_depth(tmp_path / "0.npy")


@pytest.mark.parametrize(
    "text",
    [
        "310 0 171.5\n0 295 112.25\n0 0 1",
        "\ufeff310,0,171.5\r\n0, 295, 112.25,\r\n0,0,1\r\n\r\n",
        "# camera\n3.1e2\t0\t171.5\n0\t295\t112.25\n0\t0\t1\n",
        "[[310.  0. 171.5]\n [0. 295. 112.25]\n [0. 0. 1.]]",
        "[[310, 0, 171.5], [0, 295, 112.25], [0, 0, 1]]",
        "310;0;171,5\n0;295;112,25\n0;0;1",
    ],
)
def test_matrices_however_they_were_typed(tmp_path, text):
    (tmp_path / "K.txt").write_bytes(text.encode())
    np.testing.assert_array_equal(read_intrinsics(tmp_path / "K.txt"), AWKWARD_CAMERA)


@pytest.mark.parametrize("text", ["", "1 0 0 0,5\n0 1 0 0\n0 0 1 1", "1 0 0 x\n0 1 0 0\n0 0 1 1", "1 " * 40000])
def test_an_unclear_matrix_is_refused(tmp_path, text):
    (tmp_path / "pose.txt").write_text(text)
    with pytest.raises(InputError, match=r"pose\.txt"):
        read_pose(tmp_path / "pose.txt")


def test_masks_however_they_were_saved(tmp_path):
    disc = np.hypot(*(np.mgrid[:60, :80] - 30)) < 20
    white = Image.fromarray(np.uint8(255 * disc))
    palette = Image.fromarray(np.uint8(3 * disc))
    palette.putpalette([9, 9, 9] * 4)
    pictures = {
        "ones.png": Image.fromarray(np.uint8(disc)),
        "bits.png": Image.fromarray(disc),
        "red.png": Image.fromarray(np.uint8(disc[..., None] * [128, 0, 0])),
        "opaque.png": white.convert("RGBA"),
        "cut out.png": Image.merge("RGBA", [Image.effect_noise((80, 60), 50)] * 3 + [white]),
        "palette.png": palette,
        "soft.png": white.filter(ImageFilter.GaussianBlur(1)),
        "lossy.jpg": white,
    }
    for name, picture in pictures.items():
        picture.save(tmp_path / name)
        assert (read_mask(tmp_path / name) != disc).sum() <= (12 if name in ("soft.png", "lossy.jpg") else 0), name
    Image.fromarray(np.where(disc, 7, 2).astype(np.uint8)).save(tmp_path / "ids.png")
    np.testing.assert_array_equal(read_mask(tmp_path / "ids.png", 7), disc)
    with pytest.raises(InputError, match=r"ids \[2, 7\].*--mask-id"):
        read_mask(tmp_path / "ids.png")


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
    ]:
        (folder / "frame_times.txt").write_text(text)
        with pytest.raises(InputError, match=cause):
            open_dataset(folder)
