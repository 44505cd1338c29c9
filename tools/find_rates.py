"""How often a model is found with no hint, and how often it is taken for something else.

    python tools/find_rates.py DATA... [--meshes FOLDER]

DATA is an annotated data set, or a folder of clips that each have a `tracks.json`: a list of objects with a `name`, a
`first` frame, a `size`, a `symmetry_axis`, and `poses` and `visible` for each frame from there on.

With `--meshes`, an object's model is the mesh that has its name, centred and scaled to its size. Otherwise it is saved
from the first third of its track, and sought in the last third. A start counts as found if the first pose that is
reported within ten frames is right. Each model is also sought in the next clip, which does not show it.
"""

import json
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple, Optional

import numpy as np
import typer

import geodtm
from geodtm.geometry.poses import rotation_error
from geodtm.mapping.mesh_model import MeshModel
from geodtm.records import Sequence
from geodtm.synthetic.meshes import centred
from geodtm.synthetic.user_meshes import list_meshes, read_mesh

_FRAMES, _SURE = 10, 0.9


class Truth(NamedTuple):
    clip: Sequence
    name: str
    first: int
    size: np.ndarray
    symmetry_axis: Optional[int]
    poses: np.ndarray
    visible: np.ndarray


def truths(data: Path) -> Iterator[Truth]:
    listings = sorted(data.glob("**/tracks.json"))
    for listing in listings:
        (clip,) = geodtm.open_dataset(listing.parent)
        for one in json.loads(listing.read_text()):
            size, poses = np.array(one["size"]), np.reshape(one["poses"], (-1, 4, 4))
            yield Truth(
                clip, one["name"], one["first"], size, one["symmetry_axis"], poses, np.array(one["visible"]) > 0
            )
    for clip in [] if listings else geodtm.open_dataset(data):
        own = clip.objects[0]
        yield Truth(clip, own.name, 0, own.size, own.symmetry_axis, own.poses, own.startable)


def mesh_model(tracker: geodtm.Tracker, truth: Truth, meshes: Path) -> geodtm.ObjectModel:
    named = {path: "_".join(path.relative_to(meshes).with_suffix("").parts) for path in list_meshes(meshes)}
    mesh = read_mesh(
        next(path for path, name in named.items() if truth.name.endswith(name) or truth.name in path.parts)
    )
    vertices, stage = centred(mesh).vertices, tracker.pipeline.refinement
    scaled = replace(mesh, vertices=vertices * np.linalg.norm(truth.size) / np.linalg.norm(np.ptp(vertices, axis=0)))
    return MeshModel(scaled, truth.symmetry_axis, stage.mapping, stage.registration)


def saved_model(tracker: geodtm.Tracker, truth: Truth) -> geodtm.ObjectModel:
    start = {"pose": truth.poses[0], "size": truth.size, "symmetry_axis": truth.symmetry_axis}
    tracker.start(truth.clip.frame(truth.first), **start)
    for index in range(1, len(truth.poses) // 3):
        tracker.step(truth.clip.frame(truth.first + index))
    with tempfile.TemporaryDirectory() as folder:
        tracker.model().save(path := Path(folder) / "object.safetensors")
        return geodtm.ObjectModel.load(path)


def sought(
    tracker: geodtm.Tracker, model: geodtm.ObjectModel, clip: Sequence, first: int, seconds: list[float]
) -> tuple[int, geodtm.Estimate]:
    """The first frame in which the model is reported, or else the last that is tried, with its estimate."""
    for index in range(first, min(first + _FRAMES, len(clip))):
        frame, began = clip.frame(index), time.process_time()
        estimate = tracker.start(frame, model=model) if index == first else tracker.step(frame)
        seconds.append(time.process_time() - began)
        if estimate.status == "tracked":
            break
    return index, estimate


def main(
    data: list[Path],
    meshes: Optional[Path] = None,
    starts: Annotated[int, typer.Option(help="For each object.")] = 1,
    degrees: float = 10,
    centimetres: float = 2,
    absent: bool = True,
) -> None:
    """Print a line for each object, and then the rates."""
    tracker, objects = geodtm.Tracker.from_config("realtime"), [truth for folder in data for truth in truths(folder)]
    outcomes, taken, seconds = [], [], []
    for number, truth in enumerate(objects):
        model = saved_model(tracker, truth) if meshes is None else mesh_model(tracker, truth, meshes)
        count, cells = len(truth.poses), []
        earliest = 2 * count // 3 if meshes is None else 0
        for start in np.linspace(earliest, max(earliest, count - _FRAMES), starts).astype(int):
            if truth.visible[start]:
                index, estimate = sought(tracker, model, truth.clip, truth.first + start, seconds)
                true, tracked = truth.poses[min(index - truth.first, count - 1)], estimate.status == "tracked"
                angle = np.degrees(rotation_error(estimate.pose, true, truth.symmetry_axis))
                gap = 100 * np.linalg.norm((estimate.pose - true)[:3, 3])
                right, sure = angle <= degrees and gap <= centimetres, estimate.confidence >= _SURE
                outcomes.append((tracked and right, tracked and not right, sure and not right))
                cells.append(f"{angle:3.0f}° {gap:4.1f} cm at {estimate.confidence:.2f}" if tracked else "lost")
        others = [one for one in objects[number:] + objects if one.clip is not truth.clip and one.name != truth.name]
        if absent and others:
            estimate = sought(tracker, model, others[0].clip, others[0].first, seconds)[1]
            taken.append((estimate.status == "tracked", estimate.confidence >= _SURE))
            cells += [f"taken in {others[0].name}'s clip at {estimate.confidence:.2f}"] * taken[-1][0]
        typer.echo(f"{truth.name[:24]:26}{';  '.join(cells)}")
    typer.echo(f"Of {len(outcomes)} starts: {{}} found, {{}} wrong, {{}} wrong and sure.".format(*np.sum(outcomes, 0)))
    if taken:
        typer.echo(f"Of {len(taken)} absent objects: {{}} reported, {{}} sure.".format(*np.sum(taken, axis=0)))
    typer.echo(f"CPU seconds a frame: median {np.median(seconds):.2f}, most {max(seconds[1:]):.2f} after the first.")


if __name__ == "__main__":
    typer.run(main)
