"""YCBInEOAT: plain folders, whose names say which of YCB-Video's models each shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from geodtm.data.folder import POSES_FOLDER, FolderSequence
from geodtm.data.models import TrueModel, read_points
from geodtm.data.options import ReadOptions
from geodtm.errors import InputError
from geodtm.geometry.poses import transform
from geodtm.records import ObjectTrack, Sequence

_MESHES = ("textured_simple.obj", "textured.obj")
_POINTS = "points.xyz"  # what the benchmark's own scripts score
_BOX_STEPS = 21  # points along each edge of the box that stands in for a missing model


def _objects_by_video() -> dict[str, str]:
    videos = ReadOptions().description("ycbineoat")["videos"]
    return {video: name for name in videos for video in videos[name]}


class YcbInEoatSequence(FolderSequence):
    @staticmethod
    def recognises(path: Path) -> bool:
        return (path / POSES_FOLDER).is_dir() and path.resolve().name in _objects_by_video()

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.format, self.model_name = "ycbineoat", _objects_by_video()[self.name]
        self._models = options.description("ycbineoat")["models"]

    def true_model(self, track: ObjectTrack) -> TrueModel:
        if self._shape_file is None:
            return TrueModel(self.model_name, _box_surface(track))
        meshes = (self._shape_file.with_name(name) for name in _MESHES)
        return TrueModel(self.model_name, read_points(self._shape_file), next(filter(Path.exists, meshes), self.mesh))

    @cached_property
    def _shape_file(self) -> Path | None:
        if self._models is None:
            near = [one for parent in list(self.path.resolve().parents)[:2] for one in parent.glob("*[Mm]odels*")]
        else:
            near = [Path(self._models).expanduser()]
        homes = [home / inner / self.model_name for home in near for inner in ("", "models")]
        found = next(filter(Path.is_file, (home / name for name in (_POINTS, *_MESHES) for home in homes)), None)
        if found is None and self._models is not None:
            raise InputError(
                f"{homes[0] / _POINTS} is missing. data.models should be the folder of YCB-Video's models."
            )
        return found or super()._shape_file


def _box_surface(track: ObjectTrack) -> np.ndarray:
    grid = np.argwhere(np.ones((_BOX_STEPS,) * 3)) / (_BOX_STEPS - 1) - 0.5
    points = grid[np.abs(grid).max(axis=1) == 0.5] * track.size
    return points if track.object_from_box is None else transform(track.object_from_box, points)


def in_table_order(sequences: list[Sequence]) -> list[Sequence]:
    if not any(isinstance(one, YcbInEoatSequence) for one in sequences):
        return sequences
    places = {video: place for place, video in enumerate(_objects_by_video())}
    return sorted(sequences, key=lambda one: places.get(one.name, len(places)))


def departures(sequences: Iterable[Sequence]) -> Iterator[str]:
    """Why scores on these sequences could not stand beside the published ones, a line each."""
    videos = {one.name: one for one in sequences if isinstance(one, YcbInEoatSequence)}
    if videos and (missing := [video for video in _objects_by_video() if video not in videos]):
        yield f"YCBInEOAT's published figures also cover {', '.join(missing)}."
    if bare := dict.fromkeys(one.model_name for one in videos.values() if one._shape_file is None):
        yield (
            f"There is no model of {', '.join(bare)}, so a fitted box stands in, and ADD and ADD-S only approximate "
            "the published measures. Download YCB-Video's models, and add data.models=FOLDER."
        )
