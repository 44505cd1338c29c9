"""Whether a command carries on the run in a folder, and under which config."""

from __future__ import annotations

import hashlib
import shlex
from collections import abc
from pathlib import Path
from typing import Any

import numpy as np

from geodtm.config import Config, as_plain, compose, differences, flatten, read_yaml
from geodtm.config.values import look_up
from geodtm.data.options import split_overrides
from geodtm.errors import InputError
from geodtm.records import Sequence
from geodtm.tracking.migrations import migrated
from geodtm.tracking.trained_settings import key_of, with_values

# A run may be resumed with other values of the keys that begin like this.
_FREE_KEYS = (
    *("device", "ops", "camera", "motion", "refinement", "loop"),
    *("training.steps", "training.checkpoint", "training.valid"),
)


def command_line(
    data: Path, pipeline: str | Path, out: Path, category: str | None, seed: int, overrides: abc.Sequence[str]
) -> str:
    """The command as it is stored with the weights. `resumed_config` reads it back."""
    words = ["--seed", str(seed), *(["--category", category] if category else []), *overrides]
    return shlex.join(["geodtm", "train", data.name, "--pipeline", Path(pipeline).name, "--out", out.name, *words])


def describe_data(training: list[Sequence], validation: list[Sequence], category: str | None) -> dict[str, Any]:
    """The fingerprint is of every label and of every file's size, so it survives a copy but not a change."""
    digest = hashlib.sha256()
    for sequence in (*training, *validation):
        labels = [values for track in sequence.objects for values in (track.poses, track.size, track.mask_id)]
        for values in (sequence.intrinsics, *labels):
            digest.update(np.nan_to_num(np.multiply(values, 1e4)).round().astype("<i8").tobytes())
        kinds = [(track.category, track.symmetry_axis) for track in sequence.objects]
        digest.update(ascii((kinds, [file.stat().st_size for file in sequence.files()])).encode())
    objects = sum(category in (None, track.category) for sequence in training for track in sequence.objects)
    return {
        "sequences": len(training),
        "objects": objects,
        "category": category,
        "fingerprint": digest.hexdigest()[:16],
    }


def check_same_data(out: Path, header: dict[str, Any], data: dict[str, Any]) -> None:
    """A run of release 0.1.0 has no fingerprint, so only its counts are compared."""
    changed = differences({"fingerprint": data["fingerprint"], **header["data"]}, data)
    if list(changed) == ["fingerprint"]:
        raise InputError(f"{out} holds a run on other data: its images or labels differ. Choose a new folder.")
    _refuse(out, {f"data.{key}": pair for key, pair in changed.items() if key != "fingerprint"})


def is_migrated(header: dict[str, Any]) -> bool:
    """Whether release 0.1.0 began the run."""
    return header.get("migrated", "fingerprint" not in header["data"])


def resumed_config(out: Path, header: dict[str, Any], pipeline: str | Path, overrides: list[str]) -> Config:
    """The run's stored config, with whatever the user states differently now, unless that makes it another run.

    What the shipped YAML says today does not count, so a run can be carried on after an upgrade.
    """
    stored, (earlier_pipeline, earlier) = header["config"], _read_command(header["command"])
    changed = {key_of(item) for item in set(earlier) ^ set(overrides)}
    is_file = Path(pipeline).is_file() and Path(pipeline).suffix != ""
    if Path(pipeline).name != earlier_pipeline or (is_file and not is_migrated(header)):
        config = as_plain(compose("pipelines", pipeline, overrides, migrated))
    else:
        own = flatten(migrated(read_yaml(Path(pipeline)))) if is_file else {}
        overridden = tuple(f"{key_of(item)}." for item in overrides)
        stated = changed | {key for key in own if key != "defaults" and not f"{key}.".startswith(overridden)}
        # A repeated override is in the stored config already, and may name a key that has since gone.
        groups = {key.partition(".")[0] for key in stated}
        needed = [item for item in overrides if key_of(item) in stated | groups]
        config = with_values(stored, as_plain(compose("pipelines", pipeline, needed, migrated)), stated)
    weights = config.get("weights") if "weights" in changed else None  # only a new run starts from them
    different = differences(stored, {**config, "weights": weights})
    if "passes" in stored["training"]:  # it follows loop.passes, which is otherwise free
        different |= differences(*({"training.passes": look_up(one, "training.passes")} for one in (stored, config)))
    _refuse(out, {key: pair for key, pair in different.items() if not key.startswith(_FREE_KEYS)})
    return {**config, "weights": None}


def _read_command(command: str) -> tuple[str, list[str]]:
    words = shlex.split(command)
    overrides = words[11:] if words[9:10] == ["--category"] else words[9:]
    return words[4], [f"seed={words[8]}", *split_overrides(overrides)[0]]


def _refuse(out: Path, changed: dict[str, tuple[Any, Any]]) -> None:
    if listed := [f"{key} was {old}, not {new}" for key, (old, new) in changed.items()]:
        raise InputError(f"{out} holds a different run: {'; '.join(listed[:5])}. Choose a new folder.")
