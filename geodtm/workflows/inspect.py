"""What geodtm makes of a path."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from PIL.PngImagePlugin import PngInfo

from geodtm.data.discovery import open_split
from geodtm.data.options import ReadOptions
from geodtm.errors import InputError, unknown
from geodtm.files import replacing
from geodtm.outputs.folder import data_folders
from geodtm.records import Frame
from geodtm.sources import Stream
from geodtm.sources.opening import open_source
from geodtm.sources.ros_topics import RosOptions
from geodtm.sources.source import SequenceSource, Source
from geodtm.visualization.overlay import with_grid

_GRID_MARK = "geodtm-grid"


def inspect_data(
    data: Path,
    options: ReadOptions,
    ros: RosOptions,
    split: str | None = None,
    name: str | None = None,
    frames: str | None = None,
    grid: Path | None = None,
) -> list[dict[str, Any]]:
    """A JSON-ready description of each sequence, from its first frame. What is unknown there is None."""
    if (source := open_source(data, options, ros)) is not None and split is not None:
        raise InputError(f"{data} is one recording, so --split has no effect. Leave it out.")
    sources = [source] if source else [SequenceSource(one) for one in open_split(data, split, options)]
    if not (chosen := [one for one in sources if name in (None, one.name)]):
        raise unknown(f"sequence of {data}:", name, [one.name for one in sources[:20]])
    if grid is not None:
        _check_grid(grid, chosen)
    return [_describe(Stream(one, frames), grid) for one in chosen]


def _describe(stream: Stream, grid: Path | None) -> dict[str, Any]:
    with closing(stream):
        source, first = stream.source, stream.first()
    frame, sequence = first.frame(), source.sequence
    if grid is not None:
        _write_grid(grid, frame)
    if sequence is None:
        count, tracks = None if source.is_live else sum(1 for _ in stream.captures()), []
    else:
        count, tracks = stream.count, sequence.objects if first.number else sequence.first_objects()
    depths = frame.depth[frame.depth > 0]
    return {
        "name": source.name,
        "format": source.format,
        "frames": count,
        "resolution": frame.depth.shape[::-1],
        "intrinsics": frame.intrinsics.tolist(),
        "median_depth_m": float(np.median(depths)) if len(depths) else None,
        "warnings": source.warnings,
        **source.notes,
        "objects": [
            {
                "name": track.name,
                "category": track.category,
                "symmetry_axis": track.symmetry_axis,
                "size": _if_known(track.size),
                "pose": _if_known(track.object_pose(first.number)),
            }
            for track in tracks
        ],
    }


def _if_known(values: np.ndarray) -> list | None:
    return values.tolist() if np.isfinite(values).all() else None


def _check_grid(path: Path, sources: list[Source]) -> None:
    if len(sources) > 1:
        raise InputError(f"--grid shows one sequence, and there are {len(sources)}. Choose one with --sequence.")
    if path.suffix.lower() != ".png":
        raise InputError(f"--grid writes a PNG file, so the name {path} should end in .png.")
    sequence = sources[0].sequence
    if sequence is not None and path.resolve().parent in {folder.resolve() for folder in data_folders([sequence])}:
        raise InputError(f"{path.parent} holds input data, so {path.name} cannot go there. Choose another folder.")
    if path.is_symlink() or (path.exists() and _GRID_MARK.encode() not in path.read_bytes()[:100]):
        raise InputError(f"{path} exists, and `geodtm inspect` did not write it. Choose another name.")


def _write_grid(path: Path, frame: Frame) -> None:
    (mark := PngInfo()).add_text("Software", _GRID_MARK)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        with_grid(frame.rgb).save(partial, pnginfo=mark, compress_level=1)
