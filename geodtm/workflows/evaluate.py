"""Evaluating a pipeline or pose files on a data set, and writing the results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from uuid import UUID, uuid4

import numpy as np
import torch

from geodtm import records
from geodtm.data.discovery import open_test_split
from geodtm.data.options import ReadOptions, default_cache, split_overrides
from geodtm.data.ycbineoat import departures
from geodtm.errors import InputError
from geodtm.evaluation import Report
from geodtm.evaluation.pose_files import evaluate_poses
from geodtm.evaluation.pose_tables import bop_text, own_rows
from geodtm.evaluation.runner import evaluate_by_category
from geodtm.outputs.folder import data_folders, output_folder
from geodtm.outputs.messages import warnings_of
from geodtm.outputs.scores import ACCURACY_FILE, SCORE_FILES, write_scores
from geodtm.parallel import World, usable_cores
from geodtm.tracking import Tracker
from geodtm.visualization.plots import plot_accuracy

_OWN_FRAME = 15  # degrees or centimetres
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
    warn: Callable[[str], None] = print,
    align: bool = False,
) -> Report | None:
    """`{category}` in `pipeline` stands for each object's. Under `torchrun`, only the first process gets the report."""
    if (pipeline is None) == (poses is None):
        raise InputError("Give either --pipeline, to run a tracker, or --poses, to score what one wrote.")
    overrides, data_overrides = split_overrides(overrides)
    if poses is not None and (overrides or protocol != "exact" or seed or workers):
        raise InputError(
            "Pose files are scored as they are, so --poses takes no --protocol, --seed, --workers or pipeline settings."
        )
    if align and poses is None:
        raise InputError("--align is for --poses. To run a pipeline without the true frame, use --protocol first_mask.")
    if poses is not None and not poses.exists():
        raise InputError(f"{poses} does not exist.")
    split, sequences = open_test_split(
        data, split, ReadOptions(cache=cache or default_cache(), overrides=data_overrides)
    )
    world = World.from_environment()
    with ExitStack() as stack:
        if world.rank == 0:
            inputs = [*data_folders(sequences), *([poses] if poses is not None and poses.is_file() else [])]
            results = stack.enter_context(output_folder(out, "evaluate", SCORE_FILES, inputs, overwrite))
            for line in (*warnings_of(sequences), *(caveats := list(departures(sequences)))):
                warn(line)
        if poses is not None:
            report = evaluate_poses(poses, sequences, category, align)
            if lost := sum(error.status == "lost" for error in report.errors):
                warn(f"{lost} of {len(report.errors)} frames are lost or have no pose. They count all the same.")
            if not align and all(error.status == "tracked" and not error.within(_OWN_FRAME) for error in report.starts):
                warn("Every first pose is far from the true one. If the tracker has its own object frame, add --align.")
        else:
            settings = [f"seed={seed}", *overrides]
            if world.size > 1:
                device = torch.device("cuda" if any(item.startswith("device=cuda") for item in overrides) else "cpu")
                settings.append(f"device={stack.enter_context(world.joined(device)).device}")
            make_tracker = partial(_tracker_for, str(pipeline), tuple(settings), uuid4())
            if workers is None:
                alone = any(item.startswith("device=") for item in settings)
                workers = 1 if alone else min(usable_cores(), sum(map(len, sequences)) // _FRAMES_A_WORKER)
            report = evaluate_by_category(make_tracker, sequences, protocol, seed, category, workers)
            report.protocol.update(pipeline=str(pipeline), overrides=overrides)
        if world.rank > 0:
            return None
        report.protocol.update(data=str(data), split=split, **({"caveats": caveats} if caveats else {}))
        results.begin()
        _write_report(report, sequences, out)
    return report


@lru_cache(maxsize=16)
def _loaded(source: str, overrides: tuple[str, ...], evaluation: UUID) -> Tracker:
    """Once in each process, and afresh for each evaluation, since a run's weights change."""
    return Tracker.from_config(source, overrides)


def _tracker_for(source: str, overrides: tuple[str, ...], evaluation: UUID, category: str | None) -> Tracker:
    return _loaded(source.replace("{category}", category or "any"), overrides, evaluation).spawn()


def _write_report(report: Report, sequences: list[records.Sequence], out: Path) -> None:
    content = report.to_dict()
    errors = {
        name: np.array(
            [(error.rotation_deg, error.translation_cm) for error in report.errors if error.category == name]
        )
        for name in content["categories"]
    }
    plot_accuracy(out / ACCURACY_FILE, errors, content["occlusion"])
    rows = [{key: value for key, value in vars(error).items() if value not in (None, "")} for error in report.errors]
    write_scores(out, content, rows, own_rows(report.poses), bop_text(report.poses, sequences))
