"""Aligning a model with a frame: one solver, and terms for depth, outline and texture that feed it."""

from geodtm.registration.depth import SURFEL, DepthTerm
from geodtm.registration.fit import Fit, measure_fit
from geodtm.registration.outline import OutlineTerm
from geodtm.registration.solver import PosePrior, Registration, Term, register
from geodtm.registration.texture import TextureTerm

__all__ = [
    "SURFEL",
    "DepthTerm",
    "Fit",
    "OutlineTerm",
    "PosePrior",
    "Registration",
    "Term",
    "TextureTerm",
    "measure_fit",
    "register",
]
