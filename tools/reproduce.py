"""Train and evaluate the paper's experiments, and write their tables and figures.

    python tools/reproduce.py tossed --out results/tossed

Run the same command again to carry on after an interruption. docs/experiments.md describes the experiments.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # a run takes one core, and several run at once

import sys
from pathlib import Path
from typing import Annotated, Optional

import typer
from paper.figures import write_figures
from paper.plan import EXPERIMENTS, USUAL_SEEDS, Study, chosen_runs
from paper.running import finished, prepare_data, run_all
from paper.tables import write_reliance, write_tables

from geodtm.errors import InputError
from geodtm.parallel import usable_cores


def main(
    data: Annotated[str, typer.Argument(help="tossed or tabletop, to generate them; or the path of a data set.")],
    out: Annotated[Path, typer.Option(help="The folder for data, runs and the report.")],
    overrides: Annotated[Optional[list[str]], typer.Argument(metavar="[KEY=VALUE]...", help="For every run.")] = None,
    experiment: Annotated[Optional[list[str]], typer.Option(help=f"Of {', '.join(EXPERIMENTS)}; main if none.")] = None,
    seeds: Annotated[Optional[int], typer.Option(min=1, help="Of the main table; 3, or 1 on tabletop.")] = None,
    only: Annotated[Optional[list[str]], typer.Option(help="Only this run, such as six_pack_dtm-0.")] = None,
    category: Annotated[Optional[str], typer.Option(help="Train and score this one alone.")] = None,
    split: Annotated[str, typer.Option(help="The one to score. Choose settings on val.")] = "test",
    jobs: Annotated[int, typer.Option(min=0, help="Runs at once; 0 only writes the report.")] = usable_cores(),
) -> None:
    """Train and evaluate the paper's experiments, and write their tables and figures to OUT/report."""
    runs = chosen_runs(experiment or ["main"], seeds or USUAL_SEEDS.get(data, 3), only or ())
    study = Study(prepare_data(data, out), out, split, category, tuple(overrides or ()))
    for run in run_all(study, runs, jobs) if jobs else ():
        typer.echo(f"Finished {run.name}")
        write_tables(study, finished(study))
    results = finished(study)
    write_tables(study, results)
    write_reliance(study, results)
    write_figures(study, results)
    typer.echo(f"Report: {study.report}")


if __name__ == "__main__":
    try:
        typer.run(main)
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
