"""Exact nearest-neighbour search and farthest-point sampling on the CPU.

A query's distances to its candidates are dealt into at least 2k groups. The k-th smallest group minimum bounds the
k-th distance and lets few others through, and those few are ordered by counting, so hardly a branch depends on data.
For large clouds the queries are halved again and again, and each half keeps only the candidates that it could need.
"""

from __future__ import annotations

import math

import numpy as np
from numba import prange

from geodtm.jit import Divisible, inlined, kernel, lean
from geodtm.ops.lanes import WIDTH, bits_at_most, count_below, if_below, load, lowest_bit, splat, store

_WORD = 4 * WIDTH  # candidates are padded to whole words of this many
_FAR = np.float32(1e18)  # squared, it is still finite
_FEW_QUERIES, _FEW_CANDIDATES, _MAX_DEPTH = 24, 320, 24
_SMALL_CLOUD = 2 * _FEW_CANDIDATES


@inlined
def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


@inlined
def _rank(values: np.ndarray, count: int, ranks: np.ndarray) -> None:
    """ranks[i] = how many of values[:count] are smaller than values[i]."""
    for start in range(0, count, 2 * WIDTH):
        first, second = load(values, start), load(values, start + WIDTH)
        first_ranks = second_ranks = splat(np.int32(0))
        for other in range(count):
            value = splat(values[other])
            first_ranks, second_ranks = count_below(first_ranks, value, first), count_below(second_ranks, value, second)
        store(ranks, start, first_ranks)
        store(ranks, start + WIDTH, second_ranks)


@inlined
def _measure(
    point: tuple,
    pool: np.ndarray,
    level: int,
    padded: int,
    k: int,
    squared: np.ndarray,
    minima: np.ndarray,
    ranks: np.ndarray,
) -> np.float32:
    """Fill `squared` with the distances to the candidates of `level`, and return a bound on the k-th smallest."""
    x, y, z = splat(point[0]), splat(point[1]), splat(point[2])
    row, groups = pool.shape[2], len(minima)
    for group in range(0, groups, WIDTH):
        least = splat(np.float32(np.inf))
        for start in range(group, padded, groups):
            at = 3 * level * row + start
            dx, dy, dz = load(pool, at) - x, load(pool, at + row) - y, load(pool, at + 2 * row) - z
            distance = dx * dx + dy * dy + dz * dz
            store(squared, start, distance)
            least = if_below(distance, least, distance, least)
        store(minima, group, least)
    _rank(minima, groups, ranks)
    largest = np.float32(0)
    for group in range(groups):
        largest = max(largest, minima[group] if ranks[group] < k else np.float32(0))
    return largest


@inlined
def _collect(squared: np.ndarray, padded: int, bound: np.float32, found: np.ndarray) -> int:
    """List the positions whose distance is at most `bound`, in order, and count them."""
    limit, count = splat(bound), 0
    for start in range(0, padded, _WORD):
        bits = 0
        for part in range(0, _WORD, WIDTH):
            bits |= bits_at_most(load(squared, start + part), limit) << part
        while bits:
            found[count] = start + lowest_bit(bits)
            count += 1
            bits &= bits - 1
    return count


@lean
def _extent(values: np.ndarray, order: np.ndarray) -> tuple[np.float32, np.float32]:
    """The middle and the width of the values that `order` lists."""
    low = high = values[order[0]]
    for row in order:
        low, high = min(low, values[row]), max(high, values[row])
    return (low + high) / np.float32(2), high - low


@lean
def _split(query: np.ndarray, order: np.ndarray) -> tuple[tuple, float, int]:
    """Reorder the queries into two halves of their box; return its centre, their radius and the first half's size."""
    x, y, z = _extent(query[:, 0], order), _extent(query[:, 1], order), _extent(query[:, 2], order)
    centre, widest = (x[0], y[0], z[0]), 0 if x[1] >= max(y[1], z[1]) else 1 + (z[1] > y[1])
    radius, first_half = 0.0, 0
    for at in range(len(order)):
        row = order[at]
        dx, dy, dz = query[row, 0] - centre[0], query[row, 1] - centre[1], query[row, 2] - centre[2]
        radius = max(radius, dx * dx + dy * dy + dz * dz)
        order[at], order[first_half] = order[first_half], row
        first_half += query[row, widest] < centre[widest]
    return centre, np.sqrt(radius), first_half


@lean
def _search_candidates(
    query: np.ndarray, rows: np.ndarray, level: int, count: int, work: tuple, index: np.ndarray, distance: np.ndarray
) -> None:
    """Answer the queries in `rows` from the `count` candidates of `level`."""
    pool, names, minima, squared, close, found, ranks, taken = work
    k, padded = len(taken), _round_up(count, _WORD)
    for row in rows:
        point = query[row, 0], query[row, 1], query[row, 2]
        bound = _measure(point, pool, level, padded, k, squared, minima, ranks)
        kept = ties = 0
        for candidate in range(_collect(squared, padded, bound, found)):
            # Beyond k duplicates at the bound, more would only slow the ranking.
            position = found[candidate]
            ties += squared[position] == bound
            close[kept], found[kept] = squared[position], position
            kept += (position < count) & ((ties <= k) | (squared[position] < bound))
        _rank(close, kept, ranks)
        for slot in range(k):
            taken[slot] = 0
        for candidate in range(kept):
            if ranks[candidate] < k:
                slot = ranks[candidate] + taken[ranks[candidate]]
                taken[ranks[candidate]] += 1
                if slot < k:
                    index[row, slot], distance[row, slot] = names[level, found[candidate]], close[candidate]


