"""Pictures and videos of estimates."""

from geodtm.visualization.overlay import draw

__all__ = ["draw"]
