"""Independent jobs on every core, with a progress bar."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from typing import TypeVar

import torch
from rich.console import Console
from rich.progress import track
from torch import distributed

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """`items`, with a bar on the terminal while they last."""
    console = Console(stderr=True)
    return track(items, description, total, console=console, transient=True, disable=not console.is_terminal)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def run_jobs(function: Callable[..., Item], jobs: Sequence[tuple], description: str, workers: int | None) -> list[Item]:
    """`function(*job)` for each job, in order. A few jobs run here by default, as workers are slow to start."""
    workers = min(usable_cores(), len(jobs) // 8) if workers is None else min(workers, len(jobs))
    if workers <= 1:
        return [function(*job) for job in progress(jobs, description)]
    # Forking is unsafe once torch has started its threads.
    pool = ProcessPoolExecutor(
        workers, get_context("spawn"), torch.set_num_threads, (max(1, usable_cores() // workers),)
    )
    try:
        return list(progress(pool.map(function, *zip(*jobs)), description, len(jobs)))
    finally:
        pool.shutdown(cancel_futures=True)


def leave_process_group() -> None:
    """Under `torchrun`, wait for the others and shut down. Exiting while gloo's threads still work aborts."""
    if distributed.is_available() and distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()
