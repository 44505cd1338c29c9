"""An evaluation on disk."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from geodtm.files import write_csv, write_json

METRICS_FILE, METRICS_FORMAT = "metrics.json", ("geodtm-metrics", 1)
ERRORS_FILE, ACCURACY_FILE = "errors.csv", "accuracy.png"
SCORE_FILES = (METRICS_FILE, ERRORS_FILE, ACCURACY_FILE)


def write_scores(folder: Path, metrics: Mapping[str, Any], errors: Sequence[Mapping[str, Any]]) -> None:
    """The metrics come last, so an evaluation that has them is whole."""
    write_csv(folder / ERRORS_FILE, errors)
    write_json(folder / METRICS_FILE, *METRICS_FORMAT, metrics, indent=1)
