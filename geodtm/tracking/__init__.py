"""The tracking loop, and the weights that it runs on."""

from geodtm.tracking.tracker import Tracker

__all__ = ["Tracker"]
