"""A whole training run."""

from __future__ import annotations

from collections import abc
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from geodtm.config import Config, build, compose, flatten, recompose, resolve, to_yaml
from geodtm.data.discovery import open_training_splits
from geodtm.data.options import ReadOptions, split_overrides
from geodtm.errors import InputError
from geodtm.evaluation import evaluate
from geodtm.outputs.folder import data_folders, output_folder
from geodtm.outputs.messages import warnings_of
from geodtm.parallel import World, torch_threads
from geodtm.records import Sequence
from geodtm.stages import Cropper
from geodtm.tracking import Tracker
from geodtm.tracking.migrations import migrated
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.weights import check_stages_known, find_weights, fitted_to, load_weights, read_header
from geodtm.training.clips import ClipBatches
from geodtm.training.guest import own_device_state, own_global_state, seed_torch
from geodtm.training.learner import Learner, precision_for
from geodtm.training.loader import loading, share_cores
from geodtm.training.monitor import Monitor
from geodtm.training.resuming import check_same_data, command_line, describe_data, is_migrated, resumed_config
from geodtm.training.run_folder import CHECKPOINT_FILE, RUN_FILES, RunFolder, checkpoint_header
from geodtm.training.settings import Settings
from geodtm.training.windows import store_windows


@own_global_state()
def train(
    data: Path,
    pipeline: str | Path,
    out: Path,
    category: str | None = None,
    seed: int = 0,
    cache: Path | None = None,
    overrides: abc.Sequence[str] = (),
    workers: int | None = None,
    warn: abc.Callable[[str], None] = print,
) -> dict[str, float]:
    """Train on the `train` split of `data`, or carry on from the checkpoint in `out`; return the last row of the log.

    With `weights=...` among the overrides, a new run starts from those weights. `workers` processes make the batches.
    """
    world, cache = World.from_environment(), cache or out / "cache"
    own, data_overrides = split_overrides(overrides)
    splits = open_training_splits(data, ReadOptions(cache=cache, overrides=data_overrides))
    with ExitStack() as stack:
        if world.rank == 0:
            inputs = [Path(pipeline), *data_folders([*splits[0], *splits[1]])]
            results = stack.enter_context(output_folder(out, "train", RUN_FILES, inputs, overwrite=True))
        earlier = checkpoint_header(out)
        config = _config(pipeline, [f"seed={seed}", *own], out, earlier)
        start = None if config["weights"] is None else find_weights(config, pipeline, own)[0]
        config = config if start is None else fitted_to(config, start, own)
        settings = Settings.from_config(resolve(config)["training"])
        training_set, validation_set = (_having(category, part, data) for part in splits)
        about: dict[str, Any] = {
            "command": command_line(data, pipeline, out, category, seed, [*own, *data_overrides]),
            "data": describe_data(training_set, validation_set, category),
        }
        if earlier:
            check_same_data(out, earlier, about["data"])
            about["migrated"] = is_migrated(earlier)
        stages = _stages(config, training_set, category, start, earlier)
        judged = Pipeline(recompose("pipelines", stages.config, settings.validation_overrides), stages.categories)
        judged.network = judged.network and stages.network
        assert stages.network is not None

        fabric = stack.enter_context(world.joined(stages.device, precision_for(stages.device, settings.cuda_graph)))
        stack.enter_context(own_device_state(fabric.device))
        judged.device = fabric.device
        learner = Learner(stages.network.to(fabric.device), settings, stages.seed, fabric)
        folder = RunFolder(out, config, {**about, "categories": stages.categories})
        if earlier:
            folder.resume(learner, earlier)
        order = range(learner.done * world.size + world.rank, settings.steps * world.size, world.size)
        clips: abc.Iterable = ()
        if world.rank == 0:
            for line in warnings_of([*training_set, *validation_set]):
                warn(line)
        if order:
            tracks = store_windows(training_set, settings.window, cache, category)
            cropper = build("crop", {**resolve(config)["crop"], **settings.crop}, Cropper, ops=stages.config["ops"])
            workers, threads = share_cores(fabric.device, stages.is_small, world, workers)
            stack.enter_context(torch_threads(threads))
            clips = stack.enter_context(loading(ClipBatches(tracks, cropper, settings, stages.seed), order, workers))
        if world.rank == 0:
            results.begin(clear=False)
        validation_set = validation_set[: settings.validation_clips]
        Monitor(learner, folder, lambda: _validate(learner, judged, validation_set, category)).run(clips)
    return folder.log[-1]


def _config(pipeline: str | Path, overrides: list[str], out: Path, earlier: dict[str, Any] | None) -> Config:
    if earlier is None:
        config = compose("pipelines", pipeline, overrides, migrated)
    else:
        config = resumed_config(out, earlier, pipeline, overrides)
        # A checkpoint is data, so it may name only geodtm's stages and those that the user names now.
        named = " ".join([*overrides, to_yaml(compose("pipelines", pipeline)) if Path(pipeline).suffix else ""])
        leaves = flatten(resolve(config))
        check_stages_known(out / CHECKPOINT_FILE, {key: one for key, one in leaves.items() if str(one) not in named})
    if config.get("head") is None or config.get("training") is None:
        raise InputError(f"The pipeline '{pipeline}' has nothing to train: it lacks a head or a `training` block.")
    return config


def _stages(
    config: Config, sequences: list[Sequence], category: str | None, start: Path | None, earlier: dict[str, Any] | None
) -> Pipeline:
    """With the weights of `start`, or else new ones. A stored network keeps the categories that it was built for."""
    objects = [track for sequence in sequences for track in sequence.objects if category in (None, track.category)]
    categories = dict(sorted({track.category: track.symmetry_axis for track in objects if track.category}.items()))
    header = read_header(start) if start else earlier
    on_cpu = {"ops": "fused"} if not isinstance(config["ops"], str) and config["device"] == "cpu" else {}
    seed_torch(config["seed"] if isinstance(config["seed"], int) else 0, torch.device("cpu"))
    stages = Pipeline({**config, **on_cpu}, header["categories"] if header else categories)
    assert stages.network is not None
    if stages.category_use == "separate" and len(categories) > 1:
        raise InputError(
            f"This size has one network for each category. Add --category with one of: {', '.join(categories)}."
        )
    for name in {track.category for track in objects}:
        stages.known_category(name)
    if start:
        load_weights(stages.network, start)
    return stages


def _validate(learner: Learner, judged: Pipeline, sequences: list[Sequence], category: str | None) -> dict[str, float]:
    learner.network.eval()
    report = evaluate(lambda: Tracker(judged), sequences, learner.settings.validation_protocol, 0, category)
    learner.network.train()
    return report.overall


def _having(category: str | None, sequences: list[Sequence], data: Path) -> list[Sequence]:
    wanted = [one for one in sequences if any(category in (None, track.category) for track in one.objects)]
    if not wanted:
        found = sorted({track.category for one in sequences for track in one.objects if track.category})
        kind = f"of the category '{category}', only {found}" if category else "with true poses"
        raise InputError(f"The train or val split of {data} has no objects {kind}.")
    return wanted
