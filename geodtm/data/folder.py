"""A folder of colour images beside one of depth images.

That covers FoundationPose, BundleSDF and YCBInEOAT, Open3D's and RealSense's captures, and generated clips.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from geodtm.data.annotations import OBJECTS_FILE, read_objects, relative_visibility, with_box, write_objects
from geodtm.data.images import list_images, natural_order, read_ids
from geodtm.data.matrices import read_intrinsics, read_pose, read_times, write_matrix
from geodtm.data.options import ReadOptions
from geodtm.data.recording import Recording, pair_images, partners_by_name
from geodtm.errors import InputError
from geodtm.files import reading
from geodtm.records import Frame, ObjectTrack

_COLOUR_FOLDERS, _MASK_FOLDERS = ("rgb", "color", "image"), ("gt_mask", "masks", "mask")
_TIMES_FILE = "frame_times.txt"
_CAMERA_FILES = ("cam_K.txt", "camera_intrinsic.json", "intrinsic.json")


def _first_in(folder: Path, names: Iterable[str]) -> Path | None:
    present = {child.name.lower(): child for child in folder.iterdir()}
    return next((present[name.lower()] for name in names if name.lower() in present), None)


class FolderSequence(Recording):
    @staticmethod
    def recognises(path: Path) -> bool:
        return _first_in(path, (*_COLOUR_FOLDERS, "depth")) is not None

    def __init__(self, path: Path, options: ReadOptions) -> None:
        colour, depth = (_first_in(path, names) or path / names[0] for names in (_COLOUR_FOLDERS, ["depth"]))
        shots = pair_images(list_images(colour), list_images(depth), path)
        if times := _first_in(path, [_TIMES_FILE]):
            shots = {
                name: replace(shot, timestamp=time)
                for (name, shot), time in zip(shots.items(), read_times(times, len(shots)))
            }
        camera = options.intrinsics or _first_in(path, _CAMERA_FILES)
        if camera is None:
            raise InputError(
                f"{path / _CAMERA_FILES[0]} is missing. Save the 3×3 camera matrix there, or give --intrinsics."
            )
        super().__init__(path, shots, read_intrinsics(camera), options.depth_scale or _stored_depth_scale(camera))
        self.format = "open3d" if camera.suffix.lower() == ".json" and not options.intrinsics else "folder"

    @cached_property
    def objects(self) -> list[ObjectTrack]:  # type: ignore[override]
        if (self.path / OBJECTS_FILE).exists():
            return read_objects(self.path / OBJECTS_FILE, len(self))
        return [self._annotated_object()] if (self.path / "annotated_poses").is_dir() else []

    def has_mask(self, index: int) -> bool:
        return self.frame_names[index] in self._masks

    def mask(self, index: int) -> np.ndarray:
        name = self.frame_names[index]
        ids = read_ids(self._masks.get(name, self.path / "masks" / f"{name}.png"))
        return (ids != 0).astype(np.int32) if self._masks_are_binary else ids

    def files(self) -> list[Path]:
        return [*super().files(), *self._masks.values()]

    @cached_property
    def _masks(self) -> dict[str, Path]:
        folder = _first_in(self.path, _MASK_FOLDERS)
        return {} if folder is None else partners_by_name(self.frame_names, list_images(folder))

    @cached_property
    def _masks_are_binary(self) -> bool:
        if (self.path / OBJECTS_FILE).exists():
            return False
        return (self.path / "annotated_poses").is_dir() or len(
            np.unique(read_ids(next(iter(self._masks.values()))))
        ) <= 2

    def _annotated_object(self) -> ObjectTrack:
        """Pose files go with frames by name, or else by position. The box comes from the mesh or the first mask."""
        folder = self.path / "annotated_poses"
        listed = [file for file in folder.iterdir() if file.suffix.lower() in (".txt", "") and file.name[0] != "."]
        files = {file.stem: file for file in sorted(listed, key=lambda file: natural_order(file.stem))}
        named = (
            dict(zip(self.frame_names, files.values()))
            if len(files) == len(self)
            else partners_by_name(self.frame_names, files)
        )
        if len(named) < len(files) or not files:
            raise InputError(
                f"{folder} holds {len(files)} poses for {len(self)} frames, and their names do not say which."
            )
        poses = np.array(
            [read_pose(named[name]) if name in named else np.full((4, 4), np.nan) for name in self.frame_names]
        )
        visibility = np.ones(len(self))
        if len(self._masks) == len(self):
            visibility = relative_visibility(np.array([self.mask(index).sum() for index in range(len(self))]), poses)
        track = ObjectTrack("object", None, np.full(3, np.nan), None, poses, visibility, 1, moving=True)
        mesh = next(iter(sorted(self.path.glob("mesh/[!.]*.obj"))), None)
        return self._with_box_from_mask(track) if mesh is None else with_box(track, *_bounds(mesh))


def _stored_depth_scale(camera: Path) -> float | None:
    if camera.suffix.lower() != ".json":
        return None
    with reading(camera, "Open3D's camera JSON"):
        scale = float(json.loads(camera.read_bytes()).get("depth_scale", 0))
    # RealSense's own tools give metres per unit, and Open3D gives units per metre.
    return max(scale, 1 / scale) if scale > 0 else None


def _bounds(mesh: Path) -> tuple[np.ndarray, np.ndarray]:
    with reading(mesh, "an OBJ mesh"), mesh.open("rb") as lines:
        vertices = np.array([line.split()[1:4] for line in lines if line.startswith((b"v ", b"v\t"))], float)
        return vertices.min(axis=0), vertices.max(axis=0)


def write_images(folder: Path, index: int, frame: Frame, mask: np.ndarray) -> None:
    for name in ("rgb", "depth", "masks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    depth_mm = np.round(frame.depth * 1000)
    depth_mm[depth_mm > np.iinfo(np.uint16).max] = 0
    Image.fromarray(frame.rgb).save(folder / "rgb" / f"{index:06d}.jpg", quality=90)
    Image.fromarray(depth_mm.astype(np.uint16)).save(folder / "depth" / f"{index:06d}.png", compress_level=1)
    Image.fromarray(mask).save(folder / "masks" / f"{index:06d}.png", compress_level=1)


def write_annotations(
    folder: Path, intrinsics: np.ndarray, objects: Iterable[ObjectTrack], timestamps: np.ndarray | None = None
) -> None:
    if timestamps is not None:
        write_matrix(folder / _TIMES_FILE, timestamps)
    write_matrix(folder / "cam_K.txt", intrinsics)
    write_objects(folder / OBJECTS_FILE, objects)
