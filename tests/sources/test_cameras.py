"""Cameras' own files, and a stand-in for a live RealSense."""

import json
import signal
import subprocess
import sys
from itertools import count
from types import SimpleNamespace
from unittest.mock import MagicMock

import cv2
import imageio_ffmpeg
import layouts
import numpy as np
import pytest
from support import points_of

import geodtm
from geodtm.geometry.cameras import project
from geodtm.geometry.lenses import Lens
from geodtm.geometry.poses import inverse, transform
from geodtm.outputs.track import TrackWriter, read_table


@pytest.fixture
def sdk():
    return pytest.importorskip("pyrealsense2", exc_type=ImportError)


def best_shift(frame):
    """The shift of the depth, in pixels of 640, that puts its steps on the strongest edges of the colour."""
    size = 640, round(640 * frame.depth.shape[0] / frame.depth.shape[1])
    depth = cv2.resize(frame.depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
    grey = cv2.GaussianBlur(cv2.resize(frame.rgb.mean(axis=2), size, interpolation=cv2.INTER_AREA), (0, 0), 1.5)
    shifts = []
    for axis in (0, 1):
        steps = (np.abs(np.diff(depth, axis=axis)) > 0.04) & (
            np.minimum(np.delete(depth, 0, axis), np.delete(depth, -1, axis)) > 0
        )
        edges = np.abs(np.diff(grey, axis=axis))
        shifts.append(max(range(-12, 13), key=lambda by: edges[np.roll(steps, by, axis)].mean()))
    return shifts


@pytest.mark.parametrize(("name", "frames"), [("azure_kinect/recording.mkv", 1), ("iphone", 3)])
def test_genuine_depth_edges_lie_on_the_colour_edges(genuine, name, frames):
    pytest.importorskip("av")
    found = list(stream := geodtm.open_stream(genuine / "samples" / name))
    assert len(found) == frames and not stream.warnings and np.abs(best_shift(found[0])).max() <= 2


def test_a_genuine_realsense_bag_gives_what_the_sdk_aligns(genuine, sdk):
    (frame,) = geodtm.open_stream(path := genuine / "samples/realsense/d435.bag")
    pipeline, config = sdk.pipeline(), sdk.config()
    config.enable_device_from_file(str(path), repeat_playback=False)
    pipeline.start(config).get_device().as_playback().set_real_time(False)
    aligned = sdk.align(sdk.stream.color).process(pipeline.wait_for_frames())
    rgb, depth = np.array(aligned.get_color_frame().get_data()), np.array(aligned.get_depth_frame().get_data()) / 1000
    pipeline.stop()
    both = (depth > 0) & (frame.depth > 0)
    np.testing.assert_array_equal(frame.rgb, rgb)
    assert both.mean() > 0.95 and np.percentile(np.abs(frame.depth / np.maximum(depth, 0.1) - 1)[both], 90) < 0.01


@pytest.mark.parametrize("model", ["brown_conrady", "inverse_brown_conrady", "kannala_brandt4"])
def test_lens_models_are_the_sdks(sdk, model):
    stated = sdk.intrinsics()
    stated.fx, stated.fy, stated.ppx, stated.ppy, stated.model = 380, 381, 320, 240, getattr(sdk.distortion, model)
    stated.coeffs = [-0.056, 0.068, -0.0004, 0.0006, 0 if "kannala" in model else -0.022]
    lens = Lens.of("", np.array([[380, 0, 320], [0, 381, 240], [0, 0, 1]]), stated.coeffs, str(stated.model))
    (point,) = lens.distorted(np.array([0.7 - 0.5j]))
    expected = sdk.rs2_project_point_to_pixel(stated, [0.7, -0.5, 1])
    np.testing.assert_allclose([380 * point.real + 320, 381 * point.imag + 240], expected, atol=0.05)


def test_a_long_realsense_bag_loses_no_frame_and_a_truncated_one_plays(tmp_path, genuine, sdk):
    path = pytest.importorskip("bag_files").lengthened(genuine / "samples/realsense/d435.bag", tmp_path / "long.bag", 8)
    times = [capture.time for capture in geodtm.open_stream(path).captures()]
    np.testing.assert_allclose(np.diff(times), [1 / 6] * 7, atol=1e-4)
    path.write_bytes(path.read_bytes()[:7_000_000])
    stream = geodtm.open_stream(path)
    assert [frame.timestamp for frame in stream] == times[:4] and "truncated" in stream.warnings[0]


def test_arkits_poses_keep_the_world_still_and_doubtful_depth_is_dropped(genuine):
    first, _, last = geodtm.open_stream(genuine / "samples/iphone")
    sample = np.indices(first.depth.shape).sum(axis=0) % 997 == 0
    world = transform(inverse(first.camera_from_world), points_of(first, sample))
    pixels = project(points := transform(last.camera_from_world, world), last.intrinsics).round().astype(int)
    seen = last.depth[pixels[:, 1].clip(0, 1439), pixels[:, 0].clip(0, 1919)]
    assert np.median(np.abs(seen - points[:, 2])) < 0.01
    assert np.subtract(*np.percentile(world[:, 1], [45, 5])) < 0.08  # the ground is level, with y up
    confidence = cv2.imread(str(genuine / "samples/iphone/conf_00000.png"), 0)
    np.testing.assert_array_equal(first.depth[3::15, 3::15] > 0, confidence[::2, ::2] > 0)


def test_a_kinect_recording_whole_and_truncated(tmp_path, cli):
    pytest.importorskip("av")

    def camera(purpose, size, focal, shift):
        parameters = {"ModelParameters": [0.5, 0.5, focal, focal * size[0] / size[1], *[0] * 10]}
        placed = {"Rotation": np.eye(3).ravel().tolist(), "Translation": [0, 0, shift]}
        sensor = {"SensorWidth": size[0], "SensorHeight": size[1]}
        return {"Purpose": f"CALIBRATION_CameraPurpose{purpose}", "Intrinsics": parameters, "Rt": placed, **sensor}

    cameras = [camera("Depth", (1024, 1024), 0.5, 0), camera("PhotoVideo", (4096, 3072), 0.5, 0.01)]
    (tmp_path / "calibration.json").write_text(json.dumps({"CalibrationInformation": {"Cameras": cameras}}))
    depth = np.full((288, 320), 1500)
    depth[140:190, 135:185] = 1000
    (depth + 10 * np.arange(6)[:, None, None]).astype(">u2").tofile(tmp_path / "depth")
    options = """-v error -f lavfi -i color=0xC86432:320x180:5:d=1.2 -f rawvideo -pix_fmt gray16be -s 320x288 -r 5
        -i depth -map 0 -map 1 -c:0 mjpeg -c:1 copy -allow_raw_vfw 1 -tag:1 b16g
        -metadata:s:0 title=COLOR -metadata:s:1 title=DEPTH
        -attach calibration.json -metadata:s:t mimetype=application/octet-stream take.mkv"""
    subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *options.split()], cwd=tmp_path, check=True)
    frames = list(stream := geodtm.open_stream(path := tmp_path / "take.mkv"))
    found = [(frame.timestamp, frame.depth[90, 160]) for frame in frames]
    np.testing.assert_allclose(found, [(at / 5, 1.01 + at / 100) for at in range(6)], atol=1e-5)
    np.testing.assert_allclose(frames[0].intrinsics, [[160, 0, 159.5], [0, 160, 89.5], [0, 0, 1]])
    assert np.abs(frames[5].rgb - np.array([200, 100, 50])).max() <= 3 and not stream.warnings
    np.savetxt(tmp_path / "pose.txt", [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1.05]])
    start = "--pose", tmp_path / "pose.txt", "--size", 0.2, 0.2, 0.2, "--pipeline", "hold", "--no-video"
    assert "6 frames" in cli("track", tmp_path, *start, "--out", tmp_path / "out")
    path.write_bytes(path.read_bytes()[:650_000])
    assert "3 frames" in (said := cli("inspect", path)) and "truncated" in said
    path.write_text("no video")
    assert "k4arecorder" in cli("inspect", path, status=2)


