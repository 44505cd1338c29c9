"""When to search a whole frame for an object, how hard, and how far to trust what is found."""

from __future__ import annotations

import numpy as np

from geodtm.mapping import ObjectModel
from geodtm.mapping.alignment import Alignment
from geodtm.mapping.detection import Detector, Effort
from geodtm.mapping.search import FURTHEST
from geodtm.mapping.verification import adapt
from geodtm.records import Frame
from geodtm.registration.colour import Exposure

_EAGER_FRAMES = 10
_LONG_LOSS = 20  # frames
_EAGER, _THIN, _AROUND = Effort(40, 10, 4, 10), Effort(1, 6, 3, 1), Effort(8, 12, 8, 10)
_FOUND = 0.9


class Finder:
    """Searches hard in the first frames after a start from a model, and thinly after that and after a long loss.

    Attributes:
        placed: whether the object has been seen in this video.
        certainty: the chance that the find was the right one of the poses that fitted.
    """

    def __init__(self, model: ObjectModel, exposure: Exposure, rng: np.random.Generator, placed: bool) -> None:
        self.placed, self.certainty = placed, 1.0
        self._model, self._exposure, self._rng = model, exposure, rng.spawn(1)[0]
        self._detector: Detector | None = None
        self._hint: np.ndarray | None = None
        self._misses, self._depth = 0, np.inf

    def begin(self, frame: Frame, hint: np.ndarray | None) -> np.ndarray | None:
        """Search hard from this frame on, within the mask `hint`. Returns the pose if this frame shows it."""
        self._hint, self._misses = None if hint is None else hint.copy(), 0
        return self.better_pose(frame, None, None)

    def place(self, frame: Frame, mask: np.ndarray | None, pose: np.ndarray) -> None:
        """The object is known to be at `pose`."""
        if not self.placed:
            self._exposure.gains = adapt(self._model, frame, self._exposure.gains, mask, pose)
        self.placed, self.certainty, self._misses, self._hint = True, 1.0, 0, None
        self._depth = pose[2, 3]

    def better_pose(self, frame: Frame, mask: np.ndarray | None, tracked: Alignment | None) -> np.ndarray | None:
        """Called on every frame. `tracked` is what tracking made of it, or None if that lost the object."""
        if tracked is not None:
            self._misses, self._detector, self._depth = 0, None, tracked.pose[2, 3]
            return None
        self._misses += 1
        if (self.placed and self._misses < _LONG_LOSS) or not len(self._model.surfels):
            return None
        self._detector = detector = self._detector or Detector(self._model, self._rng, FURTHEST * self._depth)
        eager, gains = not self.placed and self._misses <= _EAGER_FRAMES, self._exposure.gains
        mask = self._hint if eager and mask is None else mask
        found = detector.anywhere(frame, gains, mask, _EAGER if eager else _THIN)
        if not found or found[0].score < _FOUND:
            return None
        best = max(
            found[0], *detector.around(frame, gains, found[0].pose, _AROUND), found[0], key=lambda one: one.score
        )
        self.place(frame, mask, best.pose)
        return best.pose
