"""Generating a data set: in parallel, and carrying on from whatever an earlier run finished."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from geodtm.config import Config, Settings, compose, construct, differences, resolve
from geodtm.errors import InputError, unknown
from geodtm.files import content_digest, read_json, reading, write_json
from geodtm.outputs.folder import locked
from geodtm.parallel import run_jobs
from geodtm.synthetic.cases import CaseRecipe
from geodtm.synthetic.clips import write_clip
from geodtm.synthetic.manipulation import ManipulationRecipe
from geodtm.synthetic.recipe import Recipe, one_of
from geodtm.synthetic.table import TableRecipe
from geodtm.synthetic.tossed import TossedRecipe
from geodtm.synthetic.user_meshes import list_meshes

_MAX_CLIPS = 1_000_000
MANIFEST_FILE = "generated.json"
MANIFEST_FORMAT = ("geodtm-generated", 1)
_STAGINGS: dict[str, type[Recipe]] = {
    "table": TableRecipe,
    "tossed": TossedRecipe,
    "case": CaseRecipe,
    "manipulation": ManipulationRecipe,
}


class _Split(Settings, extra="allow"):
    """Its other keys replace the recipe's."""

    clips: Annotated[int, Field(ge=0, le=_MAX_CLIPS)]


class _Layout(Settings):
    splits: dict[str, _Split]
    staging: Annotated[str, one_of("staging", _STAGINGS)]


def generate(
    out: Path,
    dataset: str | Path = "objects",
    split: str | None = None,
    clips: int | None = None,
    seed: int = 0,
    overrides: Sequence[str] = (),
    workers: int | None = None,
) -> dict[str, int]:
    """Write `out/<split>/<clip>/` for one split or all, and return each split's number of clips.

    Finished clips are kept, so the same call resumes a run, and a larger `clips` extends it.
    """
    if seed < 0 or (clips is not None and not 1 <= clips <= _MAX_CLIPS):
        raise InputError(f"The seed must be 0 or more, and the number of clips from 1 to {_MAX_CLIPS:,}.")
    config = compose("datasets", dataset, overrides)
    if "splits" not in config or "staging" not in config:
        raise InputError(
            f"'{dataset}' is not a generator recipe. Start from objects, manipulation, tabletop or tossed."
        )
    recipes = {name: split_recipe(config, name, overrides) for name in ([split] if split else _layout(config).splits)}
    counts = {name: clips or count for name, (_, count) in recipes.items()}
    settings = {name: _settings(recipe, seed) for name, (recipe, _) in recipes.items()}
    with ExitStack() as stack:
        for name in recipes:
            stack.enter_context(locked(out / name))
            _check_same_data(out / name, settings[name])
        jobs = []
        for name, (recipe, _) in recipes.items():
            if not (out / name / MANIFEST_FILE).exists():
                write_json(out / name / MANIFEST_FILE, *MANIFEST_FORMAT, {"settings": settings[name]})
            folders = {index: out / name / f"{name}_{index:06d}" for index in range(counts[name])}
            jobs += [(folder, recipe, seed, name, index) for index, folder in folders.items() if not folder.exists()]
        try:
            run_jobs(_write_whole_clip, jobs, "Generating clips", workers)
        finally:
            for folder, *_ in jobs:
                shutil.rmtree(_partial(folder), ignore_errors=True)
    return counts


def split_recipe(config: Config, split: str, overrides: Sequence[str] = ()) -> tuple[Recipe, int]:
    """The recipe of one split of a composed config, and its number of clips. Overridden keys hold for every split."""
    settings = {key: value for key, value in resolve(config).items() if key not in _Layout.model_fields}
    layout = _layout(config)
    if split not in layout.splits:
        raise unknown("split", split, layout.splits)
    overridden = {item.lstrip("+~").partition("=")[0].partition(".")[0] for item in overrides}
    settings.update({key: value for key, value in layout.splits[split] if key not in overridden})
    clips = settings.pop("clips")
    return construct("", _STAGINGS[layout.staging], settings), clips


def _layout(config: Config) -> _Layout:
    return _Layout(**{key: value for key, value in resolve(config).items() if key in _Layout.model_fields})


def _settings(recipe: Recipe, seed: int) -> dict[str, Any]:
    """All that a split's clips depend on. The user's meshes count by name and content, wherever their folder is."""
    settings = {"seed": seed, **asdict(recipe)}
    if recipe.meshes:
        root = Path(recipe.meshes)
        meshes = list_meshes(root)
        settings["meshes"] = [path.relative_to(root).as_posix() for path in meshes]
        settings["mesh_content"] = content_digest(meshes)
    return settings


def _check_same_data(folder: Path, settings: dict[str, Any]) -> None:
    """Make sure that `folder` is new, or holds clips made with the same settings."""
    if (folder / MANIFEST_FILE).exists():
        with reading(folder / MANIFEST_FILE, "what `geodtm generate` wrote"):
            stored = dict(read_json(folder / MANIFEST_FILE, *MANIFEST_FORMAT)["settings"])
        stored.setdefault("mesh_content", settings.get("mesh_content"))  # release 0.1.0 stored only the names
        if changed := differences(stored, settings):
            raise InputError(f"{folder} was generated with another {', '.join(changed)}. Choose a new folder.")
    elif any(not child.name.startswith(".") for child in folder.iterdir()):
        raise InputError(f"{folder} holds files that the generator did not write. Choose a new folder.")


def _partial(folder: Path) -> Path:
    return folder.with_name(f".partial-{folder.name}")


def _write_whole_clip(folder: Path, recipe: Recipe, seed: int, split: str, index: int) -> None:
    partial = _partial(folder)
    shutil.rmtree(partial, ignore_errors=True)
    write_clip(partial, recipe, seed, split, index)
    partial.rename(folder)
