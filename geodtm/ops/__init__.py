"""Neighbour operations, with two backends that give the same results."""

from __future__ import annotations

from geodtm.errors import InputError, unknown
from geodtm.ops.base import Neighbours, Ops
from geodtm.ops.fused import FusedOps

__all__ = ["Neighbours", "Ops", "get_ops"]


def get_ops(name: str | None = None) -> Ops:
    """`"pytorch3d"`, `"fused"`, or by default the first if its packages are installed and else the second."""
    if name not in (None, "pytorch3d", "fused"):
        raise unknown("ops", name, ["pytorch3d", "fused"])
    if name == "fused":
        return FusedOps()
    try:
        from geodtm.ops.reference import Pytorch3dOps
    except (ImportError, OSError) as error:  # an extension built for another torch raises OSError
        if name is None:
            return FusedOps()
        raise InputError(
            f"ops=pytorch3d needs PyTorch3D, torch-scatter and torch-cluster ({error}). "
            "Use the conda environment, or ops=fused."
        ) from error
    return Pytorch3dOps()
