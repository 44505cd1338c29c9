"""Time and peak memory, of a call or of a whole process. Memory is read from Linux's /proc."""

from __future__ import annotations

import ctypes
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median

Table = Iterable[list[str]]  # the header first
_STATUS = Path("/proc/self/status")


def race(calls: Mapping[str, Callable[[], object]], rounds: int, repeats: int = 1) -> dict[str, float]:
    """Each call's median milliseconds, after a round to warm up. They take turns, so they meet the same load."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            times[name] += timeit.repeat(call, repeat=repeats, number=1)
    return {name: 1000 * median(found[repeats:]) for name, found in times.items()}


def peak_mb(call: Callable[[], object]) -> float:
    """By how much the call raises the resident memory at its peak."""
    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_mb()
    call()
    return resident_mb("VmHWM") - before


def resident_mb(field: str = "VmRSS") -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", _STATUS.read_text())[0]) / 1024


@dataclass(frozen=True)
class Process:
    seconds: float
    cores: float  # busy on average, with its children
    mb: float  # the peak of its largest process
    printed: str


def python(*arguments: object, **environment: str) -> Process:
    # Linux starts a child's peak at its parent's, so a small process stands between this one and the measured one.
    launcher = (
        "import os, subprocess, sys; _, status, used = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0);"
        "open(sys.argv[1], 'w').write(f'{used.ru_utime + used.ru_stime} {used.ru_maxrss}'); sys.exit(status != 0)"
    )
    with tempfile.NamedTemporaryFile("r") as usage:
        command = [sys.executable, "-S", "-c", launcher, usage.name, sys.executable, *map(str, arguments)]
        began = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})
        seconds = time.perf_counter() - began
        if done.returncode:
            raise RuntimeError(f"{arguments} failed:\n{done.stderr}")
        busy, kilobytes = map(float, usage.read().split())
    return Process(seconds, busy / seconds, kilobytes / 1024, done.stdout + done.stderr)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"
