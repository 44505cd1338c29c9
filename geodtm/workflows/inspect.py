"""What geodtm makes of a path."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from geodtm.data.discovery import open_split
from geodtm.data.options import ReadOptions
from geodtm.records import Sequence


def inspect_dataset(data: Path, split: str | None, options: ReadOptions) -> list[dict[str, Any]]:
    """A JSON-ready description of each sequence, from its first frame. What is unknown there is None."""
    return [_describe(sequence) for sequence in open_split(data, split, options)]


def _describe(sequence: Sequence) -> dict[str, Any]:
    frame = sequence.frame(0)
    depths = frame.depth[frame.depth > 0]
    return {
        "name": sequence.name,
        "format": sequence.format,
        "frames": len(sequence),
        "resolution": frame.depth.shape[::-1],
        "intrinsics": sequence.intrinsics.tolist(),
        "median_depth_m": float(np.median(depths)) if len(depths) else None,
        "warnings": list(sequence.warnings),
        **sequence.notes,
        "objects": [
            {
                "name": track.name,
                "category": track.category,
                "symmetry_axis": track.symmetry_axis,
                "size": _if_known(track.size),
                "pose": _if_known(track.object_pose(0)),
            }
            for track in sequence.first_objects()
        ],
    }


def _if_known(values: np.ndarray) -> list | None:
    return values.tolist() if np.isfinite(values).all() else None
