"""Running the network from frame to frame: crop, step, and store. Tracking, training and the tools all come here."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from geodtm.dtm import FrameFeatures, History, KeyframeHistory, Window
from geodtm.geometry.poses import rotation_error
from geodtm.records import Frame
from geodtm.stages import Crop, Cropper, Head, Prior, Proposal, Target
from geodtm.stages.network import Network
from geodtm.stages.realtime.traced import TracedStep
from geodtm.stages.records import Example
from geodtm.tracking import batching
from geodtm.view import mask_at

# A crop further than this from the final pose (in radians, and box diagonals) is encoded again before it is stored.
_STALE_ANGLE, _STALE_OFFSET = 0.35, 0.2

Features = Mapping[str, FrameFeatures]  # by branch


@dataclass(frozen=True, eq=False)
class Pass:
    """One run of the network for one object, on a crop at `before`.

    Attributes:
        after: where the head puts the object.
        score: the head's, from 0 to 1.
        points: (N, 3), in camera space.
        object_probability: (N,), or None if the head labels no points. A given mask overrules the head. These are
            the labels that `remember` stores, so a caller that knows better may `dataclasses.replace` them.
    """

    before: Target
    after: Target
    score: float
    points: np.ndarray
    object_probability: np.ndarray | None
    features: Features = field(repr=False)
    proposal: Proposal = field(repr=False)  # of the whole batch
    row: int = field(repr=False)

    def own_proposal(self) -> Proposal:
        return batching.row_of(self.proposal, self.row, len(self.proposal.score))


@dataclass(frozen=True, eq=False)
class StoredFrame:
    """A frame that entered an object's history. Keep it to name it in an `Anchor` later."""

    target: Target  # under which it was stored
    points: np.ndarray  # as in a `Pass`
    object_probability: np.ndarray | None
    aligned: Features = field(repr=False)


@dataclass(frozen=True, eq=False)
class Anchor:
    """A stored frame for the oldest place of the history, and the box in that frame's camera as it is now believed."""

    stored: StoredFrame
    target: Target


@dataclass
class Memory:
    """What the network keeps of one object, or in training of a batch of clips. A new one resets that object alone."""

    histories: dict[str, History]
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    head: Any = None  # the head's state; None before the first frame is stored
    latest: StoredFrame | None = None
    anchor: tuple[Anchor, Features] | None = None  # the last one, with its frame aligned again

    def points(self) -> list[np.ndarray]:
        """The points (N, 3) of each frame in the history, oldest first, in the box's frame and in its diagonals."""
        return [_array(frame.points[0]) for frame in next(iter(self.histories.values())).frames]


