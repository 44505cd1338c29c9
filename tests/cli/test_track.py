import csv
import json
import shutil
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import imageio_ffmpeg
import layouts
import numpy as np
import pytest
from hypothesis import given
from PIL import Image
from scipy.spatial.transform import Rotation
from support import errors, follow, poses_of, random_pose, run_python, seeds

import geodtm
from geodtm.geometry.poses import pose_from
from geodtm.outputs.track import append_pose
from geodtm.outputs.video import VideoWriter
from geodtm.tracking.track import Track
from geodtm.workflows.demo import run_demo
from geodtm.workflows.feed import Feed


@pytest.fixture
def command(tmp_path, moving_clips):
    """`track` on four plain frames, from the true pose and size."""
    (truth,), folder = moving_clips[0].objects, layouts.write_plain(tmp_path / "my récording", moving_clips[0])
    np.savetxt(tmp_path / "pose.txt", truth.poses[0])
    return "track", folder, "--out", tmp_path / "out", "--pose", tmp_path / "pose.txt", "--size", *truth.size


def written(folder):
    return np.array([np.loadtxt(file) for file in sorted((folder / "poses").iterdir())])


def table(folder):
    return list(csv.DictReader((folder / "track.csv").read_text().splitlines()))


def test_the_files_hold_what_python_gives(tmp_path, cli, command, realtime, moving_clips, real_plots):
    assert "4 frames, 0 lost" in cli(*command)
    out, expected = tmp_path / "out", poses_of(follow(realtime, moving_clips[0], list(moving_clips[0])[:4]))
    np.testing.assert_allclose(written(out), expected, atol=1e-8)
    rows = table(out)
    assert [(row["frame"], row["status"]) for row in rows] == [(f"00000{index}", "tracked") for index in range(4)]
    np.testing.assert_allclose(
        np.array([list(row.values())[3:19] for row in rows], float), expected.reshape(4, 16), atol=1e-8
    )
    trajectory = np.loadtxt(out / "trajectory.tum")
    np.testing.assert_allclose(trajectory[:, :4], np.column_stack([np.arange(4) / 30, expected[:, :3, 3]]), atol=1e-6)
    np.testing.assert_allclose(Rotation.from_quat(trajectory[:, 4:]).as_matrix(), expected[:, :3, :3], atol=1e-5)
    video = imageio_ffmpeg.read_frames(str(out / "overlay.mp4"))
    facts = next(video)
    assert (facts["codec"], facts["pix_fmt"][:7], facts["size"], len(list(video))) == ("h264", "yuv420p", (400, 300), 4)
    assert Image.open(out / "trajectory.png").size[0] > 500
    cli(*command, "--overwrite", "--no-video", "--pipeline", shutil.copy(out / "config.yaml", tmp_path))
    np.testing.assert_allclose(written(out), expected, atol=1e-8)


def matrices(rows, prefix=""):
    cells = [[row[f"{prefix}m{at // 4}{at % 4}"] for at in range(16)] for row in rows]
    return np.array(cells, float).reshape(-1, 4, 4)


def test_the_world_is_the_first_camera_and_is_empty_where_unknown(tmp_path, cli, command, realtime, moving_clips):
    cli(*command, "--no-video")
    rows, expected = table(tmp_path / "out"), follow(realtime, moving_clips[0], list(moving_clips[0])[:4])
    world = matrices(rows, "world_")
    np.testing.assert_allclose(world, [estimate.world_from_object for estimate in expected], atol=1e-8)
    velocities = [[float(row[key]) for key in ("vx", "vy", "vz", "wx", "wy", "wz")] for row in rows]
    np.testing.assert_allclose(velocities, [estimate.velocity for estimate in expected], atol=1e-8)
    camera = np.loadtxt(tmp_path / "out/camera.tum")
    np.testing.assert_allclose(camera[:, 0], [float(row["time"]) for row in rows])
    cameras = pose_from(Rotation.from_quat(camera[:, 4:]).as_matrix(), camera[:, 1:4])
    np.testing.assert_allclose([cameras @ matrices(rows), [cameras[0]] * 4], [world, [np.eye(4)] * 4], atol=1e-5)
    cli(*command, "--no-video", "--overwrite", "--pipeline", "hold")
    assert list(table(tmp_path / "out")[3].values())[19:] == ["0.100000", *[""] * 22]


