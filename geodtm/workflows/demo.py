"""The demo: generate a clip, track it, and score the result."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from geodtm.data import open_dataset
from geodtm.errors import InputError
from geodtm.evaluation.metrics import summarise
from geodtm.evaluation.pose_files import score_track
from geodtm.files import read_json
from geodtm.outputs.folder import output_folder
from geodtm.outputs.track import RUN_FILE, RUN_FORMAT, run_files, track_files
from geodtm.sources import Stream
from geodtm.sources.source import SequenceSource
from geodtm.synthetic.dataset import generate
from geodtm.tracking import Scene
from geodtm.workflows.subjects import Subject
from geodtm.workflows.track import TrackSummary, track_stream

_CLIP = "clip/test/test_000000"


def run_demo(out: Path, overrides: Sequence[str] = ()) -> tuple[TrackSummary, dict[str, float]]:
    """The clip is of a `test` split, whose shapes no training sees. The tracker gets its first pose and size only."""
    clip = out / _CLIP
    again = _holds_a_demo(out)
    if not again and (out / RUN_FILE).exists():
        raise InputError(f"{out} holds results that are not the demo's. Choose a new folder.")
    if not (again and clip.exists()):
        # A folder that tracking would refuse must not get a clip either.
        with output_folder(out, "track", [*run_files(video=True, rerun=False), *track_files("", [])], overwrite=again):
            generate(out / "clip", "demo", split="test", seed=2, overrides=overrides)
    scene = Scene.from_config("realtime", ["loop.masks=false"])
    (sequence,) = open_dataset(clip)
    (truth,) = sequence.objects
    subject = Subject(truth.name, {"pose": truth.poses[0], "size": truth.size})
    summary = track_stream(scene, Stream(SequenceSource(sequence)), [subject], out, overwrite=again)
    return summary, summarise(score_track(sequence, truth, 0, out))


def _holds_a_demo(out: Path) -> bool:
    """A demo replaces an earlier demo's results, which it would only repeat, but nobody else's."""
    run = read_json(out / RUN_FILE, *RUN_FORMAT) if (out / RUN_FILE).is_file() else {}
    return Path(str(run.get("recording"))).match(_CLIP)
