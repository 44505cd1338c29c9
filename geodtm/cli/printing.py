"""Results as text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from geodtm.workflows.track import TrackSummary


def describe_track(summary: TrackSummary) -> str:
    return f"{summary.frames} frames, {summary.lost} lost, {summary.step_ms:.1f} ms a frame"


def describe_accuracy(figures: Mapping[str, float]) -> str:
    return (
        f"Within 5° and 5 cm: {figures['5deg5cm']:.0f} % of frames. "
        f"Mean error: {figures['rotation_deg']:.1f}° and {figures['translation_cm']:.2f} cm"
    )
