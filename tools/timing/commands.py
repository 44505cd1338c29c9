"""The command line, as whole processes."""

from __future__ import annotations

import shutil
import time
from pathlib import Path

import numpy as np

import geodtm
from geodtm.records import Sequence
from timing.measure import Process, Table, figure, python
from timing.tracking import clip, there_and_back

_FIRST_POSE = """
import sys, time, torch
began = time.perf_counter()
import geodtm
clip = geodtm.open_dataset(sys.argv[1])[0]
tracker, truth = geodtm.Tracker.from_config(), clip.objects[0]
tracker.start(clip.frame(0), pose=truth.poses[0], size=truth.size)
tracker.step(clip.frame(1))
print(time.perf_counter() - began)
"""


def run_geodtm(*arguments: object) -> Process:
    return python("-m", "geodtm", *arguments)


def vga_scene(folder: Path) -> Sequence:
    return clip(folder, "vga", "objects", "frames=30", "width=640", "height=480", "turn_deg=[2,2]", "occluder_share=0")


def _recording(scene: Sequence, folder: Path, frames: int) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    for kind in ("rgb", "depth"):
        files = sorted((scene.path / kind).iterdir())
        (folder / kind).mkdir(parents=True)
        for number, at in enumerate(there_and_back(len(files), frames)):
            (folder / kind / f"{number:06d}{files[at].suffix}").symlink_to(files[at].resolve())
    shutil.copy(scene.path / "cam_K.txt", folder)
    return folder


def start_up(folder: Path) -> Table:
    scene = vga_scene(folder)
    yield ["What", "Whole process (s)", "From importing torch to the first pose (s)", "MB"]
    helped = run_geodtm("--help")
    yield ["`geodtm --help`", figure(helped.seconds), "", figure(helped.mb)]
    shutil.rmtree(folder / "kernels", ignore_errors=True)
    for label in ("the very first run, which compiles", "a warm start"):
        done = python("-c", _FIRST_POSE, scene.path, NUMBA_CACHE_DIR=str(folder / "kernels"))
        yield [label, figure(done.seconds), figure(float(done.printed.split()[0])), figure(done.mb)]


def track(folder: Path) -> Table:
    """At 640×480. The floor is the same command on two frames, plus the slower of decoding and tracking."""
    scene = vga_scene(folder)
    truth, tracker = scene.objects[0], geodtm.Tracker.from_config()
    np.savetxt(folder / "pose.txt", truth.poses[0])
    options = "--pose", folder / "pose.txt", "--size", *truth.size, "--out", folder / "track", "--overwrite"
    tracker.start(scene.frame(0), pose=truth.poses[0], size=truth.size)
    order, began = there_and_back(len(scene), 600), time.perf_counter()
    frames = {at: scene.frame(at) for at in order}
    decoded = time.perf_counter()
    for at in order:
        tracker.step(frames[at])
    decoding, tracking = np.diff([began, decoded, time.perf_counter()]) / len(order)
    fixed = min(run_geodtm("track", _recording(scene, folder / "rec", 2), *options, "--no-video").seconds for _ in "12")
    yield ["Frames", "Video", "Decoding (s)", "Tracking (s)", "Whole process (s)", "Times the floor", "MB"]
    for count in (30, 3000):
        recording, floor = _recording(scene, folder / "rec", count), fixed + count * max(decoding, tracking)
        for video in (False, True):
            done = run_geodtm("track", recording, *options, *["--no-video"] * (not video))
            times = map(figure, (count * decoding, count * tracking, done.seconds))
            yield [f"{count:,}", "yes" if video else "no", *times, f"{done.seconds / floor:.2f}", figure(done.mb)]


def jobs(folder: Path) -> Table:
    """Each on `objects`, at one size and at ten times that."""
    yield ["Command", "Job", "Seconds", "Cores busy", "MB"]
    for scale in (1, 10):
        data, clips, steps = folder / f"job-{scale}", 16 * scale, 40 * scale
        shutil.rmtree(data, ignore_errors=True)
        training = "--pipeline", "realtime", f"training.steps={steps}", "training.validation_clips=1"
        for job, *arguments in [
            (f"{clips} clips of 10 frames", "generate", data, "--split", "train", "--clips", clips),
            (f"{clips} clips", "inspect", data),
            (f"{clips} clips", "evaluate", data, "--pipeline", "realtime", "--out", data / ".scores"),
            (f"{clips} clips, {steps} steps", "train", data, "--out", data / ".run", *training),
        ]:
            done = run_geodtm(*arguments)
            yield [f"`{arguments[0]}`", job, *map(figure, (done.seconds, done.cores, done.mb))]
