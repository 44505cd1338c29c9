"""What the layouts with one file for each image have in common."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np

from geodtm.data.annotations import with_box
from geodtm.data.images import read_depth, read_rgb
from geodtm.errors import InputError
from geodtm.pictures import as_depth
from geodtm.records import Frame, ObjectTrack, Sequence
from geodtm.starting import fit_box


@dataclass(frozen=True)
class Shot:
    rgb: Path
    depth: Path
    timestamp: float | None = None


class Recording(Sequence):
    """`depth_scale` is the depth images' units per metre; None is millimetres for integers and metres for floats."""

    def __init__(
        self, path: Path, shots: Mapping[str, Shot], intrinsics: np.ndarray, depth_scale: float | None
    ) -> None:
        self.path, self.name, self.frame_names = path, path.resolve().name, list(shots)
        self.shots, self.intrinsics, self.depth_scale = list(shots.values()), intrinsics, depth_scale

    def frame(self, index: int) -> Frame:
        shot = self.shots[index]
        rgb = read_rgb(shot.rgb)
        return Frame(
            rgb,
            as_depth(self._depth(index), rgb.shape, str(shot.depth)),
            self._intrinsics(index),
            self.timestamp(index),
        )

    def timestamp(self, index: int) -> float | None:
        return self.shots[index].timestamp

    def files(self) -> list[Path]:
        return [file for shot in self.shots for file in (shot.rgb, shot.depth)]

    def _depth(self, index: int) -> np.ndarray:
        return read_depth(self.shots[index].depth, self.depth_scale)

    def _intrinsics(self, index: int) -> np.ndarray:
        return self.intrinsics

    def _with_box_from_mask(self, track: ObjectTrack) -> ObjectTrack:
        """For annotations without a size: fit one, in the object's frame, where the object first has a mask."""
        if (index := track.first_visible) is None or not self.has_mask(index):
            return track
        box, size = fit_box(self.frame(index), self.mask(index) == track.mask_id, track.poses[index, :3, :3])
        centre = (np.linalg.inv(track.poses[index]) @ box)[:3, 3]
        return with_box(track, centre - size / 2, centre + size / 2)


def pair_images(rgb: Mapping[str, Path], depth: Mapping[str, Path], folder: Path) -> dict[str, Shot]:
    """Colour and depth belong together if their names are equal, or hold the same numbers."""
    if not rgb or not depth:
        raise InputError(f"{folder} holds no {'depth' if rgb else 'colour'} images.")
    partners = partners_by_name(rgb, depth)
    if lonely := [rgb[name] for name in rgb if name not in partners] + sorted(
        set(depth.values()) - set(partners.values())
    ):
        raise InputError(
            f"Colour and depth cannot be paired: {lonely[0]} has no partner of the same name or number ({len(lonely)} "
            "such files). Every frame needs both images; remove or rename the odd ones."
        )
    return {name: Shot(rgb[name], partners[name]) for name in rgb}


def partners_by_name(names: Mapping[str, Path] | list[str], files: Mapping[str, Path]) -> dict[str, Path]:
    """The file for each name that has one."""

    def numbers(name: str) -> tuple[Decimal, ...] | str:
        return tuple(map(Decimal, re.findall(r"\d+(?:\.\d+)?", name))) or name

    by_number = {numbers(name): file for name, file in files.items()}
    ambiguous = len(by_number) < len(files) or len(set(map(numbers, names))) < len(names)
    found = {name: files.get(name) if ambiguous else by_number.get(numbers(name)) for name in names}
    return {name: file for name, file in found.items() if file is not None}
