"""Libraries that only some features need."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from geodtm.errors import InputError

_EXTRAS = {"ros": "rosbags mcap", "realsense": "pyrealsense2 rosbags", "kinect": "av"}


def import_extra(module: str, extra: str, feature: str) -> Any:
    try:
        return import_module(module)
    except (ImportError, OSError) as error:
        system = " On Debian and Ubuntu it also needs `apt install libusb-1.0-0`." * (module == "pyrealsense2")
        raise InputError(
            f"{feature} needs {module.partition('.')[0]}, which failed to import ({error}). Run "
            f"`pip install {_EXTRAS[extra]}`, which is geodtm's extra [{extra}].{system}"
        ) from error


def import_open3d(feature: str) -> Any:
    try:
        import open3d
    except (ImportError, OSError) as error:
        raise InputError(
            f"{feature} needs Open3D, which failed to import ({error}). Use the conda environment, or run "
            "`pip install open3d`; on Debian its wheel also needs libgl1, libegl1, libgomp1 and libusb-1.0-0."
        ) from error
    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)
    return open3d


def import_rerun() -> Any:
    try:
        import rerun
    except ImportError as error:
        raise InputError("A Rerun recording needs its SDK. Run `pip install rerun-sdk`.") from error
    return rerun
