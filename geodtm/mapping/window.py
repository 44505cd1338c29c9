"""The part of a frame round an object, in the forms that registration and mapping read."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from geodtm.records import Frame
from geodtm.registration.colour import ColourStatistics, bins_of
from geodtm.registration.texture import Pyramid, pyramid_of
from geodtm.view import View, view_of_ball

CELLS, RADIUS = 64, 0.7  # of the view; the radius is in box diagonals
_PYRAMID_SIDE = 420  # pixels


class Window:
    """`view`'s colours are brought to the first frame's exposure by `gains`. It must not outlive the frame's buffers.

    Attributes:
        bins: (H, W), the histogram bin of each cell's colour.
        cell_weights: (H, W), near 0 where a cell has the colour of something beside the object, and otherwise near 1.
    """

    def __init__(self, frame: Frame, view: View, gains: np.ndarray, colours: ColourStatistics) -> None:
        self.frame, self.view, self.gains = frame, view, gains
        self.bins = bins_of(view.colours, 255 * gains)
        self.cell_weights = colours.not_near.take(self.bins)

    @classmethod
    def around(
        cls,
        frame: Frame,
        centre: np.ndarray,
        diagonal: float,
        gains: np.ndarray,
        colours: ColourStatistics,
        mask: np.ndarray | None,
    ) -> Window:
        return cls(frame, view_of_ball(frame, centre, RADIUS * diagonal, CELLS, mask), gains, colours)

    @cached_property
    def pyramid(self) -> Pyramid:
        return pyramid_of(self.frame, self.view, _PYRAMID_SIDE)
