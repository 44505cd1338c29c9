"""TFRecord files of `tf.train.Example`s, without TensorFlow.

A MOVi video is mostly optical flow, as millions of varints. Fields are therefore located by their lengths, and only
those that are asked for are decoded, which a protobuf library would not do.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import google_crc32c
import numpy as np

from geodtm.files import reading

Span = tuple[int, int]
_HEADER, _CHECK = struct.Struct("<QI"), struct.Struct("<I")


def _masked_crc(content: bytes) -> int:
    crc = google_crc32c.value(content)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap]:
    expected = "a whole TFRecord shard; download it again"
    with reading(path, expected, struct.error, IndexError), path.open("rb") as file:  # noqa: SIM117
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content


def list_examples(path: Path) -> list[Example]:
    examples, at = [], 0
    with _mapped(path) as content:
        while at < len(content):
            length, check = _HEADER.unpack_from(content, at)
            if check != _masked_crc(content[at : at + 8]):
                raise ValueError(f"the record at byte {at} is damaged")
            at += _HEADER.size + length + _CHECK.size
            if at > len(content):
                raise ValueError("it is cut short")
            examples.append(Example(path, (at - _CHECK.size - length, at - _CHECK.size)))
    return examples


class Example:
    def __init__(self, path: Path, span: Span) -> None:
        self.path, self.span = path, span

    def verify(self) -> None:
        with _mapped(self.path) as content:
            if _CHECK.unpack_from(content, self.span[1])[0] != _masked_crc(content[slice(*self.span)]):
                raise ValueError(f"the record at byte {self.span[0]} fails its checksum")

    def blob(self, key: str, index: int = 0) -> bytes:
        with _mapped(self.path) as content:
            return content[slice(*list(_fields(content, self._lists[key]))[index][1])]

    def floats(self, key: str) -> np.ndarray:
        return np.frombuffer(self._packed(key), "<f4").astype(float)

    def integers(self, key: str) -> np.ndarray:
        packed, values, at = self._packed(key), [], 0
        while at < len(packed):
            value, at = _varint(packed, at)
            values.append(value)
        return np.array(values, np.uint64).astype(np.int64)

    def _packed(self, key: str) -> bytes:
        with _mapped(self.path) as content:
            return b"".join(content[slice(*span)] for _, span in _fields(content, self._lists[key]))

    @cached_property
    def _lists(self) -> dict[str, Span]:
        """Where each feature's list of values lies."""
        lists = {}
        with _mapped(self.path) as content:
            for _, entry in _fields(content, dict(_fields(content, self.span))[1]):
                parts = dict(_fields(content, entry))
                _, values = next(_fields(content, parts[2]), (0, (0, 0)))
                lists[content[slice(*parts[1])].decode()] = values
        return lists


def _fields(content: mmap.mmap, span: Span) -> Iterator[tuple[int, Span]]:
    """The number and place of each field of a message. An Example has only length-delimited ones."""
    at, end = span
    while at < end:
        tag, at = _varint(content, at)
        length, at = _varint(content, at)
        if tag & 7 != 2 or at + length > end:
            raise ValueError(f"there is no tf.train.Example at byte {at}")
        yield tag >> 3, (at, at + length)
        at += length


def _varint(content: bytes | mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, at = content[at], at + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise ValueError(f"there is no number at byte {at}")
