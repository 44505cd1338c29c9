"""The success rate of a pipeline on each hard case of the generator (datasets/case_*.yaml).

    python tools/hard_cases.py DATA

A clip succeeds if every fully hidden frame is reported lost, and if 90 % of the frames in which the object shows are
reported tracked and are within 10° and 10 cm. After a loss there are ten visible frames of grace, and the next must
be right. From a bad start, it is the motion since the start that has to be right.
"""

from pathlib import Path
from typing import Annotated, Optional

import numpy as np
import typer

import geodtm
from geodtm.config import shipped_folder
from geodtm.geometry.poses import pose_from, rotation_error, turn, unit
from geodtm.records import START_VISIBILITY, Sequence
from geodtm.synthetic.dataset import generate

CASES = sorted(path.stem.removeprefix("case_") for path in shipped_folder("datasets").glob("case_*.yaml"))
_GRACE, _SHARE_RIGHT = 10, 0.9


def succeeds(tracker: geodtm.Tracker, clip: Sequence, bad_start: bool) -> bool:
    truth, directions = clip.objects[0], unit(np.random.default_rng(list(clip.name.encode())).normal(size=(2, 3)))
    error = pose_from(turn(np.radians(5) * directions[0]), 0.02 * directions[1]) if bad_start else np.eye(4)
    first, *rest = clip
    estimates = [tracker.start(first, pose=truth.poses[0] @ error, size=truth.size), *map(tracker.step, rest)]
    poses = np.array([estimate.pose for estimate in estimates]) @ np.linalg.inv(error)
    tracked = np.array([estimate.status == "tracked" for estimate in estimates])
    degrees = np.degrees(rotation_error(poses, truth.poses, truth.symmetry_axis))
    right = tracked & (degrees <= 10) & (np.linalg.norm((poses - truth.poses)[:, :3, 3], axis=1) <= 0.1)
    hidden, shown = np.flatnonzero(truth.visibility == 0), np.flatnonzero(truth.visibility >= START_VISIBILITY)
    if len(hidden) == 0:
        return bool(right[shown].mean() >= _SHARE_RIGHT)
    before, after = shown[shown < hidden[0]], shown[shown > hidden[-1]][_GRACE - 1 :]
    return bool(
        not tracked[hidden].any() and right[after[:1]].all() and right[[*before, *after]].mean() >= _SHARE_RIGHT
    )


def main(
    data: Annotated[Path, typer.Argument(help="Where to keep the generated clips.")],
    overrides: Annotated[Optional[list[str]], typer.Argument(metavar="[KEY=VALUE]...")] = None,
    pipeline: str = "realtime",
    case: Annotated[Optional[list[str]], typer.Option(help=f"Any of {', '.join(CASES)}.")] = None,
    split: Annotated[str, typer.Option(help="Tune on val.")] = "test",
    clips: Optional[int] = None,
) -> None:
    """Print each case's successes, and the clips that failed."""
    tracker = geodtm.Tracker.from_config(pipeline, overrides or [])
    for name in case or CASES:
        count = generate(data / name, f"case_{name}", split, clips)[split]
        sequences = geodtm.open_dataset(data / name, split)[:count]
        failed = [number for number, clip in enumerate(sequences) if not succeeds(tracker, clip, name == "bad_start")]
        typer.echo(f"{name:16}{count - len(failed):3} / {count}   {' '.join(map(str, failed))}")


if __name__ == "__main__":
    typer.run(main)
