"""File handling that every stored format shares."""

from __future__ import annotations

import csv
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from geodtm.errors import InputError

_READ: ContextVar[set[Path] | None] = ContextVar("read", default=None)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once written, so that a kill leaves the old file or the new one."""
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # a failed write does not say where it went
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def reading(path: Path, expected: str, *also: type[Exception]) -> Iterator[None]:
    """Turn a failure to parse `path` into an `InputError` that names it."""
    if (read := _READ.get()) is not None:
        read.add(path)
    failures: tuple[type[Exception], ...] = (OSError, ValueError, KeyError, TypeError, RecursionError, *also)
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing. It should be {expected}.") from error
    except failures as error:
        cause = f"it has no entry {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{path} cannot be read: {cause}. It should be {expected}.") from error


@contextmanager
def files_read() -> Iterator[set[Path]]:
    """Collect the files that pass through `reading` in the block, which a command must then not replace."""
    token = _READ.set(read := set[Path]())
    try:
        yield read
    finally:
        _READ.reset(token)


def check_version(path: Path, header: Mapping[str, Any], kind: str, version: int) -> None:
    if "format" not in header or header["format"] != kind:
        raise InputError(f"{path} is not in the format '{kind}'.")
    if header["version"] != version:
        raise InputError(
            f"{path} has version {header['version']} of '{kind}', and this geodtm reads version {version}. "
            "Upgrade geodtm."
        )


def read_text(path: Path) -> str:
    """UTF-8, with or without the byte order mark that Windows editors add."""
    return path.read_text(encoding="utf-8-sig")


def read_json(path: Path, kind: str, version: int) -> dict[str, Any]:
    with reading(path, f"a '{kind}' JSON file"):
        content = json.loads(path.read_bytes())  # from bytes, the library itself allows a byte order mark
        check_version(path, content, kind, version)
    return content


def write_json(path: Path, kind: str, version: int, content: Mapping[str, Any], indent: int | None = None) -> None:
    write_text(path, json.dumps({"format": kind, "version": version, **content}, indent=indent))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="surrogateescape")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """A column for each key that any row has."""
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
        table = csv.DictWriter(file, list({key: None for row in rows for key in row}))
        table.writeheader()
        table.writerows({key: as_cell(value) for key, value in row.items()} for row in rows)


def fingerprint(files: Iterable[Path], *settings: object) -> str:
    """A name for a cache entry that changes when one of the files or settings does."""
    try:
        stamps = [(str(path.absolute()), (status := path.stat()).st_size, status.st_mtime_ns) for path in files]
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} is missing. Restore it from the data set's archive.") from error
    return hashlib.sha256(repr((stamps, settings)).encode(errors="replace")).hexdigest()[:24]


def content_digest(files: Iterable[Path]) -> str:
    """Of the files' bytes, so it is the same for copies."""
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()[:16]


def as_cell(value: object) -> object:
    """A CSV cell in which no spreadsheet takes a name for a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
