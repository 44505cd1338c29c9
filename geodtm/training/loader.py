"""Making batches in worker processes, beside the network."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.utils.data import DataLoader, Dataset

from geodtm.errors import InputError
from geodtm.interrupts import STOP_SIGNALS, uninterrupted
from geodtm.parallel import WORKER_DIED, World, leave_with_parent, usable_cores
from geodtm.stages.records import Example

_MOST_WORKERS = 32  # each holds two batches and a copy of the labels


def share_cores(device: torch.device, is_small: bool, world: World, workers: int | None = None) -> tuple[int, int]:
    """How many loader workers this process gets, and how many threads for its network."""
    threads = torch.get_num_threads()
    if device.type != "cpu":
        spare = min(usable_cores() // world.local_size - 1, _MOST_WORKERS)
        return max(0, spare) if workers is None else workers, threads
    if workers is None:
        # Batches are much of a small network's work, and it gains little from threads.
        workers = min(threads // (2 if is_small else 8), _MOST_WORKERS)
    return workers, max(1, threads - workers)


@contextmanager
def loading(batches: Dataset, order: range, workers: int) -> Iterator[Iterator[list[Example]]]:
    """The batches with these indices. The workers end with the block."""

    def received() -> Iterator[list[Example]]:
        with uninterrupted():  # this starts the workers
            items = iter(loader)
        try:
            for clip in items:
                if isinstance(clip, Exception):
                    raise clip
                yield [example.converted(torch.from_numpy) for example in clip]
        finally:
            del items  # ends the workers, even while a traceback holds this frame

    loader = DataLoader(
        _Portable(batches), None, sampler=order, num_workers=workers, collate_fn=_unchanged, worker_init_fn=_begin
    )
    clips = received()
    try:
        yield clips
    except RuntimeError as error:
        if str(error).startswith("DataLoader worker"):
            raise OSError(f"{WORKER_DIED} Try fewer --workers.") from error
        raise
    finally:
        clips.close()  # type: ignore[attr-defined]


class _Portable(Dataset):
    """Arrays leave a worker through its pipe, whereas each tensor would take a shared-memory file."""

    def __init__(self, batches: Dataset) -> None:
        self.batches = batches

    def __getitem__(self, index: int) -> list[Example] | Exception:
        try:
            return [example.converted(torch.Tensor.numpy) for example in self.batches[index]]
        except (InputError, OSError) as error:
            return error  # if it were raised, torch would put a traceback into its message


def _unchanged(item: object) -> object:
    return item


def _begin(_: int) -> None:
    """A signal to the whole job ends a worker quietly, or torch would raise an error while the checkpoint is saved."""
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: os._exit(0))
    leave_with_parent()
