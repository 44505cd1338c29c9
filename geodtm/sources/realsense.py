"""A RealSense camera, live or played from its own bag. Both go through the same pipeline of its SDK."""

from __future__ import annotations

import re
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from geodtm.data.images import in_metres
from geodtm.errors import InputError
from geodtm.geometry.lenses import Lens, Rig
from geodtm.geometry.poses import pose_from
from geodtm.optional import import_extra
from geodtm.records import Frame
from geodtm.sources.bags import Bag, Ros1Storage
from geodtm.sources.encodings import raw_colour
from geodtm.sources.source import Capture, Source

_CAMERA = re.compile(r"realsense(?::(\w+))?")
_IMAGES = re.compile(r"/device_\d+/sensor_\d+/(\w+)_\d+/image/data")
_POLL_MS, _SILENCE_S = 50, 5
_LIVE_SIZE, _LIVE_RATE = (640, 480), 30
_ENCODINGS = {"y8": "mono8", "y16": "mono16"}


def is_camera(path: Path) -> bool:
    return bool(_CAMERA.fullmatch(str(path))) and not path.exists()


def has_recorded(bag: Bag) -> bool:
    return "/file_version" in bag.topics and any(map(_IMAGES.fullmatch, bag.topics))


class RealSenseSource(Source):
    """Without a `bag`, the camera that `path` names: `realsense`, or `realsense:SERIAL`."""

    format, can_fork = "realsense", False

    def __init__(self, path: Path, bag: Bag | None = None) -> None:
        super().__init__(path)
        self._sdk, self._bag, self.is_live = import_extra("pyrealsense2", "realsense", "RealSense"), bag, bag is None
        if bag is not None:
            counts = {match[1]: topic.messages for name, topic in bag.topics.items() if (match := _IMAGES.match(name))}
            for file in bag.broken_files:
                self.warn_of_truncation(file)
            if not {"Color", "Depth"} <= set(counts):
                needs = f"{path} needs both colour and depth images, but has only {' and '.join(counts)}."
                raise InputError(" ".join([needs, *self.warnings]))
            self.count, self._file = min(counts["Color"], counts["Depth"]), _playable(bag)

    def captures(self) -> Generator[Capture, None, None]:
        pipeline = self._sdk.pipeline()
        try:
            device = pipeline.start(self._config(pipeline)).get_device()
        except RuntimeError as error:
            what = "No RealSense camera could be started" if self.is_live else f"{self.path} cannot be played"
            raise InputError(f"{what}: {str(error).rstrip('.')}.") from error
        try:
            playback = None if self.is_live else device.as_playback()
            if playback is not None:
                playback.set_real_time(False)
            units_per_metre = 1 / device.first_depth_sensor().get_depth_scale()
            for number, (colour, depth) in enumerate(self._pairs(pipeline, playback)):
                # The SDK has few buffers, and stalls while they are held.
                pixels = np.array(colour.get_data()), np.array(depth.get_data())
                decode = partial(self._frame, *pixels, _encoding(colour), units_per_metre, self._rig(colour, depth))
                yield Capture(number, depth.get_timestamp() / 1000, decode)
        finally:
            with suppress(RuntimeError):  # an unplugged camera cannot be told to stop
                pipeline.stop()

    def _config(self, pipeline: Any) -> Any:
        sdk = self._sdk
        for mode in ([*_LIVE_SIZE, sdk.format.rgb8, _LIVE_RATE], [sdk.format.rgb8]) if self.is_live else ([],):
            config = sdk.config()
            if not self.is_live:
                config.enable_device_from_file(str(self._file), repeat_playback=False)
            elif serial := str(self.path).partition(":")[2]:
                config.enable_device(serial)
            config.enable_stream(sdk.stream.color, *mode)
            config.enable_stream(sdk.stream.depth)
            if not self.is_live:
                # Played in real time, even for a moment, it would drop frames.
                config.resolve(pipeline).get_device().as_playback().set_real_time(False)
            elif config.can_resolve(pipeline):
                break
        return config

    def _pairs(self, pipeline: Any, playback: Any) -> Iterator[tuple[Any, Any]]:
        """The SDK pairs by time, and repeats an image whose stream has dropped one. Such sets are left out."""
        last, heard = (None, None), time.monotonic()
        while time.monotonic() - heard < _SILENCE_S:
            try:
                ended = playback is not None and playback.current_status() == self._sdk.playback_status.stopped
                arrived, frames = pipeline.try_wait_for_frames(_POLL_MS)
                while self.is_live and arrived and (newer := pipeline.poll_for_frames()):
                    frames = newer
            except RuntimeError:
                break
            if arrived:
                pair = frames.get_color_frame(), frames.get_depth_frame()
                if all(pair) and all(image.get_frame_number() != old for image, old in zip(pair, last)):
                    last = pair[0].get_frame_number(), pair[1].get_frame_number()
                    yield pair
                heard = time.monotonic()
            elif ended:
                return
        if self.is_live:
            self.warn("The camera stopped sending frames, as it does when it is unplugged.")
        else:
            self.warn_of_truncation(self.path)

    def _rig(self, colour: Any, depth: Any) -> Rig:
        def lens(image: Any) -> Lens:
            stated = image.profile.as_video_stream_profile().intrinsics
            matrix = np.array([[stated.fx, 0, stated.ppx], [0, stated.fy, stated.ppy], [0, 0, 1]])
            return Lens.of(str(self.path), matrix, stated.coeffs, str(stated.model))

        stated = depth.profile.get_extrinsics_to(colour.profile)  # its rotation is listed by columns
        return Rig(lens(colour), lens(depth), pose_from(np.reshape(stated.rotation, (3, 3)).T, stated.translation))

    def _frame(self, colour: np.ndarray, depth: np.ndarray, encoding: str, units_per_metre: float, rig: Rig) -> Frame:
        height, width = colour.shape[:2]
        rgb = raw_colour(colour, encoding, width, height, colour.strides[0], str(self.path))
        return Frame(*rig.rectified(rgb, in_metres(depth, units_per_metre)), rig.colour.matrix)


def _encoding(image: Any) -> str:
    name = str(image.profile.format()).rpartition(".")[2]
    return _ENCODINGS.get(name, name)


def _playable(bag: Bag) -> Path:
    """The SDK refuses a bag without its index, so what a truncated one holds is copied to a whole one."""
    part = next(iter(bag.parts.values()))
    if not (part.is_broken and isinstance(part, Ros1Storage)):
        return part.path
    whole, connections = bag.scratch("whole.bag"), {}
    with import_extra("rosbags.rosbag1", "realsense", "RealSense").Writer(whole) as writer:
        for topic, received, content in part.messages(None):
            if topic not in connections:
                definition, digest = part.definitions[topic]
                connections[topic] = writer.add_connection(topic, part.types[topic], msgdef=definition, md5sum=digest)
            writer.write(connections[topic], received, content)
    return whole
