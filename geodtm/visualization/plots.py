"""Plots of a track, and of an evaluation."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from geodtm.files import replacing
from geodtm.geometry.poses import rotation_error


def save_figure(figure: Figure, path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial)


def _margins(left: float, bottom: float) -> dict[str, float]:
    return {"left": left, "bottom": bottom, "right": 0.985, "top": 0.98, "wspace": 0.07, "hspace": 0.1}


def plot_track(path: Path, tracked: np.ndarray, confidence: np.ndarray, poses: np.ndarray) -> None:
    first = int(tracked.argmax())
    turns, poses = np.degrees(rotation_error(poses, poses[first])), poses.copy()
    turns[:first] = poses[:first] = np.nan  # the object had not been found
    figure = Figure(figsize=(9, 6))  # working out a layout would take as long as drawing
    panels = position, angle, trust = figure.subplots(3, sharex=True, gridspec_kw=_margins(0.09, 0.08))
    for values, name, colour in zip(poses[:, :3, 3].T, "xyz", ("tab:red", "tab:green", "tab:blue")):
        position.plot(values, color=colour, label=name)
    position.set_ylabel("in camera space (m)")
    position.legend(ncols=3)
    angle.plot(turns, color="black")
    angle.set_ylabel("turn since start (°)")
    trust.plot(confidence, color="black")
    trust.set(ylabel="confidence", ylim=(0, 1.03), xlabel="frame (lost ones are shaded)")
    for axes in panels:
        for frame in np.flatnonzero(np.diff(~tracked, prepend=False, append=False)).reshape(-1, 2):
            axes.axvspan(*(frame - 0.5), color="tab:red", alpha=0.15, linewidth=0)
    save_figure(figure, path)


def plot_accuracy(
    path: Path, errors: Mapping[str, np.ndarray], by_occlusion: Mapping[str, Mapping[str, float]]
) -> None:
    """`errors` holds each category's rotation and translation errors, (frames, 2) in degrees and centimetres."""
    figure = Figure(figsize=(13, 3.8))
    rotation, translation, occlusion = figure.subplots(1, 3, sharey=True, gridspec_kw=_margins(0.055, 0.13))
    for column, (axes, label, limit) in enumerate(
        [(rotation, "rotation error (°)", 30), (translation, "translation error (cm)", 10)]
    ):
        limits = np.linspace(0, limit, 121)
        lines = [
            axes.plot(limits, 100 * (values[:, column, None] <= limits).mean(axis=0))[0] for values in errors.values()
        ]
        axes.set(xlabel=label, ylim=(0, 101))
    rotation.set_ylabel("frames within (%)")
    # A category is the user's text, and must not be read as mathematics.
    rotation.legend(lines, [name.replace("$", r"\$") for name in errors])
    levels = {level: figures for level, figures in by_occlusion.items() if figures["frames"]}
    for key, label in (("5deg5cm", "5°5cm"), ("10deg10cm", "10°10cm")):
        occlusion.plot(list(levels), [figures[key] for figures in levels.values()], "o-", label=label)
    occlusion.set_xlabel("occlusion")
    occlusion.legend()
    save_figure(figure, path)
