"""Collecting the errors and poses of one sequence, whichever tracker or file they come from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from geodtm.data.models import TrueModel
from geodtm.data.recording import Recording
from geodtm.errors import InputError
from geodtm.evaluation.add import ModelDistances
from geodtm.evaluation.metrics import FrameError, frame_error
from geodtm.evaluation.report import Report, ScoredPose
from geodtm.geometry.poses import inverse
from geodtm.records import Estimate, ObjectTrack, Sequence


@dataclass
class Scores:
    """Of one sequence. The first three fields are those of a `Report`."""

    errors: list[FrameError] = field(default_factory=list)
    starts: list[FrameError] = field(default_factory=list)
    poses: list[ScoredPose] = field(default_factory=list)
    notes: Mapping[str, Any] = field(default_factory=dict)
    start_failures: list[str] = field(default_factory=list)  # for each track, why it could not start, or ""


class TrackScorer:
    """Adds to `scores` for one object, whose start frame is `first`."""

    def __init__(self, scores: Scores, sequence: Sequence, track: ObjectTrack, first: int) -> None:
        self.scores, self.sequence, self.track, self.first = scores, sequence, track, first
        self.model: TrueModel | None = sequence.true_model(track) if isinstance(sequence, Recording) else None
        self._distances = None if self.model is None else ModelDistances(self.model.points)
        self.object_from_box = np.eye(4) if track.object_from_box is None else track.object_from_box
        self._box_from_object, self._known = inverse(self.object_from_box), track.known
        self._number = next((at for at, one in enumerate(sequence.objects, 1) if one is track), 1)

    def score(self, index: int, estimate: Estimate) -> None:
        """`estimate.pose` is that of the true box. A frame without a true pose is passed over."""
        if not self._known[index]:
            return
        track, names = self.track, (self.sequence.name, self.track.name, self.sequence.frame_names[index])
        error, pose = frame_error(names[0], names[2], index, track, estimate), estimate.pose @ self._box_from_object
        if self.model is not None and self._distances is not None:
            add, add_s = self._distances(pose, track.poses[index] @ self._box_from_object)
            error = replace(error, model=self.model.name, add_cm=100 * add, add_s_cm=100 * add_s)
        (self.scores.starts if index == self.first else self.scores.errors).append(error)
        self.scores.poses.append(ScoredPose(*names, replace(estimate, pose=pose), self._number))


def start_frames(sequence: Sequence, category: str | None) -> list[tuple[ObjectTrack, int]]:
    """Each object, with the first frame in which it has a pose and enough of it shows. Those with none are left out."""
    tracks = [track for track in sequence.objects if category in (None, track.category)]
    for track in tracks:
        if not np.isfinite(track.size).all():
            raise InputError(f"'{track.name}' of {sequence.path} has no size. Add the data set's models or its masks.")
    return [(track, track.first_visible) for track in tracks if track.first_visible is not None]


def make_report(scored: Iterable[Scores], category: str | None, **protocol: Any) -> Report:
    report = Report([], protocol)
    for scores in scored:
        protocol.update(scores.notes)
        for name in ("errors", "starts", "poses"):
            getattr(report, name).extend(getattr(scores, name))
    if not report.errors:
        kind = f"of the category '{category}' " if category else ""
        raise InputError(f"There is nothing to score: no sequence has an object {kind}with true poses in two frames.")
    protocol.update(
        scored_frames="every frame after the start that has a true pose, lost or not",
        iou="oriented boxes; for symmetric objects the best of 20 spins",
        overall="frames pooled within a category, categories averaged",
    )
    if any(error.model for error in report.starts):
        protocol["add"] = "as on YCBInEOAT: all frames pooled, the start included; the AUC is up to 10 cm"
    return report
