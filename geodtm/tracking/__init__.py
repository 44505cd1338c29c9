"""The tracking loop, and the weights that it runs on."""

from geodtm.tracking.scene import Scene
from geodtm.tracking.track import Track
from geodtm.tracking.tracker import Tracker

__all__ = ["Scene", "Track", "Tracker"]
