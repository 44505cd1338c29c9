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
    place = f"{math.hypot(*estimate.camera_from_box[:3, 3]):.2f} m away" if estimate.placed else "not found yet"
    return f"{name}: size {' × '.join(f'{edge:.3f}' for edge in estimate.size)} m, {place}"


def describe_track(summary: TrackSummary) -> str:
    lost = ", ".join(
        f"{count} lost" + (f" for {name}" if len(summary.lost) > 1 else "") for name, count in summary.lost.items()
    )
    unreadable = f" ({summary.unreadable} unreadable)" if summary.unreadable else ""
    used = " and ".join(["masks"] * summary.masked + ["camera poses"] * summary.camera_given)
    given = f", with the recording's {used}" if used else ""
    absent = "".join(
        f"\n{name} was never found. Check the model's scale, or hint at it with --box." for name in summary.never_found
    )
    return f"{summary.frames} frames, {lost}{unreadable}, {summary.step_ms:.1f} ms a frame{given}{absent}"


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
    unit = f"; 1 scene unit = {report.protocol['metres_per_unit']:g} m" if "metres_per_unit" in report.protocol else ""
    protocol = report.protocol["name"] + (", aligned at the first frame" if report.protocol.get("aligned") else "")
    lines = [*_table(rows, 1), f"Shares in per cent; errors as mean / median. Protocol: {protocol}{unit}"]
    return "\n".join([*lines, *_add_table(report)])


def _add_table(report: Report) -> list[str]:
    """Laid out as papers report YCBInEOAT."""
    if not (models := report.models):
        return []
    everything = {**report.overall, "frames": sum(figures["frames"] for figures in models.values())}
    rows = [["", "", "AUC", "mean (cm)", "frames"]]
    for name, figures in (*models.items(), ("All", everything)):
        rows.append(
            [name, "ADD-S", f"{figures['add_s_auc']:.2f}", f"{figures['add_s_cm']:.2f}", str(figures["frames"])]
        )
        rows.append(["", "ADD", f"{figures['add_auc']:.2f}", f"{figures['add_cm']:.2f}", ""])
    return ["", *_table(rows, 2), "AUC in per cent, up to 10 cm, with the start frames."]


def _table(rows: list[list[str]], labels: int) -> list[str]:
    """The first `labels` columns are flush left, and the figures flush right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    pads = [str.ljust] * labels + [str.rjust] * (len(widths) - labels)
    return ["  ".join(pad(text, width) for pad, text, width in zip(pads, row, widths)).rstrip() for row in rows]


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
