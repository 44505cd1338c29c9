"""The guard of an output folder: one run at a time, which replaces only what geodtm wrote and never its own input.

Each kind of run keeps a hidden list of its files. They get digests when the run ends, so a file that somebody changes
or replaces afterwards is theirs. The files of a run that was killed have none, and count as geodtm's.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from geodtm.errors import InputError
from geodtm.files import content_digest, read_json, reading, write_json
from geodtm.interrupts import uninterrupted
from geodtm.outputs.unlisted import unlisted_results
from geodtm.records import Sequence

_LOCK_FILE = ".geodtm.lock"
_LIST_FORMAT = ("geodtm-files", 1)
NUMBERED = "######"  # as a file's stem, it stands for every frame's number, where their count is not known
_PARTIAL = re.compile(r"^\.partial-\d+-")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create `folder` and keep other runs out of it. Folders made here are removed again if they stay empty."""
    if file := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise InputError(f"{file} is a file, but the results need a folder there. Choose another.")
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK_FILE)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"{folder} is in use by another run. Wait for it, or choose another folder.") from None
    except NotImplementedError:
        pass  # some cluster file systems have no locks
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:  # a failed write does not say where it went
            error.filename = str(folder)
        raise
    finally:
        with suppress(OSError):
            (folder / _LOCK_FILE).unlink()
        lock.release()
        _remove_empty(made)


@contextmanager
def output_folder(
    path: Path, kind: str, names: Iterable[str | Path], inputs: Iterable[Path] = (), overwrite: bool = False
) -> Iterator[OutputFolder]:
    """Hold `path` for one run, or refuse it. Nothing in it changes until `begin`.

    Args:
        kind: "track", "evaluate" or "train". A run replaces only the results of its own kind.
        names: every file that the run may write, relative to `path`. See `NUMBERED`.
        inputs: the files that the run reads, and the folders in which any new file would be taken for data.
        overwrite: whether earlier results may be replaced.
    """
    with locked(path):
        folder = OutputFolder(path, kind, names, inputs, overwrite)
        try:
            yield folder
        finally:
            with uninterrupted(), suppress(OSError):  # on a full disk, the list from `begin` serves
                folder.record()


def data_folders(sequences: Iterable[Sequence]) -> set[Path]:
    """As `inputs`: the folders that hold the sequences' images, or the file itself where a sequence is one."""
    return {file if file == one.path else file.parent for one in sequences for file in one.files()}


class OutputFolder:
    def __init__(
        self, path: Path, kind: str, names: Iterable[str | Path], inputs: Iterable[Path], overwrite: bool
    ) -> None:
        self.path, self._kind, self._list = path, kind, path / f".geodtm-{kind}.json"
        self._names, self._begun = {Path(name) for name in names}, False
        self._earlier = self._earlier_results()
        self._check_inputs(inputs)
        self._check_names()
        if self._earlier and not overwrite:
            raise InputError(f"{path} already holds {_listed(self._earlier)}. Choose a new folder, or add --overwrite.")

    def begin(self, clear: bool = True) -> None:
        """Call before the first write. With `clear`, earlier results go, so that two runs' are never mixed."""
        self._check_names()  # again, as the work may have taken hours
        ours = self._names | self._earlier
        if clear:
            for name in self._earlier:  # first, as this may be what makes room on the disk
                (self.path / name).unlink(missing_ok=True)
        for folder in {name.parent for name in ours}:
            for partial in (self.path / folder).glob(".partial-*"):
                name = folder / _PARTIAL.sub("", partial.name)
                if name in ours or (_is_number(name) and name.with_stem(NUMBERED) in ours):
                    partial.unlink()
        _remove_empty(self.path / folder for folder in sorted(_folders(self._earlier), reverse=True))
        write_json(self._list, *_LIST_FORMAT, {"files": dict.fromkeys(sorted(map(Path.as_posix, ours)))})
        self._begun = True

    def record(self) -> None:
        if self._begun:
            written = sorted(
                name for name in self._present(self._names) | self._earlier if (self.path / name).is_file()
            )
            digests = {name.as_posix(): content_digest([self.path / name]) for name in written}
            write_json(self._list, *_LIST_FORMAT, {"files": digests})

    def _earlier_results(self) -> set[Path]:
        if self._list.exists():
            with reading(self._list, "geodtm's list of its results, which can be deleted"):
                digests = {Path(name): one for name, one in dict(read_json(self._list, *_LIST_FORMAT)["files"]).items()}
        else:
            digests = dict.fromkeys(unlisted_results(self.path, self._kind))
        digests |= dict.fromkeys(self._present(name for name, digest in digests.items() if digest is None))
        return {
            name
            for name, digest in digests.items()
            if not (name.anchor or ".." in name.parts or (self.path / name).is_symlink())
            and (self.path / name).is_file()
            and (digest is None or digest == content_digest([self.path / name]))
        }

    def _present(self, names: Iterable[Path]) -> set[Path]:
        """`names`, and the files that the numbered ones stand for."""
        found = set(names)
        for name in [name for name in found if name.stem == NUMBERED]:
            files = (self.path / name.parent).glob(f"*{name.suffix}")
            found |= {name.with_name(file.name) for file in files if _is_number(file)}
        return found

    def _check_inputs(self, inputs: Iterable[Path]) -> None:
        read = {path.resolve(): path for path in inputs}
        homes = {folder: (self.path / folder).resolve() for folder in {Path(), *_folders(self._names | self._earlier)}}
        for name in sorted(self._names | self._earlier):
            if file := read.get(homes[name.parent] / name.name):
                raise InputError(
                    f"{file} is an input, and would be replaced. Copy it elsewhere, or choose a new folder."
                )
            if folder := read.get(homes[name.parent]):
                raise InputError(f"{folder} holds input data, so {name.name} cannot go there. Choose a new folder.")

    def _check_names(self) -> None:
        folders = _folders(self._names)
        if clashing := folders & self._names:
            raise InputError(f"{_listed(clashing)} would be both a result and a folder. Give the object another name.")
        needed = self._present(self._names) | {folder for folder in folders if not (self.path / folder).is_dir()}
        taken = {name for name in needed - self._earlier if (path := self.path / name).exists() or path.is_symlink()}
        if taken:
            raise InputError(
                f"{self.path} holds {_listed(taken)}, which `geodtm {self._kind}` did not write, or which changed "
                "since. It never replaces such files. Move them away, or choose a new folder."
            )


def _is_number(name: Path) -> bool:
    return name.stem.isdigit() and len(name.stem) >= len(NUMBERED)


def _folders(names: Iterable[Path]) -> set[Path]:
    return {folder for name in names for folder in name.parents} - {Path()}


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def _listed(names: set[Path]) -> str:
    first = sorted(names, key=lambda name: (len(name.parts), name))[:4]
    return ", ".join(map(str, first)) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
