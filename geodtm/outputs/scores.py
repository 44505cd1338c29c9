"""An evaluation on disk."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from geodtm.files import write_csv, write_json, write_text

METRICS_FILE, METRICS_FORMAT = "metrics.json", ("geodtm-metrics", 1)
ERRORS_FILE, ACCURACY_FILE = "errors.csv", "accuracy.png"
POSES_FILE, BOP_FILE = "poses.csv", "bop.csv"
SCORE_FILES = (METRICS_FILE, ERRORS_FILE, ACCURACY_FILE, POSES_FILE, BOP_FILE)


Rows = Sequence[Mapping[str, Any]]


def write_scores(folder: Path, metrics: Mapping[str, Any], errors: Rows, poses: Rows, bop_results: str) -> None:
    """The metrics come last, so an evaluation that has them is whole."""
    write_csv(folder / POSES_FILE, poses)
    write_text(folder / BOP_FILE, bop_results)
    write_csv(folder / ERRORS_FILE, errors)
    write_json(folder / METRICS_FILE, *METRICS_FORMAT, metrics, indent=1)
