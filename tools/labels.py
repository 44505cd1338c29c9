"""How well the learnt stages tell an object's points from the rest, and how far they correct a pose.

    python tools/labels.py DATA realtime realtime_no_dtm

Every 30 frames a track starts with no mask, from the true box or from a rough one, whose edges are up to 25 % off and
whose pose is off too. Each later crop is cut at the true pose with a random error, and stored under the true pose with
the network's own labels. So no pipeline's drift changes the points that it is judged on.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import geodtm
from geodtm.evaluation.noise import PoseNoise
from geodtm.geometry.poses import axis_from_y, rotation_error
from geodtm.records import START_VISIBILITY, Frame, ObjectTrack
from geodtm.stages import Target
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.rollout import Pass, Rollout
from geodtm.tracking.weights import SHIPPED, SUFFIX
from geodtm.training.clips import true_labels

_RUN = 30
_BOXES = {"true": (PoseNoise(), 0), "rough": (PoseNoise(rotation_deg=10, translation_diagonals=0.06), 0.25)}
_PRIOR_NOISE = PoseNoise(rotation_deg=6, translation_diagonals=0.05, spread=0.5)
_COLUMNS = {
    "first": "Mislabelled, first frame (%)",
    "later": "Mislabelled, later (%)",
    "intruders": "Others among the object's (%)",
    "missed": "Object missed (%)",
    "pose": "Within 5° and 3 % of the diagonal (%)",
}


def judged(
    rollout: Rollout, frames: list[tuple[Frame, np.ndarray]], track: ObjectTrack, first: int, box: str
) -> Iterator[tuple[str, np.ndarray]]:
    """Outcomes by column, for the `frames`, with their masks, that begin at `first`."""
    rng, (noise, stretch) = np.random.default_rng([first, *track.size.tobytes()]), _BOXES[box]
    upright = axis_from_y(track.symmetry_axis)
    size = track.size @ upright[:3, :3] * rng.uniform(1 - stretch, 1 + stretch, 3)
    placement, memory = upright @ noise.draw(rng, size)[0], rollout.new_memory(np.random.default_rng(first))
    for index, (frame, ids) in enumerate(frames, first):
        true = Target(track.poses[index] @ placement, size, track.symmetry_axis is not None, track.category)
        prior, found = true.at(true.pose @ _PRIOR_NOISE.draw(rng, size)[0]), None
        if track.visibility[index] < START_VISIBILITY:
            continue
        if starting := memory.latest is None:
            found = rollout.start(frame, true, None, memory, 1)
        else:
            (found,) = rollout.run(frame, [prior], [None], [memory], 1)
            rollout.remember(frame, [found], [true], [None], [memory])
        if found is not None:
            truth = true_labels(found.points, ids == track.mask_id, frame.intrinsics, track.poses[index], track.size)[0]
            claimed = found.object_probability > 0.5
            yield "first" if starting else "later", claimed != truth
            if not starting:
                yield from [("intruders", ~truth[claimed]), ("missed", ~claimed[truth]), ("pose", [_near(found, true)])]


def _near(found: Pass, true: Target) -> bool:
    offset = np.linalg.norm((found.after.pose - true.pose)[:3, 3]) / true.diagonal
    return offset < 0.03 and rotation_error(found.after.pose, true.pose, 1 if true.symmetric else None) < np.radians(5)


def main(
    data: Annotated[Path, typer.Argument(help="Clips with true poses and masks.")],
    sources: Annotated[list[str], typer.Argument(help="Pipelines, training runs, or the names of shipped weights.")],
    split: str = "val",
) -> None:
    """Print a Markdown table."""
    rollouts, outcomes = {}, defaultdict(list)
    for source in sources:
        pipeline = Pipeline.trained(
            path if (path := SHIPPED / f"{source}{SUFFIX}").exists() else source, ["refinement=none"]
        )
        rollouts[source] = Rollout(pipeline.network, pipeline.cropper, pipeline.device)
    for clip in geodtm.open_dataset(data, split):
        for first in range(0, len(clip), _RUN):
            frames = [(clip.frame(index), clip.mask(index)) for index in range(first, min(first + _RUN, len(clip)))]
            for box, source, track in product(_BOXES, rollouts, clip.objects):
                for column, values in judged(rollouts[source], frames, track, first, box):
                    outcomes[box, source, column].extend(values)
    typer.echo(f"| Box | Weights | {' | '.join(_COLUMNS.values())} |\n{'|---' * (2 + len(_COLUMNS))}|")
    for box, source in product(_BOXES, rollouts):
        figures = (f"{100 * np.mean(outcomes[box, source, column]):.1f}" for column in _COLUMNS)
        typer.echo(f"| {box} | `{source}` | {' | '.join(figures)} |")


if __name__ == "__main__":
    typer.run(main)
