"""Recognising what lies under a path."""

from __future__ import annotations

from collections import abc
from functools import partial
from pathlib import Path

from geodtm.data import movi, nocs
from geodtm.data.bop import BopSequence
from geodtm.data.folder import FolderSequence
from geodtm.data.kubric import KubricSequence
from geodtm.data.options import ReadOptions, default_cache
from geodtm.data.pairing import in_order
from geodtm.data.tum import TumSequence
from geodtm.data.ycbineoat import YcbInEoatSequence, in_table_order
from geodtm.errors import InputError, unknown
from geodtm.records import Sequence

Splits = dict[str, abc.Callable[[], list[Sequence]]]

# The plain folder comes last, because the others also have rgb/ and depth/.
_LAYOUTS = (TumSequence, BopSequence, KubricSequence, YcbInEoatSequence, FolderSequence)
_WHOLE = ""  # the name of the one split of data that has none
_HELD_OUT = 0.1
_IDLE_OPTIONS = {
    **dict.fromkeys(("folder", "open3d", "bop"), ("data.KEY",)),
    **dict.fromkeys(("nocs", "movi"), ("--intrinsics", "--depth-scale")),
    "kubric": ("--intrinsics",),
}


def open_dataset(
    path: str | Path, split: str | None = None, cache: str | Path | None = None, overrides: abc.Sequence[str] = ()
) -> list[Sequence]:
    """The sequences of a recording, a folder of recordings or a data set: those of `split`, or else all.

    Nothing is decoded until it is asked for. `cache` is where poses that have to be worked out are kept, by default
    under `~/.cache/geodtm`. `overrides` change the data set's YAML, as in `"data.metres_per_unit=1"`.
    """
    return open_split(Path(path), split, ReadOptions(cache=Path(cache or default_cache()), overrides=overrides))


def open_split(path: Path, split: str | None, options: ReadOptions) -> list[Sequence]:
    splits = find_splits(path, options)
    if split is not None and split not in splits:
        raise unknown(f"split of {path}:", split, set(splits) - {_WHOLE})
    sequences = [sequence for name, opener in splits.items() if split in (None, name) for sequence in opener()]
    given = {"--intrinsics": options.intrinsics, "--depth-scale": options.depth_scale, "data.KEY": options.overrides}
    for layout in {sequence.format for sequence in sequences}:
        if idle := [option for option in _IDLE_OPTIONS.get(layout, ()) if given[option]]:
            raise InputError(f"{path} is in the {layout} layout, on which {idle[0]} has no effect. Leave it out.")
    return sequences


def open_test_split(path: Path, split: str | None, options: ReadOptions) -> tuple[str | None, list[Sequence]]:
    """By default `test`, or the only split that there is. Also returns which."""
    names = list(find_splits(path, options))
    if split is None and len(names) > 1 and "test" not in names:
        raise InputError(f"{path} has no test split. Choose one with --split: {', '.join(names)}.")
    split = split or ("test" if "test" in names else names[0]) or None
    return split, open_split(path, split, options)


def open_training_splits(path: Path, options: ReadOptions) -> tuple[list[Sequence], list[Sequence]]:
    """`train` and `val`. Without a `val`, the last tenth of the training sequences is held out."""
    splits = find_splits(path, options)
    sequences = open_split(path, None if _WHOLE in splits else "train", options)
    if "val" in splits:
        return sequences, splits["val"]()
    if len(sequences) < 2:
        raise InputError(f"{path} has one training sequence and no val split. Training needs another to validate on.")
    held_out = max(1, round(_HELD_OUT * len(sequences)))
    return sequences[:-held_out], sequences[-held_out:]


def open_recording(path: Path, options: ReadOptions, name: str | None = None) -> Sequence:
    """The one sequence under `path`, or the one called `name`."""
    sequences = open_split(path, None, options)
    chosen = [sequence for sequence in sequences if name in (None, sequence.name)]
    if len(chosen) != 1:
        listed = ", ".join(sequence.name for sequence in sequences[:8])
        raise InputError(
            f"{path} holds {len(sequences)} sequences ({listed}). Give one's folder, or its name with --sequence."
        )
    return chosen[0]


def find_splits(path: Path, options: ReadOptions) -> Splits:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    splits = nocs.find_splits(path, options) or movi.find_splits(path, options)
    if splits is None and path.is_dir():
        homes = {_WHOLE: [path]} if _layout(path) else {_WHOLE: _recordings(path)}
        homes = homes if homes[_WHOLE] else {child.name: _recordings(child) for child in _subfolders(path)}
        splits = {name: partial(_open_all, folders, options) for name, folders in homes.items() if folders}
    if not splits:
        raise InputError(
            f"{path} is no recording that geodtm knows. The simplest is a folder with rgb/, depth/ and cam_K.txt; "
            "Open3D, TUM, BOP, Kubric, NOCS and MOVi layouts are recognised too, and `track` also reads ROS bags "
            "and the files of RealSense, Azure Kinect and 3D Scanner App."
        )
    return splits


def _layout(folder: Path) -> abc.Callable[[Path, ReadOptions], Sequence] | None:
    return next((layout for layout in _LAYOUTS if layout.recognises(folder)), None)


def _open_all(folders: list[Path], options: ReadOptions) -> list[Sequence]:
    sequences: list[Sequence] = []
    for folder in folders:
        if (layout := _layout(folder)) is not None:
            sequences += (
                BopSequence.open_sensors(folder, options) if layout is BopSequence else [layout(folder, options)]
            )
    return in_table_order(sequences)


def _subfolders(folder: Path) -> list[Path]:
    children = (child for child in folder.iterdir() if child.is_dir() and not child.name.startswith((".", "__MACOSX")))
    return [folder / name for name in in_order(child.name for child in children)]


def _recordings(folder: Path) -> list[Path]:
    return [child for child in _subfolders(folder) if _layout(child)]
