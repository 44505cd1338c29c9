"""When to search a whole frame for an object, how hard, and how far to trust what is found."""

from __future__ import annotations

from copy import copy, deepcopy

import numpy as np

from geodtm.mapping import ObjectModel
from geodtm.mapping.alignment import Alignment
from geodtm.mapping.detection import Detector, Effort
from geodtm.mapping.rivals import Rivals
from geodtm.mapping.search import FURTHEST
from geodtm.mapping.verification import adapt
from geodtm.records import Frame
from geodtm.registration.colour import Exposure

_EAGER_FRAMES = 10
_PATIENCE = 5  # frames over which a doubtful find is compared before it is reported
_LONG_LOSS = 20  # frames, for which the search near the last pose is left to itself
# For the whole frame: at the start, then while a find is pending, and later.
_EAGER, _BESIDE, _THIN = Effort(40, 12, 4, 6), Effort(20, 12, 4, 4), Effort(1, 8, 3, 1)
_AROUND, _SOME = Effort(10, 12, 6, 12), Effort(4, 12, 8, 6)  # for a find's rivals: at first, and in later frames
_FOUND, _HINTED, _FOUND_LATER = 1.0, 0.8, 1.1  # the presence that is needed; a long search has more chances to err
_OBVIOUS = 1.5  # the presence that needs no second look
# Certainties from which a find's lessons outlast a new loss, it is reported at once, and its rivals are forgotten.
_BELIEVED, _SURE, _SETTLED = 0.8, 0.97, 0.99
_SWITCH = 0.25  # the presence by which a later find must be better to start the comparison afresh
_COMPARE_EVERY = 5  # frames, while tracking


class Finder:
    """Searches hard in the first frames after a start from a model, and thinly after that and after a long loss.

    Attributes:
        placed: whether the object has been seen in this video.
    """

    def __init__(self, model: ObjectModel, exposure: Exposure, rng: np.random.Generator, placed: bool) -> None:
        self.placed, self._model, self._exposure, self._rng = placed, model, exposure, rng.spawn(1)[0]
        self._detector: Detector | None = None
        self._pending: Rivals | None = None  # of a find that has not been reported yet
        self._rivals: Rivals | None = None  # of the last one that has, while it is in doubt
        self._unspoilt: ObjectModel | None = None  # the model from before a doubtful find
        self._hint: np.ndarray | None = None
        self._misses, self._frames, self._depth = 0, 0, np.inf

    @property
    def certainty(self) -> float:
        """The chance that the last find was right."""
        return 1.0 if self._rivals is None else self._rivals.certainty

    def begin(self, frame: Frame, hint: np.ndarray | None) -> np.ndarray | None:
        """Search hard from this frame on, within the mask `hint`. Returns the pose if this frame shows it."""
        self._hint, self._misses, self._pending = None if hint is None else hint.copy(), 0, None
        return self.better_pose(frame, None, None)

    def place(self, frame: Frame, mask: np.ndarray | None, pose: np.ndarray) -> None:
        """The user says that the object is at `pose`."""
        if not self.placed:
            self._settle(frame, mask, pose)
        self._rivals = self._pending = self._unspoilt = self._detector = None
        self._misses = 0

    def better_pose(self, frame: Frame, mask: np.ndarray | None, tracked: Alignment | None) -> np.ndarray | None:
        """Called on every frame. `tracked` is what tracking made of it, or None if that lost the object."""
        self._frames += 1
        if tracked is not None:
            self._misses, self._detector, self._pending, self._depth = 0, None, None, tracked.pose[2, 3]
            return self._reconsidered(frame, mask, tracked.pose)
        self._misses += 1
        if (self.placed and self._misses < _LONG_LOSS) or not len(self._model.surfels):
            return None
        if self._detector is None:
            if self._unspoilt is None or self.certainty > _BELIEVED:
                self._unspoilt = _detached(self._model)
            self._detector = Detector(self._unspoilt, self._rng, FURTHEST * self._depth)
        rivals = self._searched(frame, self._detector, self._hint if mask is None else mask)
        return None if rivals is None else self._taken(frame, mask, rivals)

    def _searched(self, frame: Frame, detector: Detector, hint: np.ndarray | None) -> Rivals | None:
        """A find that is sure, or has held for long enough."""
        gains, eager = self._exposure.gains, not self.placed and self._misses <= _EAGER_FRAMES
        least = _FOUND_LATER if not eager else _FOUND if hint is None else _HINTED
        if self._misses >= _EAGER_FRAMES:
            self._hint = None
        if self._pending is not None:
            self._pending.compare_all(frame, gains, _SOME)
            self._pending = self._pending if np.mean(self._pending.presences) > least else None
        effort = _EAGER if eager else _THIN
        if self._pending is not None:
            least, effort = max(self._pending.presences) + _SWITCH, min(effort, _BESIDE)
        found = detector.anywhere(frame, gains, hint, effort)
        if found and found[0].evidence.presence > least:
            self._pending = Rivals(detector, found + detector.around(frame, gains, found[0].pose, _AROUND))
        if (pending := self._pending) is None:
            return None
        waited = len(pending.presences) >= (2 if eager and self._misses == _EAGER_FRAMES else _PATIENCE)
        return pending if waited or (pending.certainty > _SURE and min(pending.presences) > _OBVIOUS) else None

    def _reconsidered(self, frame: Frame, mask: np.ndarray | None, pose: np.ndarray) -> np.ndarray | None:
        """A rival's pose, if it has come to fit better than the tracked one."""
        if self._rivals is None or self.certainty > _SETTLED:
            self._rivals = self._unspoilt = None
        elif self._frames % _COMPARE_EVERY == 0:
            self._rivals.compare_one(frame, self._exposure.gains, pose)
            if self._rivals.overtaken(2):
                return self._taken(frame, mask, self._rivals)
        return None

    def _taken(self, frame: Frame, mask: np.ndarray | None, rivals: Rivals) -> np.ndarray:
        """Whatever the model has learnt under a doubtful find is forgotten."""
        assert self._unspoilt is not None
        vars(self._model).update(vars(_detached(self._unspoilt)))
        self._settle(frame, mask, rivals.pose)
        self._rivals, self._pending, self._detector = rivals, None, None
        return rivals.pose

    def _settle(self, frame: Frame, mask: np.ndarray | None, pose: np.ndarray) -> None:
        self._exposure.gains = adapt(self._model, frame, self._exposure.gains, mask, pose)
        self.placed, self._misses, self._hint, self._depth = True, 0, None, pose[2, 3]


def _detached(model: ObjectModel) -> ObjectModel:
    """A copy that shares only what learning never changes."""
    other = copy(model)
    other.surfels, other.colours, other.graph = model.surfels.copy(), deepcopy(model.colours), deepcopy(model.graph)
    other.restore([copy(keyframe) for keyframe in model.keyframes])
    for one in other.keyframes:
        one.contour, one.patches, one.surfels = one.contour.copy(), one.patches.copy(), one.surfels.copy()
    return other
