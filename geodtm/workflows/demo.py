"""The demo: generate a clip, track it, and score the result."""

from __future__ import annotations

from pathlib import Path

from geodtm.data import open_dataset
from geodtm.evaluation.pose_files import score_track
from geodtm.evaluation.metrics import summarise
from geodtm.synthetic.dataset import generate
from geodtm.tracking import Tracker
from geodtm.workflows.track import TrackSummary, track_sequence


def run_demo(out: Path, overrides: tuple[str, ...] = ()) -> tuple[TrackSummary, dict[str, float]]:
    """The clip is of the `test` split, whose shapes no training run sees. `overrides` change its recipe."""
    generate(out / "clip", "demo", split="test", overrides=overrides)
    (sequence,) = open_dataset(out / "clip")
    (truth,) = sequence.objects
    results = out / "track"
    summary = track_sequence(Tracker.from_config(), sequence, results, overwrite=True, pose=truth.poses[0], size=truth.size)
    return summary, summarise(score_track(sequence, truth, 0, results))
