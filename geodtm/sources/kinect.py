"""The Matroska files of the Azure Kinect's recorder, without its SDK."""

from __future__ import annotations

import json
import re
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from geodtm.data.images import in_metres
from geodtm.files import reading
from geodtm.geometry.cameras import pinhole
from geodtm.geometry.lenses import Lens, Rig
from geodtm.geometry.poses import as_rigid, pose_from
from geodtm.optional import import_extra
from geodtm.records import Frame
from geodtm.sources.source import Capture, Source
from geodtm.sources.synchronising import COLOUR, DEPTH, paired

_EXPECTED = "a recording by k4arecorder, with colour, depth and the attached calibration.json"
_HEAD_BYTES = 1 << 20  # The attachments come before the first image.
_SEGMENT = b"\x18\x53\x80\x67"
# For each size of depth image: the side of the sensor after binning, and the corner of the part that is read.
_DEPTH_MODES = {
    (320, 288): (512, (96, 90)),
    (640, 576): (1024, (192, 180)),
    (512, 512): (512, (0, 0)),
    (1024, 1024): (1024, (0, 0)),
}


def file_of(path: Path) -> Path | None:
    """The recording at `path`, or the only one in a folder that holds no other folders."""
    entries = list(path.iterdir()) if path.is_dir() else [path]
    files = [file for file in entries if file.suffix.lower() == ".mkv" and file.name[0] != "." and file.is_file()]
    return files[0] if len(files) == 1 and not any(entry.is_dir() for entry in entries) else None


class KinectSource(Source):
    format, can_fork = "azure_kinect", False  # FFmpeg's scaler would wait for threads that a fork has left behind

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._av = import_extra("av", "kinect", "An Azure Kinect recording")
        with reading(path, _EXPECTED, self._av.FFmpegError, IndexError), self._open() as container:
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
            tracks = {track.metadata.get("title"): track for track in container.streams.video}
            if missing := [title.lower() for title in ("COLOR", "DEPTH") if title not in tracks]:
                raise ValueError(f"it has no {' or '.join(missing)} track")
            colour, depth = tracks["COLOR"], tracks["DEPTH"]
            self._kinds = {colour.index: COLOUR, depth.index: DEPTH}
            self._depth_shape = depth.height, depth.width
            self._depth_type = "<u2" if depth.codec_context.pix_fmt == "gray16le" else ">u2"
            self.rig = _rig(str(path), head, (colour.width, colour.height), (depth.width, depth.height))
            # Times count from the start of the device's clock. Depth may have been delayed on purpose.
            start, delay = (
                float(container.metadata.get(f"K4A_{key}_NS", 0)) for key in ("START_OFFSET", "DEPTH_DELAY")
            )
            self._offsets = {COLOUR: 1e-9 * start, DEPTH: 1e-9 * (start - delay)}
            if container.duration and depth.average_rate:
                self.count = 1 + round(1e-6 * container.duration * depth.average_rate)
            if not _is_whole(head, path.stat().st_size):
                self.warn_of_truncation(path)

    def captures(self) -> Generator[Capture, None, None]:
        with self._open() as container:
            for number, (time, colour, depth) in enumerate(paired(self._packets(container), self.path, self.warn)):
                yield Capture(number, time, partial(self._frame, colour, depth))

    def _open(self) -> Any:
        return self._av.open(str(self.path.absolute()), format="matroska")

    def _packets(self, container: Any) -> Iterator[tuple[int, float, Any]]:
        try:
            for packet in container.demux([container.streams[index] for index in self._kinds]):
                if packet.size and packet.pts is not None:
                    kind, codec = self._kinds[packet.stream.index], packet.stream.codec_context
                    image = bytes(packet), codec.name, codec.pix_fmt, codec.width, codec.height
                    yield kind, float(packet.pts * packet.time_base) + self._offsets[kind], image
        except self._av.FFmpegError:
            self.warn_of_truncation(self.path)

    def _frame(self, colour: tuple, depth: tuple) -> Frame:
        with reading(self.path, _EXPECTED, self._av.FFmpegError, IndexError):
            # Each picture stands alone, so a capture can be decoded after its file is closed.
            decoder = self._av.CodecContext.create(colour[1], "r")
            decoder.pix_fmt, decoder.width, decoder.height, decoder.thread_count = *colour[2:], 1
            rgb = decoder.decode(self._av.Packet(colour[0]))[0].to_ndarray(format="rgb24")
            metres = in_metres(np.frombuffer(depth[0], self._depth_type).reshape(self._depth_shape))
        return Frame(*self.rig.rectified(rgb, metres), self.rig.colour.matrix)


def _rig(name: str, head: bytes, colour_size: tuple[int, int], depth_size: tuple[int, int]) -> Rig:
    # PyAV gives an attachment's content only from version 16, which Python 3.9 cannot have.
    if (start := re.search(rb'\{\s*"CalibrationInformation"', head)) is None:
        raise ValueError("it has no calibration")
    calibration = json.JSONDecoder().raw_decode(head[start.start() :].decode(errors="replace"))[0]
    cameras = {camera["Purpose"]: camera for camera in calibration["CalibrationInformation"]["Cameras"]}
    colour, depth = (cameras[f"CALIBRATION_CameraPurpose{purpose}"] for purpose in ("PhotoVideo", "Depth"))
    if depth_size not in _DEPTH_MODES:
        raise ValueError(f"its depth is {depth_size[0]}×{depth_size[1]}, which is none of the camera's modes")
    side, corner = _DEPTH_MODES[depth_size]
    # Every colour mode has the sensor's whole width, and the middle of its height.
    width, height = colour_size[0], colour_size[0] * colour["SensorHeight"] / colour["SensorWidth"]
    pose = pose_from(np.reshape(colour["Rt"]["Rotation"], (3, 3)), colour["Rt"]["Translation"])
    return Rig(
        _lens(name, colour, (width, height), (0, (height - colour_size[1]) / 2)),
        _lens(name, depth, (side, side), corner),
        as_rigid(name, pose),
    )


def _lens(name: str, camera: dict[str, Any], sensor: tuple[float, float], corner: tuple[float, float]) -> Lens:
    """The parameters are shares of the sensor, measured from its outer corner."""
    cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, _, _, p2, p1 = camera["Intrinsics"]["ModelParameters"][:14]
    matrix = pinhole(fx * sensor[0], fy * sensor[1], cx * sensor[0] - corner[0] - 0.5, cy * sensor[1] - corner[1] - 0.5)
    return Lens.of(name, matrix, (k1, k2, p1, p2, k3, k4, k5, k6))


def _is_whole(head: bytes, file_size: int) -> bool:
    """FFmpeg ends a truncated file in silence. The recorder writes the segment's length when it closes the file."""
    at = head.index(_SEGMENT) + len(_SEGMENT)
    count = 9 - head[at].bit_length()
    length = int.from_bytes(head[at : at + count], "big") - (1 << 7 * count)
    return 0 < length <= file_size - at - count
