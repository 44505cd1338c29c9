"""`Scene.step` on decoded frames, with the making of each `Frame`."""

from __future__ import annotations

import time
from collections.abc import Iterable
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import geodtm
from geodtm.geometry.poses import rotation_error
from geodtm.records import ObjectTrack
from geodtm.records import Sequence as Clip
from geodtm.synthetic.dataset import generate
from timing.measure import Table, figure, resident_mb

_PIPELINES = ("realtime", "six_pack", "six_pack_dtm", "captra", "captra_dtm", "icp")
_SEED = 77  # of clips that nothing was tuned on


def clip(folder: Path, name: str, dataset: str, *overrides: str) -> Clip:
    generate(folder / name, dataset, "test", 1, _SEED, overrides)
    return geodtm.open_dataset(folder / name)[0]


def there_and_back(count: int, length: int) -> list[int]:
    """Frame numbers that make a clip of `count` frames last for `length` without a jump."""
    return list(islice(cycle([*range(count - 1), *range(count - 1, 0, -1)]), length))


def _started(tracker: geodtm.Tracker, frame: geodtm.Frame, truths: Iterable[ObjectTrack]) -> geodtm.Scene:
    scene = geodtm.Scene(tracker.pipeline)
    for number, truth in enumerate(truths):
        scene.add(str(number), frame, pose=truth.poses[0], size=truth.size, category=truth.category)
    return scene


def _milliseconds(scene: geodtm.Scene, frames: Iterable[geodtm.Frame]) -> list[float]:
    times = []
    for decoded in frames:
        began = time.perf_counter()
        scene.step(geodtm.Frame(decoded.rgb, decoded.depth, decoded.intrinsics))
        times.append(1000 * (time.perf_counter() - began))
    return times


def steps(folder: Path) -> Table:
    trackers = [geodtm.Tracker.from_config(name, ["ops=fused"]) for name in _PIPELINES]
    yield ["Image", "Object", *(f"`{name}`" for name in _PIPELINES)]
    cases = [(256, 256, 4, 1), (640, 480, 4, 1), (1920, 1440, 4, 1), (1920, 1440, 2, 1), (1920, 1440, 10, 1)]
    for width, height, distance, count in [*cases, (640, 480, 4, 10), (1920, 1440, 4, 10), (640, 480, 4, 30)]:
        settings = f"width={width}", f"height={height}", f"distance=[{distance},{distance}]", "occluder_share=0"
        scene = clip(folder, f"{width}-{distance}", "tabletop", "frames=12", *settings)
        frames, truths = list(scene), [truth for truth in scene.objects if truth.first_visible == 0]
        cells = []
        for tracker in trackers:
            followers = _started(tracker, frames[0], islice(cycle(truths), count))
            order = there_and_back(len(frames), 24 + 30 // count)[1:]
            cells.append(figure(np.median(_milliseconds(followers, (frames[at] for at in order)))))
        yield [f"{width}×{height}", f"{count} at {0.24 * distance:.1f} m", *cells]


def long_run(folder: Path) -> Table:
    """`realtime` on an object that tumbles to and fro."""
    motion = "scenarios={resting:0,pushed:0,held:1,flying:0}", "turn_deg=[4,4]", "occluder_share=0", "plain_share=0"
    scene = clip(folder, "long", "objects", "frames=100", "distance=[3,3]", *motion)
    frames, truth = list(scene), scene.objects[0]
    tracked, order = _started(geodtm.Tracker.from_config(), frames[0], [truth]), there_and_back(len(frames), 5001)
    yield ["Frames", "Median (ms)", "95th percentile (ms)", "Process (MB)", "Error then (°)", "RᵀR − I"]
    for first in range(1, len(order), 1000):
        *part, last = order[first : first + 1000]
        times, pose = _milliseconds(tracked, (frames[at] for at in part)), tracked.step(frames[last])["0"].pose
        error = np.degrees(rotation_error(pose, truth.poses[last], truth.symmetry_axis))
        figures = map(figure, (*np.percentile(times, [50, 95]), resident_mb(), error))
        yield [f"to {first + 999:,}", *figures, f"{np.abs(pose[:3, :3].T @ pose[:3, :3] - np.eye(3)).max():.0e}"]
