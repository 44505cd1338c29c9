"""Training and scoring the runs, several at a time, and finding those that are done."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geodtm.config import applicable, compose, resolve
from geodtm.data.discovery import open_split, open_training_splits
from geodtm.data.options import ReadOptions, split_overrides
from geodtm.errors import InputError
from geodtm.files import read_json, write_json
from geodtm.outputs.folder import locked
from geodtm.outputs.scores import METRICS_FILE, METRICS_FORMAT
from geodtm.parallel import finished_jobs
from geodtm.records import Sequence as Clip
from geodtm.synthetic.dataset import generate
from geodtm.tracking.weights import WEIGHTS_FILE, read_header
from geodtm.training.train import train
from geodtm.workflows.evaluate import evaluate_dataset
from paper.plan import EXPERIMENTS, USUAL_SEEDS, Run, Study, chosen_runs

PROTOCOL = "six_pack"
_STUDY_FORMAT = ("geodtm-study", 1)
_MOST_SEEDS = 100


@dataclass(frozen=True)
class Result:
    run: Run
    metrics: dict[str, Any]
    steps: int
    seconds: float  # of training steps


def prepare_data(data: str, out: Path) -> Path:
    if data not in USUAL_SEEDS:
        return Path(data)
    generate(out / "data", data)
    return out / "data"


def run_all(study: Study, runs: Sequence[Run], jobs: int) -> Iterator[Run]:
    """Yield each run as it ends. Those that need another's training time wait for all the others."""
    with locked(study.out):
        _check_same_study(study)
        waiting = [run for run in runs if not (_scores(study, run) / METRICS_FILE).exists()]
        for timed in (False, True):
            with closing(
                finished_jobs(_run, [(study, run) for run in waiting if bool(run.time_of) == timed], jobs)
            ) as done:
                yield from (run for _, run in done)


def finished(study: Study) -> list[Result]:
    return [
        Result(run, read_json(path, *METRICS_FORMAT), *_effort(study, run))
        for run in chosen_runs(list(EXPERIMENTS), _MOST_SEEDS)
        if (path := _scores(study, run) / METRICS_FILE).exists()
    ]


def scored_clips(study: Study) -> list[Clip]:
    options = ReadOptions(cache=study.out / "cache", overrides=split_overrides(study.overrides)[1])
    return open_split(study.data, study.split, options)


def source_of(study: Study, run: Run) -> str:
    """What `--pipeline` would be; `{category}` stands for each category where they have a network each."""
    if not run.learnt:
        return run.pipeline
    folder = study.out / "runs" / run.name
    return str(folder / "{category}" if _config(study, run)["categories"] == "separate" else folder)


def _check_same_study(study: Study) -> None:
    path, settings = study.out / "study.json", {"category": study.category, "overrides": list(study.overrides)}
    settings["data"] = "generated" if study.data == study.out / "data" else str(study.data.resolve())
    if path.exists() and (earlier := read_json(path, *_STUDY_FORMAT)["settings"]) != settings:
        raise InputError(f"{study.out} holds runs with other settings: {earlier}. Choose a new folder.")
    write_json(path, *_STUDY_FORMAT, {"settings": settings})


def _scores(study: Study, run: Run) -> Path:
    return study.out / "scores" / study.split / run.name


def _config(study: Study, run: Run) -> dict[str, Any]:
    return resolve(compose("pipelines", run.pipeline, split_overrides(_overrides(study, run))[0]))


def _overrides(study: Study, run: Run) -> list[str]:
    """The study's overrides reach only the runs that use them: `history.length` means nothing without DTM."""
    for_pipeline, for_data = split_overrides([*study.overrides, *run.overrides])
    return [*(applicable(run.pipeline, for_pipeline) if run.learnt else []), *for_data]


def _effort(study: Study, run: Run) -> tuple[int, float]:
    headers = [read_header(path) for path in (study.out / "runs" / run.name).rglob(WEIGHTS_FILE)]
    return sum(header["step"] for header in headers), sum(header["seconds"] for header in headers)


def _run(study: Study, run: Run) -> Run:
    source, cache, overrides = source_of(study, run), study.out / "cache", _overrides(study, run)
    data_overrides = split_overrides(overrides)[1]
    if run.time_of:
        ours, theirs = (_effort(study, Run(name, name, seed=run.seed))[1] for name in (run.pipeline, run.time_of))
        overrides.append(f"training.steps={round(_config(study, run)['training']['steps'] * theirs / ours)}")
    if run.learnt:
        categories = [study.category]
        if "{category}" in source and study.category is None:
            sequences, _ = open_training_splits(study.data, ReadOptions(cache=cache, overrides=data_overrides))
            categories = sorted({track.category for one in sequences for track in one.objects if track.category})
        for category in categories:
            folder = Path(source.replace("{category}", category or ""))
            train(study.data, run.pipeline, folder, category, run.seed, cache, overrides)
    tracking = [*data_overrides, *(item for item in overrides if run.learnt and item.startswith("device="))]
    scores = _scores(study, run)
    evaluate_dataset(
        study.data, scores, source, None, PROTOCOL, study.split, study.category, run.seed, cache, tracking, True, 1
    )
    return run
