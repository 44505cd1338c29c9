"""The interchangeable parts of a tracker. To write your own, subclass one of these and name it in YAML."""

from geodtm.dtm import Temporal
from geodtm.stages.base import Camera, Cropper, Encoder, Head, Motion, Refinement
from geodtm.stages.records import BranchOutput, Crop, Observation, Prediction, Prior, Proposal, Refined, Target, Truth

__all__ = [
    "BranchOutput",
    "Camera",
    "Crop",
    "Cropper",
    "Encoder",
    "Head",
    "Motion",
    "Observation",
    "Prediction",
    "Prior",
    "Proposal",
    "Refined",
    "Refinement",
    "Target",
    "Temporal",
    "Truth",
]
