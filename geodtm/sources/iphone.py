"""The "All Data" export of 3D Scanner App, from an iPhone or iPad with LiDAR."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from geodtm.data.camera_files import Camera
from geodtm.data.image_files import read_values
from geodtm.data.pairing import in_order
from geodtm.data.recording import Recording, Shot
from geodtm.errors import InputError, check_shape
from geodtm.files import reading
from geodtm.geometry.cameras import as_intrinsics
from geodtm.geometry.poses import as_rigid, inverse

_FROM_ARKIT = np.diag([1.0, -1, -1, 1])  # Its camera has y up, and looks along −z.
_LOW_CONFIDENCE = 0


def recognises(path: Path) -> bool:
    return path.is_dir() and any(path.glob("frame_[0-9]*.json")) and any(path.glob("frame_[0-9]*.jpg"))


class IPhoneSequence(Recording):
    """A frame for each colour image, of which the app saves fewer than of depth. The world is ARKit's, with y up."""

    format = "iphone"

    def __init__(self, path: Path) -> None:
        numbers = in_order(file.stem.removeprefix("frame_") for file in path.glob("frame_[0-9]*.jpg"))
        if not (paired := [number for number in numbers if (path / f"depth_{number}.png").exists()]):
            raise InputError(f"{path} has no depth_NNNNN.png for its images. Scan with LiDAR, and export 'All Data'.")
        shots, problems, self._cameras = dict[str, Shot](), [], []
        for number in paired:
            try:
                time, *camera = _read_frame(path / f"frame_{number}.json")
            except InputError as error:
                problems.append(str(error))
                continue
            shots[f"{len(shots):06d}"] = Shot(path / f"frame_{number}.jpg", path / f"depth_{number}.png", time)
            self._cameras.append(camera)
        if not shots:
            raise InputError(problems[0])
        left_out = f"Left out {len(numbers) - len(shots)} colour images of {path} without depth or a camera."
        warnings = (" ".join([left_out, *problems[:1]]),) if len(shots) < len(numbers) else ()
        super().__init__(path, shots, Camera(path, self._cameras[0][0], depth_scale=1000), warnings)
        self.objects = []

    def camera_from_world(self, index: int) -> np.ndarray:
        return self._cameras[index][1]

    def _intrinsics(self, index: int) -> np.ndarray:
        return self._cameras[index][0]  # they follow the focus

    def _depth(self, index: int) -> np.ndarray:
        depth, file = super()._depth(index), self.shots[index].depth
        if (file := file.with_name(file.name.replace("depth_", "conf_"))).exists():
            check_shape(str(file), (confidence := read_values(file)).shape, depth.shape)
            depth[confidence == _LOW_CONFIDENCE] = 0
        return depth


def _read_frame(path: Path) -> tuple[float, np.ndarray, np.ndarray]:
    with reading(path, "3D Scanner App's description of a frame"):
        stated = json.loads(path.read_bytes())
        world_from_camera = as_rigid(str(path), np.reshape(stated["cameraPoseARFrame"], (4, 4))) @ _FROM_ARKIT
        intrinsics = as_intrinsics(str(path), np.reshape(stated["intrinsics"], (3, 3)))
        return float(stated["time"]), intrinsics, inverse(world_from_camera)
