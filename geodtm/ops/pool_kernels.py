"""Reductions over neighbours on the CPU, forward and backward, without an N×K×C tensor.

Features are contiguous (B, M, C) with C a multiple of the vector width; indices and weights are (B, N, K).
"""

from __future__ import annotations

import numpy as np
from numba import prange

from geodtm.jit import Divisible
from geodtm.ops.lanes import WIDTH, if_below, load, splat, store


@Divisible
def weighted_max(features: np.ndarray, index: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    batch, queries, k = index.shape
    rows, channels = features.shape[1:]
    for row in prange(batch * queries):
        b, n = divmod(np.int64(row), queries)
        for c in range(0, channels, WIDTH):
            best = splat(np.float32(-np.inf))
            for j in range(k):
                value = load(features, (b * rows + index[b, n, j]) * channels + c) * splat(weights[b, n, j])
                best = if_below(best, value, value, best)
            store(out, (b * queries + n) * channels + c, best)


@Divisible
def weighted_max_backward(
    features: np.ndarray,
    index: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    pull: np.ndarray,
    gradient: np.ndarray,
) -> None:
    """Add `pull`, the gradient of `out`, to the first neighbour that reaches each maximum."""
    batch, queries, k = index.shape
    rows, channels = features.shape[1:]
    for cloud in prange(batch):
        b, zero = np.int64(cloud), splat(np.float32(0))
        for n in range(queries):
            for c in range(0, channels, WIDTH):
                own = (b * queries + n) * channels + c
                best, unclaimed = load(out, own), load(pull, own)
                for j in range(k):
                    at, weight = (b * rows + index[b, n, j]) * channels + c, splat(weights[b, n, j])
                    claimed = if_below(load(features, at) * weight, best, zero, unclaimed)
                    store(gradient, at, load(gradient, at) + claimed * weight)
                    unclaimed = unclaimed - claimed


@Divisible
def weighted_sum(features: np.ndarray, index: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    batch, queries, k = index.shape
    rows, channels = features.shape[1:]
    for row in prange(batch * queries):
        b, n = divmod(np.int64(row), queries)
        for c in range(0, channels, WIDTH):
            total = splat(np.float32(0))
            for j in range(k):
                total = total + load(features, (b * rows + index[b, n, j]) * channels + c) * splat(weights[b, n, j])
            store(out, (b * queries + n) * channels + c, total)


@Divisible
def weighted_sum_backward(index: np.ndarray, weights: np.ndarray, pull: np.ndarray, gradient: np.ndarray) -> None:
    batch, queries, k = index.shape
    rows, channels = gradient.shape[1:]
    for cloud in prange(batch):
        b = np.int64(cloud)
        for n in range(queries):
            for c in range(0, channels, WIDTH):
                share = load(pull, (b * queries + n) * channels + c)
                for j in range(k):
                    at = (b * rows + index[b, n, j]) * channels + c
                    store(gradient, at, load(gradient, at) + share * splat(weights[b, n, j]))
