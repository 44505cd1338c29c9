"""A whole training run."""

from __future__ import annotations

import logging
import os
import shlex
import warnings
from collections import abc
from pathlib import Path

import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from geodtm.config import build, compose, recompose, resolve
from geodtm.data.discovery import open_training_splits
from geodtm.data.options import ReadOptions, split_overrides
from geodtm.errors import InputError
from geodtm.evaluation import evaluate
from geodtm.parallel import torch_threads, usable_cores
from geodtm.records import Sequence
from geodtm.stages import Cropper
from geodtm.stages.records import Example
from geodtm.tracking import Tracker
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.weights import find_weights, load_weights, read_header
from geodtm.training.clips import ClipBatches
from geodtm.training.learner import Learner
from geodtm.training.monitor import Monitor
from geodtm.training.run_folder import RunFolder
from geodtm.training.settings import Settings
from geodtm.training.windows import store_windows


def train(
    data: Path,
    pipeline: str | Path,
    out: Path,
    category: str | None = None,
    seed: int = 0,
    cache: Path | None = None,
    overrides: abc.Sequence[str] = (),
) -> dict[str, float]:
    """Train on the `train` split of `data`, or carry on from the checkpoint in `out`; return the last row of the log.

    With `weights=...` among the overrides, a new run starts from those weights.
    """
    overrides, data_overrides = split_overrides(overrides)
    config = compose("pipelines", pipeline, [f"seed={seed}", *overrides])
    if config.get("head") is None or config.get("training") is None:
        raise InputError(f"The pipeline '{pipeline}' has nothing to train: it lacks a head or a `training` block.")
    settings, cache = Settings.from_config(resolve(config)["training"]), cache or out / "cache"
    options = ReadOptions(cache=cache, overrides=data_overrides)
    training_set, validation_set = (_having(category, part, data) for part in open_training_splits(data, options))
    objects = [track for sequence in training_set for track in sequence.objects if category in (None, track.category)]
    categories = dict(sorted({track.category: track.symmetry_axis for track in objects if track.category}.items()))
    start = None if config["weights"] is None else find_weights(config, pipeline, overrides)[0]

    torch.manual_seed(seed)
    on_cpu = {"ops": "fused"} if not isinstance(config["ops"], str) and config["device"] == "cpu" else {}
    stages = Pipeline({**config, **on_cpu}, read_header(start)["categories"] if start else categories)
    assert stages.network is not None
    if stages.category_use == "separate" and len(categories) > 1:
        raise InputError(
            f"This size has one network for each category. Add --category with one of: {', '.join(categories)}."
        )
    for name in {track.category for track in objects}:
        stages.known_category(name)
    if start:
        load_weights(stages.network, start)
    words = ["--seed", str(seed), *(["--category", category] if category else []), *overrides, *data_overrides]
    about = {
        "command": shlex.join(
            ["geodtm", "train", data.name, "--pipeline", Path(pipeline).name, "--out", out.name, *words]
        ),
        "categories": stages.categories,
        "data": {"sequences": len(training_set), "objects": len(objects), "category": category},
    }
    learner, folder = Learner(stages.network, settings, stages.seed), RunFolder(out, config, about)
    folder.resume(learner)
    if learner.done >= settings.steps:
        folder.save(learner)
        return folder.log[-1]

    judged = Pipeline(recompose("pipelines", stages.config, settings.validation_overrides), stages.categories)
    judged.network = judged.network and stages.network

    def validate() -> dict[str, float]:
        learner.eval()
        judged.device = learner.device
        report = evaluate(
            lambda: Tracker(judged),
            validation_set[: settings.validation_clips],
            settings.validation_protocol,
            0,
            category,
        )
        learner.train()
        return report.overall

    tracks = store_windows(training_set, settings.window, cache, category)
    cropper = build("crop", {**resolve(config)["crop"], **settings.crop}, Cropper, ops=stages.config["ops"])
    _fit(
        learner,
        ClipBatches(tracks, cropper, settings, stages.seed),
        Monitor(learner, folder, validate),
        stages.device,
        stages.is_small,
    )
    return folder.log[-1]


def _having(category: str | None, sequences: list[Sequence], data: Path) -> list[Sequence]:
    wanted = [one for one in sequences if any(category in (None, track.category) for track in one.objects)]
    if not wanted:
        found = sorted({track.category for one in sequences for track in one.objects if track.category})
        kind = f"of the category '{category}', only {found}" if category else "with true poses"
        raise InputError(f"The train or val split of {data} has no objects {kind}.")
    return wanted


def _as_arrays(clip: list[Example]) -> list[Example]:
    """Arrays leave a worker through its pipe, whereas each tensor would take a shared-memory file."""
    return [example.converted(torch.Tensor.numpy) for example in clip]


def _fit(learner: Learner, batches: ClipBatches, monitor: Monitor, device: torch.device, is_small: bool) -> None:
    """Under `torchrun`, each process takes its own batches and the gradients are averaged."""
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    processes, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
    local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    on_gpu = device.type == "cuda"
    # On a CPU, a core is better spent on making batches than on a second thread, which slows a small network.
    threads = torch.get_num_threads()
    workers = min(8, usable_cores() // local - 1) if on_gpu else int(is_small and threads > 1)
    order = range(learner.done * processes + rank, learner.settings.steps * processes, processes)
    loader = DataLoader(batches, batch_size=None, sampler=order, num_workers=max(0, workers), collate_fn=_as_arrays)
    with warnings.catch_warnings(), torch_threads(threads if on_gpu else threads - workers):
        warnings.filterwarnings("ignore", module="lightning")
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index or 0] if on_gpu and processes == 1 else local,
            num_nodes=processes // local,
            strategy="ddp_find_unused_parameters_true" if processes > 1 else "auto",
            precision=("bf16-mixed" if torch.cuda.is_bf16_supported() else "16-mixed") if on_gpu else "32-true",
            max_epochs=1,
            callbacks=[monitor],
            use_distributed_sampler=False,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        trainer.fit(learner, loader)
    if trainer.interrupted:
        raise KeyboardInterrupt
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
