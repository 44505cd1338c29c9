"""A whole training run."""

from __future__ import annotations

import logging
import os
import shlex
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from geodtm.config import compose, recompose, resolve
from geodtm.data import open_dataset
from geodtm.errors import InputError
from geodtm.evaluation import evaluate
from geodtm.parallel import usable_cores
from geodtm.tracking import Tracker
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.weights import load_fitting_weights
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
    overrides: Sequence[str] = (),
) -> dict[str, float]:
    """Train on the `train` split of `data`, or carry on from the checkpoint in `out`; return the last row of the log.

    With `weights=...` among the overrides, a new run starts from those weights.
    """
    config = compose("pipelines", pipeline, [f"seed={seed}", *overrides])
    torch.manual_seed(seed)
    stages = Pipeline(config)
    if stages.network is None or stages.cropper is None or config["training"] is None:
        raise InputError(f"The pipeline '{pipeline}' has nothing to train: it lacks a head or a `training` block.")
    if config["weights"] is not None:
        load_fitting_weights(stages.network, config, pipeline, overrides)
    settings, cache = Settings.from_config(resolve(config)["training"]), cache or out / "cache"
    training_set, validation_set = open_dataset(data, "train"), open_dataset(data, "val")
    objects = [track for sequence in training_set for track in sequence.objects if category in (None, track.category)]
    options = ["--seed", str(seed), *(["--category", category] if category else [])]
    about = {
        "command": shlex.join(["geodtm", "train", data.name, "--pipeline", Path(pipeline).name, "--out", out.name, *options, *overrides]),
        "categories": sorted({track.category for track in objects if track.category}),
        "data": {"sequences": len(training_set), "objects": len(objects), "category": category},
    }
    learner, folder = Learner(stages.network, settings), RunFolder(out, config, about)
    folder.resume(learner)
    if learner.done >= settings.steps:
        folder.save(learner)
        return folder.log[-1]

    judged = Pipeline(recompose("pipelines", config, settings.validation_overrides))
    judged.network = stages.network
    wanted = [one for one in validation_set if any(category in (None, track.category) for track in one.objects)]
    if not wanted:
        raise InputError(f"The val split of {data} has no annotated objects{f' of {category}' if category else ''}.")

    def validate() -> dict[str, float]:
        learner.eval()
        judged.device = learner.device
        report = evaluate(lambda: Tracker(judged), wanted[: settings.validation_clips], settings.validation_protocol, 0, category)
        learner.train()
        return report.overall

    tracks = store_windows(training_set, settings.window, cache, category)
    _fit(learner, ClipBatches(tracks, stages.cropper, settings, stages.seed), Monitor(learner, folder, validate), stages.device)
    return folder.log[-1]


def _fit(learner: Learner, batches: ClipBatches, monitor: Monitor, device: torch.device) -> None:
    """Under `torchrun`, each process takes its own batches and the gradients are averaged."""
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    processes, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
    local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    on_gpu = device.type == "cuda"
    # Without a GPU, every core is better spent on the network than on loading.
    workers = min(8, usable_cores() // local - 1) if on_gpu else 0
    order = range(learner.done * processes + rank, learner.settings.steps * processes, processes)
    loader = DataLoader(batches, batch_size=None, sampler=order, num_workers=max(0, workers))
    with warnings.catch_warnings():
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
