"""NOCS-REAL275, as its archives unpack. See `datasets/nocs_real275.yaml`."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from geodtm.config import Config
from geodtm.data.annotations import cached_objects, relative_visibility
from geodtm.data.camera_files import Camera
from geodtm.data.coordinate_maps import fit_pose
from geodtm.data.image_files import read_values
from geodtm.data.images import read_rgb
from geodtm.data.matrices import read_lines, read_matrix
from geodtm.data.options import ReadOptions
from geodtm.data.pairing import natural_order
from geodtm.data.pickles import PICKLE_ERRORS, read_pickled_array
from geodtm.data.recording import Recording, Shot
from geodtm.errors import InputError
from geodtm.files import fingerprint, reading
from geodtm.geometry.boxes import as_size
from geodtm.geometry.cameras import pinhole
from geodtm.geometry.poses import as_rigid, pose_from
from geodtm.records import ObjectTrack, Sequence

_FOLDERS = {"train": ("real_train", "Real/train"), "test": ("real_test", "Real/test")}
_PARTS = ("color.png", "depth.png", "mask.png", "meta.txt")


def find_splits(path: Path, options: ReadOptions) -> dict[str, Callable[[], list[Sequence]]] | None:
    """`path` is the data set's root, one of its two folders, or one scene. The last training scenes are `val`."""
    inner = path.resolve()
    for root in [inner, *list(inner.parents)[:3]]:
        homes = {split: root / name for split, names in _FOLDERS.items() for name in names if (root / name).is_dir()}
        scenes = {
            split: sorted(home.glob("scene_*/"), key=lambda scene: natural_order(scene.name))
            for split, home in homes.items()
        }
        scenes = {split: [scene for scene in listed if scene.is_dir()] for split, listed in scenes.items()}
        if any(scene.is_relative_to(inner) for listed in scenes.values() for scene in listed):
            break
    else:
        return None
    description = options.description("nocs_real275")
    held_out = description["validation_scenes"]
    if 0 < held_out < len(scenes.get("train", [])):
        scenes["train"], scenes["val"] = scenes["train"][:-held_out], scenes["train"][-held_out:]

    def open_scenes(split: str, listed: list[Path]) -> list[Sequence]:
        return [NocsSequence(root, scene, split == "test", description, options.cache) for scene in listed]

    wanted = {split: [scene for scene in listed if scene.is_relative_to(inner)] for split, listed in scenes.items()}
    return {split: partial(open_scenes, split, listed) for split, listed in wanted.items() if listed}