def test_a_folders_camera_poses_make_the_world(tmp_path, cli, command):
    cameras = pose_from(Rotation.from_rotvec([0.3, 0.2, 1]).as_matrix(), np.outer(range(4), [0.002, 0, 0]) + 1)
    cameras[0] = np.nan
    np.savetxt(listing := command[1] / "world_from_camera.txt", cameras.reshape(-1, 4))
    assert "with the recording's camera poses" in cli(*command, "--no-video")
    first, *rows = table(tmp_path / "out")
    assert first["world_m03"] == "" and [row["status"] for row in rows] == ["tracked"] * 3
    np.testing.assert_allclose(matrices(rows, "world_"), cameras[1:] @ matrices(rows), atol=1e-7)
    cli(*command, "--no-video", "--overwrite", "--no-camera-poses")
    assert table(tmp_path / "out")[0]["world_m03"] == first["m03"]
    cameras[:, :3, 3] *= 1000
    for wrong, cause in ((cameras, "millimetres"), (cameras[:2], "2 poses")):
        np.savetxt(listing, wrong.reshape(-1, 16))
        assert cause in cli(*command, "--overwrite", status=2)


def test_frames_are_chosen_as_by_a_slice_and_velocity_keeps_its_sense(tmp_path, cli, moving_clips):
    clip = moving_clips[0]
    for frames, numbers in {"2:9:2": [2, 4, 6, 8], "8:1:-2": [8, 6, 4, 2]}.items():
        start = "--object", clip.objects[0].name, "--no-video", "--no-masks", "--overwrite"
        cli("track", clip.path, "--out", tmp_path, *start, "--frames", frames)
        rows = table(tmp_path)
        assert [int(row["frame"]) for row in rows] == numbers
        assert errors(matrices(rows), clip.objects[0].poses[numbers])[1].max() < 1
        places, times = matrices(rows, "world_")[:, :3, 3], [float(row["time"]) for row in rows]
        found = [float(rows[2][key]) for key in ("vx", "vy", "vz")]
        np.testing.assert_allclose(found, (places[2] - places[1]) / (times[2] - times[1]), atol=1e-4)
    for frames, cause in {"5": "START:STOP", "::0": "cannot be 0", "99:": "none of the chosen"}.items():
        assert cause in cli("track", clip.path, "--out", tmp_path, *start, "--frames", frames, status=2)


def test_a_later_start_joins_the_scene_and_a_refused_one_costs_nothing(tmp_path, cli, command, moving_clips):
    (truth,), out = moving_clips[0].objects, tmp_path / "out"

    def track(first_frame, pose, **expected):
        entries = [{"name": "early", "pose": truth.poses[0].tolist()}, {"name": "late", "pose": pose.tolist()}]
        entries[1]["first_frame"] = first_frame
        (tmp_path / "objects.json").write_text(json.dumps([{**one, "size": truth.size.tolist()} for one in entries]))
        return cli(*command[:4], "--objects", tmp_path / "objects.json", "--overwrite", "--no-video", **expected)

    track(2, truth.poses[2])
    early, late = table(out / "early"), table(out / "late")
    assert [row["frame"] for row in late] == ["000002", "000003"] and len(early) == 4
    assert errors(matrices(late, "world_"), matrices(early[2:], "world_"))[1].max() < 0.5
    assert "'late' on frame 000003" in track(3, pose_from(translation=[0, 0, -1]), status=2)
    assert "Frame 9 is not among" in track(9, truth.poses[2], status=2)
    assert table(out / "late") == late


def test_the_run_ends_with_the_last_box(tmp_path, cli, command, monkeypatch):
    update = Track.update

    def growing(track, *arguments):
        track.estimate = replace(update(track, *arguments), size=np.array([1.0, 2, 3]))

    monkeypatch.setattr(Track, "update", growing)
    cli(*command, "--no-video")
    assert json.loads((tmp_path / "out/run.json").read_text())["objects"][0]["size"] == [1, 2, 3]


