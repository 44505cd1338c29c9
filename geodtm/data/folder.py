"""A recording as a folder with `rgb/`, `depth/` and `cam_K.txt`. Generated clips add `masks/` and `objects.json`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from geodtm.data.images import list_images, read_depth, read_ids, read_rgb
from geodtm.data.matrices import read_intrinsics, write_matrix
from geodtm.errors import InputError, check_shape
from geodtm.files import read_json, reading, write_json
from geodtm.geometry.boxes import as_size
from geodtm.records import Frame, ObjectTrack, Sequence

OBJECTS_FILE = "objects.json"
OBJECTS_FORMAT = ("geodtm-objects", 1)
MILLIMETRES = 1000.0


class FolderSequence(Sequence):
    """Colour and depth images are paired by name. `depth_scale` is the depth images' units per metre."""

    def __init__(self, path: Path, intrinsics: Path | None = None, depth_scale: float = MILLIMETRES) -> None:
        if not path.is_dir():
            raise InputError(f"{path} is not a folder. A recording is a folder with rgb/, depth/ and cam_K.txt.")
        if not 0 < depth_scale < np.inf:
            raise InputError(f"The depth scale is {depth_scale}. Give the units per metre: 1000 for millimetres.")
        self.path, self.name, self.depth_scale = path, path.resolve().name, depth_scale
        self._rgb, self._depth = list_images(path / "rgb"), list_images(path / "depth")
        if unpaired := sorted(self._rgb.keys() ^ self._depth.keys()):
            raise InputError(
                f"{self._rgb.get(unpaired[0]) or self._depth[unpaired[0]]} has no partner of the same name "
                f"({len(unpaired)} such files). Every frame needs an image in rgb/ and one in depth/."
            )
        self.frame_names = list(self._rgb)
        self.intrinsics = read_intrinsics(intrinsics or path / "cam_K.txt")

    @cached_property
    def objects(self) -> list[ObjectTrack]:  # type: ignore[override]
        listing = self.path / OBJECTS_FILE
        if not listing.exists():
            return []
        with reading(listing, "a list of objects as `geodtm generate` writes it"):
            return [self._track(listing, entry) for entry in read_json(listing, *OBJECTS_FORMAT)["objects"]]

    def frame(self, index: int) -> Frame:
        name = self.frame_names[index]
        rgb, depth = read_rgb(self._rgb[name]), read_depth(self._depth[name], self.depth_scale)
        if depth.shape != rgb.shape[:2]:
            raise InputError(
                f"{self._depth[name]} is {depth.shape[1]}×{depth.shape[0]}, but its colour image is "
                f"{rgb.shape[1]}×{rgb.shape[0]}. Align the depth to the colour camera."
            )
        return Frame(rgb, depth, self.intrinsics)

    def mask(self, index: int) -> np.ndarray:
        return read_ids(self.path / "masks" / f"{self.frame_names[index]}.png")

    def files(self) -> list[Path]:
        return [*self._rgb.values(), *self._depth.values(), *sorted((self.path / "masks").glob("*.png"))]

    def _track(self, listing: Path, entry: dict[str, Any]) -> ObjectTrack:
        arrays = {key: np.array(entry[key], float) for key in ("poses", "visibility")}
        where = f"'{entry['name']}' in {listing}"
        check_shape(f"The poses of {where}", arrays["poses"].shape, (len(self), 4, 4))
        check_shape(f"The visibility of {where}", arrays["visibility"].shape, (len(self),))
        return ObjectTrack(**{**entry, **arrays, "size": as_size(f"The size of {where}", entry["size"])})


def write_images(folder: Path, index: int, frame: Frame, mask: np.ndarray) -> None:
    for name in ("rgb", "depth", "masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    depth_mm = np.round(frame.depth * MILLIMETRES)
    depth_mm[depth_mm > np.iinfo(np.uint16).max] = 0
    Image.fromarray(frame.rgb).save(folder / "rgb" / f"{index:06d}.jpg", quality=90)
    Image.fromarray(depth_mm.astype(np.uint16)).save(folder / "depth" / f"{index:06d}.png", compress_level=1)
    Image.fromarray(mask).save(folder / "masks" / f"{index:06d}.png", compress_level=1)


def write_annotations(folder: Path, intrinsics: np.ndarray, objects: Iterable[ObjectTrack]) -> None:
    write_matrix(folder / "cam_K.txt", intrinsics)
    entries = [
        {key: value.round(9).tolist() if isinstance(value, np.ndarray) else value for key, value in vars(track).items()}
        for track in objects
    ]
    write_json(folder / OBJECTS_FILE, *OBJECTS_FORMAT, {"objects": entries})
