"""No command loses a user's file, shares its folder, hides a failure or leaves a worker behind."""

import json
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

import imageio_ffmpeg
import layouts
import numpy as np
import pytest
from hypothesis import given, strategies
from support import QUICK_TRAINING

import geodtm
from geodtm.data.recording import Recording
from geodtm.outputs.folder import NUMBERED, locked, output_folder
from geodtm.outputs.track import TrackWriter
from geodtm.parallel import run_jobs


@pytest.fixture
def track(tmp_path, moving_clips):
    """`track` on four plain frames, still without its `--out`."""
    (truth,), folder = moving_clips[0].objects, layouts.write_plain(tmp_path / "poses/take", moving_clips[0])
    np.savetxt(tmp_path / "pose.txt", truth.poses[0])
    return "track", folder, "--pipeline", "hold", "--size", *truth.size, "--pose", tmp_path / "pose.txt"


def content(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


names = strategies.sets(strategies.sampled_from(["a", "b", "sub/a", "sub/b", "sub/deep/a"]))


@given(strategies.lists(strategies.tuples(names, names), max_size=4))
def test_whatever_a_user_writes_between_runs_survives(rounds):
    with tempfile.TemporaryDirectory() as temporary:
        out, theirs = Path(temporary), set()

        def write(names, text):
            for name in names:
                (out / name).parent.mkdir(parents=True, exist_ok=True)
                (out / name).write_text(text)

        for by_user, by_run in rounds:
            write(theirs := theirs | by_user, "mine")
            before = content(out)
            try:
                with output_folder(out, "track", by_run, overwrite=True) as results:
                    results.begin()
                    write(by_run, "result")
            except geodtm.InputError:
                assert theirs & by_run and content(out) == before
                continue
            found = {path.relative_to(out).as_posix(): path.read_text() for path in out.rglob("[ab]")}
            assert found == {**dict.fromkeys(by_run, "result"), **dict.fromkeys(theirs, "mine")}


def test_a_killed_runs_files_are_replaced(tmp_path):
    with output_folder(tmp_path / "run", "track", ["a"]) as results:
        results.begin()
        for name in ("a", ".partial-7-a"):
            (tmp_path / "run" / name).write_text("half")
        killed = shutil.copytree(tmp_path / "run", tmp_path / "killed")
    with output_folder(killed, "track", ["b"], overwrite=True) as results:
        results.begin()
    assert [path.name for path in killed.iterdir()] == [".geodtm-track.json"]


def test_a_killed_runs_numbered_files_are_replaced(tmp_path):
    with output_folder(tmp_path / "run", "track", [f"{NUMBERED}.txt"]) as results:
        results.begin()
        for name in ("000000.txt", "1000000.txt", ".partial-7-000001.txt", "notes.txt"):
            (tmp_path / "run" / name).write_text("half")
        killed = shutil.copytree(tmp_path / "run", tmp_path / "killed")
    with output_folder(killed, "track", [f"{NUMBERED}.txt"], overwrite=True) as results:
        results.begin()
    assert {path.name for path in killed.iterdir()} == {".geodtm-track.json", "notes.txt"}


def test_links_and_files_outside_the_folder_are_never_replaced(tmp_path):
    (out := tmp_path / "out").mkdir()
    (mine := tmp_path / "mine").write_text("mine")
    (out / "link").symlink_to(mine)
    listed = {"format": "geodtm-files", "version": 1, "files": dict.fromkeys(["../mine", str(mine), "link"])}
    (out / ".geodtm-track.json").write_text(json.dumps(listed))
    with pytest.raises(geodtm.InputError, match="link"), output_folder(out, "track", ["link"], overwrite=True):
        pass
    with output_folder(out, "track", ["a"], overwrite=True) as results:
        results.begin()
    assert (out / "link").read_text() == "mine"


def test_the_input_is_never_touched(tmp_path, cli, track):
    recording, out = content(track[1]), tmp_path
    for _ in range(2):  # the recording lies in the results' poses/
        cli(*track, "--out", out, "--overwrite", "--no-video")
    assert "input data" in cli(*track, "--out", track[1] / "rgb", status=2)
    (tmp_path / "objects.yaml").write_text("- {name: a, pose: poses/000001.txt, size: [0.1, 0.1, 0.1]}")
    before = content(out)
    for words in (
        [*track[:-1], out / "poses/000000.txt"],
        [*track[:3], out / "config.yaml", *track[4:]],
        [*track[:4], "--objects", tmp_path / "objects.yaml"],
    ):
        assert "is an input" in cli(*words, "--out", out, "--overwrite", status=2)
    assert content(out) == before and content(track[1]) == recording


def test_every_command_refuses_a_busy_folder_and_a_users_file(tmp_path, cli, track, tabletop):
    out = tmp_path / "out/test"
    commands = {
        "track.csv": [*track, "--overwrite", "--out", out],
        "errors.csv": ["evaluate", tabletop, "--pipeline", "hold", "--overwrite", "--out", out],
        "curves.png": ["train", tabletop, *QUICK_TRAINING, "--out", out],
        "notes.txt": ["generate", out.parent, "--clips", 1],
        "overlay.mp4": ["demo", "--out", out],
    }
    for name, command in commands.items():
        with locked(out):
            assert "in use by another run" in cli(*command, status=2)
        assert not out.parent.exists()
        out.mkdir(parents=True)
        (out / name).write_text("mine")
        assert "did not write" in cli(*command, status=2)
        assert content(out.parent) == {out: False, out / name: b"mine"}
        shutil.rmtree(out.parent)


def test_the_demo_leaves_other_results_alone(tmp_path, cli, track):
    cli(*track, "--out", tmp_path / "out", "--no-video")
    assert "not the demo's" in cli("demo", "--out", tmp_path / "out", status=2)


@pytest.mark.parametrize("script", ["exit 1", "cat >/dev/null; kill -9 $$", "cat >/dev/null; echo No space left >&2"])
def test_a_failed_encoder_fails_the_run_and_keeps_the_poses(tmp_path, cli, track, monkeypatch, script):
    (encoder := tmp_path / "ffmpeg").write_text(f"#!/bin/sh\n{script}\n")
    encoder.chmod(0o755)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(encoder))
    assert "overlay.mp4 could not be written" in cli(*track, "--out", tmp_path / "out", status=2)
    assert (tmp_path / "out/poses/000000.txt").exists() and not multiprocessing.active_children()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_track_on_a_whole_frame(tmp_path, cli, track, monkeypatch, number):
    add_row, out, handler = TrackWriter._add_row, tmp_path / "out", signal.signal(number, signal.default_int_handler)

    def signalling(writer, cells):
        if cells[0] == "000001":
            signal.raise_signal(number)
        add_row(writer, cells)

    monkeypatch.setattr(TrackWriter, "_add_row", signalling)
    assert cli(*track, "--out", out, status=128 + number).count(number.name) == 1
    assert signal.signal(number, handler) is signal.default_int_handler and not multiprocessing.active_children()
    assert len(list(out.glob("poses/*"))) == len(np.loadtxt(out / "trajectory.tum")) == 2
    assert len((out / "track.csv").read_text().splitlines()) == 1 + 2
    assert len(list(imageio_ffmpeg.read_frames(str(out / "overlay.mp4")))) > 1


