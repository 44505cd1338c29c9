"""How every Numba kernel is compiled."""

from __future__ import annotations

import builtins
import ctypes
import dis
import gc
import hashlib
import inspect
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from numba.core import event
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable)
_FIRST_PROCESS = os.getpid()


def _compiled(function: Callable, **options: Any) -> Any:
    """Cached beside the source, or else in the user's cache folder; with neither writable, in memory only.

    Numba finds a cached kernel by name, and notices edits to its own file alone. So the name is given a digest of the
    options and of everything else that gets compiled in.
    """
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    ingredients = [options, *_ingredients(function, function.__module__.partition(".")[0], set())]
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__qualname__ = f"{function.__qualname__}_{hashlib.sha256(repr(ingredients).encode()).hexdigest()[:12]}"
    copy.__annotations__ = function.__annotations__
    dispatcher = numba.njit(**options)(copy)
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher


def _ingredients(value: Any, package: str, seen: set[Any]) -> Iterator[object]:
    """What decides the machine code made from `value`, following its references within `package`."""
    if is_jitted(value):
        value = value.py_func
    elif callable(value) and seen:
        # An intrinsic, an overload or a record type may be defined anywhere in its file.
        if (module := inspect.getmodule(inspect.unwrap(value))) and module.__name__.partition(".")[0] == package:
            yield getattr(value, "_fields", None) or _file_digest(module)
        return
    if isinstance(value, FunctionType):
        if value not in seen:
            seen.add(value)
            for part in (value.__code__, value.__defaults__, *_referenced(value, package)):
                yield from _ingredients(part, package, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _ingredients(value.co_consts, package, seen)
    elif isinstance(value, tuple):
        yield len(value)
        for item in value:
            yield from _ingredients(item, package, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype.str, value.shape, value.tobytes()
    elif isinstance(value, (int, float, complex, str, np.generic, np.dtype)):
        yield value


def _referenced(function: FunctionType, package: str) -> Iterator[Any]:
    """The values that `function` names, as globals, in its closure and annotations, or as parts of a module."""
    scope, (loaded, attributes) = function.__globals__, _names(function.__code__)
    names = loaded | set(re.findall(r"\w+", " ".join(map(str, function.__annotations__.values()))))
    if any(name not in scope and not hasattr(builtins, name) for name in loaded - {function.__name__}):
        # It calls a helper from further down its file, which may use anything that the file imports.
        names, attributes = frozenset(name for name in scope if not name.startswith("__")), frozenset()
    for value in (*(scope.get(name) for name in sorted(names)), *(c.cell_contents for c in function.__closure__ or ())):
        if not isinstance(value, ModuleType):
            yield value
        elif value.__name__.partition(".")[0] == package:
            yield from (v for name, v in vars(value).items() if name in attributes or not (attributes or "__" in name))


@cache
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that `code` loads, and all the names in it."""
    loaded = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return frozenset(loaded).union(*(n[0] for n in inner)), frozenset(code.co_names).union(*(n[1] for n in inner))


@cache
def _file_digest(module: ModuleType) -> str:
    with suppress(OSError, TypeError):
        return hashlib.sha256(Path(inspect.getfile(module)).read_bytes()).hexdigest()
    return ""


def kernel(function: Function) -> Function:
    """Compile on first use. Kernels are serial, so they are safe in threads and forked workers."""
    return _compiled(function)


def inlined(function: Function) -> Function:
    """For small helpers inside the loops of kernels."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def lean(function: Function) -> Function:
    """A kernel that allocates nothing, and so needs no reference counts."""
    # The option is private to Numba. It stays because a step of `realtime` takes about 7 % longer without it.
    return _compiled(function, _nrt=False)


def summing(function: Function) -> Function:
    """A lean kernel whose sums may be taken in any order, which lets them vectorise."""
    return _compiled(function, _nrt=False, fastmath={"reassoc", "contract"})


def usable_threads() -> int:
    """Torch's count; but one in a forked process or a side thread, where Numba's pool would abort."""
    if os.getpid() != _FIRST_PROCESS or threading.current_thread() is not threading.main_thread():
        return 1
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@cache
def _start_pool() -> None:
    """OpenMP shares torch's threads, whereas TBB's would compete with them. NUMBA_THREADING_LAYER still decides."""
    with suppress(AttributeError, OSError, TypeError):
        # LLVM's runtime, where torch has loaded it, would print that Numba calls a deprecated routine.
        ctypes.CDLL(None).kmp_set_warnings_off()
    config: Any = numba.config
    usual, config.THREADING_LAYER_PRIORITY = config.THREADING_LAYER_PRIORITY, ["omp", "tbb", "workqueue"]
    try:
        numba.get_num_threads()
    finally:
        config.THREADING_LAYER_PRIORITY = usual


class Divisible:
    """A kernel with a `prange` loop, called with the number of threads first. Each form compiles when it is needed."""

    def __init__(self, function: Callable) -> None:
        self._serial, self._threaded = kernel(function), _compiled(function, parallel=True)

    def __call__(self, threads: int, *arguments: Any) -> None:
        if threads == 1:
            return self._serial(*arguments)
        # Numba and torch may share one OpenMP runtime, whose count Numba overwrites when it starts.
        torch_threads = torch.get_num_threads()
        _start_pool()
        numba_threads = numba.get_num_threads()
        numba.set_num_threads(threads)
        try:
            self._threaded(*arguments)
        finally:
            numba.set_num_threads(numba_threads)
            if torch.get_num_threads() != torch_threads:
                torch.set_num_threads(torch_threads)


class _Compiling(event.Listener):
    """Explains the wait, once a process, and shortens it. Loading from the cache is no such event."""

    explained = False
    outermost: Any = None  # the kernel for whose compilation the garbage collector rests

    def on_start(self, compiling: Any) -> None:
        if not compiling.data["dispatcher"].py_func.__module__.startswith("geodtm."):
            return
        if not self.explained:
            self.explained = True
            logging.getLogger("geodtm").warning("Compiling geodtm's kernels. This happens once, and may take a minute.")
        # Numba makes so many objects that the collector would walk all of torch's again and again.
        if gc.isenabled():
            self.outermost = compiling.data
            gc.disable()

    def on_end(self, compiling: Any) -> None:
        if compiling.data is self.outermost:
            self.outermost = None
            gc.enable()


event.register("numba:compile", _Compiling())
