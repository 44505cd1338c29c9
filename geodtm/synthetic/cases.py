"""Table scenes with one known difficulty. `datasets/case.yaml` explains each setting."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from geodtm.geometry.poses import pose_from, turn, unit
from geodtm.synthetic.categories import CATEGORIES
from geodtm.synthetic.meshes import Mesh
from geodtm.synthetic.recipe import Amount, MakeObject, one_of
from geodtm.synthetic.scenes import UP, Body, Scene, block
from geodtm.synthetic.shapes import cuboid, dressed, lathed
from geodtm.synthetic.table import TableRecipe

EVENT_FRAME = 12
_SHAPES = {
    "cup": CATEGORIES["mug"].parts,
    "cylinder": lambda rng: [lathed(np.array([0, 1, 1, 0]) * rng.uniform(0.25, 0.5), [0, 0, 1, 1])],
    "box": lambda rng: [cuboid(rng.uniform(0.3, 1, 3))],
}
_EVENTS = ("none", "twin", "stop", "reverse", "cover", "leave", "drop", "spoil")
_TWIN_GAP = 0.03
_EXIT_FRAMES = 8
_DROPPED_SHARE, _FRAME_RATE = 0.4, 30


@dataclass(frozen=True)
class CaseRecipe(TableRecipe):
    subject: Annotated[str, one_of("subject", ["any", *_SHAPES])]
    event: Annotated[str, one_of("event", _EVENTS)]
    hidden_frames: Annotated[int, Field(ge=1, le=100_000)]
    jump_m: Amount
    jump_deg: Amount

    def stage(self, rng: np.random.Generator, make_object: MakeObject) -> Scene:
        if self.event == "drop":
            kept = np.cumsum([0, *rng.geometric(1 - _DROPPED_SHARE, self.frames - 1).clip(max=4)])
            whole = replace(self, frames=int(kept[-1]) + 1, event="none").stage(rng, make_object)
            return replace(whole.at(kept), timestamps=kept / _FRAME_RATE)
        scene = super().stage(rng, make_object)
        if self.event == "cover":
            return replace(scene, props=[*scene.props, self._cover(rng, scene)])
        return replace(scene, spoilt=(EVENT_FRAME, EVENT_FRAME + 8)) if self.event == "spoil" else scene

    def subject_mesh(self, rng: np.random.Generator, usual: Mesh) -> Mesh:
        if self.subject == "any":
            return usual
        return dressed(rng, self.subject, _SHAPES[self.subject](rng), 1).with_diagonal(usual.diagonal)

    def cast(self, rng: np.random.Generator, subject: Body, camera: np.ndarray) -> list[Body]:
        path, now = subject.world_from_body, np.arange(self.frames)
        sideways = unit(camera[0, :3, 0] * (1 - UP)) * rng.choice([-1, 1])
        if self.event == "twin":
            return [subject, _twin(rng, subject, sideways)]
        if self.event in ("stop", "reverse"):
            path = path[np.minimum(now, EVENT_FRAME if self.event == "stop" else np.abs(2 * EVENT_FRAME - now))]
        offsets, later = np.zeros((self.frames, 3)), now >= EVENT_FRAME + self.hidden_frames // 2
        if self.event == "leave":
            # Out at one side of the picture, and in at the other.
            edge = np.linalg.norm(camera[0, :3, 3] - path[0, :3, 3]) * 0.7 / self.focal[0] + subject.mesh.diagonal
            gone, back = EVENT_FRAME + _EXIT_FRAMES, EVENT_FRAME + _EXIT_FRAMES + self.hidden_frames
            moments = [EVENT_FRAME, gone, back - 1, back, back + _EXIT_FRAMES]
            offsets, later = (
                np.interp(now, moments, [0, edge, edge, -edge, -self.jump_m])[:, None] * sideways,
                now >= back,
            )
        elif self.event == "cover":
            offsets[later] = self.jump_m * unit(rng.normal(size=3) * (1 - UP))
        turned = turn(later[:, None] * UP * np.radians(self.jump_deg) * rng.choice([-1, 1]))
        return [Body(subject.mesh, pose_from(turned @ path[:, :3, :3], path[:, :3, 3] + offsets))]

    def _cover(self, rng: np.random.Generator, scene: Scene) -> Body:
        """A board halfway to the subject for the hidden frames, and behind the camera otherwise."""
        subject, since = scene.objects[0], np.arange(self.frames) - EVENT_FRAME
        side = 0.75 * subject.mesh.diagonal + self.jump_m
        centres = (np.linalg.inv(scene.world_from_camera) @ subject.world_from_body)[:, :3, 3]
        places = centres * np.where((since >= 0) & (since < self.hidden_frames), 0.5, -1)[:, None]
        board = block(rng, "board", np.array([side, side, 0.005]), side)
        return Body(board, scene.world_from_camera @ pose_from(translation=places))


def _twin(rng: np.random.Generator, subject: Body, sideways: np.ndarray) -> Body:
    """The same object at nearly the same size, at rest just beyond the subject's furthest reach to one side."""
    mesh = subject.mesh.with_diagonal(subject.mesh.diagonal * rng.uniform(0.95, 1.05))
    path = subject.world_from_body
    reaches = (subject.mesh.vertices @ (sideways @ path[:, :3, :3]).T).max(axis=0) + path[:, :3, 3] @ sideways
    nearest = path[reaches.argmax()]
    back = (mesh.vertices @ (sideways @ nearest[:3, :3])).min() + nearest[:3, 3] @ sideways
    return Body.still(mesh, pose_from(translation=sideways * (reaches.max() + _TWIN_GAP - back)) @ nearest, len(path))
