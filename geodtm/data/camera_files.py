"""What camera files state: the matrix, the images' size and the depth's unit."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from geodtm.config.yaml_files import parse_yaml
from geodtm.data.matrices import read_matrix, read_pose, read_text
from geodtm.data.options import ReadOptions
from geodtm.errors import InputError
from geodtm.files import reading
from geodtm.geometry.cameras import as_intrinsics, pinhole
from geodtm.geometry.lenses import Lens
from geodtm.geometry.poses import inverse

_PREFERRED = ("cam_k.txt", "camera_intrinsic.json", "intrinsic.json")
_NAMES = re.compile(
    r"(?!\.|.*depth|.*infra|(.*_)?ir[_.])(cam_k|k|camera|ost|.*(intrinsic|camera_info|camera_matrix).*)"
    r"\.(txt|csv|json|ya?ml|npy)"
)
_DEPTH_NAMES = re.compile(r"(?!\.)(?=.*depth)(.*(intrinsic|camera).*|(.*_)?k(_.*)?)\.(txt|csv|json|ya?ml|npy)")
_EXTRINSICS = re.compile(r"(colou?r_from_depth|depth_from_colou?r)\.(txt|csv|npy)")
_MAX_BASELINE_M = 1
_MAX_BYTES = 1 << 20
_EXPECTED = "a 3×3 camera matrix, Open3D's camera JSON, or a ROS camera_info YAML"
# Keys are compared in lower case, without underscores.
_MATRIX_KEYS = ("intrinsicmatrix", "cameramatrix", "camk", "k", "intrinsics", "intrinsic")
_SCALE_KEYS = ("depthscale", "depthunits", "depthunit", "depthfactor", "depthmapfactor", "pngdepthscale")
_SECTIONS = re.compile(r"(colou?r|rgb|depth)?(camera)?(intrinsics?|info)?")


@dataclass(frozen=True)
class Camera:
    """`source` states the `size`, as (width, height). `depth_scale` is in units per metre."""

    source: Path
    intrinsics: np.ndarray | None = None
    size: tuple[int, int] | None = None
    depth_scale: float | None = None
    lens: Lens | None = None  # the same matrix, with its distortion
    replaced: bool = False  # whether --intrinsics has replaced the matrix that `size` went with

    def check_size(self, path: Path, width: int, height: int) -> None:
        if self.size is None or self.size == (width, height):
            return
        if self.replaced and self.intrinsics is not None:
            # A matrix that the user gives for images that were scaled is centred on those, and not on the old size.
            as_stated, as_found = np.abs(2 * self.intrinsics[:2, 2] - [self.size, (width, height)]).sum(axis=1)
            if as_found < as_stated:
                return
        raise InputError(
            f"{self.source} describes images of {self.size[0]}×{self.size[1]}, but {path} is {width}×{height}. "
            "Give that camera's file at that resolution."
        )


def camera_files(folder: Path) -> list[Path]:
    """Those that describe the colour camera, the most trusted first."""
    found = [file for file in sorted(folder.iterdir()) if _NAMES.fullmatch(file.name.lower()) and file.is_file()]
    return sorted(found, key=lambda file: (*_PREFERRED, file.name.lower()).index(file.name.lower()))


def find_camera(folder: Path, options: ReadOptions, default: Camera | None = None) -> Camera:
    """All that is stated, by the options, then by the folder's camera files, and last by the layout's `default`."""
    given = [read_camera(options.intrinsics)] if options.intrinsics else []
    if given and given[0].intrinsics is None:
        raise InputError(f"{options.intrinsics} holds no camera matrix. It should be {_EXPECTED}.")
    own: list[Camera] = []
    for file in camera_files(folder):
        # A file that can state only a matrix is not needed once there is one.
        wants_matrix = all(camera.intrinsics is None for camera in (*given, *own))
        if wants_matrix or file.suffix.lower() in (".json", ".yaml", ".yml"):
            own.append(read_camera(file, wants_matrix))
    cameras = [*given, *own, *([default] if default else [])]
    chosen = next((camera for camera in cameras if camera.intrinsics is not None), None)
    if chosen is None:
        raise InputError(
            f"{own[0].source} holds no camera matrix. It should be {_EXPECTED}."
            if own
            else f"{folder / 'cam_K.txt'} is missing. Save the 3×3 camera matrix there, or give --intrinsics."
        )
    scales = [camera.depth_scale for camera in own if camera.depth_scale]
    if not (options.depth_scale or (given and given[0].depth_scale)) and scales and max(scales) > 1.001 * min(scales):
        raise InputError(f"The camera files in {folder} state different depth scales, {scales}. Give --depth-scale.")
    scale = options.depth_scale or next((camera.depth_scale for camera in cameras if camera.depth_scale), None)
    sized = next((camera for camera in cameras if camera.size and (camera is not default or chosen is default)), chosen)
    replaced = bool(given) and sized is not chosen
    return replace(chosen, source=sized.source, size=sized.size, depth_scale=scale, replaced=replaced)


def find_depth_camera(folder: Path) -> tuple[Camera, np.ndarray] | None:
    """The depth camera and `colour_from_depth`, if a file with that pose shows that depth is not aligned to colour."""
    files = sorted(folder.iterdir())
    if (listing := next((file for file in files if _EXTRINSICS.fullmatch(file.name.lower())), None)) is None:
        return None
    cameras = (read_camera(file) for file in files if _DEPTH_NAMES.fullmatch(file.name.lower()))
    if (camera := next((camera for camera in cameras if camera.lens), None)) is None:
        raise InputError(f"{listing} needs the depth camera's matrix beside it, as in depth_K.txt.")
    if (baseline := np.linalg.norm((pose := read_pose(listing))[:3, 3])) > _MAX_BASELINE_M:
        raise InputError(f"{listing} puts the two cameras {baseline:.3g} m apart. Give its translation in metres.")
    return camera, inverse(pose) if listing.name.lower().startswith("depth") else pose


def read_camera(path: Path, wants_matrix: bool = True) -> Camera:
    with reading(path, _EXPECTED, AttributeError):
        content = None if path.suffix.lower() == ".npy" else _parse(path, read_text(path, _MAX_BYTES))
        if content is None:
            entries, intrinsics = {}, _as_matrix(path, read_matrix(path, _EXPECTED)) if wants_matrix else None
        else:
            entries = _entries(content)
            intrinsics = _stated_matrix(path, entries) if wants_matrix else None
        return Camera(path, intrinsics, _stated_size(entries), _stated_scale(entries), _lens(path, entries, intrinsics))


def _parse(path: Path, text: str) -> Mapping[str, Any] | None:
    """None for a bare table of numbers."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        if path.suffix.lower() == ".json" or text.lstrip().startswith("{"):
            return content if isinstance(content := json.loads(text), dict) else {"k": content}
        if len(re.findall(r"(?m)^[ \t]*[\w.]+ *[:=]", text)) < 2:
            return None
    # OpenCV's YAML has a header and a tag of its own, and people also write `fx = 600`.
    text = re.sub(r"(?m)^([ \t]*[\w.]+) *= *", r"\1: ", re.sub(r"%YAML.*|!!opencv-matrix", "", text))
    content = parse_yaml(text, path, _EXPECTED, as_text=True)
    return content if isinstance(content, dict) else {"k": content}


def _entries(content: Mapping[str, Any]) -> dict[str, Any]:
    """The file's values, with those of its section for the colour camera, and the scale from one for depth."""
    own = {re.sub(r".*\.|[_ -]", "", str(key).lower()): value for key, value in content.items()}
    entries = {key: value for key, value in own.items() if value not in (None, "", "null", "~")}
    for key, value in own.items():
        if isinstance(value, dict) and "data" not in value and _SECTIONS.fullmatch(key):
            inner = _entries(value)
            if key.startswith("depth"):
                inner = {"depthscale": scale} if (scale := _first(inner, *_SCALE_KEYS, "scale")) else {}
            entries = {**{name: entry for name, entry in entries.items() if name != key}, **inner}
    return entries


def _first(entries: Mapping[str, Any], *keys: str) -> Any:
    value = next((entries[key] for key in keys if key in entries), None)
    return value["data"] if isinstance(value, dict) else value


def _stated_matrix(path: Path, entries: Mapping[str, Any]) -> np.ndarray | None:
    if (matrix := _first(entries, *_MATRIX_KEYS)) is not None:
        return _as_matrix(path, np.array(matrix, float))
    if "fx" not in entries:
        return None
    values = entries["fx"], entries["fy"], *(entries.get(f"pp{axis}") or entries[f"c{axis}"] for axis in "xy")
    return as_intrinsics(str(path), pinhole(*map(float, values)))


def _as_matrix(path: Path, values: np.ndarray) -> np.ndarray:
    is_flat = values.size in values.shape
    if is_flat and values.size == 4 and abs(values.flat[0] - values.flat[1]) < 0.1 * values.flat[0]:
        values = pinhole(*values.flat)
    elif is_flat and values.size in (9, 12, 16):
        values = values.reshape(3 if values.size < 16 else 4, -1)
        # Open3D lists the columns and ROS the rows. The zeros show which.
        values = values.T if values.size == 9 and not values[:2, 2].any() else values
    if values.shape in [(3, 4), (4, 4)] and not values[:3, 3].any():
        values = values[:3, :3]
    return as_intrinsics(str(path), values)


def _stated_size(entries: Mapping[str, Any]) -> tuple[int, int] | None:
    sides: Any = [_first(entries, side, f"image{side}", side[0]) for side in ("width", "height")]
    if None in sides and np.shape(sides := entries.get("resolution", ())) != (2,):
        return None
    width, height = (round(float(side)) for side in sides)
    return (width, height) if min(width, height) > 0 else None  # Open3D and ROS write -1 or 0 for a size unknown.


def _stated_scale(entries: Mapping[str, Any]) -> float | None:
    """Open3D gives units per metre (1000), RealSense metres per unit (0.001), and BOP millimetres per unit (0.1)."""
    scale = float(_first(entries, *_SCALE_KEYS) or 0)
    if not 0 <= scale < np.inf:
        raise ValueError(f"its depth scale is {scale}")
    if scale in (0, 1):
        return None  # A unit of 1 is the default: millimetres for integers, and metres for floats.
    return scale if scale > 20 else 1 / scale if scale < 0.02 else 1000 / scale


def _lens(path: Path, entries: Mapping[str, Any], intrinsics: np.ndarray | None) -> Lens | None:
    if intrinsics is None:
        return None
    if isinstance(section := entries.get("distortion"), dict) and "data" not in section:
        entries = {**entries, "distortion": None, **_entries(section)}
    listed = _first(entries, "distortioncoefficients", "d", "coeffs", "distcoeffs", "distortion")
    model = str(_first(entries, "distortionmodel", "model") or "")
    if not isinstance(listed, list):
        model = "fisheye" if "k4" in entries and "p1" not in entries else model
        names = ("k1", "k2", "k3", "k4") if model == "fisheye" else ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
        listed = [entries.get(name, 0) for name in names]
    return Lens.of(str(path), intrinsics, np.array(listed, float).flat, model)
