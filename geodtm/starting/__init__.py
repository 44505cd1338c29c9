"""The first frame: finding an object's box from a mask or a rectangle, and checking a box that the user gave."""

from geodtm.starting.box_fit import fit_box
from geodtm.starting.checks import EmptyStartError, check_start
from geodtm.starting.segmentation import segment_rectangle

__all__ = ["EmptyStartError", "check_start", "fit_box", "segment_rectangle"]
