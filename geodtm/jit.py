"""How every Numba kernel is compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable)


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk. Kernels are serial, so they are safe in threads and forked workers."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def inlined(function: Function) -> Function:
    """For helpers on hot paths, where passing arrays to a call would cost reference counts."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))
