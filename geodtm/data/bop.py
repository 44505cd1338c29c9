"""A BOP scene. Its lengths are millimetres."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from geodtm.data.annotations import with_box
from geodtm.data.camera_files import Camera, read_camera
from geodtm.data.images import list_images, read_depth
from geodtm.data.masks import read_ids
from geodtm.data.models import TrueModel, read_points
from geodtm.data.options import ReadOptions
from geodtm.data.recording import Recording, pair_images
from geodtm.errors import InputError
from geodtm.files import reading
from geodtm.geometry.cameras import as_intrinsics
from geodtm.geometry.poses import as_rigid, inverse, pose_from
from geodtm.records import ObjectTrack

_METRES = 0.001
_CAMERAS = "scene_camera"
_MAX_JUMP_M = 0.1  # How much further than the steadiest copy of its model a copy may move between two images.


class BopSequence(Recording):
    """Objects are named `obj_<id>`. Further copies are `obj_<id>_2` and so on, and are followed by their position.

    In a scene taken by several sensors, every file and folder ends in `_<sensor>`, and each sensor is a sequence.
    """

    format = "bop"

    @staticmethod
    def recognises(path: Path) -> bool:
        return any(path.glob(f"{_CAMERAS}*.json"))

    @classmethod
    def open_sensors(cls, path: Path, options: ReadOptions) -> list[BopSequence]:
        endings = [file.stem.removeprefix(_CAMERAS) for file in sorted(path.glob(f"{_CAMERAS}*.json"))]
        endings = [ending for ending in endings if (path / f"depth{ending}").is_dir()] or endings[:1]
        sequences = [cls(path, options, ending) for ending in endings]
        for sequence, ending in zip(sequences, endings):
            sequence.name += ending if len(endings) > 1 else ""
        return sequences

    def __init__(self, path: Path, options: ReadOptions, ending: str = "") -> None:
        self.path, self._ending = path, ending
        colour = self._part("gray" if self._part("gray").is_dir() and not self._part("rgb").is_dir() else "rgb")
        shots, warnings = pair_images(list_images(colour), list_images(self._part("depth")), path)
        given = read_camera(options.intrinsics) if options.intrinsics else Camera(path)
        if options.intrinsics and given.intrinsics is None:
            raise InputError(f"{options.intrinsics} holds no camera matrix.")
        listing, scale = self._part(_CAMERAS, ".json"), options.depth_scale or given.depth_scale
        with reading(listing, "BOP's camera list, with an entry for every image", AttributeError):
            self._keys, cameras = [int(name) for name in shots], _by_id(listing)
            self._cameras = [cameras[key] for key in self._keys]
            self._matrices = [
                as_intrinsics(str(listing), _numbers(camera["cam_K"], 3, 3))
                if given.intrinsics is None
                else given.intrinsics
                for camera in self._cameras
            ]
            self._scales = [scale or _units_per_metre(camera) for camera in self._cameras]
        camera = replace(given, intrinsics=self._matrices[0], depth_scale=self._scales[0])
        super().__init__(path, shots, camera, warnings)

    def camera_from_world(self, index: int) -> np.ndarray | None:
        camera, listing = self._cameras[index], self._part(_CAMERAS, ".json")
        with reading(listing, "BOP's camera list"):
            return _pose(camera, "w2c", listing) if "cam_R_w2c" in camera else None

    def _depth(self, index: int) -> np.ndarray:
        return read_depth(self.shots[index].depth, self._scales[index])

    def _intrinsics(self, index: int) -> np.ndarray:
        return self._matrices[index]

    @cached_property
    def objects(self) -> list[ObjectTrack]:  # type: ignore[override]
        listing = self._part("scene_gt_info", ".json")
        extras, tracks = self._entries(listing), []
        for number, name in enumerate(self._names):
            poses, visibility = np.full((len(self), 4, 4), np.nan), np.zeros(len(self))
            for index, listed in enumerate(self._annotations):
                if name in listed:
                    place, model, poses[index] = listed[name]
                    with reading(listing, "a list parallel to the poses", IndexError):
                        visibility[index] = float(extras[index][place]["visib_fract"]) if extras[index] else 1
            track = ObjectTrack(name, None, np.full(3, np.nan), None, poses, visibility, number + 1, moving=False)
            tracks.append(self._with_model(track, model))
        return tracks

    def has_mask(self, index: int) -> bool:
        return self._part("mask_visib").is_dir() and bool(self._annotations[index])

    def mask(self, index: int) -> np.ndarray:
        layers = [
            (read_ids(self._part("mask_visib") / f"{self.frame_names[index]}_{place:06d}.png") != 0)
            * (self._names.index(name) + 1)
            for name, (place, _, _) in self._annotations[index].items()
        ]
        return self.undistorted_mask(np.max(layers, axis=0)) if layers else np.zeros(self.frame(index).depth.shape, int)

    def true_model(self, track: ObjectTrack) -> TrueModel | None:
        name = "_".join(track.name.split("_")[:2])
        if not (meshes := self._model_files(f"{name}.ply")):
            return None
        # BOP scores on a version with evenly spread vertices and no colours.
        scored = next((mesh for mesh in meshes if mesh.parent.name == "models_eval"), meshes[0])
        return TrueModel(name, read_points(scored) * _METRES, meshes[0], _METRES)

    def _model_files(self, name: str) -> list[Path]:
        homes = [self.path, *list(self.path.resolve().parents)[:2]]
        return [file for home in homes for file in sorted(home.glob(f"models*/{name}"))]

    def _part(self, name: str, suffix: str = "") -> Path:
        return self.path / f"{name}{self._ending}{suffix}"

    @cached_property
    def _names(self) -> list[str]:
        return sorted({name for listed in self._annotations for name in listed})

    @cached_property
    def _annotations(self) -> list[dict[str, tuple[int, int, np.ndarray]]]:
        """For each frame and object: its place in the image's list, its model's id, and its pose."""
        listing = self._part("scene_gt", ".json")
        annotations: list[dict[str, tuple[int, int, np.ndarray]]] = []
        last_seen: dict[int, list[np.ndarray]] = {}
        with reading(listing, "BOP's list of poses"):
            for index, entries in enumerate(self._entries(listing)):
                models = [int(entry["obj_id"]) for entry in entries]
                poses, camera = [_pose(entry, "m2c", listing) for entry in entries], self.camera_from_world(index)
                world_from_camera = np.eye(4) if camera is None else inverse(camera)
                annotations.append(listed := {})
                for model in sorted(set(models)):
                    places = [place for place, other in enumerate(models) if other == model]
                    positions = np.array([(world_from_camera @ poses[place])[:3, 3] for place in places])
                    for place, copy in zip(places, _follow_copies(last_seen.setdefault(model, []), positions)):
                        listed[f"obj_{model:06d}" + (f"_{copy + 1}" if copy else "")] = place, model, poses[place]
        return annotations

    def _entries(self, listing: Path) -> list[list[dict[str, Any]]]:
        with reading(listing, "a BOP file keyed by image", AttributeError):
            content = _by_id(listing) if listing.exists() else {}
            return [content.get(key, []) for key in self._keys]

    def _with_model(self, track: ObjectTrack, model: int) -> ObjectTrack:
        if (listing := next(iter(self._model_files("models_info.json")), None)) is None:
            return self._with_box_from_mask(track)
        with reading(listing, "BOP's list of models", AttributeError):
            facts = _by_id(listing)[model]
            low, size = (_numbers([facts[f"{key}_{axis}"] for axis in "xyz"], 3) * _METRES for key in ("min", "size"))
            symmetries = facts.get("symmetries_continuous", [])
            axes = [int(np.abs(_numbers(symmetry["axis"], 3)).argmax()) for symmetry in symmetries]
        return with_box(replace(track, symmetry_axis=axes[0] if axes else None), low, low + size)


def _by_id(listing: Path) -> dict[int, Any]:
    return {int(key): value for key, value in json.loads(listing.read_bytes()).items() if key.strip().isdigit()}


def _numbers(values: Any, *shape: int) -> np.ndarray:
    if not np.isfinite(array := np.array(values, float).reshape(shape)).all():
        raise ValueError(f"it has {values} where numbers belong")
    return array


def _units_per_metre(camera: dict[str, Any]) -> float:
    if not 0 < (millimetres := float(camera["depth_scale"])) < np.inf:
        raise ValueError(f"its depth_scale is {millimetres}")
    return 1000 / millimetres


def _pose(entry: dict[str, Any], ending: str, listing: Path) -> np.ndarray:
    rotation, translation = _numbers(entry[f"cam_R_{ending}"], 3, 3), _numbers(entry[f"cam_t_{ending}"], 3)
    return as_rigid(f"A pose in {listing}", pose_from(rotation, translation * _METRES))


def _follow_copies(last_seen: list[np.ndarray], positions: np.ndarray) -> list[int]:
    """Which copy of a model is at each of `positions` (N, 3), as BOP has no ids for them. Updates `last_seen`."""
    from scipy.optimize import linear_sum_assignment

    known: dict[int, int] = {}
    if last_seen:
        distances = np.linalg.norm(positions[:, None] - np.array(last_seen), axis=2)
        limit = _MAX_JUMP_M + 3 * distances.min()
        # Squares make the assignment blind to a shift that all copies share. The cap lets one leave as another comes.
        rows, columns = linear_sum_assignment(np.minimum(distances, 2 * limit) ** 2)
        known = {row: int(column) for row, column in zip(rows, columns) if distances[row, column] <= limit}
    for row, position in enumerate(positions):
        if row not in known:
            known[row] = len(last_seen)
            last_seen.append(position)
        last_seen[known[row]] = position
    return [known[row] for row in range(len(positions))]
