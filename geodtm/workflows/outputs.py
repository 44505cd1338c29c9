"""Keeping one run's results apart from another's."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from pathlib import Path

from geodtm.errors import InputError


def check_free(out: Path, names: Iterable[str | Path], overwrite: bool) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. --out names a folder for the results.")
    if not overwrite and (taken := [str(name) for name in names if (out / name).exists()]):
        raise InputError(f"{out} already holds {', '.join(taken[:5])}. Choose a new folder, or add --overwrite.")


def clear(out: Path, names: Iterable[str | Path]) -> None:
    """Remove an earlier run's results and the folders that this empties, and nothing else."""
    out.mkdir(parents=True, exist_ok=True)
    for path in (out / name for name in names):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.is_symlink() or path.exists():
            path.unlink()
        else:
            continue
        if path.parent != out and not any(path.parent.iterdir()):
            path.parent.rmdir()
