"""Writes RGB-D frames as ROS bags, with the libraries' own writers and none of geodtm's code. For tests and timings."""

from __future__ import annotations

import inspect
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

COLOUR, DEPTH = "/camera/color/image_raw", "/camera/depth/image_raw"
EPOCH = 1_700_000_000
Entry = tuple[str, float, Any]  # a topic, the seconds from EPOCH at which it was recorded, and a message


@cache
def _store(ros1: bool) -> Any:
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    if ros1:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
    return store


class Messages:
    """For a bag of the `kind` "bag", "db3" or "mcap"."""

    def __init__(self, kind: str) -> None:
        self.kind, self.ros1, self.store = kind, kind == "bag", _store(kind == "bag")

    def make(self, name: str, *values: Any) -> Any:
        return self.store.types[name.replace("/", "/msg/")](*values)

    def header(self, time: float, frame: str) -> Any:
        stamp = self.make("builtin_interfaces/Time", *divmod(EPOCH * 10**9 + round(time * 1e9), 10**9))
        return self.make("std_msgs/Header", *[0] * self.ros1, stamp, frame)

    def image(self, time: float, pixels: np.ndarray, encoding: str, frame: str = "colour", padding: int = 0) -> Any:
        rows = np.pad(np.frombuffer(pixels.tobytes(), np.uint8).reshape(len(pixels), -1), [(0, 0), (0, padding)])
        layout = *pixels.shape[:2], encoding, int(pixels.dtype.byteorder == ">"), rows.shape[1]
        return self.make("sensor_msgs/Image", self.header(time, frame), *layout, rows.ravel())

    def compressed(self, time: float, content: bytes, form: str, frame: str = "colour") -> Any:
        return self.make("sensor_msgs/CompressedImage", self.header(time, frame), form, np.frombuffer(content, "u1"))

    def info(self, matrix: np.ndarray, shape: tuple, frame: str = "colour", distortion: Iterable = [0] * 5) -> Any:
        matrices = np.array(distortion, float), matrix.ravel(), np.eye(3).ravel(), np.c_[matrix, [0, 0, 0]].ravel()
        region = self.make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        return self.make(
            "sensor_msgs/CameraInfo", self.header(0, frame), *shape[:2], "plumb_bob", *matrices, 0, 0, region
        )

    def tf(self, time: float, parent: str, child: str, pose: np.ndarray) -> Any:
        rotation = self.make("geometry_msgs/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())
        transform = self.make("geometry_msgs/Transform", self.make("geometry_msgs/Vector3", *pose[:3, 3]), rotation)
        stamped = self.make("geometry_msgs/TransformStamped", self.header(time, parent), child, transform)
        return self.make("tf2_msgs/TFMessage", [stamped])

    def aligned(self, frames: Iterable[tuple[np.ndarray, np.ndarray]], matrix: np.ndarray) -> Iterator[Entry]:
        """Raw colour and depth in metres from one camera, at 30 Hz."""
        for number, (rgb, depth) in enumerate(frames):
            time = number / 30
            yield "/camera/color/camera_info", time, self.info(matrix, rgb.shape)
            yield COLOUR, time, self.image(time, rgb, "rgb8")
            yield DEPTH, time, self.image(time, np.round(1000 * depth).astype(np.uint16), "16UC1")

    def unaligned(self, frames: Iterable[tuple[np.ndarray, np.ndarray]], matrix: np.ndarray) -> Iterator[Entry]:
        """The same frames as a rig would record them: distorted JPEG, and compressedDepth from 2.5 cm to the side."""
        distortion, colour_from_depth = np.array([0.15, -0.3, 0.002, -0.001, 0.1]), np.eye(4)
        colour_from_depth[:3] = np.c_[Rotation.from_rotvec([0.01, -0.02, 0.015]).as_matrix(), [0.025, 0.001, -0.002]]
        depth_matrix = matrix * [[0.92, 1, 1.02], [1, 0.92, 0.98], [1, 1, 1]]
        yield "/tf_static", 0, self.tf(0, "colour", "depth", colour_from_depth)
        for number, (rgb, depth) in enumerate(frames):
            if number == 0:
                pixels = np.dstack(np.mgrid[: len(depth), : depth.shape[1]][::-1]).astype(np.float32)
                sources = cv2.undistortPoints(pixels.reshape(-1, 1, 2), matrix, distortion, P=matrix)
            time, bgr = number / 30, cv2.remap(rgb[..., ::-1], sources.reshape(pixels.shape), None, cv2.INTER_CUBIC)
            jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()
            png = cv2.imencode(".png", _seen_from(depth, matrix, colour_from_depth, depth_matrix))[1].tobytes()
            yield "/camera/color/camera_info", time, self.info(matrix, rgb.shape, "colour", distortion)
            yield "/camera/depth/camera_info", time, self.info(depth_matrix, depth.shape, "depth")
            yield f"{COLOUR}/compressed", time, self.compressed(time, jpeg, "rgb8; jpeg compressed bgr8")
            packed = self.compressed(time + 0.004, bytes(12) + png, "16UC1; compressedDepth png", "depth")
            yield f"{DEPTH}/compressedDepth", time + 0.004, packed

    def write(self, path: Path, entries: Iterable[Entry], compression: str = "") -> Path:
        """A file, or for "db3" a folder. `compression` is one of the names that rosbags has for that kind."""
        serialise = self.store.serialize_ros1 if self.ros1 else self.store.serialize_cdr
        rows = (
            (
                topic,
                message.__msgtype__,
                EPOCH * 10**9 + round(time * 1e9),
                bytes(serialise(message, message.__msgtype__)),
            )
            for topic, time, message in entries
        )
        if self.kind == "mcap":
            return self._write_mcap(path, rows)
        if self.ros1:
            writer = rosbag1.Writer(path)
            writer.chunk_threshold = 1 << 16
            if compression:
                writer.set_compression(writer.CompressionFormat[compression])
        else:
            writer = rosbag2.Writer(
                path, **{"version": 8} if "version" in inspect.signature(rosbag2.Writer).parameters else {}
            )
            if compression:
                names = rosbag2 if hasattr(rosbag2, "CompressionMode") else rosbag2.Writer
                writer.set_compression(names.CompressionMode[compression], names.CompressionFormat.ZSTD)
        connections = {}
        with writer:
            for topic, kind, time, content in rows:
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=self.store)
                writer.write(connections[topic], time, content)
        return path

    def _write_mcap(self, path: Path, rows: Iterable[tuple[str, str, int, bytes]]) -> Path:
        with path.open("wb") as file:
            writer, channels = McapWriter(file, chunk_size=1 << 16), {}
            writer.start("ros2")
            for topic, kind, time, content in rows:
                if topic not in channels:
                    definition = self.store.generate_msgdef(kind, ros_version=2)[0].encode()
                    channels[topic] = writer.register_channel(
                        topic, "cdr", writer.register_schema(kind, "ros2msg", definition)
                    )
                writer.add_message(channels[topic], time, content, time)
            writer.finish()
        return path


