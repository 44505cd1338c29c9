"""A BOP scene. Its lengths are millimetres."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from geodtm.data.annotations import with_box
from geodtm.data.images import list_images, read_depth, read_ids
from geodtm.data.matrices import read_intrinsics
from geodtm.data.options import ReadOptions
from geodtm.data.recording import Recording, pair_images
from geodtm.files import reading
from geodtm.geometry.cameras import as_intrinsics
from geodtm.geometry.poses import as_rigid, pose_from
from geodtm.records import ObjectTrack

_METRES = 0.001


class BopSequence(Recording):
    """Objects are named `obj_<id>`. Further copies are `obj_<id>_2` and so on, in each image's order."""

    format = "bop"

    @staticmethod
    def recognises(path: Path) -> bool:
        return (path / "scene_camera.json").exists()

    def __init__(self, path: Path, options: ReadOptions) -> None:
        colour = path / ("gray" if (path / "gray").is_dir() and not (path / "rgb").is_dir() else "rgb")
        shots, listing = pair_images(list_images(colour), list_images(path / "depth"), path), path / "scene_camera.json"
        with reading(listing, "BOP's camera list, with an entry for every image"):
            self._keys, cameras = [str(int(name)) for name in shots], json.loads(listing.read_bytes())
            self._cameras = [
                as_intrinsics(str(listing), np.reshape(cameras[key]["cam_K"], (3, 3))) for key in self._keys
            ]
            self._scales = [options.depth_scale or 1000 / cameras[key]["depth_scale"] for key in self._keys]
        if options.intrinsics:
            self._cameras = [read_intrinsics(options.intrinsics)] * len(shots)
        super().__init__(path, shots, self._cameras[0], self._scales[0])

    def _depth(self, index: int) -> np.ndarray:
        return read_depth(self.shots[index].depth, self._scales[index])

    def _intrinsics(self, index: int) -> np.ndarray:
        return self._cameras[index]

    @cached_property
    def objects(self) -> list[ObjectTrack]:  # type: ignore[override]
        extras = self._entries("scene_gt_info.json")
        tracks = []
        for number, name in enumerate(self._names):
            poses, visibility = np.full((len(self), 4, 4), np.nan), np.zeros(len(self))
            for index, listed in enumerate(self._annotations):
                if name in listed:
                    place, model, poses[index] = listed[name]
                    with reading(self.path / "scene_gt_info.json", "a list parallel to scene_gt.json", IndexError):
                        visibility[index] = extras[index][place]["visib_fract"] if extras[index] else 1
            track = ObjectTrack(name, None, np.full(3, np.nan), None, poses, visibility, number + 1, moving=False)
            tracks.append(self._with_model(track, model))
        return tracks

    def has_mask(self, index: int) -> bool:
        return (self.path / "mask_visib").is_dir() and bool(self._annotations[index])

    def mask(self, index: int) -> np.ndarray:
        layers = [
            (read_ids(self.path / "mask_visib" / f"{self.frame_names[index]}_{place:06d}.png") != 0)
            * (self._names.index(name) + 1)
            for name, (place, _, _) in self._annotations[index].items()
        ]
        return np.max(layers, axis=0) if layers else np.zeros(self.frame(index).depth.shape, int)

    @cached_property
    def _names(self) -> list[str]:
        return sorted({name for listed in self._annotations for name in listed})

    @cached_property
    def _annotations(self) -> list[dict[str, tuple[int, int, np.ndarray]]]:
        """For each frame and object: its place in the image's list, its model's id, and its pose."""
        listing = self.path / "scene_gt.json"
        annotations: list[dict[str, tuple[int, int, np.ndarray]]] = []
        with reading(listing, "BOP's list of poses"):
            for entries in self._entries(listing.name):
                copies: Counter[int] = Counter()
                annotations.append(listed := {})
                for place, entry in enumerate(entries):
                    model = int(entry["obj_id"])
                    copies[model] += 1
                    pose = pose_from(np.reshape(entry["cam_R_m2c"], (3, 3)), np.ravel(entry["cam_t_m2c"]) * _METRES)
                    name = f"obj_{model:06d}" + (f"_{copies[model]}" if copies[model] > 1 else "")
                    listed[name] = place, model, as_rigid(f"A pose in {listing}", pose)
        return annotations

    def _entries(self, name: str) -> list[list[dict[str, Any]]]:
        with reading(self.path / name, "a BOP file keyed by image", AttributeError):
            content = json.loads((self.path / name).read_bytes()) if (self.path / name).exists() else {}
            return [content.get(key, []) for key in self._keys]

    def _with_model(self, track: ObjectTrack, model: int) -> ObjectTrack:
        homes = [self.path, *list(self.path.resolve().parents)[:2]]
        listing = next((file for home in homes for file in sorted(home.glob("models*/models_info.json"))), None)
        if listing is None:
            return self._with_box_from_mask(track)
        with reading(listing, "BOP's list of models"):
            facts = json.loads(listing.read_bytes())[str(model)]
            low, size = (np.array([facts[f"{key}_{axis}"] for axis in "xyz"]) * _METRES for key in ("min", "size"))
            axes = [int(np.abs(symmetry["axis"]).argmax()) for symmetry in facts.get("symmetries_continuous", [])]
        return with_box(replace(track, symmetry_axis=axes[0] if axes else None), low, low + size)
