"""The tables, each as Markdown, CSV and LaTeX. A cell is the mean over seeds ± their standard deviation."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

from geodtm.cli.printing import METRICS
from geodtm.evaluation.report import OCCLUSION_LEVELS
from geodtm.files import as_cell
from paper.plan import EXPERIMENTS, WITH_DTM, Study
from paper.reliance import TURN_DEG, followed_degrees
from paper.running import Result, scored_clips, source_of

Table = list[list[str]]
_GROUPS = ("overall", "still", "moving")
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "°": r"$^\circ$",
}


def write_tables(study: Study, results: Sequence[Result]) -> None:
    study.report.mkdir(parents=True, exist_ok=True)
    main = by_label(results, "main")
    tables = {
        "runs": _runs(results),
        "categories": _categories(main),
        "gains": _gains(main),
        "visibility": _visibility(main),
    }
    for name in EXPERIMENTS:
        rows = by_label(results, name)
        if name == "main" or any(", " in label for label in rows):
            tables[name] = _summary(rows)
    for name, table in tables.items():
        if len(table) > 1:
            _write(study.report / name, table)


def write_reliance(study: Study, results: Sequence[Result]) -> None:
    table, clips = [["Tracker", "Objects", f"Follows a history turned by {TURN_DEG}° by (°)"]], scored_clips(study)
    for result in results:
        wanted = result.run.seed == 0 and result.run.pipeline.endswith("_dtm")
        if wanted and (degrees := followed_degrees(source_of(study, result.run), clips, study.category)):
            table.append([result.run.label, str(len(degrees)), f"{median(degrees):.1f}"])
    if len(table) > 1:
        _write(study.report / "reliance", table)


def by_label(results: Sequence[Result], experiment: str) -> dict[str, list[Result]]:
    """An experiment's finished runs, with all their seeds."""
    rows = {
        run.label: [result for result in results if result.run.label == run.label] for run in EXPERIMENTS[experiment]
    }
    return {label: seeds for label, seeds in rows.items() if seeds}


def values(seeds: Sequence[Result], *keys: str) -> list[float]:
    """What each seed's metrics hold under the nested keys, if anything."""
    found: list[Any] = [result.metrics for result in seeds]
    for key in keys:
        found = [level[key] for level in found if key in level]
    return found


def _cell(numbers: Sequence[float], style: Callable[[float], str] = "{:.1f}".format) -> str:
    return "" if not numbers else style(fmean(numbers)) + (f" ± {stdev(numbers):.1f}" if len(numbers) > 1 else "")


def _summary(rows: dict[str, list[Result]]) -> Table:
    columns = [(group, "5deg5cm") for group in _GROUPS] + [("overall", key) for key in list(METRICS)[1:]]
    return [
        ["Tracker", "5°5cm", "still", "moving", *list(METRICS.values())[1:], "Steps", "Minutes"],
        *(
            [
                label,
                *(_cell(values(seeds, *column)) for column in columns),
                str(seeds[0].steps or ""),
                f"{fmean(result.seconds for result in seeds) / 60:.1f}" if seeds[0].steps else "",
            ]
            for label, seeds in rows.items()
        ),
    ]


def _categories(rows: dict[str, list[Result]]) -> Table:
    names = sorted({name for seeds in rows.values() for name in seeds[0].metrics["categories"]})
    return [
        ["Category", "Tracker", *METRICS.values()],
        *(
            [name, label, *(_cell(values(seeds, "categories", name, key)) for key in METRICS)]
            for name in names
            for label, seeds in rows.items()
        ),
    ]


def _visibility(rows: dict[str, list[Result]]) -> Table:
    return [
        ["5°5cm", *OCCLUSION_LEVELS],
        *(
            [label, *(_cell(values(seeds, "occlusion", level, "5deg5cm")) for level in OCCLUSION_LEVELS)]
            for label, seeds in rows.items()
        ),
    ]


def _gains(rows: dict[str, list[Result]]) -> Table:
    """What DTM adds to each host, seed by seed."""
    table = [["5°5cm added by", "Mean", "still", "moving", "Each seed"]]
    for host, label in ((host, run.label) for host, runs in WITH_DTM.items() for run in runs):
        pairs = [[a, b] for a in rows.get(host, []) for b in rows.get(label, []) if a.run.seed == b.run.seed]
        gains = [
            [both[1] - both[0] for pair in pairs if len(both := values(pair, group, "5deg5cm")) == 2]
            for group in _GROUPS
        ]
        if pairs:
            table.append(
                [
                    label,
                    *(_cell(part, "{:+.1f}".format) for part in gains),
                    ", ".join(f"{gain:+.1f}" for gain in gains[0]),
                ]
            )
    return table


def _runs(results: Sequence[Result]) -> Table:
    columns = [(group, key) for group in _GROUPS for key in METRICS]
    return [
        ["tracker", "seed", "steps", "seconds", *map("_".join, columns)],
        *(
            [
                result.run.label,
                *map(str, (result.run.seed, result.steps, round(result.seconds))),
                *(_cell(values([result], *column), "{:.2f}".format) for column in columns),
            ]
            for result in results
        ),
    ]


def _write(stem: Path, table: Table) -> None:
    with stem.with_suffix(".csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([as_cell(row[0]), *row[1:]] for row in table)
    header, *body = (
        "| " + " | ".join(re.sub(r"([|*<\[\\`$])", r"\\\1", cell) for cell in row) + " |\n" for row in table
    )
    stem.with_suffix(".md").write_text("".join([header, "|---" * len(table[0]) + "|\n", *body]), encoding="utf-8")
    header, *body = (" & ".join(map(_latex, row)) + " \\\\\n" for row in table)
    lines = [f"\\begin{{tabular}}{{l{'r' * (len(table[0]) - 1)}}}\n", header, "\\hline\n", *body, "\\end{tabular}\n"]
    stem.with_suffix(".tex").write_text("".join(lines), encoding="utf-8")


def _latex(text: str) -> str:
    return "".join(_LATEX.get(letter, f"\\{letter}" if letter in "&%$#_{}" else letter) for letter in text)
