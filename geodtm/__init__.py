"""6-DoF object pose tracking in RGB-D video. Names are imported on first use, so that `--help` needs no torch."""

from __future__ import annotations

import gc
import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from geodtm.data import open_dataset
    from geodtm.dtm import DTM, FrameFeatures, History
    from geodtm.errors import InputError
    from geodtm.evaluation import evaluate
    from geodtm.mapping import ObjectModel
    from geodtm.records import Estimate, Frame
    from geodtm.sources import open_stream
    from geodtm.tracking import Scene, Tracker
    from geodtm.visualization import draw

__version__ = "0.1.0"
__all__ = [
    "DTM",
    "Estimate",
    "Frame",
    "FrameFeatures",
    "History",
    "InputError",
    "ObjectModel",
    "Scene",
    "Tracker",
    "draw",
    "evaluate",
    "open_dataset",
    "open_stream",
]

_HOMES = {
    "DTM": "dtm",
    "Estimate": "records",
    "Frame": "records",
    "FrameFeatures": "dtm",
    "History": "dtm",
    "InputError": "errors",
    "ObjectModel": "mapping",
    "Scene": "tracking",
    "Tracker": "tracking",
    "draw": "visualization",
    "evaluate": "evaluation",
    "open_dataset": "data",
    "open_stream": "sources",
}


# Rich draws from Python's generator as it is imported, which would change a seeded program's numbers.
_state = random.getstate()
import_module("rich.style")
random.setstate(_state)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'geodtm' has no attribute '{name}'")
    # Imports leave no garbage, and looking for some among torch's objects takes a third of their time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        globals()[name] = getattr(import_module(f"geodtm.{_HOMES[name]}"), name)
    finally:
        if collecting:
            gc.enable()
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
