"""Reading bags and cameras' files, and correcting their geometry. Times are CPU time, on one thread."""

from __future__ import annotations

import os
import shutil
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import cv2
import numpy as np
from bag_files import Messages, lengthened

import geodtm
from geodtm.geometry.lenses import Lens, Rig
from geodtm.geometry.poses import pose_from, turn
from timing.commands import run_geodtm, vga_scene
from timing.measure import Table, figure
from timing.tracking import there_and_back

_KINDS = {"bag": "ROS 1", "db3": "ROS 2 SQLite", "mcap": "ROS 2 MCAP"}


def _bag(folder: Path, kind: str, count: int, shrink: int = 1, aligned: bool = True) -> Path:
    scene, messages = vga_scene(folder), Messages(kind)
    images = [(frame.rgb[::shrink, ::shrink], frame.depth[::shrink, ::shrink]) for frame in scene]
    frames = (images[at] for at in [0, *there_and_back(len(images), count - 1)][:count])
    entries = (messages.aligned if aligned else messages.unaligned)(
        frames, scene.intrinsics / [[shrink], [shrink], [1]]
    )
    shutil.rmtree(folder / "bags", ignore_errors=True)
    (folder / "bags").mkdir()
    return messages.write(folder / "bags" / f"take.{kind}".removesuffix(".db3"), entries)


def _sources(folder: Path) -> Iterator[tuple[str, Path]]:
    yield "a folder of JPEG and PNG", vga_scene(folder).path
    for count in (30, 300):
        for kind, label in _KINDS.items():
            yield f"{label}, raw", _bag(folder, kind, count)
        yield "MCAP; distorted JPEG, unaligned PNG", _bag(folder, "mcap", count, aligned=False)
    if "GEODTM_TEST_DATA" in os.environ:
        samples = Path(os.environ["GEODTM_TEST_DATA"], "samples")
        yield "RealSense bag", lengthened(samples / "realsense/d435.bag", folder / "bags/realsense.bag", 100)
        yield "Azure Kinect", samples / "azure_kinect/recording.mkv"
        yield "3D Scanner App", samples / "iphone"


def reading(folder: Path) -> Table:
    """Through `open_stream`, after a first frame has loaded the libraries. Cameras' files need GEODTM_TEST_DATA."""
    cv2.setNumThreads(0)
    yield ["Source", "Size", "Frames", "Opening (ms)", "A frame (ms)"]
    for label, path in _sources(folder):
        height, width = geodtm.open_stream(path).first().frame().depth.shape
        began = time.process_time()
        stream = geodtm.open_stream(path)
        opened, count = time.process_time(), sum(1 for _ in stream)
        times = 1000 * (opened - began), 1000 * (time.process_time() - opened) / count
        yield [label, f"{width}×{height}", str(count), *map(figure, times)]
    shutil.rmtree(folder / "bags")


def geometry(folder: Path) -> Table:
    cv2.setNumThreads(0)
    frame, pose = vga_scene(folder).frame(0), pose_from(turn([0.01, -0.02, 0.015]), [0.025, 0, 0.002])
    yield ["Size", "Distortion (ms)", "Registration (ms)", "Both (ms)"]
    for width, height in ((640, 480), (1280, 960)):
        images = [
            cv2.resize(image, (width, height), interpolation=cv2.INTER_NEAREST) for image in (frame.rgb, frame.depth)
        ]
        plain, bent = (Lens.of("", frame.intrinsics, d).scaled(width / 640, width / 640) for d in ([], [0.15, -0.3]))
        rigs = Rig(bent), Rig(plain, bent, pose), Rig(bent, bent, pose)
        runs = (
            timeit.repeat(lambda r=rig, i=images: r.rectified(*i), timer=time.process_time, repeat=100, number=1)
            for rig in rigs
        )
        yield [f"{width}×{height}", *(figure(1000 * median(times)) for times in runs)]


def long_bags(folder: Path) -> Table:
    """`geodtm track --pipeline hold` at 160×120, with its video. Memory is the peak of its largest process."""
    (truth,) = vga_scene(folder).objects
    np.savetxt(folder / "pose.txt", truth.poses[0])
    options = "--pose", folder / "pose.txt", "--size", *truth.size, "--pipeline", "hold", "--out"
    yield ["Bag", "Frames", "CPU (s)", "MB"]
    for kind, label in _KINDS.items():
        for count in (30, 3000):
            done = run_geodtm("track", _bag(folder, kind, count, shrink=4), *options, folder / "bags/results")
            yield [label, f"{count:,}", figure(done.seconds * done.cores), figure(done.mb)]
    shutil.rmtree(folder / "bags")
