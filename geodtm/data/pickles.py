"""Reading pickles of plain values and numeric arrays without running anything that they name."""

from __future__ import annotations

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np


class _Call:
    """Stands in for every NumPy callable, and only notes what it was given."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 spells bytes
            return lambda text, _: text.encode("latin-1")
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar"):
            return type(name, (_Call,), {})
        raise ValueError(f"it would run {module}.{name}, and only arrays are allowed")


PICKLE_ERRORS = (pickle.UnpicklingError, EOFError, IndexError, AttributeError, OverflowError, MemoryError)


def read_pickled_array(path: Path, key: str) -> np.ndarray:
    """The array under `key` in a pickled dict. Bad files raise `ValueError` or one of `PICKLE_ERRORS`."""
    with path.open("rb") as file:
        return _as_array(_Unpickler(file, encoding="latin-1").load()[key])


def _as_array(value: Any) -> np.ndarray:
    if isinstance(value, (list, tuple)):
        return np.array([_as_array(item) for item in value])
    if not isinstance(value, _Call):
        return np.array(float(value))
    if value.state is None:
        content, dtype, shape, order = value.arguments
    else:
        _, shape, dtype, fortran, content = value.state
        order = "F" if fortran else "C"
    if not re.fullmatch(r"[fiu][1248]", dtype.arguments[0]):
        raise ValueError("it holds an array that is not of numbers")
    content = content.encode("latin-1") if isinstance(content, str) else content
    return np.frombuffer(content, dtype.state[1] + dtype.arguments[0]).reshape(shape, order=order).astype(float)
