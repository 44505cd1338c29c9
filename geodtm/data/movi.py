"""MOVi-E from its TFDS shards. See `datasets/movi_e.yaml`."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from geodtm.config import Config
from geodtm.data.annotations import cached_objects
from geodtm.data.image_files import read_values
from geodtm.data.images import read_rgb
from geodtm.data.kubric import kubric_objects, z_from_ray_length
from geodtm.data.options import ReadOptions
from geodtm.data.tfrecord import Example, list_examples
from geodtm.errors import InputError
from geodtm.files import fingerprint, reading
from geodtm.geometry.cameras import pinhole
from geodtm.records import Frame, ObjectTrack, Sequence

_SHARD = re.compile(r"(?P<stem>[^.].*-(?P<split>\w+)\.tfrecord)-\d{5}-of-(?P<count>\d{5})")


def find_splits(path: Path, options: ReadOptions) -> dict[str, Callable[[], list[Sequence]]] | None:
    """`path` is one shard, their folder, or a folder above it such as `movi_e` in `movi_e/256x256/1.0.0`."""
    patterns = ("*.tfrecord-*", "[0-9].*/*.tfrecord-*", "*x*/[0-9].*/*.tfrecord-*", "movi_e/*/*/*.tfrecord-*")
    files = [path] if path.is_file() else [file for pattern in patterns for file in path.glob(pattern)]
    shards = {file: match for file in sorted(files) if (match := _SHARD.fullmatch(file.name))}
    if not shards:
        return None
    if len(homes := sorted({str(file.parent) for file in shards})) > 1:
        raise InputError(f"{path} holds several copies of MOVi. Choose one of: {', '.join(homes)}.")
    description = options.description("movi_e")

    def open_split(split: str) -> list[Sequence]:
        present = [file for file, match in shards.items() if match["split"] == split]
        match = shards[present[0]]
        expected = (
            present[0].with_name(f"{match['stem']}-{number:05d}-of-{match['count']}")
            for number in range(int(match["count"]))
        )
        missing = [file for file in expected if file not in shards]
        if missing and description["require_all_shards"] and path.is_dir():
            raise InputError(
                f"{missing[0]} is missing ({len(missing)} shards are). Download it, or add "
                "data.require_all_shards=false to use only what is there."
            )
        return [
            MoviSequence(example, description, options.cache) for file in present for example in list_examples(file)
        ]

    splits = sorted({match["split"] for match in shards.values()})
    return {"val" if split == "validation" else split: partial(open_split, split) for split in splits}


class MoviSequence(Sequence):
    format = "movi"

    def __init__(self, example: Example, description: Config, cache: Path) -> None:
        self.example, self.description, self.cache, self.path = example, description, cache, example.path
        self.notes = {"metres_per_unit": description["metres_per_unit"]}

    @cached_property
    def name(self) -> str:  # type: ignore[override]
        return self.example.blob("metadata/video_name").decode(errors="replace")

    @cached_property
    def frame_names(self) -> list[str]:  # type: ignore[override]
        return [f"{index:05d}" for index in range(self.example.integers("metadata/num_frames")[0])]

    @cached_property
    def intrinsics(self) -> np.ndarray:  # type: ignore[override]
        width, height = (self.example.integers(f"metadata/{key}")[0] for key in ("width", "height"))
        focal = self.example.floats("camera/focal_length")[0] / self.example.floats("camera/sensor_width")[0] * width
        # The 128×128 copy keeps the even pixels of the depth, which moves the centre by a quarter of a pixel.
        offset = 0.25 if width == 128 else 0.5
        return pinhole(focal, focal, width / 2 - offset, height / 2 - offset)

    @cached_property
    def objects(self) -> list[ObjectTrack]:  # type: ignore[override]
        key = fingerprint(self.files(), self.example.span, self.description)
        return cached_objects(self.cache, key, len(self), self._verified_objects)

    def frame(self, index: int) -> Frame:
        (near, far), steps = self.example.floats("metadata/depth_range"), self._image("depth", index)
        lengths = (near + steps / 65535 * (far - near)) * self.description["metres_per_unit"]
        rgb = read_rgb(self.path, self.example.blob("video", index))
        return Frame(rgb, z_from_ray_length(lengths, self.intrinsics), self.intrinsics, self.timestamp(index))

    def timestamp(self, index: int) -> float:
        return index / self.description["frame_rate"]

    def has_mask(self, index: int) -> bool:
        return True

    def mask(self, index: int) -> np.ndarray:
        return self._image("segmentations", index)

    def files(self) -> list[Path]:
        return [self.path]

    def _image(self, key: str, index: int) -> np.ndarray:
        return read_values(self.path, self.example.blob(key, index))

    def _verified_objects(self) -> list[ObjectTrack]:
        self.example.verify()
        return self.first_objects()

    def first_objects(self) -> list[ObjectTrack]:
        example, frames = self.example, len(self)
        with reading(self.path, "a MOVi-E shard", IndexError):
            camera = {key: example.floats(f"camera/{key}").reshape(frames, -1) for key in ("positions", "quaternions")}
            columns = {
                "category": [self.description["labels"][label] for label in example.integers("instances/category")],
                "quaternions": example.floats("instances/quaternions").reshape(-1, frames, 4),
                "bboxes_3d": example.floats("instances/bboxes_3d").reshape(-1, frames, 8, 3),
                "visibility": example.integers("instances/visibility").reshape(-1, frames),
            }
            instances = [dict(zip(columns, row)) for row in zip(*columns.values())]
            return kubric_objects(camera, instances, list(range(frames)), self.description)
