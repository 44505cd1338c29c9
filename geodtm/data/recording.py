"""What the layouts with one file for each image have in common."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from geodtm.data.annotations import with_box
from geodtm.data.camera_files import Camera, find_depth_camera
from geodtm.data.images import read_depth, read_rgb, skipped_in, white_level
from geodtm.data.matrices import check_metres
from geodtm.data.models import TrueModel
from geodtm.data.pairing import partners, times_in
from geodtm.errors import InputError
from geodtm.geometry.lenses import Lens, Rig
from geodtm.geometry.poses import inverse
from geodtm.pictures import as_depth
from geodtm.records import Frame, ObjectTrack, Sequence
from geodtm.starting import fit_box


@dataclass(frozen=True)
class Shot:
    rgb: Path
    depth: Path
    timestamp: float | None = None


class Recording(Sequence):
    def __init__(self, path: Path, shots: Mapping[str, Shot], camera: Camera, warnings: tuple[str, ...] = ()) -> None:
        assert camera.intrinsics is not None
        self.path, self.name, self.frame_names = path, path.resolve().name, list(shots)
        self.shots, self.camera, self.intrinsics = list(shots.values()), camera, camera.intrinsics
        self.warnings = warnings
        unaligned = find_depth_camera(path)
        self._depth_camera = None if unaligned is None else unaligned[0]
        lens = camera.lens or Lens.of(str(camera.source), camera.intrinsics)
        self._rig = Rig(lens) if unaligned is None else Rig(lens, unaligned[0].lens, unaligned[1])
        self._unit_is_known = camera.depth_scale is not None

    def frame(self, index: int) -> Frame:
        shot, depth = self.shots[index], self._depth(index)
        rgb = read_rgb(shot.rgb, white=lambda: self._white, upright=depth.shape[0] > depth.shape[1])
        self.camera.check_size(shot.rgb, rgb.shape[1], rgb.shape[0])
        if self._depth_camera is not None:
            self._depth_camera.check_size(shot.depth, depth.shape[1], depth.shape[0])
        rgb, depth = self._rig.rectified(rgb, depth)
        return Frame(rgb, as_depth(depth, rgb.shape, str(shot.depth)), self._intrinsics(index), self.timestamp(index))

    def true_model(self, track: ObjectTrack) -> TrueModel | None:
        """The shape of one of `objects`, where the data has it."""
        return None

    def undistorted_mask(self, mask: np.ndarray) -> np.ndarray:
        """From the pixels of the stored colour images to those of the frames."""
        return self._rig.undistorted_labels(mask)

    def timestamp(self, index: int) -> float | None:
        return self.shots[index].timestamp

    def files(self) -> list[Path]:
        return [file for shot in self.shots for file in (shot.rgb, shot.depth)]

    @cached_property
    def _white(self) -> int:
        """One level for all frames, so that their brightness can be compared."""
        return white_level(self.shots[0].rgb)

    def _depth(self, index: int) -> np.ndarray:
        # One frame in true units vouches for the rest, whose values may look normalised by chance.
        depth = read_depth(self.shots[index].depth, self.camera.depth_scale, check_unit=not self._unit_is_known)
        self._unit_is_known = self._unit_is_known or bool(depth.any())
        return depth

    def _intrinsics(self, index: int) -> np.ndarray:
        return self.intrinsics

    def _with_box_from_mask(self, track: ObjectTrack) -> ObjectTrack:
        """For annotations without a size: fit one, in the object's frame, where the object first has a mask."""
        if (index := track.first_visible) is None or not self.has_mask(index):
            return track
        box, size = fit_box(self.frame(index), self.mask(index) == track.mask_id, track.poses[index, :3, :3])
        if track.poses[index, :3, 3].any():  # Poses may be relative to the first, and then they show no unit.
            check_metres(f"The poses of '{track.name}' in {self.path}", track.poses[[index], :3, 3], box[None, :3, 3])
        centre = (inverse(track.poses[index]) @ box)[:3, 3]
        return with_box(track, centre - size / 2, centre + size / 2)


def pair_images(
    rgb: Mapping[str, Path], depth: Mapping[str, Path], folder: Path, pairs: Mapping[str, str] | None = None
) -> tuple[dict[str, Shot], tuple[str, ...]]:
    """The frames that have both images, by their colour image's name, and a line that counts the other files.

    By default `pairs` are found from the names. Names that are Unix times also give the frames' timestamps.
    """
    pairs = partners(rgb, depth) if pairs is None else pairs
    if not pairs:
        examples = " and ".join(str(next(iter(files.values()), "nothing")) for files in (rgb, depth))
        raise InputError(
            f"Colour and depth cannot be paired in {folder}: no two files have the same name, the same number or "
            f"nearly the same time. They begin with {examples}."
        )
    times = times_in(depth)
    times = times if len(times) > 1 and all(name in times for name in pairs.values()) else {}
    shots = {name: Shot(rgb[name], depth[pairs[name]], times.get(pairs[name])) for name in rgb if name in pairs}
    used = set(pairs.values())
    lonely = {
        "colour": [file for name, file in rgb.items() if name not in pairs],
        "depth": [file for name, file in depth.items() if name not in used],
    }
    counts = [
        f"{len(files)} {kind} ({files[0].name}{', …' * (len(files) > 1)})" for kind, files in lonely.items() if files
    ]
    total = sum(map(len, lonely.values()))
    line = f"Left out {total} file{'s' * (total > 1)} of {folder} without a partner: {' and '.join(counts)}."
    first = next(iter(shots.values()))
    if (
        total
        and first.rgb.parent != first.depth.parent
        and (skipped := skipped_in(first.rgb.parent, first.depth.parent))
    ):
        line += f" Also skipped, as no images: {skipped}."
    return shots, (line,) if total else ()
