"""Scoring trackers against known poses."""

from geodtm.evaluation.report import Report
from geodtm.evaluation.runner import evaluate

__all__ = ["Report", "evaluate"]
