"""Recognising results by their content, in a folder with no list of its files, as release 0.1.0 wrote them."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# What each file holds near its start. The first of each kind must be there for the others to count.
_SIGNATURES = {
    "track": {
        "run.json": b'"geodtm-track"',
        "config.yaml": b"_target_: geodtm.",
        "overlay.mp4": b"ftypisom",
        "recording.rrd": b"RRF",
    },
    "evaluate": {
        "metrics.json": b'"geodtm-metrics"',
        "errors.csv": b"sequence,object,category,frame,",
        "accuracy.png": b"Matplotlib",
    },
    "train": {
        "checkpoint.safetensors": b"geodtm-checkpoint",
        "weights.safetensors": b"geodtm-weights",
        "config.yaml": b"_target_: geodtm.",
        "curves.csv": b",loss",
        "curves.png": b"Matplotlib",
    },
}
_EACH_OBJECT = {
    "track.csv": b"frame,status,confidence,m00,",
    "trajectory.tum": b".",
    "trajectory.png": b"Matplotlib",
    "surface.ply": b"property float nz\nproperty uchar red",
}


def unlisted_results(folder: Path, kind: str) -> Iterator[Path]:
    """Their names, relative to `folder`."""
    names = _signed(folder, _SIGNATURES[kind])
    yield from map(Path, names)
    if "run.json" in names:
        with suppress(ValueError, KeyError, TypeError, IndexError, csv.Error):
            for entry in json.loads((folder / "run.json").read_bytes())["objects"]:
                yield from (Path(entry["folder"], name) for name in _object_results(folder / entry["folder"]))


def _object_results(folder: Path) -> Iterator[str]:
    names = _signed(folder, _EACH_OBJECT)
    yield from names
    if names:
        with (folder / "track.csv").open(newline="", encoding="utf-8", errors="surrogateescape") as table:
            for row in csv.reader(table):
                for name in {f"poses/{row[0]}.txt", f"poses/{row[0][1:]}.txt"}:  # a name may have a quote added
                    if _start_of(folder / name).split() == [cell.encode() for cell in row[3:19]]:
                        yield name


def _signed(folder: Path, signatures: dict[str, bytes]) -> list[str]:
    names = [name for name, signature in signatures.items() if signature in _start_of(folder / name)]
    return names if next(iter(signatures)) in names else []


def _start_of(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(8192)
