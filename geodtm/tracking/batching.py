"""Joining and splitting what a head keeps: batched tensors, also in tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor


def layout(value: Any) -> Hashable:
    """Equal for values that `join` can put into one batch."""
    leaves: list[Hashable] = []

    def note(leaf: Any) -> None:
        plain = isinstance(leaf, (bool, int, float, str))
        leaves.append(leaf if plain else leaf.shape if _is_row(leaf, 1) else id(leaf))

    _map(note, value)
    return type(value), *leaves


def join(values: Sequence[Any]) -> Any:
    """Batches of one, all of the same `layout`, as one batch."""
    if len(values) == 1:
        return values[0]
    return _map(lambda *leaves: torch.cat(leaves) if _is_row(leaves[0], 1) else leaves[0], *values)


def row_of(value: Any, row: int, batch: int) -> Any:
    """One object's part of a `batch`, as a batch of one."""
    return value if batch == 1 else _map(lambda leaf: leaf[row : row + 1] if _is_row(leaf, batch) else leaf, value)


def _is_row(leaf: Any, batch: int) -> bool:
    return isinstance(leaf, Tensor) and leaf.shape[:1] == (batch,)


def _map(change: Callable[..., Any], *values: Any) -> Any:
    first = values[0]
    if is_dataclass(first):
        mapped = copy.copy(first)
        for entry in fields(first):
            object.__setattr__(mapped, entry.name, _map(change, *(getattr(value, entry.name) for value in values)))
        return mapped
    if type(first) is dict:
        return {key: _map(change, *(value[key] for value in values)) for key in first}
    if type(first) in (tuple, list):
        return type(first)(_map(change, *parts) for parts in zip(*values))
    return change(*values)
