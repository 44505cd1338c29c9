"""Readers and writers, one module per format."""

from geodtm.data.discovery import open_dataset

__all__ = ["open_dataset"]