class Rollout:
    """Runs a network on the objects of a frame, in one batch. It holds nothing about any one object."""

    def __init__(self, network: Network, cropper: Cropper, device: torch.device) -> None:
        self.network, self.cropper, self.device = network, cropper, device
        self._step = TracedStep(network)

    def new_memory(self, rng: np.random.Generator) -> Memory:
        """`rng` draws the points of this object's crops."""
        return Memory(self.network.new_histories(), rng)

    @torch.inference_mode()
    def start(self, frame: Frame, target: Target, mask: np.ndarray | None, memory: Memory, passes: int) -> Pass | None:
        """Fill `memory` afresh from a first frame, and return the pass with the best score, or None for an empty crop.

        The track goes on from that pass's `before`. The stored frame is `memory.latest`.
        """
        fresh, done = Memory(self.network.new_histories(), memory.rng), list[Pass]()
        while len(done) < passes:
            (one,) = self._pass(frame, [done[-1].after if done else target], [mask], [fresh])
            if one is None:
                break
            done.append(one)
        if not done:
            return None
        best = max(done, key=lambda one: one.score)
        fresh.head = self.network.head.start(best.own_proposal(), _prior([best.before]).to(self.device))
        self._store([best], [best.before], [fresh], [None])
        vars(memory).update(vars(fresh))
        return best

    @torch.inference_mode()
    def run(
        self,
        frame: Frame,
        targets: Sequence[Target],
        masks: Sequence[np.ndarray | None],
        memories: Sequence[Memory],
        passes: int,
    ) -> list[Pass | None]:
        """Each object's last of up to `passes` passes, each on a crop at the pose from the one before.

        An empty crop ends an object's passes, and None stands for no pass at all. No history changes.
        """
        last: list[Pass | None] = [None] * len(targets)
        going = dict(enumerate(targets))
        for _ in range(passes):
            found = self._pass(frame, list(going.values()), _some(masks, going), _some(memories, going))
            done = {at: one for at, one in zip(going, found) if one is not None}
            last = [done.get(at, one) for at, one in enumerate(last)]
            going = {at: one.after for at, one in done.items()}
        return last

    @torch.inference_mode()
    def remember(
        self,
        frame: Frame,
        passes: Sequence[Pass | None],
        final_targets: Sequence[Target],
        masks: Sequence[np.ndarray | None],
        memories: Sequence[Memory],
        anchors: Sequence[Anchor | None] | None = None,
    ) -> list[StoredFrame | None]:
        """Store the frame in each object's history under its final pose; None where the crop there is empty.

        An object with no pass, or whose crop was far from the final pose, is encoded again. Its anchor takes the
        oldest place of the history; without one, the history chooses for itself.
        """
        stale = [at for at, one in enumerate(passes) if one is None or _far_apart(one.before, final_targets[at])]
        again = self._pass(frame, _some(final_targets, stale), _some(masks, stale), _some(memories, stale))
        kept = {at: one for at, one in {**dict(enumerate(passes)), **dict(zip(stale, again))}.items() if one}
        anchors = anchors or [None] * len(passes)
        for group in _groups({at: len(one.points) for at, one in kept.items()}):
            self._store(_some(kept, group), _some(final_targets, group), _some(memories, group), _some(anchors, group))
        if type(self.network.head).update is not Head.update:
            for at, one in kept.items():
                memories[at].head = self.network.head.update(one.own_proposal(), memories[at].head)
        return [memory.latest if at in kept else None for at, memory in enumerate(memories)]

    @torch.inference_mode()
    def anchor(self, memory: Memory, anchor: Anchor) -> None:
        """Give the oldest place of the history to `anchor`, until the next frame is stored."""
        stored, target = anchor.stored, anchor.target
        if memory.anchor and memory.anchor[0].stored is stored and _same(memory.anchor[0].target, target):
            moved = memory.anchor[1]
        elif _same(stored.target, target):
            moved = stored.aligned
        else:
            # The stored points are in the old box's frame and diagonals, so the new box is expressed in those.
            old, unit = stored.target, stored.target.diagonal
            pose = np.linalg.inv(old.pose) @ target.pose
            pose[:3, 3] /= unit
            new = _prior([Target(pose, target.size / unit)]).to(self.device)
            moved = {name: History.align(one, new.pose, new.diagonal) for name, one in stored.aligned.items()}
        memory.anchor = Anchor(stored, replace(target, pose=target.pose.copy(), size=target.size.copy())), moved
        for name, history in memory.histories.items():
            history.anchor(moved[name], stored.aligned[name])

    def _pass(
        self, frame: Frame, targets: Sequence[Target], masks: Sequence[np.ndarray | None], memories: Sequence[Memory]
    ) -> list[Pass | None]:
        cut = (self.cropper(frame, target, memory.rng) for target, memory in zip(targets, memories))
        crops = {at: crop for at, crop in enumerate(cut) if crop is not None}
        passes: dict[int, Pass | None] = {}
        # One group, unless a stage of the user's own gives crops of several sizes, or keeps more than tensors.
        for group in _groups(
            {at: (crop.points.shape, crop.image.shape, _kind(memories[at])) for at, crop in crops.items()}
        ):
            before, own = _some(targets, group), _some(memories, group)
            crop, prior = Crop.join(_some(crops, group)).to(self.device), _prior(before).to(self.device)
            features, proposal = self._step(crop, prior, _windows(own), batching.join([one.head for one in own]))
            passes.update(zip(group, _unpack(features, proposal, before, _some(masks, group), frame.intrinsics)))
        return [passes.get(at) for at in range(len(targets))]

    def _store(
        self,
        passes: Sequence[Pass],
        finals: Sequence[Target],
        memories: Sequence[Memory],
        anchors: Sequence[Anchor | None],
    ) -> None:
        features = {name: FrameFeatures.join([one.features[name] for one in passes]) for name in passes[0].features}
        known = [one.object_probability for one in passes if one.object_probability is not None]
        labels = torch.from_numpy(np.array(known, np.float32)).to(self.device) if known else None
        final = _prior(finals)
        batch = _aligned(self.network, features, labels, final.to(self.device))
        rows = zip(*(one.chunks(len(passes)) for one in batch.values()))
        for one, target, pose, memory, anchor, row in zip(passes, finals, final.pose.split(1), memories, anchors, rows):
            stored = _append(memory, dict(zip(batch, row)), pose, anchored=anchor is not None)
            memory.latest = StoredFrame(target, one.points, one.object_probability, stored)
            if anchor is not None:
                self.anchor(memory, anchor)


