"""File handling that every stored format shares."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from geodtm.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once written, so that a kill leaves the old file or the new one."""
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def reading(path: Path, expected: str, *also: type[Exception]) -> Iterator[None]:
    """Turn a failure to parse `path` into an `InputError` that names it."""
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
    with replacing(path) as partial:
        partial.write_text(json.dumps({"format": kind, "version": version, **content}, indent=indent), encoding="utf-8")


def fingerprint(files: Iterable[Path], *settings: object) -> str:
    """A name for a cache entry that changes when one of the files or settings does."""
    try:
        stamps = [(str(path.absolute()), (status := path.stat()).st_size, status.st_mtime_ns) for path in files]
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} is missing. Restore it from the data set's archive.") from error
    return hashlib.sha256(repr((stamps, settings)).encode(errors="replace")).hexdigest()[:24]


def as_cell(value: object) -> object:
    """A CSV cell in which no spreadsheet takes a name for a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
