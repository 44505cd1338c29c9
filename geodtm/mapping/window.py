"""The part of a frame round an object, in the forms that registration and mapping read."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from geodtm.records import Frame
from geodtm.registration.colour import ColourStatistics, bins_of
from geodtm.registration.texture import Pyramid, pyramid_of
from geodtm.view import View

CELLS, RADIUS = 64, 0.7  # of the view; the radius is in box diagonals
_PYRAMID_SIDE = 420  # pixels


class Window:
    """`view`'s colours are brought to the first frame's exposure by `gains`. It must not outlive the frame's buffers.

    Attributes:
        masked: whether the user gave a mask, outside which the view has no normals.
        bins: (H, W), the histogram bin of each cell's colour.
        cell_weights: (H, W), near 0 where a cell has the colour of something beside the object, and otherwise near 1.
    """

    def __init__(
        self, frame: Frame, view: View, gains: np.ndarray, colours: ColourStatistics, masked: bool = False
    ) -> None:
        self.frame, self.view, self.gains, self.masked = frame, view, gains, masked
        self.bins = bins_of(view.colours, 255 * gains)
        self.cell_weights = colours.not_near.take(self.bins)

    @cached_property
    def pyramid(self) -> Pyramid:
        whole, grid = self.frame.intrinsics, self.view.intrinsics
        cells = np.array([(0, 0), self.bins.shape[::-1]]) - 0.5
        return pyramid_of(
            self.frame, (cells - grid[:2, 2]) * whole[0, 0] / grid[0, 0] + whole[:2, 2] + 0.5, _PYRAMID_SIDE
        )
