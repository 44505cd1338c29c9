"""The interchangeable parts of a tracker. To write your own, subclass one of these and name it in YAML."""

from geodtm.dtm import Temporal
from geodtm.stages.base import Cropper, Encoder, Head, Motion, Refinement
from geodtm.stages.records import BranchOutput, Crop, Observation, Prediction, Prior, Proposal, Target, Truth

__all__ = [
    "BranchOutput",
    "Crop",
    "Cropper",
    "Encoder",
    "Head",
    "Motion",
    "Observation",
    "Prediction",
    "Prior",
    "Proposal",
    "Refinement",
    "Target",
    "Temporal",
    "Truth",
]
