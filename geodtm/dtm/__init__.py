"""The difference-based temporal module of Chen and Lang, usable alone in any network."""

from geodtm.dtm.features import FrameFeatures
from geodtm.dtm.history import History, KeyframeHistory, Window
from geodtm.dtm.module import DTM, NoHistory, Temporal

__all__ = ["DTM", "FrameFeatures", "History", "KeyframeHistory", "NoHistory", "Temporal", "Window"]
