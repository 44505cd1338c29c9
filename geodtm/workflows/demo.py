"""The demo: generate a clip, track it, and score the result."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from geodtm.data import open_dataset
from geodtm.evaluation.metrics import summarise
from geodtm.evaluation.pose_files import score_track
from geodtm.synthetic.dataset import MANIFEST_FILE, generate
from geodtm.tracking import Tracker
from geodtm.workflows.outputs import check_free
from geodtm.workflows.subjects import Subject
from geodtm.workflows.track import TrackSummary, results_in, track_sequence


def run_demo(out: Path, overrides: Sequence[str] = ()) -> tuple[TrackSummary, dict[str, float]]:
    """The clip is of a `test` split, whose shapes no training sees. The tracker gets its first pose and size only."""
    # A demo replaces an earlier demo's results, which it would only repeat, but nobody else's.
    again = (out / "clip" / "test" / MANIFEST_FILE).exists()
    tracker = Tracker.from_config("realtime", ["loop.masks=false"])
    check_free(out, results_in(out, [""]), again)
    generate(out / "clip", "demo", split="test", seed=2, overrides=overrides)
    (sequence,) = open_dataset(out / "clip")
    (truth,) = sequence.objects
    subject = Subject(truth.name, {"pose": truth.poses[0], "size": truth.size})
    summary = track_sequence(tracker, sequence, [subject], out, overwrite=again)
    return summary, summarise(score_track(sequence, truth, 0, out))