@given(seeds)
def test_a_trajectory_holds_any_rotation(tmp_path_factory, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("tum") / "poses.tum"
    poses = [random_pose(rng), pose_from(Rotation.from_rotvec(np.pi * np.eye(3)[seed % 3]).as_matrix())]
    for pose in poses:
        append_pose(path, 0, pose)
    found = Rotation.from_quat(np.loadtxt(path)[:, 4:]).as_matrix()
    np.testing.assert_allclose(found, np.array(poses)[:, :3, :3], atol=1e-5)


def test_open3d_reads_the_surface(tmp_path, cli, command, open3d, realtime, moving_clips):
    cli(*command, "--no-video")
    follow(realtime, moving_clips[0], list(moving_clips[0])[:4])
    cloud = open3d.io.read_point_cloud(str(tmp_path / "out/surface.ply"))
    np.testing.assert_allclose(np.hstack([cloud.points, cloud.normals, cloud.colors]), realtime.surface(), atol=0.003)


def test_a_rerun_recording_holds_frames_box_and_history(tmp_path, cli, command):
    pytest.importorskip("rerun")
    cli(*command, "--no-video", "--rerun")
    listing = run_python("-m", "rerun", "rrd", "print", tmp_path / "out/recording.rrd")
    assert all(path in listing for path in ("/colour", "/depth", "/objects/object/box", "/objects/object/history"))


def test_odd_image_sizes_and_small_depth(tmp_path, cli, command, moving_clips):
    for kind, shrink in (("rgb", 1), ("depth", 3)):
        for file in (command[1] / kind).iterdir():
            Image.fromarray(np.array(Image.open(file))[:297, :399][shrink // 2 :: shrink, shrink // 2 :: shrink]).save(
                file
            )
    cli(*command)
    truth = moving_clips[0].objects[0]
    assert np.less(errors(written(tmp_path / "out")[3], truth.poses[3], truth.symmetry_axis), [4, 1]).all()


def test_earlier_results_are_kept_unless_asked_and_never_mixed_in(tmp_path, cli, command):
    cli(*command)
    out = tmp_path / "out"
    (out / "notes.txt").write_text("mine")
    assert "--overwrite" in cli(*command, status=2)
    assert "unit" in cli(*command, "--overwrite", "--depth-scale", 1, status=2)
    assert len(written(out)) == 4
    for kind in ("rgb", "depth"):
        (command[1] / kind / "000003.png").unlink()
    cli(*command, "--overwrite", "--no-video")
    assert len(written(out)) == 3 and not (out / "overlay.mp4").exists() and (out / "notes.txt").exists()


def test_an_unreadable_frame_is_lost_and_the_run_goes_on(tmp_path, cli, command, real_plots):
    broken = command[1] / "depth/000002.png"
    broken.write_bytes(broken.read_bytes()[:500])
    assert str(broken) in cli(*command)
    assert [row["status"] for row in table(tmp_path / "out")] == ["tracked", "tracked", "lost", "tracked"]


@pytest.mark.parametrize(("stop", "status"), [(KeyboardInterrupt, 130), (OSError(28, "No space left on device"), 2)])
def test_an_interrupted_run_leaves_whole_files(tmp_path, cli, command, monkeypatch, stop, status):
    save = Path.write_text

    def failing(path, text, **options):
        save(path, text[:6] if "000002" in path.name else text, **options)
        if "000002" in path.name:
            raise stop

    monkeypatch.setattr(Path, "write_text", failing)
    cli(*command, status=status)
    assert len(written(tmp_path / "out")) == len(table(tmp_path / "out")) == 2
    assert len(list(imageio_ffmpeg.read_frames(str(tmp_path / "out/overlay.mp4")))) == 1 + 2


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_the_feed_gives_and_paints_every_frame_in_order(tmp_path, moving_clips, monkeypatch, platform):
    monkeypatch.setattr("geodtm.workflows.feed.sys", SimpleNamespace(platform=platform))
    clip = moving_clips[0]
    stream = geodtm.open_stream(clip.path)
    with closing(Feed(stream, 2, clip.frame(0), True, VideoWriter(tmp_path / "video.mp4"))) as feed:
        for arrival in feed:
            expected = clip.frame(arrival.number), clip.mask(arrival.number)
            np.testing.assert_equal((vars(arrival.frame), arrival.ids), (vars(expected[0]), expected[1]))
            feed.paint({})
    _, *pictures = imageio_ffmpeg.read_frames(str(tmp_path / "video.mp4"))
    small = np.array([frame.rgb.ravel()[::31] for frame in clip], float)
    shown = [np.abs(small - np.frombuffer(picture, np.uint8)[::31]).mean(1).argmin() for picture in pictures]
    assert shown == list(range(2, len(clip)))


def test_frame_names_stay_text(tmp_path, cli, command):
    for kind in ("rgb", "depth"):
        (command[1] / kind / "000003.png").rename(command[1] / kind / "=1+1.png")
    cli(*command, "--no-video")
    assert table(tmp_path / "out")[3]["frame"] == "'=1+1"


def test_an_annotated_object_is_tracked_in_its_own_frame_and_can_be_scored(tmp_path, cli, moving_clips):
    scene = layouts.write_bop(tmp_path / "test/000001", moving_clips[0], np.array([0.1, 0, 0.05]))
    assert "obj_000005" in cli("track", scene, "--out", tmp_path / "out", "--object", "mug", status=2)
    assert "with the recording's masks" in cli(
        "track", scene, "--out", tmp_path / "out", "--object", "obj_000005", "--no-video"
    )
    np.testing.assert_allclose(
        written(tmp_path / "out")[0], geodtm.open_dataset(scene)[0].objects[0].object_pose(0), atol=1e-8
    )
    cli("evaluate", scene, "--poses", tmp_path / "out", "--out", tmp_path / "scores")
    assert json.loads((tmp_path / "scores/metrics.json").read_text())["overall"]["translation_cm"] < 0.5


def test_a_genuine_bop_object_starts_without_its_model(tmp_path, cli, genuine):
    cli("track", genuine / "samples/bop", "--out", tmp_path / "out", "--object", "obj_000019")
    (basket,) = json.loads((tmp_path / "out/run.json").read_text())["objects"]
    np.testing.assert_allclose(written(tmp_path / "out")[0, :3, 3], [0.136, -0.104, 0.662], atol=0.001)
    assert 0.25 < np.linalg.norm(basket["size"]) < 0.4


def test_several_objects_give_about_the_poses_of_separate_runs(tmp_path, cli, tabletop):
    sequence = next(one for one in geodtm.open_dataset(tabletop) if len(one.objects) > 1)
    first, second = sequence.objects[:2]
    shutil.copy(sequence.path / "masks/000000.png", tmp_path / "ids.png")
    (tmp_path / "objects.yaml").write_text(
        f"- object: {first.name}\n- {{name: 007, mask: ids.png, mask_id: {second.mask_id}}}\n"
    )
    common = "track", sequence.path, "--no-video", "--no-masks", "--overwrite", "--out"
    cli(*common, tmp_path / "both", "--objects", tmp_path / "objects.yaml")
    for name, start in {
        first.name: ["--object", first.name],
        "007": ["--mask", tmp_path / "ids.png", "--mask-id", second.mask_id],
    }.items():
        cli(*common, tmp_path / "alone", *start)
        assert np.less(errors(written(tmp_path / "both" / name), written(tmp_path / "alone")), [[2], [0.3]]).all()
    cli(*common, tmp_path / "both", "--object", first.name)
    assert not (tmp_path / "both/007").exists()
    (tmp_path / "objects.yaml").write_text(f"- {{name: ../up, object: {first.name}}}")
    assert "../up" in cli(*common, tmp_path / "bad", "--objects", tmp_path / "objects.yaml", status=2)


def test_without_a_display_a_start_is_required(cli, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "tkinter", None)
    assert "--mask, --box" in cli(*command[:4], status=2)
    assert "a pose and a size" in cli(*command[:6], status=2)


def test_the_demo_tracks_its_clip_and_can_be_run_again(tmp_path):
    for _ in range(2):
        summary, figures = run_demo(tmp_path, ["frames=12"])
        assert (
            summary.frames == 12
            and not summary.masked
            and figures["10deg10cm"] == 100
            and figures["translation_cm"] < 0.5
        )
    assert (tmp_path / "overlay.mp4").stat().st_size > 10000


def test_help_imports_no_torch():
    script = "import sys, geodtm.cli\ntry: geodtm.cli.main()\nfinally: print('torch' in sys.modules)"
    assert run_python("-c", script, "track", "--help").endswith("False\n")
