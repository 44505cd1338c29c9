"""The frames that DTM looks back on, aligned in object space (section IV-D)."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor

from geodtm.dtm.features import FrameFeatures
from geodtm.dtm.memo import Memo
from geodtm.errors import InputError, check_shape
from geodtm.geometry.se3 import full_precision, to_object


class History:
    """The last `length` frames of a batch of tracks, first in, first out, each aligned by its own final pose.

    It stores copies, so callers may reuse their tensors. It also holds the neighbours and gates that DTM has worked
    out between its frames.

    Args:
        detach: cut stored features off from their graph, so that no gradient reaches the encoder through them.
    """

    def __init__(self, length: int, detach: bool = True) -> None:
        if length < 0:
            raise InputError(f"The history's length is {length}, but must be 0 or more.")
        self.length, self.detach = length, detach
        self.clear()

    def __len__(self) -> int:
        return len(self.frames)

    def clear(self) -> None:
        self.frames: tuple[FrameFeatures, ...] = ()  # oldest first; for reading only
        self.memo = Memo()

    @staticmethod
    def align(features: FrameFeatures, camera_from_object: Tensor, diagonal: Tensor) -> FrameFeatures:
        """Move camera-space features into object space, measured in box diagonals. Poses (B, 4, 4), diagonals (B,)."""
        check_shape("The pose", camera_from_object.shape, (len(features.points), 4, 4))
        check_shape("The diagonal", diagonal.shape, (len(features.points),))
        if features.points.shape[1] == 0:
            return features
        pose, diagonal = camera_from_object.to(features.points), diagonal.to(features.points)
        with full_precision():
            normals = None if features.normals is None else features.normals @ pose[:, :3, :3]
        return replace(features, points=to_object(features.points, pose, diagonal), normals=normals)

    def push(self, features: FrameFeatures, camera_from_object: Tensor, diagonal: Tensor) -> None:
        """Store camera-space features under the frame's final pose, dropping the oldest frame if need be."""
        aligned = self.align(features, camera_from_object.detach(), diagonal.detach()).tidied()
        stored = aligned.mapped(lambda values: (values.detach() if self.detach else values).clone())
        if stored.lengths is not None:
            stored = replace(stored, lengths=stored.lengths.clone())
        self.frames = self._window_after(stored, camera_from_object.detach())
        self.memo.keep_only(self.frames)

    def window(self, current: FrameFeatures) -> tuple[FrameFeatures, ...]:
        """Always `length` frames: a short history repeats its oldest, and an empty one repeats `current`."""
        return (self.frames or (current,))[:1] * (self.length - len(self.frames)) + self.frames

    def _window_after(self, newest: FrameFeatures, camera_from_object: Tensor) -> tuple[FrameFeatures, ...]:
        return _last((*self.frames, newest), self.length)


class KeyframeHistory(History):
    """A history whose oldest place goes to a keyframe, which keeps errors from adding up. Not in the paper.

    A frame becomes a keyframe when the camera sees the object from at least `spacing_deg` away from all earlier
    keyframes, which also bounds their number. The one in the window is the earliest within that angle of the newest
    frame. A batch shares its choices, by the mean cosine.
    """

    def __init__(self, length: int, spacing_deg: float = 30, detach: bool = True) -> None:
        if spacing_deg < 5:
            raise InputError(f"The keyframes' spacing is {spacing_deg}°, but must be at least 5°.")
        self.spacing_deg = spacing_deg
        super().__init__(length, detach)

    def clear(self) -> None:
        super().clear()
        self._keyframes: list[FrameFeatures] = []
        self._bearings: list[Tensor] = []
        self._recent: tuple[FrameFeatures, ...] = ()

    def _window_after(self, newest: FrameFeatures, camera_from_object: Tensor) -> tuple[FrameFeatures, ...]:
        sight = camera_from_object[:, None, :3, 3] @ camera_from_object[:, :3, :3]
        bearing = torch.nn.functional.normalize(sight[:, 0], dim=1, eps=1e-9)
        cosines = (torch.stack([*self._bearings, bearing]) * bearing).sum(2).mean(1).tolist()
        near = math.cos(math.radians(self.spacing_deg))
        chosen = next((number for number, cosine in enumerate(cosines) if cosine > near), 0)
        if chosen == len(self._keyframes):
            self._keyframes.append(newest)
            self._bearings.append(bearing)
        keyframe = self._keyframes[chosen]
        self._recent = _last((*self._recent, newest), self.length)
        others = tuple(frame for frame in self._recent if frame is not keyframe)
        return (keyframe, *_last(others, self.length - 1))[: self.length]


def _last(frames: tuple[FrameFeatures, ...], count: int) -> tuple[FrameFeatures, ...]:
    return frames[max(0, len(frames) - count) :]
