"""Loading, saving and finding a model, in CPU time."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import trimesh

import geodtm
from timing.measure import Table, figure
from timing.tracking import clip

_FORMATS = ("obj", "ply", "stl", "glb")


def _milliseconds(call: Callable[[], object]) -> float:
    began = time.process_time()
    call()
    return 1000 * (time.process_time() - began)


def _usual(call: Callable[[], object]) -> str:
    call()
    return figure(median(_milliseconds(call) for _ in range(3)))


def models(folder: Path) -> Table:
    folder.mkdir(parents=True, exist_ok=True)
    yield ["Task", "CPU ms"]
    for sections in (16, 160, 500):
        ring = trimesh.creation.torus(0.06, 0.02, major_sections=2 * sections, minor_sections=sections)
        paths = [folder / f"ring-{sections}.{suffix}" for suffix in _FORMATS]
        for path in paths:
            ring.export(path)
        cells = (_usual(partial(geodtm.ObjectModel.load, path)) for path in paths)
        yield [f"load {len(ring.faces):,} triangles from {', '.join(_FORMATS).upper()}", ", ".join(cells)]

    scene, tracker = clip(folder, "turned", "manipulation", "frames=60"), geodtm.Tracker.from_config("realtime")
    frames, truth, saved = list(scene), scene.objects[0], folder / "object.safetensors"
    tracker.start(frames[0], pose=truth.poses[0], size=truth.size)
    for frame in frames[1:]:
        tracker.step(frame)
    model = tracker.model()
    cell = _usual(partial(model.save, saved))
    yield [f"save an object with {len(model.keyframes)} keyframes, {saved.stat().st_size / 1e6:.1f} MB", cell]
    yield ["load it", _usual(partial(geodtm.ObjectModel.load, saved))]
    yield ["start from it, with no hint", _usual(partial(tracker.start, frames[0], model=saved))]

    tracker.start(frames[0], model=folder / "ring-16.ply", model_scale=2)
    times = [_milliseconds(partial(tracker.step, frame)) for frame in frames[1:]]
    assert tracker.track.estimate.status == "lost"
    yield ["a step that seeks an absent mesh: the slowest of the first ten", figure(max(times[:9]))]
    yield ["the same later: the mean", figure(float(np.mean(times[10:])))]