@pytest.fixture
def camera(monkeypatch, moving_clips, tmp_path):
    """Two frames are waiting whenever one is asked for, and it is unplugged after the tenth."""
    clip, numbers, library = moving_clips[0], count(), MagicMock()
    (fx, _, cx), (_, fy, cy), _ = clip.intrinsics
    profile = SimpleNamespace(
        intrinsics=SimpleNamespace(fx=fx, fy=fy, ppx=cx, ppy=cy, coeffs=[0] * 5, model="distortion.none"),
        as_video_stream_profile=lambda: profile,
        get_extrinsics_to=lambda _: SimpleNamespace(rotation=np.eye(3).ravel(), translation=[0, 0, 0]),
        format=lambda: "format.rgb8",
    )
    waiting = []

    def frames(number):
        facts = {"profile": profile, "get_frame_number": lambda: number, "get_timestamp": lambda: 40.0 * number}
        colour = SimpleNamespace(get_data=lambda: clip.frame(number).rgb, **facts)
        depth = SimpleNamespace(get_data=lambda: layouts.depth_units(clip.frame(number), 4000), **facts)
        return SimpleNamespace(get_color_frame=lambda: colour, get_depth_frame=lambda: depth)

    def wait(_):
        if (number := next(numbers)) == 10:
            raise RuntimeError("Device disconnected. Failed to reconnect")
        waiting.append(frames(next(numbers)))
        return True, frames(number)

    pipeline = library.pipeline()
    pipeline.start().get_device().first_depth_sensor().get_depth_scale.return_value = 0.00025
    pipeline.try_wait_for_frames, pipeline.poll_for_frames = wait, lambda: waiting and waiting.pop()
    pipeline.start.reset_mock()
    monkeypatch.setitem(sys.modules, "pyrealsense2", library)
    monkeypatch.chdir(tmp_path)
    np.savetxt("pose.txt", clip.objects[0].poses[1])
    pipeline.command = "track", "realsense", "--out", "out", "--pose", "pose.txt", "--size", *clip.objects[0].size
    return pipeline


