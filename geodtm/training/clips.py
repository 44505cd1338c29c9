"""Batches of short clips, cropped at noisy poses as they would be while tracking."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.utils.data import Dataset

from geodtm.errors import InputError
from geodtm.evaluation.noise import PoseNoise
from geodtm.geometry.boxes import inside
from geodtm.geometry.poses import axis_from_y, transform
from geodtm.stages import Crop, Cropper, Prior, Target, Truth
from geodtm.stages.records import Example
from geodtm.training.settings import Settings
from geodtm.training.windows import StoredTrack
from geodtm.view import mask_at

_FIRST_VISIBILITY = 0.4
_LABEL_MARGIN = 0.05  # masks spill over depth edges, so a point must also lie this near the box, in diagonals
_TRIES = 200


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
        rng = np.random.default_rng([self.seed, index])
        clips = [self._clip(rng) for _ in range(self.settings.batch)]
        return [
            Example(
                Crop.join([example.crop for example in examples]),
                Prior.join([example.prior for example in examples]),
                Truth.join([example.truth for example in examples]),
                Prior.join([example.settled for example in examples]),
            )
            for examples in zip(*clips)
        ]

    def _clip(self, rng: np.random.Generator) -> list[Example]:
        for _ in range(_TRIES):
            stored = self.tracks[rng.integers(len(self.tracks))]
            frames = self._frames(np.flatnonzero(stored.track.known), rng)
            if stored.track.visibility[frames[0]] >= _FIRST_VISIBILITY and (clip := self._cut(stored, frames, rng)):
                return clip
        raise InputError("The objects' boxes are nearly always empty or hidden. Check the units of depth and poses.")

    def _frames(self, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Frames at uneven gaps, forwards or backwards in time."""
        count = self.settings.frames
        widest = min(self.settings.max_gap, (len(known) - 1) // (count - 1))
        offsets = np.cumsum([0, *rng.integers(1, widest + 1, count - 1)])
        return known[:: rng.choice([-1, 1])][rng.integers(len(known) - offsets[-1]) + offsets]

    def _cut(self, stored: StoredTrack, frames: np.ndarray, rng: np.random.Generator) -> list[Example] | None:
        track, settings = stored.track, self.settings
        clip: list[Example] = []
        upright = axis_from_y(track.symmetry_axis)
        box_error, size = settings.box_noise.draw(rng, track.size @ upright[:3, :3])
        tone = rng.normal(0, settings.colour_jitter) + rng.normal(0, settings.colour_jitter / 3, 3)
        for index, (frame, mask) in zip(frames, stored.read(frames.tolist())):
            true = Target(
                track.poses[index] @ upright @ box_error, size, track.symmetry_axis is not None, track.category
            )
            prior = _disturbed(true, settings.prior_noise if clip else settings.start_noise, rng)
            settled = _disturbed(true, settings.history_noise, rng) if clip else prior
            if (crop := self.cropper(frame, prior, rng)) is None:
                return None
            if settings.colour_jitter:
                gains = torch.from_numpy(np.exp(tone + rng.normal(0, settings.colour_jitter / 8, 3)).astype(np.float32))
                crop = replace(crop, image=(crop.image * gains).clamp_(max=1))
            points = crop.points[0].numpy()
            near_box = inside(
                transform(np.linalg.inv(track.poses[index]), points), track.size, _LABEL_MARGIN * true.diagonal
            )
            labels = true.as_prior()
            truth = Truth(
                labels.pose, labels.size, torch.from_numpy(mask_at(mask, points, frame.intrinsics) & near_box)[None]
            )
            clip.append(Example(crop, prior.as_prior(), truth, settled.as_prior()))
        return clip


def _disturbed(target: Target, noise: PoseNoise, rng: np.random.Generator) -> Target:
    error, size = noise.draw(rng, target.size)
    return replace(target, pose=target.pose @ error, size=size)
