"""Whether a trained tracker takes its rotation from the history: turn the history, and see how far it follows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from geodtm.geometry.poses import pose_from, turn, turn_between, unit
from geodtm.records import Frame, ObjectTrack
from geodtm.records import Sequence as Clip
from geodtm.stages import Target
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.rollout import Rollout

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


def _follows(pipeline: Pipeline, frames: list[Frame], track: ObjectTrack, axis: np.ndarray) -> list[float]:
    """The last frame is seen at its true pose, after earlier ones at theirs, and after the same ones turned."""
    rollout, memories, found = Rollout(pipeline.network, pipeline.cropper, pipeline.device), [], []
    *earlier, last = (Target(pose, track.size, False, track.category) for pose in track.poses[: len(frames)])
    for error in (np.eye(4), pose_from(turn(np.radians(TURN_DEG) * axis))):
        memories.append(memory := rollout.new_memory(np.random.default_rng(0)))
        first, *later = (target.at(target.pose @ error) for target in earlier)
        if rollout.start(frames[0], first, None, memory, 1) is None:
            return []
        for frame, target in zip(frames[1:], later):
            rollout.remember(frame, [None], [target], [None], [memory])
        memory.head = memories[0].head  # only the history is turned, and not what the head keeps of the first frame
        found += rollout.run(frames[-1], [last], [None], [memory], pipeline.loop.passes)
    if None in found:
        return []
    plain, turned = (np.linalg.inv(last.pose) @ one.after.pose for one in found)
    return [float(np.degrees(turn_between(turned, plain)[0] @ axis))]
