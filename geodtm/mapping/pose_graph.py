"""Refining the poses of all keyframes together."""

from __future__ import annotations

import numpy as np
from scipy.linalg import cho_factor, cho_solve


class PoseGraph:
    """The normal equations in each keyframe's correction, a twist in the model's frame. The first one never moves."""

    def __init__(self) -> None:
        self.matrix, self.vector = np.zeros((0, 0)), np.zeros(0)

    def add_node(self) -> None:
        self.matrix, self.vector = np.pad(self.matrix, (0, 6)), np.pad(self.vector, (0, 6))

    def add_edge(self, old: int, new: int, twist: np.ndarray, information: np.ndarray) -> None:
        """Keyframe `old`'s content fits in `new`'s view after it has moved by `twist`."""
        pull = information @ twist
        for first, sign in ((old, 1), (new, -1)):
            self.vector[6 * first : 6 * first + 6] += sign * pull
            for second, other_sign in ((old, 1), (new, -1)):
                self.matrix[6 * first : 6 * first + 6, 6 * second : 6 * second + 6] += sign * other_sign * information

    def optimise(self) -> tuple[np.ndarray, np.ndarray]:
        """Each keyframe's correction (K, 6), which the caller must apply, and the newest one's covariance."""
        sides = np.column_stack([self.vector[6:], np.eye(len(self.vector) - 6, 6, 12 - len(self.vector))])
        solved = cho_solve(cho_factor(self.matrix[6:, 6:], check_finite=False), sides, check_finite=False)
        twists = np.concatenate([np.zeros(6), solved[:, 0]])
        self.vector -= self.matrix @ twists
        return twists.reshape(-1, 6), solved[-6:, 1:]
