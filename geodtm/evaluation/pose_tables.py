"""The poses of a whole data set in one CSV file: geodtm's `poses.csv`, and BOP's results."""

from __future__ import annotations

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from geodtm.data.bop import BopSequence
from geodtm.data.matrices import check_metres, read_text
from geodtm.errors import InputError
from geodtm.evaluation.report import ScoredPose
from geodtm.files import reading
from geodtm.geometry.boxes import as_size
from geodtm.geometry.poses import as_rigid, pose_from
from geodtm.outputs.track import POSE_COLUMNS
from geodtm.records import Estimate, Sequence

BOP_COLUMNS = ("scene_id", "im_id", "obj_id", "score", "R", "t", "time")
_SIZE_COLUMNS = ("size_x", "size_y", "size_z")
OWN_COLUMNS = ("sequence", "object", "frame", "status", "confidence", *POSE_COLUMNS, *_SIZE_COLUMNS)
_EXPECTED = f"BOP's results, with the columns {','.join(BOP_COLUMNS)}, or the poses.csv of `geodtm evaluate`"
_MAX_BYTES = 256 << 20
_HEAD = 10_000  # characters, among which the header lies
_MILLIMETRES = 1000

Table = dict[tuple[str, str], dict[int, Estimate]]  # by the names of sequence and object, then by frame index
_Rows = Iterable[tuple[int, Mapping[str, str]]]  # each with its line's number


class _BopIds(NamedTuple):
    scene: int
    images: list[int]  # of each frame
    objects: dict[str, int]  # by name; copies of a model share one


def own_rows(poses: Iterable[ScoredPose]) -> list[dict[str, Any]]:
    rows = []
    for *names, estimate, _ in poses:
        numbers = np.round([estimate.confidence, *estimate.pose.ravel(), *estimate.size], 9).tolist()
        rows.append(dict(zip(OWN_COLUMNS, [*names, estimate.status, *numbers])))
    return rows


def bop_text(poses: Iterable[ScoredPose], sequences: list[Sequence]) -> str:
    """A lost object has no row. A time of -1 is BOP's word for unknown."""
    lines, by_sequence = [",".join(BOP_COLUMNS)], defaultdict(list)
    for pose in poses:
        by_sequence[pose.sequence].append(pose)
    for place, sequence in enumerate(sequences):
        scored = by_sequence[sequence.name]
        ids = _bop_ids(sequence, place, {pose.object: pose.number for pose in scored})
        images = dict(zip(sequence.frame_names, ids.images))
        for _, name, frame, estimate, _ in scored:
            if estimate.status == "tracked":
                parts = estimate.pose[:3, :3].ravel(), _MILLIMETRES * estimate.pose[:3, 3]
                rotation, translation = (" ".join(f"{value:.9f}" for value in part) for part in parts)
                cells = ids.scene, images[frame], ids.objects[name], f"{estimate.confidence:.6f}", rotation, translation
                lines.append(",".join(map(str, [*cells, -1])))
    return "\n".join([*lines, ""])


def _bop_ids(sequence: Sequence, place: int, numbers: dict[str, int]) -> _BopIds:
    """A BOP scene has its own. In other data, sequences and frames count from 0, and objects from 1."""
    if not isinstance(sequence, BopSequence):
        return _BopIds(place, list(range(len(sequence))), numbers)
    scene = re.match(r"\d+", sequence.name)
    objects = {name: int(name.split("_")[1]) for name in numbers}
    return _BopIds(int(scene[0]) if scene else place, list(map(int, sequence.frame_names)), objects)


def read_pose_table(path: Path, sequences: list[Sequence]) -> Table:
    """The estimates that belong to `sequences`. Rows of other sequences, objects or frames are passed over."""
    with reading(path, _EXPECTED, csv.Error):
        columns, rows = _read_rows(path)
        table = _own_table(rows, sequences) if columns is OWN_COLUMNS else _bop_table(path, rows, sequences)
    if not table:
        raise InputError(
            f"No row of {path} names a sequence, an object and a frame of this data. Is it the right split?"
        )
    return table


