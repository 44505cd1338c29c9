"""Weights files: safetensors, with a format version, the pipeline's config and the command that made them."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from geodtm.config import Config, check_plain, differences, flatten, read_yaml, resolve, shipped_folder
from geodtm.dtm import History
from geodtm.errors import InputError, unknown
from geodtm.files import check_version, reading, replacing
from geodtm.stages import Camera, Cropper, Encoder, Head, Motion, Refinement, Temporal
from geodtm.tracking.migrations import migrated
from geodtm.tracking.trained_settings import as_trained, departures, is_host

SUFFIX = ".safetensors"
WEIGHTS_FILE = f"weights{SUFFIX}"
WEIGHTS_FORMAT = ("geodtm-weights", 1)
SHIPPED = Path(__file__).parents[1] / "weights"
_FIRST_HEAD = {"descriptor": 24, "hidden": 32, "rounds": 3}  # `head=matching` in release 0.1.0


def save_tensors(path: Path, kind: tuple[str, int], tensors: Mapping[str, Tensor], **header: Any) -> None:
    metadata = {"geodtm": json.dumps({"format": kind[0], "version": kind[1], **header})}
    with replacing(path) as partial:
        partial.write_bytes(
            save({name: value.detach().cpu().contiguous() for name, value in tensors.items()}, metadata)
        )


def read_header(path: Path, kind: tuple[str, int] = WEIGHTS_FORMAT) -> dict[str, Any]:
    with reading(path, "a file that `geodtm train` wrote", SafetensorError), safe_open(str(path), "pt") as file:
        header = json.loads((file.metadata() or {})["geodtm"])
        check_version(path, header, *kind)
        header["config"], header["categories"] = migrated(dict(header["config"])), dict(header["categories"])
    check_plain(header["config"], path)
    return header


def find_weights(config: Config, source: str | Path, overrides: Sequence[str]) -> list[Path]:
    """The weights that the config names, or else, for each set of categories, the shipped ones that suit it best."""
    shipped, name = {path.stem: path for path in sorted(SHIPPED.glob(f"*{SUFFIX}"))}, config["weights"]
    if name is None:
        headers, best = {path: read_header(path) for path in shipped.values()}, dict[tuple, Path]()
        # Resolving a config is slow, so only those with the right head are looked into.
        alike = [path for path, header in headers.items() if _head_of(header["config"]) == _head_of(config)]
        for path in sorted(alike, key=lambda path: _distance(config, headers[path]["config"])):
            categories = tuple(headers[path]["categories"])
            if categories not in best and not _misfits(path, config, overrides):
                best[categories] = path
        if best:
            return list(best.values())
        command = shlex.join(["geodtm", "train", "DATA", "--pipeline", str(source), "--out", "RUN", *overrides])
        raise InputError(f"No shipped weights fit this network. Train it with `{command}`, then add weights=RUN.")
    path = Path(name) if names_a_run(name, name in shipped) else shipped.get(name, Path(name))
    if not path.exists():
        raise unknown("weights", name, [*shipped, "a weights file", "a training run's folder"])
    path = path / WEIGHTS_FILE if path.is_dir() else path
    # Named weights may go into a class of the user's own, provided that its settings and tensors agree.
    misfits = _misfits(path, config, overrides)
    if misfits := {key: pair for key, pair in misfits.items() if not key.endswith("_target_")}:
        listed = "; ".join(f"{key} is {ours}, not {theirs}" for key, (ours, theirs) in list(misfits.items())[:5])
        raise InputError(f"{path} was trained with another network: here {listed}.")
    return [path]


def fitted_to(config: Config, path: Path, overrides: Sequence[str]) -> Config:
    """`config`, with what it leaves to the weights: a host's settings, or which release's `head=matching` it has."""
    trained = read_header(path)["config"]
    if is_host(config) and _head_of(config) == _head_of(trained):
        return as_trained(config, trained, overrides)
    ours, theirs = config["head"], trained["head"]
    if ours != theirs:
        today = read_yaml(shipped_folder("pipelines") / "head/matching.yaml", "a shipped config")
        if all(head in (today, {"_target_": today["_target_"], **_FIRST_HEAD}) for head in (ours, theirs)):
            return {**config, "head": theirs}
    return config


def names_a_run(source: str | Path, is_shipped: bool) -> bool:
    """Whether `source` means a training run's folder. A shipped name that could mean one as well is refused."""
    if is_shipped and isinstance(source, str) and source == Path(source).name:
        if (Path(source) / WEIGHTS_FILE).exists():
            raise InputError(f"'{source}' is both a shipped name and a run here. Write ./{source}, or rename the run.")
        return False
    return Path(source).is_dir()


def load_weights(network: nn.Module, path: Path) -> None:
    with reading(path, "weights for this network", SafetensorError, RuntimeError):
        network.load_state_dict(load_file(str(path)))


def _network_settings(config: Config) -> Config:
    """What weights depend on. Settings in a stage's `tracking` block are free to differ from training."""
    settings = resolve(config)
    leaves = flatten({key: settings.get(key) for key in ("branches", "head")})
    return {key: value for key, value in leaves.items() if ".tracking." not in key}


def _head_of(config: Config) -> Any:
    head = config["head"] if isinstance(config["head"], dict) else resolve(config)["head"]
    return head.get("_target_") if isinstance(head, dict) else None


def _distance(config: Config, trained: Config) -> tuple[bool, int]:
    """The kind of history counts first, as a network learns how far to trust the one that it is trained with."""
    keys = departures(config, trained)
    return "history._target_" in keys, len(keys)


def _misfits(path: Path, config: Config, overrides: Sequence[str]) -> dict[str, tuple[Any, Any]]:
    ours = _network_settings(fitted_to(config, path, overrides))
    return differences(ours, _stored_network(path, path.stat().st_mtime_ns))


@lru_cache(maxsize=64)
def _stored_network(path: Path, modified: int) -> Config:
    return _network_settings(read_header(path)["config"])


def check_stages_known(path: Path, settings: Config) -> None:
    """A weights file is data, so it may not make geodtm import anything but its own stages."""
    bases = (Camera, Cropper, Encoder, Head, History, Motion, Refinement, Temporal)
    known = {f"{kind.__module__}.{kind.__qualname__}" for base in bases for kind in _family(base)}
    for file in shipped_folder("pipelines").rglob("*.yaml"):
        known.update(word for word in file.read_text(encoding="utf-8").split() if word.startswith("geodtm."))
    for key, target in flatten(settings).items():
        if key.endswith("_target_") and target not in known:
            raise InputError(
                f"{path} names the stage '{target}', which is not geodtm's. If you trust it, import that class first, "
                f"or use its YAML file as the pipeline and add weights={path}."
            )


def _family(base: type) -> Iterator[type]:
    yield base
    children: list[type] = base.__subclasses__()
    for child in children:
        yield from _family(child)
