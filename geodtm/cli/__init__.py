"""The command line. It parses, calls the library and prints; heavy imports wait until a command runs."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import warnings

from geodtm.cli.checks import check_repeats
from geodtm.errors import InputError
from geodtm.interrupts import Stopped, stopping_on_signals


def main() -> None:
    # Torch's idle threads would otherwise spin on the cores that decoding and the kernels need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Looking for garbage among torch's objects would add a second to the imports, and half of one to the exit.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    warnings.filterwarnings("ignore", module="PIL")  # oversized images get a message of their own
    warnings.filterwarnings("ignore", message="pkg_resources is deprecated")
    try:
        with stopping_on_signals():
            from geodtm.cli.commands import app

            check_repeats(sys.argv[1:])
            app(prog_name="geodtm")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except Stopped as stop:
        print(f"Stopped by {stop.signal.name}. Whatever was finished is kept.", file=sys.stderr)
        sys.exit(128 + stop.signal)
