"""Results as text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from geodtm.evaluation import Report
    from geodtm.records import Estimate
    from geodtm.workflows.track import TrackSummary

METRICS = {
    "5deg5cm": "5°5cm",
    "10deg10cm": "10°10cm",
    "miou": "mIoU",
    "rotation_deg": "R (°)",
    "translation_cm": "T (cm)",
    "scale_cm": "S (cm)",
}
_COLUMNS = {"frames": "frames", **METRICS}


def describe_start(name: str, estimate: Estimate) -> str:
    """A wrong depth scale or unit shows here at a glance."""
    distance = math.hypot(*estimate.camera_from_box[:3, 3])
    return f"{name}: size {' × '.join(f'{edge:.3f}' for edge in estimate.size)} m, {distance:.2f} m away"


def describe_track(summary: TrackSummary) -> str:
    lost = ", ".join(
        f"{count} lost" + (f" for {name}" if len(summary.lost) > 1 else "") for name, count in summary.lost.items()
    )
    unreadable = f" ({summary.unreadable} unreadable)" if summary.unreadable else ""
    used = " and ".join(["masks"] * summary.masked + ["camera poses"] * summary.camera_given)
    given = f", with the recording's {used}" if used else ""
    return f"{summary.frames} frames, {lost}{unreadable}, {summary.step_ms:.1f} ms a frame{given}"


def describe_accuracy(figures: Mapping[str, float]) -> str:
    return (
        f"Within 5° and 5 cm: {figures['5deg5cm']:.0f} % of frames. "
        f"Mean error: {figures['rotation_deg']:.1f}° and {figures['translation_cm']:.2f} cm"
    )


def describe_report(report: Report) -> str:
    def cell(figures: Mapping[str, float], key: str) -> str:
        median = f" / {figures[f'median_{key}']:.1f}" if f"median_{key}" in figures else ""
        return f"{figures[key]:.{0 if key == 'frames' else 1}f}{median}"

    groups = [
        *report.categories.items(),
        ("overall", report.overall),
        ("still", report.still),
        ("moving", report.moving),
    ]
    groups += [(f"occlusion: {level}", figures) for level, figures in report.occlusion.items()]
    rows = [["", *_COLUMNS.values()]]
    rows += [[name, *(cell(figures, key) for key in _COLUMNS)] for name, figures in groups if figures["frames"]]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        row[0].ljust(widths[0]) + "".join(text.rjust(width + 2) for text, width in zip(row[1:], widths[1:]))
        for row in rows
    ]
    unit = f"; 1 scene unit = {report.protocol['metres_per_unit']:g} m" if "metres_per_unit" in report.protocol else ""
    return "\n".join(
        [*lines, f"Shares in per cent; errors as mean / median. Protocol: {report.protocol['name']}{unit}"]
    )


def describe_sequences(sequences: Iterable[Mapping[str, Any]]) -> str:
    def metres(values: Iterable[float]) -> str:
        return " ".join(f"{value:.3f}" for value in values) + " m"

    lines = []
    for one in sequences:
        (fx, _, cx), (_, fy, cy), _ = one["intrinsics"]
        depth = "no depth" if one["median_depth_m"] is None else f"median depth {one['median_depth_m']:.2f} m"
        count = "live" if one["frames"] is None else one["frames"]
        lines.append(f"{one['name']} ({one['format']}): {count} frames of {'×'.join(map(str, one['resolution']))}")
        lines.append(f"  fx {fx:.1f}, fy {fy:.1f}, cx {cx:.1f}, cy {cy:.1f}; {depth}")
        lines += [f"  {role.replace('_', ' ')}: {topic}" for role, topic in one.get("topics", {}).items()]
        for track in one["objects"]:
            size = "size unknown" if track["size"] is None else f"size {metres(track['size'])}"
            place = (
                "not in the first frame"
                if track["pose"] is None
                else f"at {metres(row[3] for row in track['pose'][:3])}"
            )
            lines.append(f"  object {track['name']}: {track['category'] or 'no category'}, {size}, {place}")
    return "\n".join(lines)