def unroll(network: Network, clip: Sequence[Example], encode_history: bool = False) -> list[Proposal]:
    """The head's answers on a batch of training clips, whose crops and final poses are given.

    All frames are encoded at once; each serves first as the current frame and then as history. With `encode_history`
    it is encoded again for that, at its settled pose. In a history of keyframes, the first frame is the anchor.
    """
    memory, proposals, first = Memory(network.new_histories()), list[Proposal](), None
    current = stored = _encoded(network, clip, [one.prior for one in clip])
    if encode_history and network.reads_history:
        # In training mode this pass would update batch norm's statistics, and only in networks that read a history.
        with torch.no_grad(), network.frozen_statistics():
            stored = _encoded(network, clip[:-1], [one.settled for one in clip[:-1]])
    anchored = all(isinstance(history, KeyframeHistory) for history in memory.histories.values())
    for at, example in enumerate(clip):
        proposal = network.propose(current[at], example.prior, _windows([memory]), memory.head)
        proposals.append(proposal)
        if at == len(clip) - 1:
            break
        head, labels = network.head, proposal.object_probability
        memory.head = head.update(proposal, memory.head) if at else head.start(proposal, example.prior)
        if labels is not None and example.mask is not None:
            labels = torch.where(example.mask.given[:, None], example.mask.on_object.to(labels), labels)
        aligned = _aligned(network, stored[at], None if labels is None else labels.detach(), example.settled)
        newest = _append(memory, aligned, example.settled.pose, anchored)
        first = first or newest
        for name, history in memory.histories.items() if anchored else ():
            history.anchor(first[name])
    return proposals


def _encoded(network: Network, clip: Sequence[Example], priors: Sequence[Prior]) -> list[Features]:
    encoded = network.encode(Crop.join([one.crop for one in clip]), Prior.join(priors))
    return [dict(zip(encoded, frame)) for frame in zip(*(features.chunks(len(clip)) for features in encoded.values()))]


def _windows(memories: Sequence[Memory]) -> dict[str, Window]:
    return {name: Window.over([memory.histories[name] for memory in memories]) for name in memories[0].histories}


def _aligned(network: Network, features: Features, labels: Tensor | None, final: Prior) -> Features:
    annotated = network.annotate(features, labels)
    return {name: History.align(one, final.pose, final.diagonal) for name, one in annotated.items()}


def _append(memory: Memory, aligned: Features, pose: Tensor, anchored: bool) -> Features:
    stored = {name: history.copied(aligned[name]) for name, history in memory.histories.items()}
    for name, history in memory.histories.items():
        history.append(stored[name], pose, anchored)
    return stored


def _unpack(
    features: Features,
    proposal: Proposal,
    targets: Sequence[Target],
    masks: Sequence[np.ndarray | None],
    intrinsics: np.ndarray,
) -> Iterable[Pass | None]:
    """Each object's part of a step, on the host; None where the head's answer is not finite."""
    corrections, scores = _array(proposal.correction), proposal.score.tolist()
    sizes = [target.size for target in targets] if proposal.size is None else _array(proposal.size).astype(float)
    labels = None if proposal.object_probability is None else _array(proposal.object_probability)
    points = _array(next(iter(features.values())).points)
    rows = zip(*(one.chunks(len(targets)) for one in features.values()))
    for row, (target, mask, own) in enumerate(zip(targets, masks, rows)):
        probability = None if labels is None else labels[row]
        if mask is not None and labels is not None:
            probability = mask_at(mask, points[row], intrinsics).astype(np.float32)
        after = replace(target, pose=target.pose @ corrections[row], size=sizes[row])
        found = Pass(target, after, scores[row], points[row], probability, dict(zip(features, own)), proposal, row)
        yield found if np.isfinite(corrections[row]).all() else None


def _prior(targets: Sequence[Target]) -> Prior:
    return Prior(
        torch.from_numpy(np.array([one.pose for one in targets], np.float32)),
        torch.from_numpy(np.array([one.size for one in targets], np.float32)),
        torch.from_numpy(np.array([one.symmetric for one in targets])),
        tuple(one.category for one in targets),
    )


def _kind(memory: Memory) -> Hashable:
    return any(memory.histories.values()), batching.layout(memory.head)


def _groups(keys: Mapping[int, Hashable]) -> Iterable[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for at, key in keys.items():
        groups.setdefault(key, []).append(at)
    return groups.values()


def _some(values: Any, places: Iterable[int]) -> list[Any]:
    return [values[at] for at in places]


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.float().numpy(force=True)


def _same(first: Target, second: Target) -> bool:
    return np.array_equal(first.pose, second.pose) and np.array_equal(first.size, second.size)


def _far_apart(first: Target, second: Target) -> bool:
    offset = np.linalg.norm(first.pose[:3, 3] - second.pose[:3, 3])
    return bool(offset > _STALE_OFFSET * first.diagonal or rotation_error(first.pose, second.pose) > _STALE_ANGLE)
