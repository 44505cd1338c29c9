"""Batches of short clips, cropped at noisy poses as they would be while tracking."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.utils.data import Dataset

from geodtm.errors import InputError
from geodtm.evaluation.noise import PoseNoise
from geodtm.geometry.boxes import inside
from geodtm.geometry.poses import axis_from_y
from geodtm.records import ObjectTrack
from geodtm.stages import Crop, Cropper, Prior, Target, Truth
from geodtm.stages.records import Example, GivenMask
from geodtm.training.settings import Settings
from geodtm.training.windows import StoredTrack
from geodtm.view import mask_at

_FIRST_VISIBILITY = 0.4
_LABEL_MARGIN = 0.05  # masks spill over depth edges, so a point must also lie this near the box, in diagonals
_LOOSE_MASK_SHARE = 0.3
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
    start_mask: np.ndarray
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
                return _batched(clips, settings, rng)
        raise InputError("The objects' boxes are nearly always empty or hidden. Check the units of depth and poses.")

    def _draw(self, count: int, rng: np.random.Generator) -> Iterator[_Clip | None]:
        """None stands for a clip that begins hidden, or has an empty crop."""
        settings, chosen = self.settings, [self.tracks[at] for at in rng.integers(len(self.tracks), size=count)]
        frames = [self._frames(np.flatnonzero(stored.track.known), rng) for stored in chosen]
        upright = np.array([axis_from_y(stored.track.symmetry_axis) for stored in chosen])[:, None]
        exact = _Boxes(
            np.array([stored.track.poses[at] for stored, at in zip(chosen, frames)]) @ upright,
            (np.array([stored.track.size for stored in chosen])[:, None, None] @ upright[..., :3, :3])[:, :, 0],
        )
        true, first = exact.disturbed(settings.box_noise, rng), np.arange(settings.frames) == 0
        if settings.exact_box_share:
            true = true.where(rng.random((count, 1)) < settings.exact_box_share, exact)
        # Tracking errs alike from one frame to the next, so a clip's frames share one error. Only a start has none.
        drifted, true = true.disturbed(settings.drift_noise, rng).each_frame(), true.each_frame()
        prior = drifted.disturbed(settings.prior_noise, rng)
        if settings.passes > 1:  # each frame stands for one of them
            later = rng.integers(settings.passes, size=(count, settings.frames)) > 0
            prior = prior.where(later, true.disturbed(settings.later_pass_noise, rng))
        prior = prior.where(first, true.disturbed(settings.start_noise, rng))
        starts = rng.random((count, 1)) < settings.start_share
        settled = drifted.disturbed(settings.history_noise, rng).where(first & starts, prior)
        for row, (stored, at) in enumerate(zip(chosen, frames)):
            shows = stored.track.visibility[at[0]] >= _FIRST_VISIBILITY
            yield self._cut(stored, at, true[row], prior[row], settled[row], rng) if shows else None

    def _frames(self, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Frames at uneven gaps, forwards or backwards in time."""
        count = self.settings.frames
        widest = min(self.settings.max_gap, (len(known) - 1) // (count - 1))
        gaps = rng.integers(1, widest + 1, count - 1)
        gaps[0] += rng.integers(1 + min(self.settings.keyframe_gap, len(known) - 1 - gaps.sum()))
        offsets = np.cumsum([0, *gaps])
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
        track, crops, labels = stored.track, [], []
        for at, pose, size, (frame, mask) in zip(frames, prior.poses, prior.sizes, stored.read(frames.tolist())):
            crop = self.cropper(frame, Target(pose, size, track.symmetry_axis is not None, track.category), rng)
            if crop is None:
                return None
            crops.append(crop)
            labels.append(true_labels(crop.points[0].numpy(), mask, frame.intrinsics, track.poses[at], track.size))
        on_object, near_box = map(np.array, zip(*labels))
        # A mask that is cut from a rectangle often takes in what touches the object.
        start_mask = near_box[0] if rng.random() < _LOOSE_MASK_SHARE else on_object[0]
        return _Clip(track, crops, on_object, start_mask, true, prior, settled)


def true_labels(
    points: np.ndarray, mask: np.ndarray, intrinsics: np.ndarray, pose: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which of the points (N, 3), in camera space, are the object's; and which lie in or next to its true box."""
    near_box = inside((points - pose[:3, 3]) @ pose[:3, :3], size, _LABEL_MARGIN * float(np.sqrt(size @ size)))
    return near_box & mask_at(mask, points, intrinsics), near_box


def _batched(clips: list[_Clip], settings: Settings, rng: np.random.Generator) -> list[Example]:
    symmetric = torch.tensor([clip.track.symmetry_axis is not None for clip in clips])
    categories = tuple(clip.track.category for clip in clips)
    true, prior, settled = (
        _Boxes.by_frame([getattr(clip, name) for clip in clips]) for name in ("true", "prior", "settled")
    )
    labels = torch.from_numpy(np.stack([clip.on_object for clip in clips], axis=1))
    masked = torch.from_numpy(rng.random(len(clips)) < settings.start_mask_share)
    start_mask = GivenMask(masked, torch.from_numpy(np.stack([clip.start_mask for clip in clips])))
    examples = []
    for at, (on_object, colours) in enumerate(zip(labels, _colour_changes(len(clips), settings, rng))):
        crop = Crop.join([clip.crops[at] for clip in clips])
        crop = replace(crop, image=(crop.image.flatten(1, 2) @ colours).clamp_(max=1).view_as(crop.image))
        before, after = (Prior(*boxes[at], symmetric, categories) for boxes in (prior, settled))
        examples.append(Example(crop, before, Truth(*true[at], on_object), after, None if at else start_mask))
    return examples


def _colour_changes(count: int, settings: Settings, rng: np.random.Generator) -> torch.Tensor:
    """Matrices (frames, count, 3, 3) to multiply colours by: a tint that wavers, and an order of channels."""

    def tints(*shape: int) -> np.ndarray:
        return settings.colour_jitter * (rng.normal(size=(*shape, 1)) + rng.normal(size=(*shape, 3)) / 3)

    logarithms = tints(count) + tints(settings.frames, count) / 8
    if settings.keyframe_gap:
        logarithms[0] += tints(count) / 2  # the light has had time to change
    swapped = rng.random((count, 1)) < settings.channel_swap_share
    orders = np.where(swapped, rng.random((count, 3)).argsort(1), np.arange(3))
    return torch.from_numpy((np.eye(3)[orders] * np.exp(logarithms)[:, :, None]).astype(np.float32))
