"""A recording for the Rerun viewer."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from geodtm.geometry.cameras import window_intrinsics
from geodtm.optional import import_rerun
from geodtm.outputs.track import append
from geodtm.records import Estimate, Frame

_DEPTH_SIDE = 160
_FRAMES_A_WRITE = 1000
_OLDEST_COLOUR, _NEWEST_COLOUR = (70, 90, 255), (255, 200, 40)


class RerunLog:
    """Everything is in camera space. Depth is thinned to keep the file small."""

    def __init__(self, path: Path) -> None:
        self.rerun = import_rerun()
        self.stream = self.rerun.RecordingStream("geodtm")
        # Rerun's own file writer hangs on a full disk, so its bytes are written from here.
        self.path, self._bytes, self._frames = path, self.stream.binary_stream(), 0
        self.stream.log("/", self.rerun.ViewCoordinates.RDF, static=True)

    def log_frame(self, index: int, frame: Frame) -> None:
        self._frames += 1
        if self._frames % _FRAMES_A_WRITE == 0:
            append(self.path, self._bytes.read() or b"")
        self.stream.set_time("frame", sequence=index)
        stride = 1 + (max(frame.depth.shape) - 1) // _DEPTH_SIDE
        depth_mm = np.round(1000 * frame.depth[::stride, ::stride]).clip(0, 65535).astype(np.uint16)
        pictures = {
            "colour": (1, frame.rgb, self.rerun.Image(frame.rgb).compress(jpeg_quality=80)),
            "depth": (stride, depth_mm, self.rerun.DepthImage(depth_mm, meter=1000)),
        }
        for name, (step, pixels, picture) in pictures.items():
            camera = window_intrinsics(frame.intrinsics, (0, 0), step)
            self.stream.log(name, self.rerun.Pinhole(image_from_camera=camera, resolution=pixels.shape[1::-1]), picture)

    def log_object(self, name: str, estimate: Estimate, history: Sequence[np.ndarray]) -> None:
        if not estimate.placed:
            return
        rerun, box = self.rerun, np.eye(4) if estimate.object_from_box is None else estimate.object_from_box
        for path, pose in ((["objects", name], estimate.pose), (["objects", name, "box"], box)):
            self.stream.log(path, rerun.Transform3D(translation=pose[:3, 3], mat3x3=pose[:3, :3]))
        colour = (255, 214, 0) if estimate.status == "tracked" else (255, 64, 64)
        label = f"{estimate.status} {estimate.confidence:.2f}"
        self.stream.log(["objects", name, "box"], rerun.Boxes3D(sizes=[estimate.size], colors=[colour], labels=[label]))
        if history:
            shades = np.linspace(_OLDEST_COLOUR, _NEWEST_COLOUR, len(history)).astype(np.uint8)
            colours = np.repeat(shades, [len(points) for points in history], axis=0)
            self.stream.log(["objects", name, "history"], rerun.Points3D(np.concatenate(history), colors=colours))

    def close(self) -> None:
        rest = self._bytes.read()
        self.stream.disconnect()
        append(self.path, rest or b"")
