"""Streams of frames: folders, bags and cameras. Each kind of source is one module."""

from geodtm.sources.opening import open_stream
from geodtm.sources.stream import Stream

__all__ = ["Stream", "open_stream"]
