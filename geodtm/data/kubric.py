"""Kubric's conventions, and its own output folders. See `datasets/movi_e.yaml`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from collections.abc import Sequence as Items
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from geodtm.config import Config
from geodtm.data.annotations import relative_visibility
from geodtm.data.camera_files import Camera
from geodtm.data.image_files import read_values
from geodtm.data.options import ReadOptions
from geodtm.data.pairing import in_order
from geodtm.data.recording import Recording, pair_images
from geodtm.files import reading
from geodtm.geometry.cameras import as_intrinsics, pinhole
from geodtm.geometry.poses import inverse, pose_from
from geodtm.records import ObjectTrack

_OPENGL_FROM_OPENCV = np.diag([1.0, -1, -1, 1])
_MOVED = 0.05  # box diagonals


def z_from_ray_length(lengths: np.ndarray, intrinsics: np.ndarray) -> np.ndarray:
    across = (np.arange(lengths.shape[1]) - intrinsics[0, 2]) / intrinsics[0, 0]
    down = (np.arange(lengths.shape[0]) - intrinsics[1, 2]) / intrinsics[1, 1]
    return (lengths / np.sqrt(1 + across**2 + down[:, None] ** 2)).astype(np.float32)


def _poses(quaternions: Any, positions: np.ndarray) -> np.ndarray:
    """Kubric's quaternions are (w, x, y, z)."""
    return pose_from(Rotation.from_quat(np.roll(quaternions, -1, axis=1)).as_matrix(), positions)


def _world_from_camera(camera: Mapping[str, Any], unit: float) -> np.ndarray:
    return _poses(camera["quaternions"], unit * np.array(camera["positions"], float)) @ _OPENGL_FROM_OPENCV


def _numbered(folder: Path, pattern: str) -> dict[str, Path]:
    files = {file.stem.partition("_")[2]: file for file in folder.glob(pattern)}
    return {name: files[name] for name in in_order(files)}


def kubric_objects(
    camera: Mapping[str, Any], instances: Items[Mapping[str, Any]], frames: Items[int], description: Config
) -> list[ObjectTrack]:
    """Tracks over `frames` for the instances of the wanted categories, in metres and OpenCV's camera axes."""
    unit, tracks = description["metres_per_unit"], []
    world_from_camera = _world_from_camera(camera, unit)
    for number, instance in enumerate(instances):
        if (category := description["categories"].get(instance.get("category"))) is None:
            continue
        # Kubric's `positions` are centres of mass, so the box's centre comes from its corners.
        corners = unit * np.array(instance["bboxes_3d"], float)
        size = np.linalg.norm(corners[0, [4, 2, 1]] - corners[0, 0], axis=1)
        poses = (inverse(world_from_camera) @ _poses(instance["quaternions"], corners.mean(axis=1)))[frames]
        visibility = relative_visibility(np.array(instance["visibility"])[frames], poses)
        moving = bool(np.linalg.norm(corners - corners[0], axis=2).max() > _MOVED * np.linalg.norm(size))
        axis = description["symmetry_axes"].get(category)
        tracks.append(
            ObjectTrack(f"{number + 1}_{category}", category, size, axis, poses, visibility, number + 1, moving)
        )
    return tracks


class KubricSequence(Recording):
    """A folder whose instances have categories is MOVi, and takes its unit. Any other is taken to be in metres."""

    format = "kubric"

    @staticmethod
    def recognises(path: Path) -> bool:
        return any(path.glob("rgba_[0-9]*.png")) or any(path.glob("depth_[0-9]*.tiff"))

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.listing, self.description = path / "metadata.json", options.description("movi_e")
        rgb, depth = (_numbered(path, pattern) for pattern in ("rgba_[0-9]*.png", "depth_[0-9]*.tiff"))
        shots, warnings = pair_images(rgb, depth, path, {name: name for name in rgb if name in depth})
        with reading(self.listing, "Kubric's metadata", ZeroDivisionError, AttributeError):
            self._metadata = metadata = json.loads(self.listing.read_bytes())
            camera, (width, height) = metadata["camera"], map(int, metadata["metadata"]["resolution"])
            focal = float(camera["focal_length"]) / float(camera["sensor_width"]) * width
            rate = float(metadata["metadata"].get("frame_rate", 12))
            is_movi = any("category" in instance for instance in metadata.get("instances", []))
            shots = {name: replace(shot, timestamp=int(name) / rate) for name, shot in shots.items()}
        unit = self.description["metres_per_unit"] if is_movi else 1.0
        intrinsics = as_intrinsics(str(self.listing), pinhole(focal, focal, (width - 1) / 2, (height - 1) / 2))
        camera = Camera(self.listing, intrinsics, (width, height), options.depth_scale or 1 / unit)
        super().__init__(path, shots, camera, warnings)
        self.notes = {"metres_per_unit": unit}

    @cached_property
    def objects(self) -> list[ObjectTrack]:  # type: ignore[override]
        with reading(self.listing, "Kubric's metadata, with every frame's poses", IndexError):
            metadata, frames = self._metadata, [int(name) for name in self.frame_names]
            return kubric_objects(metadata["camera"], metadata.get("instances", []), frames, self.description)

    def camera_from_world(self, index: int) -> np.ndarray:
        with reading(self.listing, "Kubric's metadata, with every frame's poses", IndexError):
            poses = _world_from_camera(self._metadata["camera"], self.notes["metres_per_unit"])
            return inverse(poses[int(self.frame_names[index])])

    def _depth(self, index: int) -> np.ndarray:
        return z_from_ray_length(super()._depth(index), self.intrinsics)

    def has_mask(self, index: int) -> bool:
        return self._mask_file(index).exists()

    def mask(self, index: int) -> np.ndarray:
        return read_values(self._mask_file(index))

    def files(self) -> list[Path]:
        return [*super().files(), *map(self._mask_file, range(len(self)))]

    def _mask_file(self, index: int) -> Path:
        return self.path / f"segmentation_{self.frame_names[index]}.png"
