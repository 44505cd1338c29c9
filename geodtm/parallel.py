"""Independent jobs on every core, and the processes of a distributed run."""

from __future__ import annotations

import math
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import get_context, parent_process, resource_tracker
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, TypeVar

import torch
from rich.console import Console
from rich.progress import track

Item = TypeVar("Item")

WORKER_DIED = "A worker process was killed, perhaps for lack of memory."


def progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """`items`, with a bar on the terminal while they last."""
    console = Console(stderr=True)
    return track(items, description, total, console=console, transient=True, disable=not console.is_terminal)


def usable_cores() -> int:
    """Those that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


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


@dataclass(frozen=True)
class World:
    """This process's place among those that `torchrun` started. SLURM's own variables do not count."""

    rank: int = 0
    size: int = 1
    local_size: int = 1  # processes on this machine

    @classmethod
    def from_environment(cls) -> World:
        if not {"RANK", "WORLD_SIZE"} <= set(os.environ):
            return cls()
        return cls(*(int(os.environ.get(name, 1)) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")))

    @contextmanager
    def joined(self, device: torch.device, precision: Any = "32-true") -> Iterator[Any]:
        """A Lightning Fabric that connects the processes, each on its own device of this kind."""
        from lightning.fabric import Fabric
        from lightning.fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
        from lightning.fabric.strategies import DDPStrategy, SingleDeviceStrategy

        several = self.size > 1
        ours = several and not torch.distributed.is_initialized()
        fabric = Fabric(
            accelerator=device.type,
            strategy=DDPStrategy(find_unused_parameters=True) if several else SingleDeviceStrategy(device),
            devices=self.local_size if several else 1,
            num_nodes=self.size // self.local_size if several else 1,
            precision=precision,
            # Left to look for a cluster, Fabric would wait for a SLURM job's other tasks.
            plugins=TorchElasticEnvironment() if several else LightningEnvironment(),
        )
        if several:
            fabric.launch()
        yield fabric
        if ours:  # exiting while gloo's threads still work aborts
            fabric.barrier()
            torch.distributed.destroy_process_group()


def run_jobs(function: Callable[..., Item], jobs: Sequence[tuple], description: str, workers: int | None) -> list[Item]:
    """`function(*job)` for each job, in order. A few jobs run here by default, as workers are slow to start."""
    workers = min(usable_cores(), len(jobs) // 8) if workers is None else min(workers, len(jobs))
    if workers <= 1:
        return [function(*job) for job in progress(jobs, description)]
    with closing(finished_jobs(function, jobs, workers)) as finished:
        results = dict(progress(finished, description, len(jobs)))
    return [results[number] for number in range(len(jobs))]


def finished_jobs(
    function: Callable[..., Item], jobs: Sequence[tuple], workers: int
) -> Generator[tuple[int, Item], None, None]:
    """Yield each job's number and result as a worker process ends it. No worker outlives the generator.

    The standard library's pools finish their running jobs before they stop, or hang when a worker is killed.
    """
    waiting, running = list(enumerate(jobs))[::-1], dict[Any, int]()
    with ExitStack() as stack:
        threads = max(1, min(torch.get_num_threads(), usable_cores() // workers))
        idle = [stack.enter_context(_worker(threads)) for _ in jobs[:workers]]
        while waiting or running:
            try:
                while idle and waiting:
                    pipe, (number, job) = idle.pop(), waiting.pop()
                    pipe.send_bytes(pickle.dumps((function, job)))
                    running[pipe] = number
                idle = wait(list(running))[:1]  # type: ignore[assignment]
                result, error, trace = pickle.loads(idle[0].recv_bytes())
            except (EOFError, ConnectionError):
                raise OSError(f"{WORKER_DIED} Try fewer workers.") from None
            if error is not None:
                raise error from RuntimeError(f"In a worker process:\n{trace}")
            yield running.pop(idle[0]), result


def leave_with_parent() -> None:
    """Make this worker process exit when its parent does, however that ends."""

    def watch() -> None:
        if (parent := parent_process()) is not None:
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _worker(threads: int) -> Iterator[Connection]:
    context = get_context("spawn")  # forking is unsafe once torch has started its threads
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, threads))
    with ours:
        try:
            with theirs, _ctrl_c_blocked():
                process.start()
            yield ours
        finally:
            if process.pid is not None:
                process.kill()
                process.join()


@contextmanager
def _ctrl_c_blocked() -> Iterator[None]:
    """A process started here never gets Ctrl-C, not even during its imports, and leaves the message to its parent."""
    with ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            resource_tracker.ensure_running()  # which would otherwise undo the block as it starts
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def _serve(pipe: Connection, threads: int) -> None:
    leave_with_parent()
    torch.set_num_threads(threads)
    with suppress(EOFError, ConnectionError):
        while message := pipe.recv_bytes():
            try:
                function, job = pickle.loads(message)
                reply = pickle.dumps((function(*job), None, ""))
            except Exception as error:
                reply = pickle.dumps((None, error, traceback.format_exc()))
            pipe.send_bytes(reply)
