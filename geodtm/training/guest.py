"""Training inside someone else's program, whose global state neither affects it nor is changed by it."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


@contextmanager
def own_global_state() -> Iterator[None]:
    """Work in float32 and with gradients, then restore both settings and the CPU's random generators."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        torch.set_default_dtype(torch.float32)
        yield


@contextmanager
def own_device_state(device: torch.device) -> Iterator[None]:
    """Restore a card's random generator, and which card is current."""
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(device), device)
        yield


def seed_torch(seed: int, device: torch.device) -> None:
    """Unlike `torch.manual_seed`, this leaves the generators of other cards alone."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
