"""Stopping cleanly on Ctrl-C, `kill` or a closed terminal."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Stopped(BaseException):
    """A signal ended the job. Like `KeyboardInterrupt`, it passes through `except Exception`."""

    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """A signal unwinds the block, so that files are closed and workers ended, and leaves it as `Stopped`."""
    received: list[int] = []
    report_unraisable = sys.unraisablehook

    def stop(number: int, _: object) -> None:
        cleaning_up = bool(received) and sys.exc_info()[1] is not None
        received.append(number)
        if not cleaning_up:
            raise Stopped(number)

    def send_again(event: Any) -> None:
        """Python drops an exception that is raised inside a finaliser or a C callback."""
        if isinstance(event.exc_value, Stopped):
            threading.Timer(0.05, os.kill, (os.getpid(), received.pop())).start()
        else:
            report_unraisable(event)

    sys.unraisablehook = send_again
    try:
        with _handled_by(stop):
            yield
    finally:
        sys.unraisablehook = report_unraisable
        if received:  # whatever else failed, such as a worker that got the signal too, this is the cause
            raise Stopped(received[0])


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put signals off until the block has ended."""
    received: list[int] = []
    try:
        with _handled_by(lambda number, _: received.append(number)):
            yield
    finally:
        for number in received[:1]:
            signal.raise_signal(number)


@contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Signals that are ignored, as under `nohup`, or that C code handles, stay so."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    before = {number: old for number in numbers if (old := signal.getsignal(number)) not in (None, signal.SIG_IGN)}
    try:
        for number in before:
            signal.signal(number, handler)
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)
