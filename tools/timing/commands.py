"""The command line, as whole processes."""

from __future__ import annotations

import shutil
import time
import timeit
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import geodtm
from geodtm.geometry.poses import pose_from, unit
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


def _bag(scene: Sequence, folder: Path, frames: int) -> Path:
    """The same JPEG and PNG files as messages, since 3,000 raw frames would take 4.6 GB."""
    from bag_files import COLOUR, DEPTH, Messages

    messages, shape = Messages("mcap"), scene.frame(0).depth.shape
    files = [[file.read_bytes() for file in sorted((scene.path / kind).iterdir())] for kind in ("rgb", "depth")]

    def entries() -> Iterator[tuple]:
        for number, at in enumerate(there_and_back(len(scene), frames)):
            when = number / 30
            yield "/camera/color/camera_info", when, messages.info(scene.intrinsics, shape)
            yield f"{COLOUR}/compressed", when, messages.compressed(when, files[0][at], "rgb8; jpeg compressed bgr8")
            depth = messages.compressed(when, bytes(12) + files[1][at], "16UC1; compressedDepth png")
            yield f"{DEPTH}/compressedDepth", when, depth

    return messages.write(folder.with_suffix(".mcap"), entries())


def _seconds(work: Iterable[object]) -> float:
    """The mean, for an item."""
    began = time.perf_counter()
    count = sum(1 for _ in work)
    return (time.perf_counter() - began) / count


def track(folder: Path) -> Table:
    """At 640×480. The floor is the same command on two frames, the slower of decoding and tracking, and meshing."""
    scene, out = vga_scene(folder), folder / "track"
    truth, tracker, frames = scene.objects[0], geodtm.Tracker.from_config(), list(scene)
    np.savetxt(folder / "pose.txt", truth.poses[0])
    options = "--pose", folder / "pose.txt", "--size", *truth.size, "--out", out, "--overwrite"
    tracker.start(frames[0], pose=truth.poses[0], size=truth.size)
    tracker.step(frames[0]), tracker.model().mesh()  # these load kernels
    tracking = _seconds(tracker.step(frames[at]) for at in there_and_back(len(scene), 600))
    meshing = _seconds(tracker.model().mesh() for _ in range(3))
    yield ["Source", "Frames", "Video", "Decoding (s)", "Tracking (s)", "Whole process (s)", "Times the floor", "MB"]
    for label, write in {"folder": _recording, "MCAP bag": _bag}.items():
        short = write(scene, folder / "rec", 2)
        fixed = min(run_geodtm("track", short, *options, "--no-video").seconds for _ in "12")
        decoding = _seconds(geodtm.open_stream(write(scene, folder / "rec", 300)))
        for count in (30, 3000):
            recording, floor = write(scene, folder / "rec", count), fixed + count * max(decoding, tracking) + meshing
            for video in (False, True):
                done = run_geodtm("track", recording, *options, *["--no-video"] * (not video))
                times = map(figure, (count * decoding, count * tracking, done.seconds))
                ratio = f"{done.seconds / floor:.2f}"
                yield [label, f"{count:,}", "yes" if video else "no", *times, ratio, figure(done.mb)]
    (folder / "rec.mcap").unlink()


def outputs(folder: Path) -> Table:
    """A tumbling object's mesh and masks, in CPU time."""
    yield ["Image", "Frames", "Keyframes", "Triangles", "Meshing (s)", "A mask (ms)"]
    for width, count in ((640, 5), (640, 90), (1280, 90)):
        shape = f"width={width}", f"height={width * 3 // 4}", f"frames={count}"
        motion = "scenarios={resting:0,pushed:0,held:0,flying:1}", "turn_deg=[6,6]", "move=[0,0]", "plain_share=0"
        scene = clip(
            folder, f"tumbling-{width}-{count}", "objects", *shape, *motion, "distance=[2,2]", "occluder_share=0"
        )
        truth, tracker, masks = scene.objects[0], geodtm.Tracker.from_config(), []
        tracker.start(scene.frame(0), pose=truth.poses[0], size=truth.size)
        for frame in map(scene.frame, range(1, count)):
            tracker.step(frame)
            masks.append(timeit.timeit(partial(tracker.mask, frame), timer=time.process_time, number=1))
        model = tracker.model()
        sizes = (f"{size:,}" for size in (count, len(model.keyframes), len(model.mesh().faces)))
        meshing = timeit.timeit(model.mesh, timer=time.process_time, number=1)
        yield [f"{width}×{width * 3 // 4}", *sizes, figure(meshing), figure(1000 * np.median(masks))]


def scoring(folder: Path) -> Table:
    """`evaluate --poses` with ADD and ADD-S, on a model of as many points as YCBInEOAT's, from files and from CSV."""
    scene, rng = vga_scene(folder), np.random.default_rng(0)
    truth, data, poses = scene.objects[0], folder / "annotated", folder / "annotated/results"
    yield ["Frames", "Poses", "CPU (s)", "MB"]
    for count in (30, 3000):
        _recording(scene, data, count)
        for part in ("mesh", "annotated_poses", "results"):
            (data / part).mkdir()
        np.savetxt(data / "mesh/model.obj", unit(rng.normal(size=(2620, 3))) * truth.size / 2, "v %f %f %f")
        for number, at in enumerate(there_and_back(len(scene), count)):
            np.savetxt(data / f"annotated_poses/{number:06d}.txt", truth.poses[at])
            np.savetxt(poses / f"{number:06d}.txt", truth.poses[at] @ pose_from(None, rng.normal(0, 0.005, 3)))
        for label, source, out in [("files", poses, "first"), ("BOP's CSV", data / "first/bop.csv", "second")]:
            done = run_geodtm("evaluate", data, "--poses", source, "--out", data / out)
            yield [f"{count:,}", label, figure(done.seconds * done.cores), figure(done.mb)]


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