def _call(function, argument):
    return function(argument)


def test_a_dead_worker_is_reported_and_ends_the_others(monkeypatch):
    monkeypatch.setattr("geodtm.parallel.get_context", lambda _: multiprocessing.get_context("fork"))  # starts at once
    with pytest.raises(OSError, match="worker process was killed"):
        run_jobs(_call, [(time.sleep, 600), (os._exit, 1)], "", 2)
    with pytest.raises(ValueError, match="invalid literal"):
        run_jobs(_call, [(time.sleep, 600), (int, "one")], "", 2)
    assert not multiprocessing.active_children()


def test_no_option_is_dropped_in_silence(tmp_path, cli, track):
    out = "--out", tmp_path / "out"
    for option in (["--category", "mug"], ["--symmetry-axis", 0], ["--mask-id", 1], ["--box-centre", 0, 0, 0]):
        assert option[0] in cli(*track[:2], *out, "--objects", "objects.yaml", *option, status=2)
    for named, words in {
        "--mask-id": [*track, *out, "--mask-id", 1],
        "--no-masks": [*track, *out, "--no-masks", "loop.masks=true"],
        "--objects": [*track[:2], *out, "--object", "a", "--object", "b"],
        "--clips": ["generate", out[1], "--clips", 1, "clips=2"],
        "--seed": ["train", track[1], *out, "--seed", 1, "seed=2"],
        "--workers": ["evaluate", track[1], *out, "--poses", tmp_path, "--workers", 2],
    }.items():
        assert named in cli(*words, status=2)
    said = cli(*track, *out, *out, "--no-video", "--category", "mug")
    assert "--out is given 2 times" in said and "--category has no effect" in said


def test_track_prints_size_and_distance(tmp_path, cli, track, moving_clips):
    (truth,) = moving_clips[0].objects
    expected = "size {:.3f} × {:.3f} × {:.3f} m, {:.2f} m away".format(
        *truth.size, np.linalg.norm(truth.poses[0, :3, 3])
    )
    assert expected in cli(*track, "--out", tmp_path / "out", "--no-video")


def test_each_warning_is_printed_once(tmp_path, cli, track, tabletop, monkeypatch):
    monkeypatch.setattr(Recording, "warnings", property(lambda _: ["2 odd files"], lambda *_: None), raising=False)
    for command in (
        [*track, "--no-video", "--out", tmp_path / "a"],
        ["inspect", tabletop],
        ["evaluate", tabletop, "--pipeline", "hold", "--out", tmp_path / "b"],
        ["train", tabletop, *QUICK_TRAINING, "--out", tmp_path / "c"],
    ):
        assert cli(*command).count("2 odd files") == 1