class NocsSequence(Recording):
    """Objects are followed by name, and `mask` gives each the same id in every frame."""

    format = "nocs"

    def __init__(self, root: Path, scene: Path, is_test: bool, description: Config, cache: Path) -> None:
        names = sorted(
            {file.name.split("_")[0] for part in _PARTS for file in scene.glob(f"[0-9]*_{part}")}, key=natural_order
        )
        if not names:
            raise InputError(f"{scene} holds no frames, such as 0000_color.png. Unpack the archive again.")
        shots = {name: Shot(scene / f"{name}_color.png", scene / f"{name}_depth.png") for name in names}
        super().__init__(
            scene, shots, Camera(scene, pinhole(*description["intrinsics"]), None, description["depth_scale"])
        )
        self.root, self.description, self.cache = root, description, cache
        self.part = "real_test" if is_test else "real_train"
        self.name = f"{self.part}/{scene.name}"

    @cached_property
    def objects(self) -> list[ObjectTrack]:  # type: ignore[override]
        sizes = [self._size(name).tolist() for name in self._classes]
        return cached_objects(
            self.cache, fingerprint(self.files(), self.description, sizes), len(self), self._work_out_objects
        )

    def first_objects(self) -> list[ObjectTrack]:
        opening = copy.copy(self)
        opening.frame_names = self.frame_names[:1]
        vars(opening).pop("_classes", None)
        return opening._work_out_objects()

    def has_mask(self, index: int) -> bool:
        return True

    def mask(self, index: int) -> np.ndarray:
        stable, order = np.zeros(256, np.int32), list(self._classes)
        for number, (name, _) in self._listed(self.frame_names[index]).items():
            stable[number] = order.index(name) + 1
        return stable[self._raw_mask(self.frame_names[index])]

    def files(self) -> list[Path]:
        labels = [
            self._gts(name) if self.part == "real_test" else self.path / f"{name}_coord.png"
            for name in self.frame_names
        ]
        return [*labels, *(self.path / f"{name}_{part}" for name in self.frame_names for part in _PARTS)]

    @cached_property
    def _classes(self) -> dict[str, int]:
        return dict(sorted({entry for name in self.frame_names for entry in self._listed(name).values()}))

    def _listed(self, frame: str) -> dict[int, tuple[str, int]]:
        """`meta.txt` without its distractors: the name and class under each mask id, in order of id."""
        path = self.path / f"{frame}_meta.txt"
        with reading(path, "lines of 'id class name'"):
            rows = [line.split() for line in read_lines(path)]
            if not rows:
                raise ValueError("it is empty")
            listed = {int(number): (name, int(kind)) for number, kind, name, *_ in rows if int(kind) != 0}
            if not all(
                0 <= number < 255 and 0 < kind <= len(self.description["categories"])
                for number, (_, kind) in listed.items()
            ):
                raise ValueError("an id or a class is out of range")
        return dict(sorted(listed.items()))

    def _raw_mask(self, frame: str) -> np.ndarray:
        ids = read_values(self.path / f"{frame}_mask.png")
        return ids[..., 0] if ids.ndim == 3 else ids

    def _coordinates(self, index: int) -> np.ndarray:
        return read_rgb(self.path / f"{self.frame_names[index]}_coord.png")

    def _gts(self, frame: str) -> Path:
        return self.root / "gts" / "real_test" / f"results_real_test_{self.path.name}_{frame}.pkl"

    def _size(self, name: str) -> np.ndarray:
        path = self.root / "obj_models" / self.part / f"{name}.txt"
        return as_size(str(path), read_matrix(path, "the box's three edges, from obj_models.zip").ravel())

    def _work_out_objects(self) -> list[ObjectTrack]:
        sizes = {name: self._size(name) for name in self._classes}
        poses = {name: np.full((len(self), 4, 4), np.nan) for name in sizes}
        pixels = {name: np.zeros(len(self)) for name in sizes}
        for index, frame in enumerate(self.frame_names):
            ids = self._raw_mask(frame)
            areas = np.bincount(ids.ravel(), minlength=256)
            # meta.txt may list objects that the mask lacks, and gts has rows only for the others.
            shown = {number: name for number, (name, _) in self._listed(frame).items() if areas[number]}
            if self.part == "real_test":
                found: list = self._given_poses(frame, len(shown))
            else:
                maps = self._coordinates(index), self._depth(index)
                found = [
                    fit_pose(*maps, ids == number, math.hypot(*sizes[name]), self.intrinsics)
                    for number, name in shown.items()
                ]
            for (number, name), pose in zip(shown.items(), found):
                poses[name][index], pixels[name][index] = np.nan if pose is None else pose, areas[number]
        tracks = []
        for number, (name, kind) in enumerate(self._classes.items()):
            category = self.description["categories"][kind - 1]
            axis, visibility = (
                self.description["symmetry_axes"].get(category),
                relative_visibility(pixels[name], poses[name]),
            )
            tracks.append(
                ObjectTrack(name, category, sizes[name], axis, poses[name], visibility, number + 1, moving=False)
            )
        return tracks

    def _given_poses(self, frame: str, count: int) -> list[np.ndarray]:
        path = self._gts(frame)
        with reading(path, "a pickle with the array gt_RTs, from gts.zip", *PICKLE_ERRORS):
            scaled = read_pickled_array(path, "gt_RTs").reshape(-1, 4, 4)
        if len(scaled) != count:
            raise InputError(f"{path} has {len(scaled)} poses, but the frame's mask shows {count} objects.")
        # The rotation block has the box's diagonal folded into it.
        unscaled = (pose_from(pose[:3, :3] / np.cbrt(np.linalg.det(pose[:3, :3])), pose[:3, 3]) for pose in scaled)
        return [as_rigid(f"A pose in {path}", pose) for pose in unscaled]