@kernel
def _search_cloud(
    query: np.ndarray, order: np.ndarray, cloud: np.ndarray, index: np.ndarray, distance: np.ndarray
) -> None:
    """Answer the queries that `order` lists."""
    k, room = min(index.shape[1], len(cloud)), _round_up(len(cloud), _WORD)
    levels = _MAX_DEPTH + 1 if len(cloud) > _SMALL_CLOUD else 1
    # One list of candidates for each depth: their coordinates, an axis to a row, and their indices in the cloud.
    pool, names = np.empty((levels, 3, room), np.float32), np.empty((levels, room), np.int32)
    pool[0] = _FAR
    for row in range(len(cloud)):
        pool[0, 0, row], pool[0, 1, row], pool[0, 2, row], names[0, row] = (
            cloud[row, 0],
            cloud[row, 1],
            cloud[row, 2],
            row,
        )
    minima = np.empty(_round_up(2 * k, 2 * WIDTH), np.float32)
    squared, close = np.empty(room, np.float32), np.empty(room, np.float32)
    found, ranks = np.empty(room, np.int64), np.empty(room + len(minima), np.int32)
    taken = np.zeros(k, np.int32)
    work = pool, names, minima, squared, close, found, ranks, taken

    pending = [(0, len(order), 0, len(cloud))]
    while pending:
        begin, end, level, count = pending.pop()
        padded = _round_up(count, _WORD)
        if level + 1 < levels and end - begin > _FEW_QUERIES // 2 and count > _FEW_CANDIDATES:
            centre, radius, first_half = _split(query, order[begin:end])
            # By the triangle inequality, no neighbour of these queries lies further from their centre.
            reach = np.sqrt(_measure(centre, pool, level, padded, k, squared, minima, ranks)) + 2 * radius
            count = min(count, _collect(squared, padded, np.float32(1.0001 * reach * reach), found))
            for at in range(count):
                names[level + 1, at] = names[level, found[at]]
                for axis in range(3):
                    pool[level + 1, axis, at] = pool[level, axis, found[at]]
            level, padded = level + 1, _round_up(count, _WORD)
            pool[level, :, count:padded] = _FAR
            if end - begin > _FEW_QUERIES and 0 < first_half < end - begin:
                pending.append((begin + first_half, end, level, count))
                pending.append((begin, begin + first_half, level, count))
                continue
        _search_candidates(query, order[begin:end], level, count, work, index, distance)


@Divisible
def _search_parts(
    query: np.ndarray,
    order: np.ndarray,
    parts: int,
    cloud: np.ndarray,
    lengths: np.ndarray,
    index: np.ndarray,
    squared: np.ndarray,
) -> None:
    queries = query.shape[1]
    for job in prange(len(query) * parts):
        b, part = divmod(np.int64(job), parts)
        if lengths[b] > 0:
            rows = order[b][queries * part // parts : queries * (part + 1) // parts]
            _search_cloud(query[b], rows, cloud[b, : lengths[b]], index[b], squared[b])


def search(
    query: np.ndarray, cloud: np.ndarray, lengths: np.ndarray, k: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Indices and squared distances (B, N, k); slots beyond a cloud's length are 0."""
    batch, queries = query.shape[:2]
    index, squared = np.zeros((batch, queries, k), np.int64), np.zeros((batch, queries, k), np.float32)
    parts = threads // math.gcd(threads, batch)
    if parts > 1 and cloud.shape[1] > _SMALL_CLOUD:
        order = np.argsort(query[..., 0])  # a thread whose queries lie together has fewer candidates
    else:
        order = np.arange(queries)[None].repeat(batch, 0)
    _search_parts(threads, query, order, parts, cloud, lengths, index, squared)
    return index, squared


@kernel
def farthest(points: np.ndarray, count: int) -> np.ndarray:
    batch, size = points.shape[:2]
    chosen, room = np.zeros((batch, count), np.int64), _round_up(size, WIDTH)
    axes, gap, widest = np.zeros((3, room), np.float32), np.empty(room, np.float32), np.empty(WIDTH, np.float32)
    places = np.empty(WIDTH, np.int32)
    for b in range(batch):
        axes[:, :size], gap[:size], gap[size:] = points[b].T, np.inf, -1
        for pick in range(1, count):
            last = chosen[b, pick - 1]
            x, y, z = splat(axes[0, last]), splat(axes[1, last]), splat(axes[2, last])
            best, where = splat(np.float32(-1)), splat(np.int32(0))
            for start in range(0, room, WIDTH):
                dx, dy, dz = load(axes, start) - x, load(axes, room + start) - y, load(axes, 2 * room + start) - z
                distance, old = dx * dx + dy * dy + dz * dz, load(gap, start)
                distance = if_below(distance, old, distance, old)
                store(gap, start, distance)
                where, best = (
                    if_below(best, distance, splat(np.int32(start)), where),
                    if_below(best, distance, distance, best),
                )
            store(widest, 0, best)
            store(places, 0, where)
            winner = 0
            for lane in range(1, WIDTH):
                if widest[lane] > widest[winner] or (widest[lane] == widest[winner] and places[lane] < places[winner]):
                    winner = lane
            chosen[b, pick] = places[winner] + winner
    return chosen