def lengthened(realsense_bag: Path, path: Path, frames: int) -> Path:
    """A RealSense's own bag of 6 Hz, with its first colour and depth image repeated."""
    images: dict[int, bytes] = {}
    with rosbag1.Reader(realsense_bag) as reader, rosbag1.Writer(path) as writer:
        copies = {
            one.id: writer.add_connection(
                one.topic, one.msgtype, msgdef=getattr(one.msgdef, "data", one.msgdef), md5sum=one.digest
            )
            for one in reader.connections
        }
        for connection, time, content in reader.messages():
            if connection.topic.endswith("image/data"):
                images.setdefault(connection.id, content)
            elif not connection.topic.endswith("metadata"):
                writer.write(copies[connection.id], min(time, 1000), content)
        for number in range(frames):
            time = (number + 1) * 10**9 // 6
            for key, content in images.items():  # each begins with its number and its time
                writer.write(copies[key], time, struct.pack("<III", number + 1, *divmod(time, 10**9)) + content[12:])
    return path


def _seen_from(depth: np.ndarray, matrix: np.ndarray, pose: np.ndarray, other_matrix: np.ndarray) -> np.ndarray:
    """Millimetres in the camera at `pose`, whose pixels are a little larger, so that each gets a point."""
    rows, columns = np.nonzero(depth > 0)
    points = np.linalg.inv(matrix) @ [columns, rows, np.ones(len(rows))] * depth[rows, columns]
    u, v, z = other_matrix @ pose[:3, :3].T @ (points - pose[:3, 3:])
    u, v = np.round([u / z, v / z]).astype(int)
    inside = (u >= 0) & (u < depth.shape[1]) & (v >= 0) & (v < len(depth))
    seen = np.full(depth.shape, np.inf)
    np.minimum.at(seen, (v[inside], u[inside]), z[inside])
    return np.nan_to_num(np.round(1000 * seen), posinf=0).astype(np.uint16)
