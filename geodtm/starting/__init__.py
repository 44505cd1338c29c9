"""The first frame: finding an object's mask and box, and checking that an object is there."""

from geodtm.starting.box_fit import fit_box
from geodtm.starting.checks import EmptyStartError
from geodtm.starting.segmentation import segment_rectangle

__all__ = ["EmptyStartError", "fit_box", "segment_rectangle"]
