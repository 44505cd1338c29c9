"""`objects.json`: the true poses of a sequence's objects, in generated clips and in caches."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from geodtm.errors import check_shape
from geodtm.files import read_json, reading, write_json
from geodtm.geometry.boxes import as_size
from geodtm.geometry.poses import as_rigid, pose_from
from geodtm.records import ObjectTrack

OBJECTS_FILE = "objects.json"
OBJECTS_FORMAT = ("geodtm-objects", 1)


def write_objects(path: Path, objects: Iterable[ObjectTrack]) -> None:
    """An unknown pose is stored as null."""
    entries = [
        {
            **{
                key: value.round(9).tolist() if isinstance(value, np.ndarray) else value
                for key, value in vars(track).items()
            },
            "poses": [pose.round(9).tolist() if known else None for pose, known in zip(track.poses, track.known)],
        }
        for track in objects
    ]
    write_json(path, *OBJECTS_FORMAT, {"objects": entries})


def read_objects(
    path: Path, frames: int, rows: Callable[[int], list[int] | None] = lambda count: None
) -> list[ObjectTrack]:
    """`rows` gives the frames' places among so many poses, for a sequence from which frames were left out."""
    with reading(path, "a list of objects as `geodtm generate` writes it", IndexError):
        tracks = []
        for entry in read_json(path, *OBJECTS_FORMAT)["objects"]:
            if (kept := rows(len(entry["poses"]))) is not None:
                entry.update({key: [entry[key][row] for row in kept] for key in ("poses", "visibility")})
            tracks.append(_track(entry, frames, f"'{entry['name']}' in {path}"))
    return tracks


def _track(entry: dict[str, Any], frames: int, where: str) -> ObjectTrack:
    poses = np.array([np.full((4, 4), np.nan) if pose is None else pose for pose in entry["poses"]], float)
    visibility, offset = np.array(entry["visibility"], float), entry.get("object_from_box")
    check_shape(f"The poses of {where}", poses.shape, (frames, 4, 4))
    check_shape(f"The visibility of {where}", visibility.shape, (frames,))
    if len(known := poses[np.isfinite(poses[:, 0, 0])]):
        # Checking only the least rigid pose keeps a large data set quick to open.
        rotations = known[:, :, :3]
        deviations = np.abs(rotations.swapaxes(1, 2) @ rotations - np.eye(3)).sum(axis=(1, 2))
        as_rigid(
            f"A pose of {where}", known[np.where(np.isfinite(known).all(axis=(1, 2)), deviations, np.inf).argmax()]
        )
    if not isinstance(entry["moving"], int) or entry["symmetry_axis"] not in (None, 0, 1, 2):
        raise ValueError("moving is not true or false, or symmetry_axis is not 0, 1, 2 or null")
    converted: dict[str, Any] = {
        "name": str(entry["name"]),
        "mask_id": int(entry["mask_id"]),
        "symmetry_axis": None if entry["symmetry_axis"] is None else int(entry["symmetry_axis"]),
        "size": as_size(f"The size of {where}", entry["size"]),
        "object_from_box": None if offset is None else as_rigid(f"The box of {where}", offset),
    }
    stated = {key: entry[key] for key in ("category", "moving")}
    return ObjectTrack(**stated, **converted, poses=poses, visibility=visibility)


def cached_objects(cache: Path, key: str, frames: int, work_out: Callable[[], list[ObjectTrack]]) -> list[ObjectTrack]:
    path = cache / f"objects-{OBJECTS_FORMAT[1]}-{key}.json"
    if not path.exists():
        objects = work_out()
        cache.mkdir(parents=True, exist_ok=True)
        write_objects(path, objects)
    return read_objects(path, frames)


def relative_visibility(pixels: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """For data without whole silhouettes: the visible area in each frame, relative to the track's usual largest."""
    areas = np.nan_to_num(pixels * poses[:, 2, 3] ** 2)
    return (areas / np.percentile(areas[areas > 0], 90)).clip(0, 1) if areas.any() else areas


def with_box(track: ObjectTrack, low: np.ndarray, high: np.ndarray) -> ObjectTrack:
    """A track whose poses are those of the object's own origin, given the corners of its box in that frame."""
    offset = pose_from(translation=(low + high) / 2)
    return replace(track, size=high - low, poses=track.poses @ offset, object_from_box=offset)
