"""Accuracy against visibility and against the history's length, and boxes under occlusion."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from geodtm.cli.printing import METRICS
from geodtm.evaluation.report import OCCLUSION_LEVELS
from geodtm.evaluation.runner import noisy_start, start_frames
from geodtm.geometry.boxes import EDGES, corners
from geodtm.geometry.cameras import ball_window, project
from geodtm.geometry.poses import transform
from geodtm.records import Estimate, ObjectTrack
from geodtm.records import Sequence as Clip
from geodtm.starting import EmptyStartError
from geodtm.tracking import Tracker
from geodtm.visualization.plots import save_figure
from paper.plan import HISTORY, Study
from paper.running import PROTOCOL, Result, scored_clips, source_of
from paper.tables import by_label, values

_EXAMPLES, _CLIPS_SEARCHED = 3, 50
_SHOWN_VISIBILITY, _EARLIEST = 0.45, 6  # of the frame shown, and the frames tracked before it


def write_figures(study: Study, results: Sequence[Result]) -> None:
    if main := by_label(results, "main"):
        save_figure(_visibility(main), study.report / "visibility.png")
    if learnt := [seeds[0] for seeds in main.values() if seeds[0].run.learnt]:
        save_figure(_boxes(study, learnt), study.report / "occlusion.jpg")
    if len(history := by_label(results, "history")) > 2:
        save_figure(_history(history), study.report / "history.png")


def _visibility(rows: dict[str, list[Result]]) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, key in zip(figure.subplots(1, 2, sharey=True), METRICS):
        for label, seeds in rows.items():
            levels = {level: found for level in OCCLUSION_LEVELS if (found := values(seeds, "occlusion", level, key))}
            style = "o-" if seeds[0].run.pipeline.endswith("dtm") else "o--" if seeds[0].run.learnt else ":"
            axes.plot(list(levels), list(map(fmean, levels.values())), style, label=label)
        axes.set(xlabel="occlusion", ylabel=f"{METRICS[key]} (%)")
    axes.legend()
    return figure


def _history(rows: dict[str, list[Result]]) -> Figure:
    """A dot for each seed. The band spans the baseline's seeds."""
    lengths = {4: rows.get("six_pack_dtm", []), **{length: rows.get(run.label, []) for length, run in HISTORY.items()}}
    lengths = {length: seeds for length, seeds in sorted(lengths.items()) if seeds}
    figure = Figure(figsize=(12, 3), layout="constrained")
    for axes, key in zip(figure.subplots(1, 4), METRICS):
        found = {length: values(seeds, "overall", key) for length, seeds in lengths.items()}
        axes.plot(list(found), list(map(fmean, found.values())), label="six_pack_dtm")
        axes.plot(*zip(*((length, one) for length, some in found.items() for one in some)), "o", color="C0")
        if baseline := values(rows.get("six_pack", []), "overall", key):
            axes.axhline(fmean(baseline), color="black", linestyle="--", label="six_pack")
            axes.axhspan(min(baseline), max(baseline), color="black", alpha=0.1, linewidth=0)
        axes.set(xlabel="history length", title=METRICS[key], xticks=list(found))
    axes.legend()
    return figure


def _boxes(study: Study, results: Sequence[Result]) -> Figure:
    """True boxes in green, and predicted ones in red. The frames are chosen by the truth alone."""
    candidates = [
        (clip, track, first, first + _EARLIEST + int(np.nanargmin(gaps)))
        for clip in scored_clips(study)[:_CLIPS_SEARCHED]
        for track, first in start_frames(clip, study.category)
        if np.isfinite(
            gaps := np.where(track.known, np.abs(track.visibility - _SHOWN_VISIBILITY), np.nan)[first + _EARLIEST :]
        ).any()
    ]
    candidates.sort(key=lambda case: _unsuitability(*case))
    examples = list({case[1].category: case for case in reversed(candidates)}.values())[:_EXAMPLES]
    figure = Figure(figsize=(2.2 * len(results), 2.3 * max(1, len(examples))), layout="constrained")
    for row, case in zip(figure.subplots(max(1, len(examples)), len(results), squeeze=False), examples):
        for axes, result in zip(row, results):
            _show(axes, *case, _estimate(study, result, *case))
            axes.set_title(result.run.label, fontsize=9)
    return figure


def _unsuitability(clip: Clip, track: ObjectTrack, first: int, shown: int) -> float:
    """Best is an object that starts in full view, and is half hidden later although its centre is in the image."""
    pixel = project(track.poses[shown, :3, 3], clip.intrinsics)
    off_centre = np.abs(pixel / clip.intrinsics[:2, 2] - 1).max()
    return abs(track.visibility[shown] - _SHOWN_VISIBILITY) - track.visibility[first] + max(0, off_centre - 0.6)


def _estimate(study: Study, result: Result, clip: Clip, track: ObjectTrack, first: int, shown: int) -> Estimate:
    tracker = Tracker.from_config(source_of(study, result.run).replace("{category}", track.category or "any"))
    pose, size = noisy_start(clip, track, first, PROTOCOL, result.run.seed)
    try:
        tracker.start(
            clip.frame(first), pose=pose, size=size, category=track.category, symmetry_axis=track.symmetry_axis
        )
    except EmptyStartError:
        return Estimate(pose, size)
    return [tracker.step(clip.frame(index)) for index in range(first + 1, shown + 1)][-1]


def _show(axes: Axes, clip: Clip, track: ObjectTrack, first: int, shown: int, estimate: Estimate) -> None:
    axes.imshow(clip.frame(shown).rgb)
    for pose, size, colour in ((track.poses[shown], track.size, "lime"), (estimate.pose, estimate.size, "red")):
        axes.plot(*project(transform(pose, corners(size)), clip.intrinsics)[EDGES].T, color=colour, linewidth=1)
    (u, v), reach = ball_window(track.poses[shown, :3, 3], 0.8 * float(np.linalg.norm(track.size)), clip.intrinsics)
    axes.set(xlim=(u - reach, u + reach), ylim=(v + reach, v - reach))
    axes.set_axis_off()