def test_live_tracking_takes_the_newest_frames_until_the_camera_is_unplugged(tmp_path, cli, camera, moving_clips):
    said = cli(*camera.command)
    assert "5 frames, 0 lost" in said and "unplugged" in said
    poses = read_table(tmp_path / "out")[2]
    np.testing.assert_allclose(poses[:, :3, 3], moving_clips[0].objects[0].poses[1:10:2, :3, 3], atol=0.01)
    assert camera.start.call_count == camera.stop.call_count == 1


def test_ctrl_c_stops_the_camera_and_finishes_the_results(tmp_path, cli, camera, monkeypatch, request):
    # A background job inherits SIGINT as ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    write = TrackWriter.write

    def interrupted(writer, name, *rest):
        write(writer, name, *rest)
        if name == "000002":
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(TrackWriter, "write", interrupted)
    cli(*camera.command, status=130)
    assert len(read_table(tmp_path / "out")[2]) == 3 and camera.stop.call_count == 1
    assert all((tmp_path / "out" / name).stat().st_size for name in ("surface.ply", "trajectory.png", "overlay.mp4"))


def test_a_refused_start_stops_the_camera_and_a_missing_camera_is_named(cli, camera):
    assert "Cannot start" in cli(*camera.command[:-3], 9, 9, 9, status=2) and camera.stop.call_count == 1
    camera.start.side_effect = RuntimeError("No device connected")
    assert "No RealSense camera could be started: No device connected" in cli(*camera.command, status=2)
