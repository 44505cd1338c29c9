"""How every Numba kernel is compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable)
_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy"}
_LEAN_OPTIONS: dict[str, Any] = {**_OPTIONS, "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Kernels are serial, so they are safe in threads and forked workers."""
    return cast(Function, numba.njit(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """For small helpers inside the loops of kernels."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def lean(function: Function) -> Function:
    """A kernel that allocates nothing. It then needs no reference counts, which would dominate its inner loops."""
    return cast(Function, numba.njit(**_LEAN_OPTIONS)(function))
