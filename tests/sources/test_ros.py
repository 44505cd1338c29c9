import json
import shutil
import sqlite3
import struct
import sys
from contextlib import closing

import cv2
import layouts
import numpy as np
import pytest
from hypothesis import given, strategies
from PIL import Image
from support import errors, seeds

import geodtm
from geodtm.geometry.cameras import pinhole
from geodtm.geometry.poses import inverse, pose_from, turn
from geodtm.outputs.track import read_table
from geodtm.sources.encodings import colour_of, depth_of
from geodtm.sources.synchronising import paired

bag_files = pytest.importorskip("bag_files")
Messages, COLOUR, DEPTH = bag_files.Messages, bag_files.COLOUR, bag_files.DEPTH
CAMERA, ROS2 = pinhole(70, 68, 30, 25), Messages("mcap")
RNG = np.random.default_rng(0)
FRAMES = [(RNG.integers(0, 256, (48, 64, 3), np.uint8), RNG.integers(0, 3000, (48, 64)) / 1000) for _ in range(30)]


def assert_frames(found, expected):
    assert len(found) == len(expected)
    for frame, (rgb, depth) in zip(found, expected):
        np.testing.assert_array_equal(frame.rgb, rgb)
        np.testing.assert_allclose(frame.depth, depth, atol=1e-6)
        np.testing.assert_array_equal(frame.intrinsics, CAMERA)


def write(path, kind, compression="", frames=FRAMES):
    return Messages(kind).write(
        path / f"a take.{kind}".replace(".db3", ""), Messages(kind).aligned(frames, CAMERA), compression
    )


@pytest.mark.parametrize(
    ("kind", "compression"),
    [("bag", ""), ("bag", "LZ4"), ("mcap", ""), ("db3", ""), ("db3", "FILE"), ("db3", "MESSAGE")],
)
def test_each_container_as_a_file_or_a_folder(tmp_path, kind, compression):
    path = write(tmp_path, kind, compression, FRAMES[:4])
    for source in {"bag": [path, tmp_path], "mcap": [path, tmp_path], "db3": [path, *path.glob("*.db3*")]}[kind]:
        frames = list(stream := geodtm.open_stream(source))
        assert_frames(frames, FRAMES[:4])
        assert not stream.warnings and frames[3].timestamp == pytest.approx(bag_files.EPOCH + 0.1, abs=1e-6)


def test_a_split_bag_is_one_stream_and_two_bags_are_not(tmp_path):
    entries = list(ROS2.aligned(FRAMES[:11], CAMERA))
    for part in range(11):
        ROS2.write(tmp_path / f"take_{part}.mcap", entries[3 * part : 3 * part + 3])
    assert_frames(list(geodtm.open_stream(tmp_path, frames="1::3")), FRAMES[1:11:3])
    assert_frames([next(stream := geodtm.open_stream(tmp_path, frames=":3")), *stream], FRAMES[:3])
    with pytest.raises(geodtm.InputError, match="only be read forwards"):
        geodtm.open_stream(tmp_path, frames="::-1")
    write(tmp_path, "mcap")
    with pytest.raises(geodtm.InputError, match="several bags"):
        geodtm.open_stream(tmp_path)


