"""The messages in ROS 1 and ROS 2 bags, whole or truncated. Each kind of file is a `Storage`."""

from __future__ import annotations

import bz2
import os
import re
import sqlite3
import struct
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from functools import cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple

from geodtm.data.pairing import in_order
from geodtm.errors import InputError
from geodtm.optional import import_extra

_BAG_FILE = re.compile(r"(?!\.)(.*?)(?:_(\d+))?\.(?:db3|mcap|bag)(?:\.zstd|\.active)?", re.IGNORECASE)
_ROS1_MAGIC, _ZSTD_MAGIC = b"#ROSBAG V2.0\n", b"\x28\xb5\x2f\xfd"
_MESSAGE, _CHUNK, _CONNECTION = b"\x02", b"\x05", b"\x07"
TRANSFORMS = "tf2_msgs/msg/TFMessage"


class Topic(NamedTuple):
    type: str
    messages: int


class Message(NamedTuple):
    topic: str
    received_ns: int
    content: bytes


def files_of(path: Path) -> list[Path]:
    """The bag file at `path`, or the parts of the bag in that folder; otherwise nothing."""
    if path.is_file():
        if path.name == "metadata.yaml":
            return files_of(path.parent)
        return [path] if _BAG_FILE.fullmatch(path.name) else []
    names = in_order(file.name for file in path.iterdir()) if path.is_dir() else []
    parts = [match for name in names if (match := _BAG_FILE.fullmatch(name)) and (path / name).is_file()]
    if "metadata.yaml" not in names and any((path / name).is_dir() for name in names):
        return []  # a folder of images, perhaps beside the bag that they came from
    if len(parts) > 1 and (len({part[1] for part in parts}) > 1 or parts[0][2] != "0"):
        raise InputError(f"{path} holds several bags, such as {parts[0][0]} and {parts[-1][0]}. Give one of them.")
    # A recorder that was killed while compressing leaves a part in both forms.
    return [path / part[0] for part in parts if not (part[0].endswith(".zstd") and part[0][:-5] in names)]


class Storage(ABC):
    """One file. `topics` are by name, and `is_broken` is set as soon as a break is noticed."""

    is_ros1 = False

    def __init__(self, path: Path) -> None:
        self.path, self.is_broken = path, False
        self.types: dict[str, str] = {}
        try:
            self.counts = self._listed()
        except PermissionError:
            raise
        except Exception:  # each library has many ways to fail on a damaged file
            self.is_broken = True
            self.counts = Counter(message.topic for message in self.messages(None))

    def messages(self, topics: Collection[str] | None) -> Generator[Message, None, None]:
        """Up to the first break. A whole file gives them in the order of their arrival."""
        try:
            yield from self._scanned(topics) if self.is_broken else self._indexed(topics or ())
        except (MemoryError, PermissionError):
            raise
        except Exception:
            self.is_broken = True

    @abstractmethod
    def _listed(self) -> Counter[str]:
        """Fill `types` from the index, and count each topic's messages."""

    @abstractmethod
    def _indexed(self, topics: Collection[str]) -> Iterator[Message]: ...

    @abstractmethod
    def _scanned(self, topics: Collection[str] | None) -> Iterator[Message]:
        """Read from the beginning without an index, filling `types` on the way."""


class Ros1Storage(Storage):
    """`definitions` are each topic's message definition and its MD5 sum, as found by a scan."""

    is_ros1 = True

    def __init__(self, path: Path) -> None:
        self._library = import_extra("rosbags.rosbag1", "ros", "A ROS bag")
        self.definitions: dict[str, tuple[str, str]] = {}
        super().__init__(path)

    def _listed(self) -> Counter[str]:
        with self._library.Reader(self.path) as reader:
            counts = Counter[str]()
            for connection in reader.connections:
                self.types[connection.topic] = connection.msgtype
                counts[connection.topic] += connection.msgcount
            return counts

    def _indexed(self, topics: Collection[str]) -> Iterator[Message]:
        with self._library.Reader(self.path) as reader:
            if connections := [connection for connection in reader.connections if connection.topic in topics]:
                for connection, received, content in reader.messages(connections):
                    yield Message(connection.topic, received, content)

    def _scanned(self, topics: Collection[str] | None) -> Iterator[Message]:
        """The library reads only bags that have their index, which is written last."""
        names = {}
        with self.path.open("rb") as file:
            if file.read(len(_ROS1_MAGIC)) != _ROS1_MAGIC:
                return
            for fields, content in _ros1_records(file, self.path.stat().st_size):
                if fields["op"] == _CONNECTION:
                    details = {key: value.decode(errors="replace") for key, value in _fields(content).items()}
                    topic = names[fields["conn"]] = fields["topic"].decode()
                    self.types[topic] = details["type"].replace("/", "/msg/")
                    self.definitions[topic] = details["message_definition"], details["md5sum"]
                elif fields["op"] == _MESSAGE and (topics is None or names[fields["conn"]] in topics):
                    seconds, nanoseconds = struct.unpack("<II", fields["time"])
                    yield Message(names[fields["conn"]], seconds * 10**9 + nanoseconds, content)