def _read_rows(path: Path) -> tuple[tuple[str, ...], _Rows]:
    """Anything above the header is skipped. BOP's results may have none."""
    text = read_text(path, _MAX_BYTES)
    header = re.search(r"^.*\b(obj_id|m33)\b.*$", text[:_HEAD], re.I | re.M)
    sample = header[0] if header else text[:_HEAD]
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=max(";\t|,", key=sample.count), skipinitialspace=True
    )
    lines = ((reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip(" \x1a"))
    names = [name.lower() for name in BOP_COLUMNS]
    for _, cells in lines if header else ():
        if {"obj_id", "m33"} & set(names := [cell.lstrip("# ").lower() for cell in cells]):
            break
    columns = OWN_COLUMNS if "m33" in names else BOP_COLUMNS
    if missing := [name for name in columns if name.lower() not in names and name != "time"]:
        raise ValueError(f"it has no column {missing[0]}")
    # A name may begin with a hash too, but only a comment is short.
    lines = ((number, cells) for number, cells in lines if not (cells[0][:1] == "#" and len(cells) < len(BOP_COLUMNS)))
    return columns, ((number, dict(zip(names, cells))) for number, cells in lines)


@contextmanager
def _on_line(number: int) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ValueError(f"line {number} ends before its {error}") from error
    except (ValueError, InputError) as error:
        raise ValueError(f"on line {number}, {error}") from error


def _numbers(row: Mapping[str, str], column: str, count: int = 1) -> np.ndarray:
    """Spaces set them apart, so a comma within one is a decimal mark."""
    words = [word.strip(",").replace(",", ".") for word in row[column].strip("[]").split()]
    try:
        numbers = np.array(words, float)
    except ValueError:
        numbers = np.empty(0)
    if len(numbers) != count or not np.isfinite(numbers).all():
        raise ValueError(
            f"{column} is '{row[column][:80]}', which is not {f'{count} numbers' if count > 1 else 'a number'}"
        )
    return numbers


def _key(name: str) -> str:
    """The same after a spreadsheet has saved 000005 as 5, and with the quote that keeps a name from being a formula."""
    return name.strip().lstrip("'0")


def _own_table(rows: _Rows, sequences: list[Sequence]) -> Table:
    frames = {_key(one.name): {_key(name): at for at, name in enumerate(one.frame_names)} for one in sequences}
    tracks = {(_key(one.name), _key(track.name)): (one.name, track.name) for one in sequences for track in one.objects}
    table: Table = {}
    for number, row in rows:
        with _on_line(number):
            confidence, *values = (float(_numbers(row, column)[0]) for column in OWN_COLUMNS[4:])
            if (status := row["status"].lower()) not in ("tracked", "lost"):
                raise ValueError(f"status is '{status[:80]}', which is neither tracked nor lost")
            pose, size = as_rigid("the pose", np.reshape(values[:16], (4, 4))), as_size("the size", values[16:])
            sequence, name, frame = (_key(row[column]) for column in OWN_COLUMNS[:3])
            if (sequence, name) in tracks and frame in frames[sequence]:
                estimate = Estimate(pose, size, "lost" if status == "lost" else "tracked", confidence)
                table.setdefault(tracks[sequence, name], {})[frames[sequence][frame]] = estimate
    return table


def _bop_table(path: Path, rows: _Rows, sequences: list[Sequence]) -> Table:
    """As in BOP's own matching, a model's best estimates in an image go in turn to the nearest of its copies."""
    found = defaultdict(list)
    for number, row in rows:
        with _on_line(number):
            scene, image, model, score = (float(_numbers(row, column)[0]) for column in BOP_COLUMNS[:4])
            pose = pose_from(_numbers(row, "r", 9).reshape(3, 3), _numbers(row, "t", 3) / _MILLIMETRES)
            found[scene, image, model].append((score, as_rigid("the pose", pose)))
    table: Table = {}
    positions = []
    for place, sequence in enumerate(sequences):
        ids = _bop_ids(sequence, place, {track.name: at for at, track in enumerate(sequence.objects, 1)})
        for index, image in enumerate(ids.images):
            annotated = [track for track in sequence.objects if np.isfinite(track.poses[index, 0, 0])]
            for model in {ids.objects[track.name] for track in annotated}:
                copies = [track for track in annotated if ids.objects[track.name] == model]
                best = sorted(found.get((ids.scene, image, model), []), key=lambda one: -one[0])[: len(copies)]
                for score, pose in best:
                    true = np.array([track.object_pose(index)[:3, 3] for track in copies])
                    track = copies.pop(nearest := int(np.linalg.norm(true - pose[:3, 3], axis=1).argmin()))
                    estimate = Estimate(pose, track.size, confidence=score)
                    table.setdefault((sequence.name, track.name), {})[index] = estimate
                    positions.append((pose[:3, 3], true[nearest]))
    if positions:
        estimated, true = np.swapaxes(positions, 0, 1)
        check_metres(f"The poses in {path}", estimated, true, "BOP's t is in millimetres")
    return table
