"""Whether a trained tracker takes its rotation from the history: turn the history, and see how far it follows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from geodtm.geometry.poses import pose_from, turn, turn_between, unit
from geodtm.records import Frame, ObjectTrack
from geodtm.records import Sequence as Clip
from geodtm.stages import Target
from geodtm.tracking.pipeline import Pipeline

TURN_DEG = 10
_FRAMES, _CLIPS, _VISIBILITY = 5, 30, 0.8


def followed_degrees(source: str, clips: Sequence[Clip], category: str | None) -> list[float]:
    """For each object without symmetry that shows well in a clip's first frames."""
    rng, pipelines, followed = np.random.default_rng(0), {}, []
    for clip in clips[:_CLIPS]:
        frames = [clip.frame(index) for index in range(min(_FRAMES, len(clip)))]
        for track in clip.objects:
            shows = track.known[:_FRAMES].all() and track.visibility[:_FRAMES].min() >= _VISIBILITY
            if shows and track.symmetry_axis is None and category in (None, track.category):
                own, axis = source.replace("{category}", track.category or "any"), unit(rng.normal(size=3))
                if own not in pipelines:
                    pipelines[own] = Pipeline.trained(own, ["ops=fused"])
                followed += _follows(pipelines[own], frames, track, axis)
    return followed


@torch.inference_mode()
def _follows(pipeline: Pipeline, frames: list[Frame], track: ObjectTrack, axis: np.ndarray) -> list[float]:
    """The last frame is seen at its true pose, after earlier ones at theirs, and after the same ones turned."""
    network, rng = pipeline.network, np.random.default_rng(0)
    targets = [Target(pose, track.size, False, track.category) for pose in track.poses[: len(frames)]]
    crops = [pipeline.cropper(frame, target, rng) for frame, target in zip(frames, targets)]
    if any(crop is None for crop in crops):
        return []
    state, corrections, last = None, [], targets[-1].as_prior()
    for error in (np.eye(4), pose_from(turn(np.radians(TURN_DEG) * axis))):
        histories = network.new_histories()
        for crop, target in zip(crops[:-1], targets):
            prior = target.at(target.pose @ error).as_prior()
            proposal = network.propose(features := network.encode(crop, prior), prior, histories, state)
            state = network.head.start(proposal, prior) if state is None else state
            network.remember(features, proposal, prior, histories)
        corrections.append(network.propose(network.encode(crops[-1], last), last, histories, state).correction[0])
    return [float(np.degrees(turn_between(corrections[1].numpy(), corrections[0].numpy())[0] @ axis))]
