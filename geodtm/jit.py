"""How every Numba kernel is compiled."""

from __future__ import annotations

import ctypes
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import torch
from numba.core import event

Function = TypeVar("Function", bound=Callable)
_FIRST_PROCESS = os.getpid()


def _compiled(function: Function, **options: Any) -> Function:
    """Cached beside the source, or else in the user's cache folder; with neither writable, in memory only."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile on first use. Kernels are serial, so they are safe in threads and forked workers."""
    return _compiled(function)


def inlined(function: Function) -> Function:
    """For small helpers inside the loops of kernels."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def lean(function: Function) -> Function:
    """A kernel that allocates nothing. It then needs no reference counts, which would dominate its inner loops."""
    return _compiled(function, _nrt=False)


def usable_threads() -> int:
    """Torch's count; but one in a forked process or a side thread, where Numba's pool would abort."""
    if os.getpid() != _FIRST_PROCESS or threading.current_thread() is not threading.main_thread():
        return 1
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@cache
def _prefer_openmp() -> None:
    """It shares torch's threads, whereas TBB's would compete with them. NUMBA_THREADING_LAYER still decides."""
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]
    with suppress(ImportError, AttributeError):
        # LLVM's runtime would print that Numba calls a deprecated routine.
        ctypes.CDLL(import_module("numba.np.ufunc.omppool").__file__).kmp_set_warnings_off()


class Divisible:
    """A kernel with a `prange` loop, called with the number of threads first. Each form compiles when it is needed."""

    def __init__(self, function: Callable) -> None:
        # The disk cache tells functions apart by name, and not by their options.
        twin = FunctionType(function.__code__, function.__globals__, function.__name__)
        twin.__qualname__ += "_threaded"
        self._serial, self._threaded = kernel(function), _compiled(twin, parallel=True)

    def __call__(self, threads: int, *arguments: Any) -> None:
        if threads == 1:
            return self._serial(*arguments)
        # Numba and torch may share one OpenMP runtime, whose count Numba overwrites when it starts.
        before = torch.get_num_threads()
        _prefer_openmp()
        numba.set_num_threads(threads)
        try:
            self._threaded(*arguments)
        finally:
            if torch.get_num_threads() != before:
                torch.set_num_threads(before)


class _Notice(event.Listener):
    """Explains the wait, once a process. Loading from the cache is no such event."""

    given = False

    def on_start(self, compiling: Any) -> None:
        if not self.given and compiling.data["dispatcher"].py_func.__module__.startswith("geodtm."):
            self.given = True
            logging.getLogger("geodtm").warning("Compiling geodtm's kernels. This happens once, and may take a minute.")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _Notice())
