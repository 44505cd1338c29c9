"""Judging whether what was found after a loss is the object, and whether it is turned the right way."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from geodtm.jit import lean
from geodtm.stages.alignment import Fit, cell_of, placed
from geodtm.stages.surface import Surface
from geodtm.view import View, depth_noise

_SURFELS, _BEYOND, _TOLERANCE = 120, 0.1, 0.05  # the lengths are in box diagonals
_MEMORY = 0.9
_PROBATION, _BRIEF_LOSS = 20, 2  # frames
_PROVEN_MERIT, _PROVEN_SHORTFALL = 0.6, 0.1
_SURPRISING_MERIT, _MORE_CONTINUED = 0.42, 0.08


class Look(NamedTuple):
    """How the part of the surface that shows agrees with the view, each from 0 to 1."""

    quality: float
    continued: float

    @staticmethod
    def of(surface: Surface, view: View, pose: np.ndarray, fit: Fit) -> Look:
        return Look(fit.merit / (fit.matched + fit.contradicted + 0.05), continued_share(surface, view, pose))


def continued_share(surface: Surface, view: View, pose: np.ndarray) -> float:
    """How much of the surface lies in planes that the view shows going on beyond the box."""
    return _continued(
        surface.surfels, surface.half, view.points, view.normals, view.intrinsics, np.array(pose, order="C")
    )


class Recovery:
    """Remembers how the object usually looks, so that the standard for finding it again is its own.

    After a loss the pose is on probation: the search goes on, and nothing joins the surface, until it fits as usual.
    """

    def __init__(self, pose: np.ndarray) -> None:
        self.frames_lost = self.probation = 0
        self.returning = False  # from more than a brief loss
        self.last_proven = pose
        self.usual: Look | None = None
        self._latest = Look(0, 0)

    def convinces(self, fit: Fit, look: Look, distance: float, hidden: float) -> bool:
        """Whether to believe an unexpected pose, `distance` from the expected one, of which a share is `hidden`.

        Part of an object fits in many places, so the further away, the better it has to fit; all the more if its
        absence is explained already. A flat piece fits on any table or wall, but those do not end where it does.
        """
        needed = _SURPRISING_MERIT + min(distance, 1.5) * (0.08 + 0.12 * hidden)
        ends = self.usual is None or look.continued < 1.3 * self.usual.continued + _MORE_CONTINUED
        return ends and fit.merit - 0.5 * fit.discoloured > needed

    def proves(self, fit: Fit, look: Look) -> bool:
        usual = 0 if self.usual is None else self.usual.quality
        return fit.merit >= _PROVEN_MERIT and look.quality >= usual - _PROVEN_SHORTFALL

    def observe(self, fit: Fit, look: Look, jumped: bool) -> None:
        """Called on every frame, which counts as lost until `found` is called."""
        self.returning = self.frames_lost > _BRIEF_LOSS
        if self.returning or jumped:
            self.probation = _PROBATION
        self.probation = 0 if self.proves(fit, look) else max(0, self.probation - 1)
        self.frames_lost += 1
        self._latest = look

    def found(self, pose: np.ndarray, clearly: bool) -> None:
        self.frames_lost = 0
        if clearly and not self.probation:
            self.last_proven = pose
            usual = self.usual or self._latest
            self.usual = Look(*(_MEMORY * old + (1 - _MEMORY) * new for old, new in zip(usual, self._latest)))


@lean
def _continued(
    surfels: np.ndarray,
    half: np.ndarray,
    points: np.ndarray,
    normals: np.ndarray,
    intrinsics: np.ndarray,
    pose: np.ndarray,
) -> float:
    """Follows each surfel's plane away from the middle of the box, to a little outside it, and looks there."""
    diagonal, total, found = 2 * np.sqrt(half[0] ** 2 + half[1] ** 2 + half[2] ** 2), 0.0, 0.0
    for at in range(0, len(surfels), 1 + len(surfels) // _SURFELS):
        point, normal, facing = placed(surfels, at, pose)
        height = surfels[at, 0] * surfels[at, 3] + surfels[at, 1] * surfels[at, 4] + surfels[at, 2] * surfels[at, 5]
        steps = np.inf
        for k in range(3):
            along = surfels[at, k] - height * surfels[at, 3 + k]
            room = half[k] + _BEYOND * diagonal - surfels[at, k] * np.sign(along)
            steps = min(steps, room / (abs(along) + 1e-9))
        there = (
            point[0] + steps * (point[0] - pose[0, 3] - height * normal[0]),
            point[1] + steps * (point[1] - pose[1, 3] - height * normal[1]),
            point[2] + steps * (point[2] - pose[2, 3] - height * normal[2]),
        )
        r, c = cell_of(there, intrinsics, points) if facing > 0.2 and there[2] > 0 else (-1, -1)
        if r >= 0 and points[r, c, 2] > 0:
            gap = agreement = 0.0
            for k in range(3):
                gap += normal[k] * (points[r, c, k] - there[k])
                agreement += normal[k] * normals[r, c, k]
            total += facing
            found += facing * (agreement > 0.85 and abs(gap) < _TOLERANCE * diagonal + depth_noise(there[2]))
    return found / (total + 1)
