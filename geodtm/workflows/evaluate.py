"""Evaluating a pipeline or pose files on a data set, and writing the results."""

from __future__ import annotations

import csv
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import numpy as np

from geodtm.data.discovery import open_test_split
from geodtm.data.options import ReadOptions, default_cache, split_overrides
from geodtm.errors import InputError
from geodtm.evaluation import Report, evaluate
from geodtm.evaluation.metrics import FrameError
from geodtm.evaluation.pose_files import evaluate_poses
from geodtm.files import as_cell, replacing, write_json
from geodtm.parallel import leave_process_group, usable_cores
from geodtm.records import Estimate, Frame
from geodtm.tracking import Tracker
from geodtm.visualization.plots import plot_accuracy
from geodtm.workflows.outputs import check_free

METRICS_FILE, METRICS_FORMAT = "metrics.json", ("geodtm-metrics", 1)
ERRORS_FILE, PLOT_FILE = "errors.csv", "accuracy.png"
_FRAMES_A_WORKER = 400  # fewer take less time than starting one


def evaluate_dataset(
    data: Path,
    out: Path,
    pipeline: str | None = None,
    poses: Path | None = None,
    protocol: str = "exact",
    split: str | None = None,
    category: str | None = None,
    seed: int = 0,
    cache: Path | None = None,
    overrides: Sequence[str] = (),
    overwrite: bool = False,
    workers: int | None = None,
) -> Report | None:
    """`{category}` in `pipeline` stands for each object's. Under `torchrun`, only the first process gets the report."""
    if (pipeline is None) == (poses is None):
        raise InputError("Give either --pipeline, to run a tracker, or --poses, to score what one wrote.")
    check_free(out, (METRICS_FILE, ERRORS_FILE, PLOT_FILE), overwrite)
    overrides, data_overrides = split_overrides(overrides)
    split, sequences = open_test_split(
        data, split, ReadOptions(cache=cache or default_cache(), overrides=data_overrides)
    )
    if poses is not None:
        if overrides or protocol != "exact":
            raise InputError(
                "Pose files are scored as they are, so --poses takes no protocol and no pipeline settings."
            )
        report = evaluate_poses(poses, sequences, category)
    else:
        settings = (f"seed={seed}", *overrides, *_join_processes("device=cuda" in overrides))
        make_tracker = partial(_ByCategory, str(pipeline), settings, uuid4())
        if workers is None:
            alone = int(os.environ.get("WORLD_SIZE", 1)) > 1 or any(item.startswith("device=") for item in overrides)
            workers = 1 if alone else min(usable_cores(), sum(map(len, sequences)) // _FRAMES_A_WORKER)
        report = evaluate(make_tracker, sequences, protocol, seed, category, workers)
        report.protocol.update(pipeline=str(pipeline), overrides=overrides)
    report.protocol.update(data=str(data), split=split)
    if is_first := int(os.environ.get("RANK", 0)) == 0:
        write_report(report, out)
    leave_process_group()
    return report if is_first else None


@lru_cache(maxsize=16)
def _loaded(source: str, overrides: tuple[str, ...], evaluation: UUID) -> Tracker:
    """Once in each process, and afresh for each evaluation, since a run's weights change."""
    return Tracker.from_config(source, overrides)


@dataclass
class _ByCategory:
    """A tracker that waits to be told the category before it picks its weights."""

    source: str
    overrides: tuple[str, ...]
    evaluation: UUID

    def start(self, frame: Frame, category: str | None, **known: Any) -> Estimate:
        source = self.source.replace("{category}", category or "any")
        self.tracker = _loaded(source, self.overrides, self.evaluation).spawn()
        return self.tracker.start(frame, category=category, **known)

    def step(self, frame: Frame, mask: np.ndarray | None = None) -> Estimate:
        return self.tracker.step(frame, mask)


def _join_processes(on_gpu: bool) -> list[str]:
    """Under `torchrun`, connect to the other processes, and return the override that picks this one's device."""
    processes, local = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if processes == 1:
        return []
    from lightning.fabric import Fabric

    fabric = Fabric(
        accelerator="cuda" if on_gpu else "cpu", strategy="ddp", devices=local, num_nodes=processes // local
    )
    fabric.launch()
    return [f"device={fabric.device}"]


def write_report(report: Report, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with (
        replacing(out / ERRORS_FILE) as scratch,
        scratch.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        table = csv.writer(file)
        table.writerow(entry.name for entry in fields(FrameError))
        table.writerows(map(as_cell, vars(error).values()) for error in report.errors)
    content = report.to_dict()
    errors = {
        name: np.array(
            [(error.rotation_deg, error.translation_cm) for error in report.errors if error.category == name]
        )
        for name in content["categories"]
    }
    plot_accuracy(out / PLOT_FILE, errors, content["occlusion"])
    write_json(out / METRICS_FILE, *METRICS_FORMAT, content, indent=1)
