"""ROS's tree of coordinate frames, over the last few seconds."""

from __future__ import annotations

from bisect import bisect_left
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from geodtm.geometry.poses import inverse, pose_from

_KEPT_S = 10  # as tf does
_REACH_S = 0.05  # how far a transform is taken to hold before its first sample and after its last
_LONGEST_GAP_S = 2  # between two samples that are interpolated


def frame_name(stated: str) -> str:
    return stated.strip().lstrip("/")


def seconds_of(header: Any) -> float:
    return header.stamp.sec + 1e-9 * header.stamp.nanosec


class _Edge:
    """The pose of a frame in its parent, as rows of translation and quaternion."""

    def __init__(self, parent: str, is_static: bool) -> None:
        self.parent, self.is_static = parent, is_static
        self.times: list[float] = []
        self.rows: list[tuple[float, ...]] = []

    def add(self, time: float, row: tuple[float, ...]) -> None:
        if self.is_static or (self.times and time < self.times[-1] - _KEPT_S):  # or the clock was set back
            del self.times[:], self.rows[:]
        place = bisect_left(self.times, time)
        self.times.insert(place, time)
        self.rows.insert(place, row)
        old = bisect_left(self.times, time - _KEPT_S)
        del self.times[:old], self.rows[:old]

    def at(self, time: float | None) -> np.ndarray | None:
        times = self.times
        if self.is_static or time is None:
            return _pose(np.array(self.rows[-1]))
        place = bisect_left(times, time)
        before, after = max(place - 1, 0), min(place, len(times) - 1)
        if not 0 < times[after] - times[before] <= _LONGEST_GAP_S:
            nearest = min(before, after, key=lambda at: abs(times[at] - time))
            return _pose(np.array(self.rows[nearest])) if abs(times[nearest] - time) <= _REACH_S else None
        share = (time - times[before]) / (times[after] - times[before])
        early, late = np.array([self.rows[before], self.rows[after]])
        start = Rotation.from_quat(early[3:])
        rotation = start * Rotation.from_rotvec(share * (start.inv() * Rotation.from_quat(late[3:])).as_rotvec())
        return pose_from(rotation.as_matrix(), early[:3] + share * (late[:3] - early[:3]))


def _pose(row: np.ndarray) -> np.ndarray:
    return pose_from(Rotation.from_quat(row[3:]).as_matrix(), row[:3])


class TransformTree:
    def __init__(self) -> None:
        self._edges: dict[str, _Edge] = {}  # by the child's name

    @property
    def frames(self) -> set[str]:
        return {*self._edges, *(edge.parent for edge in self._edges.values())}

    def add(self, message: Any, is_static: bool) -> None:
        """A `tf2_msgs/TFMessage`. As in tf, a transform with NaN or no unit quaternion is ignored."""
        for stamped in message.transforms:
            move, turn = stamped.transform.translation, stamped.transform.rotation
            row = move.x, move.y, move.z, turn.x, turn.y, turn.z, turn.w
            child, parent = frame_name(stamped.child_frame_id), frame_name(stamped.header.frame_id)
            if abs(sum(value**2 for value in row[3:]) - 1) < 0.02 and abs(sum(row[:3])) < np.inf:
                if child not in self._edges or self._edges[child].parent != parent:
                    self._edges[child] = _Edge(parent, is_static)
                self._edges[child].is_static |= is_static
                self._edges[child].add(seconds_of(stamped.header), row)

    def only_static(self) -> TransformTree:
        tree = TransformTree()
        for child, edge in self._edges.items():
            if edge.is_static:
                tree._edges[child] = _Edge(edge.parent, True)
                tree._edges[child].add(edge.times[-1], edge.rows[-1])
        return tree

    def connects(self, target: str, source: str) -> bool:
        return self._paths(target, source) is not None

    def has_reached(self, target: str, source: str, time: float) -> bool:
        """Whether later messages would leave `lookup` as it is."""
        paths = self._paths(target, source)
        return paths is not None and all(edge.is_static or edge.times[-1] >= time for path in paths for edge in path)

    def lookup(self, target: str, source: str, time: float | None) -> np.ndarray | None:
        """`target_from_source` at `time`, or else the latest; None if it is not known."""
        if (paths := self._paths(target, source)) is None:
            return None
        ends = []
        for path in paths:
            ends.append(np.eye(4))
            for edge in path:
                if (pose := edge.at(time)) is None:
                    return None
                ends[-1] = pose @ ends[-1]
        return inverse(ends[0]) @ ends[1]

    def _paths(self, *frames: str) -> list[list[_Edge]] | None:
        """From each of two frames up to their nearest common ancestor."""
        lines = [[frame] for frame in frames]
        for line in lines:
            while line[-1] in self._edges and self._edges[line[-1]].parent not in line:
                line.append(self._edges[line[-1]].parent)
        if (common := next((frame for frame in lines[0] if frame in lines[1]), None)) is None:
            return None
        return [[self._edges[frame] for frame in line[: line.index(common)]] for line in lines]
