"""Batches of short clips, cropped at noisy poses as they would be while tracking."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.data import Dataset

from geodtm.errors import InputError
from geodtm.evaluation.noise import PoseNoise
from geodtm.geometry.boxes import inside
from geodtm.geometry.poses import axis_from_y
from geodtm.records import ObjectTrack
from geodtm.stages import Crop, Cropper, Prior, Target, Truth
from geodtm.stages.records import Example
from geodtm.training.settings import Settings
from geodtm.training.windows import StoredTrack
from geodtm.view import mask_at

_FIRST_VISIBILITY = 0.4
_LABEL_MARGIN = 0.05  # masks spill over depth edges, so a point must also lie this near the box, in diagonals
_TRIES = 200


@dataclass(frozen=True)
class _Boxes:
    """Poses (..., T, 4, 4) and sizes (..., T, 3). With one size for all T frames, noise is shared by them too."""

    poses: np.ndarray
    sizes: np.ndarray

    def __getitem__(self, row: int) -> _Boxes:
        return _Boxes(self.poses[row], self.sizes[row])

    def disturbed(self, noise: PoseNoise, rng: np.random.Generator) -> _Boxes:
        errors, sizes = noise.draw(rng, self.sizes)
        return _Boxes(self.poses @ errors, sizes)

    def each_frame(self) -> _Boxes:
        return _Boxes(self.poses, np.broadcast_to(self.sizes, self.poses[..., :3, 3].shape))

    def where(self, replaced: np.ndarray, other: _Boxes) -> _Boxes:
        replaced = replaced[..., None]
        return _Boxes(
            np.where(replaced[..., None], other.poses, self.poses), np.where(replaced, other.sizes, self.sizes)
        )

    @staticmethod
    def by_frame(clips: list[_Boxes]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        columns = [clip.poses for clip in clips], [clip.sizes for clip in clips]
        return list(zip(*(torch.from_numpy(np.stack(column, axis=1).astype(np.float32)) for column in columns)))


@dataclass(frozen=True)
class _Clip:
    track: ObjectTrack
    crops: list[Crop]
    on_object: np.ndarray
    true: _Boxes
    prior: _Boxes
    settled: _Boxes


class ClipBatches(Dataset):
    """Item i is a whole batch, one `Example` for each frame, and depends only on the seed and on i."""

    def __init__(self, tracks: Sequence[StoredTrack], cropper: Cropper, settings: Settings, seed: int) -> None:
        self.tracks = [stored for stored in tracks if stored.track.known.sum() >= settings.frames]
        self.cropper, self.settings, self.seed = cropper, settings, seed
        if not self.tracks:
            raise InputError(
                f"No object has true poses in {settings.frames} frames, which is the length of a training clip. "
                "Check the data and --category, or lower training.frames."
            )

    def __getitem__(self, index: int) -> list[Example]:
        rng, settings = np.random.default_rng([self.seed, index]), self.settings
        clips: list[_Clip] = []
        for _ in range(_TRIES):
            clips += filter(None, self._draw(settings.batch - len(clips), rng))
            if len(clips) == settings.batch:
                return _batched(clips, settings.colour_jitter, rng)
        raise InputError("The objects' boxes are nearly always empty or hidden. Check the units of depth and poses.")

    def _draw(self, count: int, rng: np.random.Generator) -> Iterator[_Clip | None]:
        """None stands for a clip that begins hidden, or has an empty crop."""
        settings, chosen = self.settings, [self.tracks[at] for at in rng.integers(len(self.tracks), size=count)]
        frames = [self._frames(np.flatnonzero(stored.track.known), rng) for stored in chosen]
        upright = np.array([axis_from_y(stored.track.symmetry_axis) for stored in chosen])[:, None]
        true = _Boxes(
            np.array([stored.track.poses[at] for stored, at in zip(chosen, frames)]) @ upright,
            (np.array([stored.track.size for stored in chosen])[:, None, None] @ upright[..., :3, :3])[:, :, 0],
        ).disturbed(settings.box_noise, rng)
        true, first = true.each_frame(), np.arange(settings.frames) == 0
        prior = true.disturbed(settings.prior_noise, rng).where(first, true.disturbed(settings.start_noise, rng))
        starts = rng.random((count, 1)) < settings.start_share
        settled = true.disturbed(settings.history_noise, rng).where(first & starts, prior)
        for row, (stored, at) in enumerate(zip(chosen, frames)):
            shows = stored.track.visibility[at[0]] >= _FIRST_VISIBILITY
            yield self._cut(stored, at, true[row], prior[row], settled[row], rng) if shows else None

    def _frames(self, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Frames at uneven gaps, forwards or backwards in time."""
        count = self.settings.frames
        widest = min(self.settings.max_gap, (len(known) - 1) // (count - 1))
        offsets = np.cumsum([0, *rng.integers(1, widest + 1, count - 1)])
        return known[:: 1 if rng.random() < 0.5 else -1][rng.integers(len(known) - offsets[-1]) + offsets]

    def _cut(
        self,
        stored: StoredTrack,
        frames: np.ndarray,
        true: _Boxes,
        prior: _Boxes,
        settled: _Boxes,
        rng: np.random.Generator,
    ) -> _Clip | None:
        track, crops, masked = stored.track, [], []
        for pose, size, (frame, mask) in zip(prior.poses, prior.sizes, stored.read(frames.tolist())):
            crop = self.cropper(frame, Target(pose, size, track.symmetry_axis is not None, track.category), rng)
            if crop is None:
                return None
            crops.append(crop)
            masked.append(mask_at(mask, crop.points[0].numpy(), frame.intrinsics))
        poses, points = track.poses[frames], np.array([crop.points[0].numpy() for crop in crops])
        points_object = (points - poses[:, None, :3, 3]) @ poses[:, :3, :3]
        near_box = inside(points_object, track.size, _LABEL_MARGIN * float(np.linalg.norm(track.size)))
        return _Clip(track, crops, near_box & masked, true, prior, settled)


def _batched(clips: list[_Clip], colour_jitter: float, rng: np.random.Generator) -> list[Example]:
    symmetric = torch.tensor([clip.track.symmetry_axis is not None for clip in clips])
    categories = tuple(clip.track.category for clip in clips)
    true, prior, settled = (
        _Boxes.by_frame([getattr(clip, name) for clip in clips]) for name in ("true", "prior", "settled")
    )
    labels = torch.from_numpy(np.stack([clip.on_object for clip in clips], axis=1))
    tones = rng.normal(0, colour_jitter, (len(clips), 1)) + rng.normal(0, colour_jitter / 3, (len(clips), 3))
    examples = []
    for at, on_object in enumerate(labels):
        crop = Crop.join([clip.crops[at] for clip in clips])
        if colour_jitter:
            gains = np.exp(tones + rng.normal(0, colour_jitter / 8, tones.shape)).astype(np.float32)
            crop.image.mul_(torch.from_numpy(gains)[:, None, None]).clamp_(max=1)
        before, after = (Prior(*boxes[at], symmetric, categories) for boxes in (prior, settled))
        examples.append(Example(crop, before, Truth(*true[at], on_object), after))
    return examples
