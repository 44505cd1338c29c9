"""What is done to an object on a table: it is carried, turned, handed over, put down, pushed and rolled."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from geodtm.geometry.poses import pose_from, turn, unit
from geodtm.synthetic.meshes import Mesh
from geodtm.synthetic.recipe import pick
from geodtm.synthetic.scenes import UP, resting_pose, wander

MOVES = ("carry", "stack", "hand_over", "push", "roll", "touch")
_SHORTEST_MOVE = 8  # frames


@dataclass(frozen=True)
class Grip:
    holder: int  # 0, or 1 for the one that takes the object in a handover
    first: int  # frame
    last: int


@dataclass(frozen=True)
class Action:
    world_from_object: np.ndarray  # (T, 4, 4)
    grips: list[Grip]
    stands: list[np.ndarray]  # for each place above the table where the object is put, the point (3,) beneath it


def ease(share: np.ndarray) -> np.ndarray:
    """From rest at 0 to rest at 1."""
    share = np.clip(share, 0, 1)
    return share**2 * (3 - 2 * share)


@dataclass
class Planner:
    """Strings moves together. The object keeps within `reach` of the origin, and never enters what it stands on."""

    rng: np.random.Generator
    mesh: Mesh
    upright_share: float
    reach: float  # metres
    turn_speed: float  # radians a frame, on average over a move
    speed: float  # metres a frame

    def plan(self, frames: int, weights: dict[str, float]) -> Action:
        self._rotations = [resting_pose(self.rng, self.mesh, self.upright_share)[:3, :3]]
        # x, y, the height of what it stands on, and how far it is lifted off that, from 0 to 1.
        self._places = [np.array([*self._spot(), 0, 0])]
        self._grips: list[Grip] = []
        self._stands: list[np.ndarray] = []
        self._holder = 0
        self._wait(10, 22)
        while len(self._places) < frames:
            move = pick(self.rng, weights)
            self._since = len(self._places)
            # Pushing or rolling would take it off its stand.
            getattr(self, "_carry" if self._places[-1][2] and move in ("push", "roll") else f"_{move}")()
            self._wait(1, 5)
            self._grips.append(Grip(self._holder, self._since - 2, len(self._places)))
            self._wait(10, 24)
        return Action(self._poses(), self._grips, self._stands)

    def _poses(self) -> np.ndarray:
        rotations, (x, y, floor, lifted) = np.array(self._rotations), np.transpose(self._places)
        sway = lifted[:, None] * wander(self.rng, len(x), self.rng.uniform(0, 0.012), 0.2, 6)
        rotations = turn(sway[:, :3]) @ rotations
        on_floor = -(rotations[:, 2] @ self.mesh.vertices.T).min(axis=1)
        in_air = self.mesh.diagonal / 2 + self.reach * self.rng.uniform(0.2, 0.6)
        centres = np.stack([x, y, floor + on_floor + lifted * (in_air - on_floor)], axis=1)
        return pose_from(rotations, centres + sway[:, 3:] * self.reach * 0.8)

    def _spot(self) -> np.ndarray:
        return self.rng.uniform(-0.8, 0.8, 2) * self.reach

    def _wait(self, shortest: int, longest: int) -> None:
        frames = self.rng.integers(shortest, longest + 1)
        self._rotations += [self._rotations[-1]] * frames
        self._places += [self._places[-1]] * frames

    def _go(self, rotation_vector: np.ndarray, place: np.ndarray) -> None:
        step = place - self._places[-1]
        length = np.linalg.norm(step * [1, 1, 1, self.reach / 2])
        frames = max(np.linalg.norm(rotation_vector) / self.turn_speed, length / self.speed, _SHORTEST_MOVE)
        shares = ease(np.linspace(0, 1, round(frames * self.rng.uniform(0.85, 1.25)) + 1)[1:, None])
        self._rotations += list(turn(shares * rotation_vector) @ self._rotations[-1])
        self._places += list(self._places[-1] + shares * step)

    def _turn_in_air(self) -> None:
        axis = unit(self.rng.normal(size=3))
        if not self._places[-1][3]:
            self._go(axis * self.rng.uniform(0, 0.5), np.array([*self._places[-1][:3], 1]))
        self._go(axis * self.rng.uniform(0.7, 2.8), np.array([*self._spot(), self._places[-1][2], 1]))

    def _carry(self, floor: float = 0) -> None:
        self._turn_in_air()
        rest = resting_pose(self.rng, self.mesh, self.upright_share)[:3, :3]
        # Of several headings, it is put down at the one that needs the least turning.
        options = turn(UP * self.rng.uniform(0, 2 * np.pi, (3, 1))) @ rest @ self._rotations[-1].T
        rotation_vector, spot = min(Rotation.from_matrix(options).as_rotvec(), key=np.linalg.norm), self._spot()
        self._go(0.85 * rotation_vector, np.array([*spot, floor, 1]))
        self._go(0.15 * rotation_vector, np.array([*spot, floor, 0]))
        if floor:
            self._stands.append(np.array([*spot, floor]))

    def _stack(self) -> None:
        self._carry(floor=self.rng.uniform(0.02, 0.07))

    def _hand_over(self) -> None:
        self._turn_in_air()
        self._wait(6, 14)
        self._grips.append(Grip(self._holder, self._since - 2, len(self._places)))
        self._holder, self._since = 1 - self._holder, len(self._places) - 2
        self._wait(3, 8)
        self._carry()

    def _push(self) -> None:
        self._go(UP * self.rng.uniform(-2, 2), np.array([*self._spot(), 0, 0]))

    def _roll(self) -> None:
        """About a level edge of its box, by quarter turns, and towards the middle of the table."""
        level = [axis for axis in self._rotations[-1].T[[1, 0, 2]] if abs(axis[2]) < 0.5]
        axis = level[int(self.rng.random() < 0.25)]
        heading, girth = np.cross(axis, UP), np.median(self.mesh.size) / 2
        angle = self.rng.integers(1, 4) * np.pi / 2 * np.copysign(1, -heading[:2] @ self._places[-1][:2])
        travel = np.clip(angle * girth, -1.3 * self.reach, 1.3 * self.reach)
        self._go(axis * angle, self._places[-1] + np.append(heading * travel, 0))

    def _touch(self) -> None:
        self._wait(2, 8)
