"""How well `realtime`'s confidence is calibrated, and the weights that would calibrate it best.

    python tools/calibrate.py DATA... --split val

Fit on `val`, copy the weights into pipelines/refinement/surface.yaml, and judge on `test`.
"""

from pathlib import Path
from typing import Annotated, Optional

import numpy as np
import typer
from scipy.optimize import minimize
from scipy.special import expit

import geodtm
from geodtm.evaluation.metrics import frame_error
from geodtm.evaluation.runner import start_frames
from geodtm.records import Sequence
from geodtm.stages.realtime.confidence import RIGHT_CM, RIGHT_DEG, Cues

_BINS = np.array([0, 0.5, 0.7, 0.8, 0.9, 0.95, 1.001])
_RIDGE = 3.0  # a clip's frames are far from independent, so the fit needs more restraint than their number suggests


def observed(tracker: geodtm.Tracker, clips: list[Sequence]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each frame that is reported as tracked: the cues, the confidence, and whether the pose is right."""
    rows = []
    for clip in clips:
        for truth, first in start_frames(clip, None):
            tracker.start(
                clip.frame(first), pose=truth.poses[first], size=truth.size, symmetry_axis=truth.symmetry_axis
            )
            for index in range(first + 1, len(clip)):
                estimate = tracker.step(clip.frame(index))
                if estimate.status == "tracked" and truth.known[index]:
                    error = frame_error("", "", index, truth, estimate)
                    right = error.rotation_deg <= RIGHT_DEG and error.translation_cm <= RIGHT_CM
                    rows.append((tracker.track.refinement.cues, estimate.confidence, right))
    return tuple(map(np.array, zip(*rows)))


def fitted(cues: np.ndarray, ceiling: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Logistic regression, in which a cue may only lower the confidence.

    The confidence is the result times each frame's `ceiling`, whose share of the errors the cues need not explain.
    """
    ridge = _RIDGE * np.r_[0, cues[:, 1:].var(axis=0)]

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        chance = expit(cues @ weights)
        confidence = (ceiling * chance).clip(1e-6, 1 - 1e-6)
        value = -np.log(np.where(right, confidence, 1 - confidence)).sum() + ridge @ weights**2
        return value, cues.T @ ((confidence - right) * (1 - chance) / (1 - confidence)) + 2 * ridge * weights

    bounds = [(None, None), *[(None, 0)] * (cues.shape[1] - 1)]
    return minimize(loss, np.zeros(cues.shape[1]), jac=True, bounds=bounds).x


def reliability(confidence: np.ndarray, right: np.ndarray) -> str:
    lines, error = ["confidence  frames  mean  right"], 0.0
    for low, high in zip(_BINS, _BINS[1:]):
        if (among := (confidence >= low) & (confidence < high)).any():
            claimed, found = confidence[among].mean(), right[among].mean()
            lines.append(f"{low:.2f}-{min(high, 1):.2f} {among.sum():8} {claimed:5.2f} {found:6.2f}")
            error += among.mean() * abs(claimed - found)
    return "\n".join([*lines, f"Expected calibration error: {error:.3f}"])


def main(
    data: Annotated[list[Path], typer.Argument(help="Data sets with true poses.")],
    split: str = "val",
    override: Annotated[Optional[list[str]], typer.Option(metavar="KEY=VALUE")] = None,
) -> None:
    """Print the reliability of the confidence, and the best weights for these clips."""
    clips = [clip for path in data for clip in geodtm.open_dataset(path, split)]
    tracker = geodtm.Tracker.from_config("realtime", override or [])
    cues, confidence, right = observed(tracker, clips)
    weights = fitted(cues, (confidence / expit(cues @ tracker.pipeline.refinement.calibration)).clip(0, 1), right)
    typer.echo(f"{reliability(confidence, right)}\n\ncalibration:")
    typer.echo("\n".join(f"  {name}: {weight:.2f}" for name, weight in zip(Cues._fields, weights)))


if __name__ == "__main__":
    typer.run(main)