def _ros1_records(file: BinaryIO, end: int) -> Iterator[tuple[dict[str, bytes], bytes]]:
    """Each record's header and data, with those inside chunks. The last chunk may be cut short."""

    def block() -> tuple[bytes, bool]:
        (size,) = struct.unpack("<I", file.read(4))
        return (content := file.read(min(size, end - file.tell()))), len(content) == size

    while file.tell() < end:
        fields = _fields(block()[0])
        if fields["op"] == _CHUNK and fields["compression"] == b"none":
            file.seek(4, os.SEEK_CUR)  # its records follow, whether or not the recorder has filled in their size
        elif fields["op"] == _CHUNK:
            is_bz2, lz4 = fields["compression"] == b"bz2", import_extra("lz4.frame", "ros", "A ROS bag")
            chunk = (bz2.BZ2Decompressor() if is_bz2 else lz4.LZ4FrameDecompressor()).decompress(block()[0])
            yield from _ros1_records(BytesIO(chunk), len(chunk))
        elif (data := block())[1]:
            yield fields, data[0]


def _fields(header: bytes) -> dict[str, bytes]:
    fields, at = {}, 0
    while at < len(header):
        end = at + 4 + struct.unpack_from("<I", header, at)[0]
        name, _, value = header[at + 4 : end].partition(b"=")
        fields[name.decode()], at = value, end
    return fields


class McapStorage(Storage):
    def __init__(self, path: Path) -> None:
        self._library = import_extra("mcap.reader", "ros", "An MCAP file")
        super().__init__(path)

    def _listed(self) -> Counter[str]:
        with self.path.open("rb") as file:
            summary = self._library.SeekingReader(file).get_summary()
        self._has_index = bool(summary and summary.chunk_indexes and summary.statistics and summary.channels)
        if not self._has_index:  # as with the recorder's "fastwrite" profile
            return Counter(message.topic for message in self._scanned(None))
        counts = Counter[str]()
        for number, channel in summary.channels.items():
            self._note(summary.schemas.get(channel.schema_id), channel)
            counts[channel.topic] += summary.statistics.channel_message_counts.get(number, 0)
        return counts

    def _indexed(self, topics: Collection[str]) -> Iterator[Message]:
        return self._read(topics, self._has_index)

    def _scanned(self, topics: Collection[str] | None) -> Iterator[Message]:
        return self._read(topics, False)

    def _read(self, topics: Collection[str] | None, by_index: bool) -> Iterator[Message]:
        with self.path.open("rb") as file:
            reader = (self._library.SeekingReader if by_index else self._library.NonSeekingReader)(file)
            for schema, channel, message in reader.iter_messages(topics, log_time_order=by_index):
                self._note(schema, channel)
                yield Message(channel.topic, message.log_time, message.data)

    def _note(self, schema: Any, channel: Any) -> None:
        if schema is not None and channel.message_encoding in ("cdr", "ros1"):
            self.is_ros1 = channel.message_encoding == "ros1"
            self.types[channel.topic] = schema.name.replace("/msg/", "/").replace("/", "/msg/")


