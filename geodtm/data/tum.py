"""TUM RGB-D: `rgb.txt` and `depth.txt` list images by time. It has no object annotations."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from geodtm.data.matrices import read_intrinsics
from geodtm.data.options import ReadOptions
from geodtm.data.recording import Recording, Shot
from geodtm.errors import InputError
from geodtm.files import reading
from geodtm.geometry.cameras import pinhole


class TumSequence(Recording):
    """Each colour image takes the depth image nearest in time. One with none near enough is left out."""

    format = "tum"

    @staticmethod
    def recognises(path: Path) -> bool:
        return (path / "rgb.txt").exists() and (path / "depth.txt").exists()

    def __init__(self, path: Path, options: ReadOptions) -> None:
        description = options.description("tum")
        (rgb, header), (depth, _) = _read_list(path / "rgb.txt"), _read_list(path / "depth.txt")
        times, shots = np.array([time for time, _ in depth]), {}
        for time, file in rgb:
            depth_time, depth_file = depth[int(np.abs(times - time).argmin())]
            if abs(depth_time - time) <= description["max_offset_s"]:
                shots[file.stem] = Shot(file, depth_file, depth_time)
        if not shots:
            raise InputError(
                f"Colour and depth cannot be paired: no times in {path / 'rgb.txt'} are near those in depth.txt."
            )
        named = [values for name, values in description["cameras"].items() if name in header + path.resolve().name]
        if options.intrinsics or (path / "cam_K.txt").exists():
            intrinsics = read_intrinsics(options.intrinsics or path / "cam_K.txt")
        elif named:
            intrinsics = pinhole(*named[0])
        else:
            raise InputError(f"{path} does not say which camera took it. Give --intrinsics, or add cam_K.txt.")
        super().__init__(path, shots, intrinsics, options.depth_scale or description["depth_scale"])
        self.objects = []


def _read_list(listing: Path) -> tuple[list[tuple[float, Path]], str]:
    """The images by time, and the comments."""
    with reading(listing, "lines of 'timestamp path'"):
        lines = [line.strip() for line in listing.read_text(encoding="utf-8-sig").splitlines()]
        rows = [line.split(maxsplit=1) for line in lines if line and line[0] != "#"]
        if not rows:
            raise ValueError("it lists no images")
        images = sorted((float(time), listing.parent / name.replace("\\", "/")) for time, name in rows)
    return images, " ".join(line for line in lines if line.startswith("#"))
