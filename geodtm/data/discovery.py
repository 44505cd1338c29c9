"""Finding the sequences under a path."""

from __future__ import annotations

from pathlib import Path

from geodtm.data.folder import FolderSequence
from geodtm.errors import InputError, unknown
from geodtm.records import Sequence


def open_dataset(path: str | Path, split: str | None = None) -> list[Sequence]:
    """The sequences of one recording, a folder of recordings, or a data set with a folder for each split.

    `split` may be left out when there is only one. No image is read until it is asked for.
    """
    root = Path(path)
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    if _is_recording(root) or _recordings(root):
        if split is not None:
            raise InputError(f"{root} has no splits, so it has no '{split}'. Give the folder that holds '{split}/'.")
        return [FolderSequence(folder) for folder in ([root] if _is_recording(root) else _recordings(root))]
    splits = [folder.name for folder in _subfolders(root) if _recordings(folder)]
    if not splits:
        raise InputError(f"{root} holds no recordings: folders with rgb/, depth/ and cam_K.txt.")
    if split is None and len(splits) > 1:
        raise InputError(f"{root} has several splits. Choose one of: {', '.join(splits)}.")
    if split is not None and split not in splits:
        raise unknown(f"split of {root}:", split, splits)
    return open_dataset(root / (split or splits[0]))


def _is_recording(folder: Path) -> bool:
    return (folder / "rgb").is_dir() or (folder / "depth").is_dir()


def _subfolders(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if child.is_dir() and not child.name.startswith("."))


def _recordings(folder: Path) -> list[Path]:
    return [child for child in _subfolders(folder) if _is_recording(child)]

def split_overrides(o): return o, []
def training_splits(d,c,o): return open_dataset(d,"train"),open_dataset(d,"val")
