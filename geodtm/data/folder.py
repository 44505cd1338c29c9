"""A folder of colour images beside one of depth images.

That covers FoundationPose, BundleSDF and YCBInEOAT, Open3D's and RealSense's captures, and generated clips.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from geodtm.data.annotations import OBJECTS_FILE, read_objects, relative_visibility, with_box, write_objects
from geodtm.data.camera_files import camera_files, find_camera
from geodtm.data.images import list_images
from geodtm.data.masks import read_ids
from geodtm.data.matrices import check_metres, read_pose, read_times, read_trajectory, write_matrix
from geodtm.data.models import MESH_SUFFIXES, TrueModel, read_points
from geodtm.data.options import ReadOptions
from geodtm.data.pairing import changing_numbers, in_order, partners
from geodtm.data.recording import Recording, pair_images
from geodtm.errors import InputError
from geodtm.geometry.poses import inverse
from geodtm.records import Frame, ObjectTrack

_COLOUR_FOLDERS = ("rgb", "color", "colour", "image", "images")
_DEPTH_FOLDERS = ("depth", "depths")
_MASK_FOLDERS = ("gt_mask", "masks", "mask")
_TIMES_FILE, POSES_FOLDER = "frame_times.txt", "annotated_poses"
CAMERA_POSES_FILE = "world_from_camera.txt"
_WHITE = 255


def _first_in(folder: Path, names: Iterable[str]) -> Path | None:
    present = {child.name.lower(): child for child in folder.iterdir()}
    return next((present[name] for name in names if name in present), None)


class FolderSequence(Recording):
    @staticmethod
    def recognises(path: Path) -> bool:
        # Any folder may hold one called images, so that alone makes no recording.
        return _first_in(path, (*_COLOUR_FOLDERS[:-1], *_DEPTH_FOLDERS)) is not None

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._listed = [
            list_images(_first_in(path, names) or path / names[0]) for names in (_COLOUR_FOLDERS, _DEPTH_FOLDERS)
        ]
        shots, warnings = pair_images(self._listed[0], self._listed[1], path)
        super().__init__(path, shots, find_camera(path, options), warnings)
        is_open3d = not options.intrinsics and camera_files(path)[0].suffix.lower() == ".json"
        self.format = "open3d" if is_open3d else "folder"
        if listing := _first_in(path, [_TIMES_FILE]):
            times = read_times(listing)
            if (rows := self._rows(len(times))) is None:
                raise InputError(
                    f"{listing} holds {len(times)} numbers. It should have {len(self)}, a time to a frame."
                )
            self.shots = [replace(shot, timestamp=times[row]) for shot, row in zip(self.shots, rows)]

    @cached_property
    def objects(self) -> list[ObjectTrack]:  # type: ignore[override]
        if (self.path / OBJECTS_FILE).exists():
            return read_objects(self.path / OBJECTS_FILE, len(self), self._rows)
        return [self._annotated_object()] if (self.path / POSES_FOLDER).is_dir() else []

    @property
    def has_camera_poses(self) -> bool:
        return any(pose is not None for pose in self._trajectory)

    def camera_from_world(self, index: int) -> np.ndarray | None:
        return None if (pose := self._trajectory[index]) is None else inverse(pose)

    def has_mask(self, index: int) -> bool:
        return self.frame_names[index] in self._masks

    def mask(self, index: int) -> np.ndarray:
        name = self.frame_names[index]
        ids = self.undistorted_mask(read_ids(self._masks.get(name, self.path / "masks" / f"{name}.png")))
        if (self.path / OBJECTS_FILE).exists():
            return ids
        if (self.path / POSES_FOLDER).is_dir():
            return (ids != 0).astype(np.int32)
        # One tool saves an object as 1 and another as 255, and a recording may have masks from both.
        return np.where(ids == _WHITE, 1, ids) if self._begins_binary and not (ids == 1).any() else ids

    def files(self) -> list[Path]:
        return [*super().files(), *self._masks.values()]

    @cached_property
    def mesh(self) -> Path | None:
        """The first in `mesh/`, where FoundationPose keeps the object's. An OBJ comes before other kinds."""
        files = sorted(self.path.glob("mesh/[!.]*"))
        return next((file for suffix in MESH_SUFFIXES for file in files if file.suffix.lower() == suffix), None)

    def true_model(self, track: ObjectTrack) -> TrueModel | None:
        if self._shape_file is None or (self.path / OBJECTS_FILE).exists():
            return None
        return TrueModel(self.name, read_points(self._shape_file), self._shape_file)

    @cached_property
    def _shape_file(self) -> Path | None:
        """Of the annotated object. Other kinds of mesh are often in millimetres."""
        return self.mesh if self.mesh is not None and self.mesh.suffix.lower() == ".obj" else None

    def _rows(self, count: int) -> list[int] | None:
        """Each frame's place in a list of `count` entries, which may have one for frames that were left out too."""
        if count == len(self):
            return list(range(count))
        rgb, depth = self._listed
        stems = [shot.depth.stem for shot in self.shots]
        numbers = {**changing_numbers(depth), **changing_numbers(rgb)}
        everything = sorted({*rgb, *set(depth).difference(stems)}, key=lambda name: numbers.get(name, ()))
        for names, own in ((list(rgb), self.frame_names), (list(depth), stems), (everything, self.frame_names)):
            if len(names) == count:
                places = {name: place for place, name in enumerate(names)}
                return [places[name] for name in own]
        return None

    @cached_property
    def _trajectory(self) -> list[np.ndarray | None]:
        if (listing := _first_in(self.path, [CAMERA_POSES_FILE])) is None:
            return [None] * len(self)
        poses = read_trajectory(listing)
        if (rows := self._rows(len(poses))) is None:
            raise InputError(f"{listing} holds {len(poses)} poses. It should have {len(self)}, one to a frame.")
        return [poses[row] for row in rows]

    @cached_property
    def _masks(self) -> dict[str, Path]:
        folder = _first_in(self.path, _MASK_FOLDERS)
        files = list_images(folder, required=False) if folder and folder.is_dir() else {}
        return self._by_frame(files)

    def _by_frame(self, files: dict[str, Path]) -> dict[str, Path]:
        """Files may be named after the colour images or the depth images."""
        rgb, depth = (partners(names, files) for names in self._listed)
        by_rgb = {name: files[rgb[name]] for name in self.frame_names if name in rgb}
        stems = (shot.depth.stem for shot in self.shots)
        by_depth = {name: files[depth[stem]] for name, stem in zip(self.frame_names, stems) if stem in depth}
        return max(by_rgb, by_depth, key=len)

    @cached_property
    def _begins_binary(self) -> bool:
        return set(np.unique(read_ids(next(iter(self._masks.values()))))) in ({0}, {0, 1}, {0, _WHITE})

    def _annotated_object(self) -> ObjectTrack:
        """The box comes from the mesh or the first mask."""
        files = self._pose_files()
        poses = np.array(
            [read_pose(files[name]) if name in files else np.full((4, 4), np.nan) for name in self.frame_names]
        )
        visibility = np.ones(len(self))
        if len(self._masks) == len(self):
            visibility = relative_visibility(np.array([self.mask(index).sum() for index in range(len(self))]), poses)
        track = ObjectTrack("object", None, np.full(3, np.nan), None, poses, visibility, 1, moving=True)
        if (mesh := self._shape_file) is None:
            return self._with_box_from_mask(track)
        points = read_points(mesh)
        track = with_box(track, points.min(axis=0), points.max(axis=0))
        if (index := track.first_visible) is not None and len(depths := self._seen_depths(index)):
            name = f"The poses in {self.path / POSES_FOLDER} and the mesh {mesh.name}"
            check_metres(name, track.poses[[index], :3, 3], np.array([[0, 0, np.median(depths)]]))
        return track

    def _seen_depths(self, index: int) -> np.ndarray:
        """The object's readings, if there is a mask that tells which they are."""
        depth = self.frame(index).depth
        mask = self.mask(index) if self.has_mask(index) else np.zeros(0)
        return depth[(mask != 0) & (depth > 0)] if mask.shape == depth.shape else np.zeros(0)

    def _pose_files(self) -> dict[str, Path]:
        """By the same name; or by position, as YCBInEOAT numbers its poses from 1; or by the numbers in the names."""
        folder = self.path / POSES_FOLDER
        listed = {
            file.stem: file for file in folder.iterdir() if file.suffix.lower() in (".txt", "") and file.name[0] != "."
        }
        files = {name: listed[name] for name in in_order(listed)}
        if files and (set(files) <= set(self._listed[0]) or set(self.frame_names) <= set(files)):
            return files
        if (rows := self._rows(len(files))) is not None:
            return dict(zip(self.frame_names, np.array(list(files.values()))[rows]))
        if not files or len(named := self._by_frame(files)) < min(len(files), len(self)):
            raise InputError(
                f"{folder} holds {len(files)} poses for {len(self)} frames, and their names do not say which."
            )
        return named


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