@pytest.mark.parametrize(
    ("kind", "compression"), [("bag", ""), ("bag", "LZ4"), ("bag", "BZ2"), ("mcap", ""), ("db3", "")]
)
def test_a_truncated_file_gives_what_it_has_and_says_so(tmp_path, caplog, kind, compression):
    file = next(path.glob("*.db3")) if (path := write(tmp_path, kind, compression)).is_dir() else path
    content = file.read_bytes()
    file.write_bytes(content[: len(content) * 6 // 10])
    frames = list(geodtm.open_stream(path))
    assert 12 <= len(frames) <= 19 and "truncated" in caplog.text
    assert_frames(frames, FRAMES[: len(frames)])
    for rest in (content[:200], b"", b"not a bag" * 100):
        file.write_bytes(rest)
        with pytest.raises(geodtm.InputError, match="no ROS messages"):
            geodtm.open_stream(path)


def test_a_killed_recorders_write_ahead_log_is_read(tmp_path):
    file = next(write(tmp_path, "db3", frames=FRAMES[:2]).glob("*.db3"))
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.executescript("CREATE TABLE kept AS SELECT * FROM messages; DELETE FROM messages")
        database.executescript("PRAGMA journal_mode = WAL; INSERT INTO messages SELECT * FROM kept")
        killed = shutil.copytree(file.parent, tmp_path / "killed", ignore=shutil.ignore_patterns("metadata.yaml"))
    assert_frames(list(geodtm.open_stream(killed)), FRAMES[:2])


def test_colour_encodings():
    rgb, opaque = np.full((4, 6, 3), [200, 100, 50], np.uint8), np.full((4, 6, 1), 255, np.uint8)
    y, u, v = 123, 91, 175  # that colour in BT.601
    images = {
        "rgb8": rgb,
        "bgr8": rgb[..., ::-1],
        "8UC3": rgb[..., ::-1],
        "rgba8": np.dstack([rgb, opaque]),
        "bgra8": np.dstack([rgb[..., ::-1], opaque]),
        "rgb16": (rgb * np.uint16(256) + 7).astype(">u2"),
        "yuv422": np.tile(np.uint8([[u, y], [v, y]]), (4, 3, 1)),
        "yuv422_yuy2": np.tile(np.uint8([[y, u], [y, v]]), (4, 3, 1)),
    }
    for order in ("rggb", "bggr", "gbrg", "grbg"):
        images[f"bayer_{order}8"] = np.tile(rgb[0, 0, list(map("rgb".index, order))].reshape(2, 2), (2, 3))
    messages = [ROS2.image(0, pixels, encoding, padding=2) for encoding, pixels in images.items()]
    for form, pixels in {
        "png": rgb[..., ::-1],
        "rgb8; jpeg compressed bgr8": rgb[..., ::-1],
        "rgb8; png compressed rgb8": rgb,
        "bayer_grbg8; png compressed ": images["bayer_grbg8"],
    }.items():
        messages.append(ROS2.compressed(0, cv2.imencode(".jpg" if "jpeg" in form else ".png", pixels)[1], form))
    for message in messages:
        np.testing.assert_allclose(colour_of(message, "") * 1.0, rgb, atol=2, err_msg=str(message))
    assert (colour_of(ROS2.image(0, rgb[..., 0], "mono8"), "") == 200).all()
    for wrong in (ROS2.image(0, rgb, "nv24"), ROS2.image(0, rgb, "rgba8"), ROS2.compressed(0, b"abc", "h264")):
        with pytest.raises(geodtm.InputError, match="the topic"):
            colour_of(wrong, "the topic")


def rvl(values):
    numbers, last, rest = [], 0, values.ravel().tolist()
    while rest:
        zeros = next((at for at, value in enumerate(rest) if value), len(rest))
        end = [*rest, 0].index(0, zeros)
        numbers += [zeros, end - zeros]
        for value in rest[zeros:end]:
            numbers.append(2 * (value - last) if value >= last else 2 * (last - value) - 1)
            last = value
        rest = rest[end:]
    digits = [[int(digit) for digit in f"{number:o}"[::-1]] for number in numbers]
    nibbles = "".join(f"{digit + 8 * (at < len(own) - 1):x}" for own in digits for at, digit in enumerate(own))
    words = [int(nibbles[at : at + 8].ljust(8, "0"), 16) for at in range(0, len(nibbles), 8)]
    return struct.pack(f"<{2 + len(words)}I", *values.shape[::-1], *words)


@given(seeds)
def test_depth_encodings(seed):
    rng = np.random.default_rng(seed)
    millimetres = (rng.integers(300, 2000, (5, 7)) * (rng.random((5, 7)) < rng.random())).astype(np.uint16)
    metres, scale = np.where(millimetres > 0, millimetres / 1000, np.nan).astype(np.float32), 100 * 101
    inverted, header = np.nan_to_num(scale / metres + 1 - scale / 10).astype(np.uint16), (0, scale, 1 - scale / 10)
    messages = [
        ROS2.image(0, millimetres, "16UC1", padding=3),
        ROS2.image(0, millimetres.astype(">u2"), "mono16"),
        ROS2.image(0, metres, "32FC1"),
        ROS2.compressed(0, cv2.imencode(".png", millimetres)[1], "png"),
    ]
    for encoding, values in {"16UC1": millimetres, "32FC1": inverted}.items():
        png = cv2.imencode(".png", values)[1].tobytes()
        for codec, content in {"": png, " png": png, " rvl": rvl(values)}.items():
            messages.append(
                ROS2.compressed(0, struct.pack("<iff", *header) + content, f"{encoding}; compressedDepth{codec}")
            )
    for message in messages:
        np.testing.assert_allclose(depth_of(message, "", None), millimetres / 1000, atol=0.0005)
    with pytest.raises(geodtm.InputError, match="damaged"):
        depth_of(ROS2.compressed(0, bytes(12) + rvl(millimetres)[:-8], "16UC1; compressedDepth rvl"), "", None)


@given(seeds, strategies.floats(-0.012, 0.012), strategies.integers(0, 20))
def test_images_are_paired_by_time_whatever_is_dropped_or_late(seed, offset, lateness):
    rng, said = np.random.default_rng(seed), []
    kept = [[0, 1, 2, 3, *np.flatnonzero(rng.random(40) < 0.85) + 4] for _ in range(2)]
    images = [(kind, number / 30 + kind * offset, number) for kind in (0, 1) for number in kept[kind]]
    pairs = paired(sorted(images, key=lambda image: image[2] + image[0] * lateness), "bag", said.append)
    assert [pair[1:] for pair in pairs] == [(number, number) for number in kept[0] if number in kept[1]]
    assert bool(said) == (kept[0] != kept[1])


def test_topics_are_found_by_type_and_ambiguous_ones_are_listed(tmp_path, cli):
    (rgb, depth), other = FRAMES[0], FRAMES[1][0]
    millimetres = np.round(1000 * depth).astype(np.uint16)
    images = {
        COLOUR: ROS2.image(0, rgb, "rgb8"),
        f"{COLOUR}/compressed": ROS2.compressed(0, cv2.imencode(".jpg", rgb)[1], "jpeg"),
        "/camera/color/camera_info": ROS2.info(CAMERA, rgb.shape),
        "/camera/aligned_depth_to_color/image_raw": ROS2.image(0, millimetres, "16UC1"),
        "/camera/depth/image_rect_raw": ROS2.image(0, millimetres // 2, "16UC1", "depth"),
        "/camera/infra1/image_rect_raw": ROS2.image(0, other[..., 0], "mono8", "depth"),
        "/camera/ir/image_raw": ROS2.image(0, millimetres // 3, "mono16"),
    }
    path = ROS2.write(tmp_path / "one.mcap", [(topic, 0, message) for topic, message in images.items()])
    assert_frames(list(geodtm.open_stream(path)), FRAMES[:1])
    assert "/tf_static" in cli("inspect", path, "--depth-topic", "camera/depth/image_rect_raw", status=2)
    assert COLOUR in cli("inspect", path, "--color-topic", "/wrong", status=2)
    images["/wrist/image"] = ROS2.image(0, other, "rgb8", "wrist")
    path = ROS2.write(tmp_path / "two.mcap", [(topic, 0, message) for topic, message in images.items()])
    assert f"{COLOUR}, /wrist/image. Choose with --colour-topic" in cli("inspect", path, status=2)
    (listed,) = json.loads(cli("inspect", path, "--json", "--colour-topic", COLOUR))
    assert (listed["frames"], listed["topics"]["depth"]) == (1, "/camera/aligned_depth_to_color/image_raw")


def test_calibrations_that_are_missing_scaled_or_of_rectified_images(tmp_path):
    entries = [entry for entry in ROS2.aligned(FRAMES[:1], CAMERA) if entry[0] in (COLOUR, DEPTH)]
    with pytest.raises(geodtm.InputError, match="--intrinsics"):
        geodtm.open_stream(path := ROS2.write(tmp_path / "none.mcap", entries))
    np.savetxt(tmp_path / "K.txt", CAMERA)
    frames = list(geodtm.open_stream(path, intrinsics=tmp_path / "K.txt", depth_scale=2000))
    assert_frames(frames, [(FRAMES[0][0], FRAMES[0][1] / 2)])
    info = ROS2.info(pinhole(140, 136, 60.5, 50.5), (96, 128), distortion=[0.3, 0, 0, 0, 0])
    info.k = 1.1 * info.k - [0, 0, 0, 0, 0, 0, 0, 0, 0.1]
    entries = [
        ("/rgb/camera_info", 0, info),
        ("/rgb/image_rect_color", *entries[0][1:]),
        ("/depth/image", *entries[1][1:]),
    ]
    assert_frames(list(geodtm.open_stream(ROS2.write(tmp_path / "rectified.mcap", entries))), FRAMES[:1])


@pytest.mark.parametrize("kind", ["bag", "mcap"])
def test_the_camera_pose_is_interpolated_along_the_tf_tree(tmp_path, kind):
    def base(time):
        return pose_from(turn([0, 0, 0.5 * time]), [time, 2, 0])

    messages, mount, origin = (
        Messages(kind),
        pose_from(turn([1, 0, 0.2]), [0.1, 0, 1]),
        pose_from(translation=[0, 5, 0]),
    )
    entries = [*messages.aligned(FRAMES[:20], CAMERA)]
    for ends in (("base", "colour", mount), ("/map", "odom", origin), ("moon", "crater", origin)):
        entries.append(("/tf_static", 0.05, messages.tf(0, *ends)))
    entries += [("/tf", time + 0.2, messages.tf(time, "odom", "/base", base(time))) for time in np.arange(0.09, 1, 0.1)]
    path = messages.write(tmp_path / f"take.{kind}", sorted(entries, key=lambda entry: entry[1]))
    stream = geodtm.open_stream(path, world_frame="map")
    poses = [frame.camera_from_world for frame in stream]
    assert poses[0] is poses[1] is None and "2 of its frames" in stream.warnings[0]
    np.testing.assert_allclose(poses[3:], [inverse(origin @ base(at / 30) @ mount) for at in range(3, 20)], atol=1e-5)
    assert next(iter(geodtm.open_stream(path))).camera_from_world is None
    with pytest.raises(geodtm.InputError, match="Choices: base, colour, map, odom"):
        geodtm.open_stream(path, world_frame="moon")


def test_track_gives_the_folders_poses_and_guards_numbered_files(tmp_path, cli, moving_clips):
    (truth,), folder = moving_clips[0].objects, layouts.write_plain(tmp_path / "folder", moving_clips[0])
    frames, out = [(frame.rgb, frame.depth) for frame in geodtm.open_stream(folder)], tmp_path / "out"
    path = Messages("bag").write(tmp_path / "take.bag", Messages("bag").aligned(frames, moving_clips[0].intrinsics))
    np.savetxt(tmp_path / "pose.txt", truth.poses[0])
    options = "--pose", tmp_path / "pose.txt", "--size", *truth.size, "--out", out, "--overwrite"
    cli("track", folder, *options, "--no-video")
    expected = read_table(out)[2]
    cli("track", path, *options)
    assert np.less(errors(read_table(out)[2], expected), [[0.1], [0.01]]).all()
    path.write_bytes(path.read_bytes()[:2_000_000])
    assert cli("track", path, *options, "--no-video").count("truncated") == 1
    assert sorted(file.name for file in out.glob("poses/*")) == ["000000.txt", "000001.txt", "000002.txt"]
    (out / "poses/000003.txt").write_text("mine")
    assert "000003.txt" in cli("track", path, *options, status=2)
    assert "--world-frame has no effect" in cli("track", folder, *options, "--world-frame", "map", status=2)


def test_real_video_from_a_rig_tracks_as_its_folder_does(tmp_path, genuine, realtime):
    frames = list(geodtm.open_stream(genuine / "real/kitchen", frames=":6"))
    truth = next(one for one in json.loads((genuine / "real/kitchen/tracks.json").read_text()) if one["first"] == 0)
    entries = ROS2.unaligned(((frame.rgb, frame.depth) for frame in frames), frames[0].intrinsics)
    found = []
    for first, *rest in (frames, geodtm.open_stream(ROS2.write(tmp_path / "rig.mcap", entries))):
        realtime.start(first, pose=np.reshape(truth["poses"][0], (4, 4)), size=truth["size"])
        found.append([realtime.step(frame).pose for frame in rest])
    assert np.less(errors(*np.array(found)), [[1.5], [0.5]]).all()


def test_inspect_writes_a_grid_and_replaces_only_its_own(tmp_path, cli):
    path, grid = write(tmp_path, "mcap"), tmp_path / "first.png"
    for number in (0, 7):
        assert f"{30 - number} frames of 64×48" in cli("inspect", path, "--grid", grid, "--frames", f"{number}:")
        changed = (np.array(Image.open(grid)) != FRAMES[number][0]).any(axis=2)
        assert changed[:, 40].all() and changed[30].all() and not changed[32:40, 32:40].any()
    Image.fromarray(FRAMES[0][0]).save(grid)
    assert "did not write" in cli("inspect", path, "--grid", grid, status=2)


@pytest.mark.parametrize(
    ("source", "module", "command"),
    [
        ("a.bag", "rosbags.rosbag1", "rosbags mcap"),
        ("a.mkv", "av", "av"),
        ("realsense", "pyrealsense2", "pyrealsense2"),
    ],
)
def test_a_missing_library_is_named_with_its_install_command(tmp_path, cli, monkeypatch, source, module, command):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.chdir(tmp_path)
    for name in ("a.bag", "a.mkv"):
        (tmp_path / name).touch()
    assert f"pip install {command}" in cli("inspect", source, status=2)
