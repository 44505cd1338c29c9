"""Which runs each experiment takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from geodtm.errors import unknown


@dataclass(frozen=True)
class Study:
    data: Path
    out: Path
    split: str
    category: str | None
    overrides: tuple[str, ...]

    @property
    def report(self) -> Path:
        return self.out / "report"


@dataclass(frozen=True)
class Run:
    """`time_of` names the run whose training time this one gets, in place of the usual number of steps."""

    label: str
    pipeline: str
    overrides: tuple[str, ...] = ()
    seed: int = 0
    time_of: str | None = None

    @property
    def name(self) -> str:
        return f"{self.label.replace(', ', '-').replace(' ', '_')}-{self.seed}"

    @property
    def learnt(self) -> bool:
        return self.pipeline not in ("hold", "icp")


def _plain(*pipelines: str) -> list[Run]:
    return [Run(pipeline, pipeline) for pipeline in pipelines]


def _variant(label: str, *overrides: str) -> Run:
    return Run(f"six_pack_dtm, {label}", "six_pack_dtm", overrides)


HOSTS = ("six_pack", "captra")
# Each host's rows with DTM: with an early view as its history, and as printed.
WITH_DTM = {
    host: [Run(f"{host}_dtm, keyframes", f"{host}_dtm", ("history=keyframes",)), *_plain(f"{host}_dtm")]
    for host in HOSTS
}
_REFERENCE = _plain("six_pack", "six_pack_dtm")
# A clip must be longer than the history. The batch shrinks to keep the supervised frames of a step at 40.
_CLIPS = {1: (), 2: (), 6: (), 8: ("training.frames=10", "training.batch=4")}
HISTORY = {length: _variant(f"L={length}", f"history.length={length}", *clips) for length, clips in _CLIPS.items()}

EXPERIMENTS = {
    "main": [*_plain("hold", "icp"), *(run for host in HOSTS for run in (*_plain(host), *WITH_DTM[host]))],
    "equal_time": [
        *_plain("six_pack", "six_pack_dtm", "captra", "captra_dtm"),
        *(Run(f"{host}, equal time", host, time_of=f"{host}_dtm") for host in HOSTS),
    ],
    "normalisation": [*_REFERENCE, _variant("no normalisation", "temporal.normalisation=none")],
    "history": [*_REFERENCE, *HISTORY.values()],
    "ablations": [
        *_REFERENCE,
        _variant("local only", "temporal.updates=local"),
        _variant("global only", "temporal.updates=global"),
        _variant("oldest frame only", "temporal.oldest_only=true"),
        _variant("layer norm", "temporal.normalisation=layer"),
    ],
    "readings": [
        *_REFERENCE,
        _variant("sharp weights", "temporal.unit_peak=true", "temporal.temperature=0.05"),
        _variant("sum from j=0", "temporal.include_current=true"),
    ],
}
USUAL_SEEDS = {"tossed": 3, "tabletop": 1}  # of the recipes that the tool generates


def chosen_runs(experiments: Sequence[str], seeds: int, only: Sequence[str] = ()) -> list[Run]:
    """Only the main table has several seeds. A seed fixes the batches and the start noise, so rows are paired.

    `only` names the runs to keep, if not all.
    """
    runs = []
    for name in experiments:
        if name not in EXPERIMENTS:
            raise unknown("experiment", name, EXPERIMENTS)
        runs += [replace(run, seed=seed) for seed in range(seeds if name == "main" else 1) for run in EXPERIMENTS[name]]
    named = {run.name: run for run in runs}
    for name in set(only) - set(named):
        raise unknown("run", name, named)
    return [run for name, run in named.items() if not only or name in only]
