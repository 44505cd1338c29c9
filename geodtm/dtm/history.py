"""The frames that DTM looks back on, aligned in object space (section IV-D)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from geodtm.config import limits
from geodtm.dtm.features import FrameFeatures
from geodtm.dtm.memo import Memo
from geodtm.errors import InputError, check_shape
from geodtm.geometry.se3 import full_precision, to_object


class History:
    """The last `length` frames of a batch of tracks, first in, first out, each aligned by its own final pose.

    It stores copies, so callers may reuse their tensors. It also holds the neighbours and gates that DTM has worked
    out between its frames. Tracks that begin at different times get a history each, and a `Window` over them all.

    Args:
        detach: cut stored features off from their graph, so that no gradient reaches the encoder through them.
    """

    def __init__(self, length: limits.HistoryLength, detach: bool = True) -> None:
        if length < 0:
            raise InputError(f"The history's length is {length}, but must be 0 or more.")
        self.length, self.detach = length, detach
        self.clear()

    def __len__(self) -> int:
        return len(self.frames)

    def clear(self) -> None:
        self.frames: tuple[FrameFeatures, ...] = ()  # oldest first; for reading only
        self.memo: Memo | None = Memo()
        self._recent: tuple[FrameFeatures, ...] = ()

    @staticmethod
    def align(features: FrameFeatures, camera_from_object: Tensor, diagonal: Tensor) -> FrameFeatures:
        """Move camera-space features into object space, measured in box diagonals. Poses (B, 4, 4), diagonals (B,)."""
        check_shape("The pose", camera_from_object.shape, (features.points.shape[0], 4, 4))
        check_shape("The diagonal", diagonal.shape, (features.points.shape[0],))
        if features.points.shape[1] == 0:
            return features
        pose, diagonal = camera_from_object.to(features.points), diagonal.to(features.points)
        with full_precision():
            normals = None if features.normals is None else features.normals @ pose[:, :3, :3]
        return replace(features, points=to_object(features.points, pose, diagonal), normals=normals)

    def push(self, features: FrameFeatures, camera_from_object: Tensor, diagonal: Tensor) -> None:
        """Store camera-space features under the frame's final pose, dropping the oldest frame if need be."""
        pose = camera_from_object.detach()
        self.append(self.copied(self.align(features, pose, diagonal.detach())), pose)

    def copied(self, aligned: FrameFeatures) -> FrameFeatures:
        """The frame as it is stored."""
        stored = aligned.tidied().mapped(lambda values: (values.detach() if self.detach else values).clone())
        return stored if stored.lengths is None else replace(stored, lengths=stored.lengths.clone())

    def append(self, stored: FrameFeatures, camera_from_object: Tensor, anchored: bool = False) -> None:
        """Like `push`, for a frame that is aligned and copied. With `anchored`, the caller will `anchor` next."""
        self._recent = _last((*self._recent, stored), self.length)
        if not anchored:
            self._show(self._choose(stored, camera_from_object))

    def anchor(self, keyframe: FrameFeatures, original: FrameFeatures | None = None) -> None:
        """Give the oldest place to an aligned `keyframe` until the next frame is stored.

        If it is a stored frame under a corrected pose, name that `original`, so that it does not appear twice.
        """
        others = tuple(frame for frame in self._recent if frame is not keyframe and frame is not original)
        self._show((keyframe, *_last(others, self.length - 1))[: self.length])

    def window(self, current: FrameFeatures) -> tuple[FrameFeatures, ...]:
        """Always `length` frames: a short history repeats its oldest, and an empty one repeats `current`."""
        return (self.frames or (current,))[:1] * (self.length - len(self.frames)) + self.frames

    def _choose(self, newest: FrameFeatures, camera_from_object: Tensor) -> tuple[FrameFeatures, ...]:
        return self._recent

    def _show(self, frames: tuple[FrameFeatures, ...]) -> None:
        self.frames = frames
        if self.memo is not None:
            self.memo.keep_only(frames)


class KeyframeHistory(History):
    """A history whose oldest place goes to a keyframe, which keeps errors from adding up. Not in the paper.

    A frame becomes a keyframe when the camera sees the object from at least `spacing_deg` away from all earlier
    keyframes, which also bounds their number. The one in the window is the earliest within that angle of the newest
    frame. Each track of a batch has its own keyframes.
    """

    def __init__(
        self, length: limits.HistoryLength, spacing_deg: Annotated[float, Field(ge=5, le=180)] = 30, detach: bool = True
    ) -> None:
        if spacing_deg < 5:
            raise InputError(f"The keyframes' spacing is {spacing_deg}°, but must be at least 5°.")
        self.spacing_deg = spacing_deg
        super().__init__(length, detach)

    def clear(self) -> None:
        super().clear()
        self._keyframes: dict[int, list[tuple[list[float], FrameFeatures]]] = {}  # each track's, with their bearings

    def _choose(self, newest: FrameFeatures, camera_from_object: Tensor) -> tuple[FrameFeatures, ...]:
        sight = camera_from_object[:, None, :3, 3] @ camera_from_object[:, :3, :3]
        chord, windows = 2 * math.sin(math.radians(self.spacing_deg) / 2), []
        for row, bearing in enumerate(torch.nn.functional.normalize(sight[:, 0], dim=1, eps=1e-9).tolist()):
            keyframes = self._keyframes.setdefault(row, [])
            keyframe = next((frame for other, frame in keyframes if math.dist(bearing, other) < chord), newest)
            if keyframe is newest:
                keyframes.append((bearing, newest))
            others = tuple(frame for frame in self._recent if frame is not keyframe)
            windows.append((keyframe, *_last(others, self.length - 1))[: self.length])
        return tuple(map(_row_from_each, zip(*windows)))


class Window(History):
    """What a network step reads of the histories of a batch: tensors whose shapes do not depend on their fill.

    Attributes:
        frames: `length` batches, oldest first; a short history repeats its oldest frame. Empty on a first frame.
        repeats: bool (B, len(frames)), true where a place only repeats the one before it.
    """

    def __init__(self, length: int, frames: Sequence[FrameFeatures], repeats: Tensor, memo: Memo | None = None) -> None:
        self.length, self.frames, self.repeats, self.memo = length, tuple(frames), repeats, memo

    @classmethod
    def over(cls, histories: Sequence[History]) -> Window:
        """The tracks of `histories` as one batch. Either all of them are empty or none is."""
        length = histories[0].length
        if not any(histories):
            return cls(length, (), torch.zeros(0, 0, dtype=torch.bool))
        repeats = []
        for history in histories:
            points = history.frames[0].points
            repeats.append(points.new_zeros((points.shape[0], length), dtype=torch.bool))
            if len(history) < length:
                repeats[-1][:, 1 : 1 + length - len(history)] = True
        frames = map(FrameFeatures.join, zip(*(history.window(history.frames[0]) for history in histories)))
        return cls(length, tuple(frames), torch.cat(repeats), histories[0].memo if len(histories) == 1 else None)


def _last(frames: tuple[FrameFeatures, ...], count: int) -> tuple[FrameFeatures, ...]:
    return frames[max(0, len(frames) - count) :]


def _row_from_each(frames: Sequence[FrameFeatures]) -> FrameFeatures:
    """A batch whose row i is row i of `frames[i]`."""
    if all(frame is frames[0] for frame in frames):
        return frames[0]
    return FrameFeatures.join([frame.rows(slice(row, row + 1)) for row, frame in enumerate(frames)])
