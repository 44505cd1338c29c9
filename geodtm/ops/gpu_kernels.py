"""The neighbour operations on CUDA, in Triton. Tensors are contiguous; none of the launches waits for the device."""

from __future__ import annotations

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 2048  # numbers that one program holds in registers
LARGEST_SAMPLED_CLOUD = 32768  # farthest-point sampling keeps a whole cloud in one program


@triton.jit
def _keys(cloud, index, length, x, y, z):  # type: ignore[no-untyped-def]
    """Squared distance in the upper half and index in the lower, so that integers order by distance, then by index."""
    real = index < length
    dx = tl.load(cloud + 3 * index, real, 0.0) - x
    dy = tl.load(cloud + 3 * index + 1, real, 0.0) - y
    dz = tl.load(cloud + 3 * index + 2, real, 0.0) - z
    squared = dx * dx + dy * dy + dz * dz
    squared = tl.where(real & (squared < 1e36), squared, 1e36)
    return (squared.to(tl.int32, bitcast=True).to(tl.int64) << 32) | index.to(tl.int64)


@triton.jit
def _next_key(keys, last):  # type: ignore[no-untyped-def]
    return tl.min(tl.where(keys > last, keys, 0x7FFFFFFFFFFFFFFF), 1)[:, None]


@triton.jit
def _search(  # type: ignore[no-untyped-def]
    query, cloud, lengths, index, distance, queries, size, k,
    ROWS: tl.constexpr, GROUPS: tl.constexpr, MEMBERS: tl.constexpr, SLOTS: tl.constexpr,
):  # fmt: skip
    """The k nearest points lie in the k groups with the nearest members, so only those groups are ranked in full."""
    blocks = tl.cdiv(queries, ROWS)
    b = (tl.program_id(0) // blocks).to(tl.int64)
    n = tl.program_id(0) % blocks * ROWS + tl.arange(0, ROWS)[:, None]
    row, cloud = b * queries + tl.minimum(n, queries - 1), cloud + 3 * b * size
    length = size if lengths is None else tl.minimum(tl.load(lengths + b), size)
    x, y, z = tl.load(query + 3 * row), tl.load(query + 3 * row + 1), tl.load(query + 3 * row + 2)

    groups = tl.arange(0, GROUPS)[None, :]
    keys = _keys(cloud, groups, length, x, y, z)
    if MEMBERS > 1:
        for member in range(1, MEMBERS):
            keys = tl.minimum(keys, _keys(cloud, member * GROUPS + groups, length, x, y, z))
        places = tl.arange(0, SLOTS * MEMBERS)[None, :]
        members, nearest = (
            tl.full((ROWS, SLOTS * MEMBERS), GROUPS * MEMBERS, tl.int32),
            tl.full((ROWS, 1), -1, tl.int64),
        )
        for slot in range(k):
            nearest = _next_key(keys, nearest)
            group = nearest.to(tl.int32) % GROUPS
            members = tl.where(places // MEMBERS == slot, places % MEMBERS * GROUPS + group, members)
        candidates = _keys(cloud, members, length, x, y, z)
    else:
        candidates = keys

    slots = tl.arange(0, SLOTS)[None, :]
    found, last = tl.zeros((ROWS, SLOTS), tl.int64), tl.full((ROWS, 1), -1, tl.int64)
    for slot in range(k):
        last = _next_key(candidates, last)
        found = tl.where(slots == slot, last, found)
    wanted = (n < queries) & (slots < k)
    tl.store(index + row * k + slots, tl.minimum(found & 0xFFFFFFFF, size - 1), wanted)
    tl.store(distance + row * k + slots, tl.sqrt((found >> 32).to(tl.int32).to(tl.float32, bitcast=True)), wanted)


def search(query: Tensor, cloud: Tensor, k: int, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    """Indices and distances (B, N, k), for float32 points."""
    (batch, queries), size = query.shape[:2], cloud.shape[1]
    index, distance = query.new_empty((batch, queries, k), dtype=torch.long), query.new_empty((batch, queries, k))
    slots, room = _power_of_two(k), _power_of_two(size)
    members = 1 << ((room // slots).bit_length() - 1) // 2
    rows = max(1, _TILE // 4 // (room // members))
    _search[(batch * -(-queries // rows),)](
        query, cloud, lengths, index, distance, queries, size, k, rows, room // members, members, slots,
        num_warps=min(8, max(1, room // members // 512)),
    )  # fmt: skip
    return index, distance


@triton.jit
def _pool(  # type: ignore[no-untyped-def]
    features, index, weights, out, pull, gradient, total, queries, size, channels, k,
    MAXIMUM: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Fill `out`; or, given its gradient `pull`, add that to the neighbours, or to the first that is the maximum."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)[None, :]
    real = (row < total) & (channel < channels)
    row = tl.minimum(row, total - 1)
    first = row // queries * size
    result = tl.full((ROWS, WIDTH), -float("inf") if MAXIMUM else 0.0, tl.float32)
    winner, factor = tl.zeros((ROWS, WIDTH), tl.int64), tl.zeros((ROWS, WIDTH), tl.float32)
    if pull is not None:
        share = tl.load(pull + row * channels + channel, real, 0.0).to(tl.float32)
    for slot in range(k):
        at = (first + tl.load(index + row * k + slot)) * channels + channel
        weight = tl.load(weights + row * k + slot).to(tl.float32)
        if MAXIMUM:
            value = weight * tl.load(features + at, real, 0.0).to(tl.float32)
            winner, factor = tl.where(value > result, at, winner), tl.where(value > result, weight, factor)
            result = tl.maximum(result, value)
        elif pull is None:
            result += weight * tl.load(features + at, real, 0.0).to(tl.float32)
        else:
            tl.atomic_add(gradient + at, weight * share, real, sem="relaxed")
    if pull is None:
        tl.store(out + row * channels + channel, result, real)
    elif MAXIMUM:
        tl.atomic_add(gradient + winner, factor * share, real, sem="relaxed")


def pool(features: Tensor, index: Tensor, weights: Tensor, maximum: bool, pull: Tensor | None = None) -> Tensor:
    """The weighted maximum or sum (B, N, C); or with its gradient `pull`, the gradient of `features`."""
    (batch, queries, k), (size, channels) = index.shape, features.shape[1:]
    out = features.new_empty((batch, queries, channels)) if pull is None else None
    gradient = None if pull is None else torch.zeros_like(features, dtype=torch.float32)
    width = min(128, _power_of_two(channels))
    rows = _TILE // 4 // width
    _pool[(-(-batch * queries // rows), -(-channels // width))](
        features, index, weights, out, pull, gradient, batch * queries, queries, size, channels, k, maximum, rows, width
    )
    return out if gradient is None else gradient.to(features.dtype)  # type: ignore[return-value]


@triton.jit
def _farthest(points, chosen, size, count, ROOM: tl.constexpr):  # type: ignore[no-untyped-def]
    b, index = tl.program_id(0).to(tl.int64), tl.arange(0, ROOM)
    points, real = points + 3 * b * size, index < size
    x, y, z = (
        tl.load(points + 3 * index, real),
        tl.load(points + 3 * index + 1, real),
        tl.load(points + 3 * index + 2, real),
    )
    gap, last = tl.where(real, float("inf"), -1.0), tl.zeros((), tl.int32)
    for pick in range(count):
        tl.store(chosen + b * count + pick, last)
        dx, dy, dz = (
            x - tl.load(points + 3 * last),
            y - tl.load(points + 3 * last + 1),
            z - tl.load(points + 3 * last + 2),
        )
        gap = tl.minimum(gap, dx * dx + dy * dy + dz * dz)
        last = tl.argmax(gap, 0, tie_break_left=True).to(tl.int32)


def farthest(points: Tensor, count: int) -> Tensor:
    """Indices (B, count), for float32 points."""
    (batch, size), room = points.shape[:2], _power_of_two(points.shape[1])
    chosen = points.new_empty((batch, count), dtype=torch.long)
    _farthest[(batch,)](points, chosen, size, count, room, num_warps=min(16, max(1, room // 256)))
    return chosen


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