class SqliteStorage(Storage):
    def _listed(self) -> Counter[str]:
        with closing(self._connect()) as database:
            names = self._topics(database)
            counts = database.execute("SELECT topic_id, count(*) FROM messages GROUP BY topic_id")
            return Counter({names[number]: count for number, count in counts})

    def _indexed(self, topics: Collection[str]) -> Iterator[Message]:
        return self._read(topics, "timestamp, id")

    def _scanned(self, topics: Collection[str] | None) -> Iterator[Message]:
        return self._read(topics, "id")

    def _read(self, topics: Collection[str] | None, order: str) -> Iterator[Message]:
        with closing(self._connect()) as database:
            names = self._topics(database)
            # Images are fetched one by one, or they would all pass through the sorter.
            rows = database.execute(f"SELECT id, topic_id, timestamp FROM messages ORDER BY {order}")
            for row, number, received in rows:
                if topics is None or names[number] in topics:
                    (content,) = database.execute("SELECT data FROM messages WHERE id = ?", [row]).fetchone()
                    yield Message(names[number], received, content)

    def _connect(self) -> sqlite3.Connection:
        # A recorder that was killed leaves its last messages in a write-ahead log.
        mode = "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"
        database = sqlite3.connect(f"{self.path.absolute().as_uri()}?{mode}", uri=True, check_same_thread=False)
        if self.is_broken:
            database.execute("PRAGMA writable_schema = ON")  # read on, though the header counts more pages
        return database

    def _topics(self, database: sqlite3.Connection) -> dict[int, str]:
        rows = database.execute("SELECT id, name, type FROM topics").fetchall()
        self.types.update((name, kind) for _, name, kind in rows)
        return {number: name for number, name, _ in rows}


class Bag:
    """The parts of one recording. Only the standard messages of cameras and tf can be decoded."""

    def __init__(self, files: list[Path]) -> None:
        self._scratch: TemporaryDirectory | None = None
        self.parts = {file: self._open(file) for file in files}
        self.is_ros1 = any(part.is_ros1 for part in self.parts.values())
        self.topics: dict[str, Topic] = {}
        for part in self.parts.values():
            for name, count in part.counts.items():
                if count and name in part.types:
                    kind = part.types[name].replace("tf/msg/tfMessage", TRANSFORMS)  # the same, from before tf2
                    self.topics[name] = Topic(kind, count + self.topics.get(name, Topic("", 0)).messages)
        if not self.topics:
            raise InputError(f"{files[0]} holds no ROS messages that can be read. It is empty, damaged, or not a bag.")

    @property
    def broken_files(self) -> list[Path]:
        return [file for file, part in self.parts.items() if part.is_broken]

    def messages(self, topics: Collection[str]) -> Generator[Message, None, None]:
        for part in self.parts.values():
            yield from part.messages(topics)

    def decoded(self, message: Message) -> Any:
        store, content = _typestore(self.is_ros1), message.content
        try:
            if not self.is_ros1 and content[:4] == _ZSTD_MAGIC:
                content = _zstd().decompressobj().decompress(content)
            read = store.deserialize_ros1 if self.is_ros1 else store.deserialize_cdr
            return read(content, self.topics[message.topic].type)
        except Exception as error:
            raise InputError(f"A message on {message.topic} is damaged.") from error

    def scratch(self, name: str) -> Path:
        """A temporary file, which lasts as long as this object."""
        self._scratch = self._scratch or TemporaryDirectory(prefix="geodtm-")
        return Path(self._scratch.name, name)

    def _open(self, file: Path) -> Storage:
        if file.suffix.lower() == ".zstd":
            packed, file = file, self.scratch(file.stem)
            with packed.open("rb") as source, file.open("wb") as target:
                try:
                    _zstd().copy_stream(source, target)
                except import_extra("zstandard", "ros", "A compressed bag").ZstdError as error:
                    raise InputError(f"{packed} is damaged: {error}.") from error
        return {".mcap": McapStorage, ".db3": SqliteStorage}.get(file.suffix.lower(), Ros1Storage)(file)  # type: ignore


def _zstd() -> Any:
    return import_extra("zstandard", "ros", "A compressed bag").ZstdDecompressor()


@cache
def _typestore(is_ros1: bool) -> Any:
    types = import_extra("rosbags.typesys", "ros", "A ROS bag")
    store = types.get_typestore(types.Stores.ROS1_NOETIC if is_ros1 else types.Stores.ROS2_HUMBLE)
    if TRANSFORMS not in store.types:
        store.register(types.get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TRANSFORMS))
    return store
