"""Neighbour operations, with two backends that give the same results."""

from __future__ import annotations

from collections.abc import Sequence

from geodtm.errors import InputError, unknown
from geodtm.ops.base import Neighbours, Ops
from geodtm.ops.fused import FusedOps

__all__ = ["Neighbours", "Ops", "get_ops"]


_BACKENDS = ("pytorch3d", "fused")


def get_ops(name: str | Sequence[str] | None = None) -> Ops:
    """`"pytorch3d"` or `"fused"`. From a list, by default of those two, the first that can serve this machine."""
    names = _BACKENDS if name is None else name if isinstance(name, (list, tuple)) and name else [name]
    for wrong in (one for one in names if one not in _BACKENDS):
        raise unknown("ops", wrong, _BACKENDS)
    if names[0] == "fused":
        return FusedOps()
    try:
        from geodtm.ops.reference import Pytorch3dOps
    except Exception as error:  # An extension that was built for another torch can raise anything.
        if "fused" in names:
            return FusedOps()
        raise InputError(
            f"ops=pytorch3d needs PyTorch3D, torch-scatter and torch-cluster ({error}). "
            "Use the conda environment, or ops=fused."
        ) from error
    return Pytorch3dOps(required="fused" not in names)
