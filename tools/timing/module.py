"""`geodtm.DTM` and its neighbour search, beside the literal form and other libraries. Needs the conda environment."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import cycle

import numpy as np
import torch

from geodtm import DTM, FrameFeatures, History
from geodtm.ops import get_ops
from timing.literal import LiteralDTM
from timing.measure import Table, figure, peak_mb, race

_PAPER_SIZES = [(500, 32, 32), (1024, 64, 64), (4096, 128, 0)]


def _surface(batch: int, count: int) -> torch.Tensor:
    """Points on a lumpy ring."""
    u, v = 2 * torch.pi * torch.rand(2, batch, count)
    reach = 0.3 + 0.1 * v.cos() * (1 + 0.3 * (3 * u).sin())
    return torch.stack([reach * u.cos(), 0.7 * reach * u.sin(), 0.12 * v.sin()], 2)


def _frame(batch: int, points: int, point_channels: int, rgb_channels: int) -> FrameFeatures:
    colours = torch.rand(batch, points, rgb_channels) if rgb_channels else None
    return FrameFeatures(_surface(batch, points), torch.rand(batch, points, point_channels), colours)


def _stream(module: torch.nn.Module, size: tuple[int, int, int], length: int) -> Callable[[], None]:
    """A call takes one frame through a full history, as a tracker does."""
    history, pose, diagonal = History(length), torch.eye(4)[None], torch.ones(1)
    frames = cycle([_frame(1, *size) for _ in range(length + 2)])
    for _ in range(length):
        history.push(next(frames), pose, diagonal)

    @torch.no_grad()
    def step() -> None:
        moved = next(frames)
        module(history.align(moved, pose, diagonal), history)
        history.push(moved, pose, diagonal)

    return step


def streaming() -> Table:
    yield ["Points", "Cp, Cr", "Literal (ms)", "`fused` (ms)", "Faster by", "Literal (MB)", "`fused` (MB)"]
    for size in _PAPER_SIZES:
        dtm = DTM(*size[1:], ops="fused")
        calls = {"literal": _stream(LiteralDTM(dtm), size, 4), "fused": _stream(dtm, size, 4)}
        yield [f"{size[0]:,}", f"{size[1]}, {size[2]}", *_compared(calls, 1 + 8000 // size[0])]


def on_gpu() -> Table:
    """As `streaming`, with the frames on the GPU already. Each call waits for its result."""
    yield ["Points", "Cp, Cr", "`fused` on CUDA (ms)"]
    for size in _PAPER_SIZES if torch.cuda.is_available() else ():
        with torch.device("cuda"):
            step = _stream(DTM(*size[1:], ops="fused"), size, 4)
        found = race({"": lambda step=step: (step(), torch.cuda.synchronize())}, 10, 10)[""]
        yield [f"{size[0]:,}", f"{size[1]}, {size[2]}", figure(found)]


def scaling() -> Table:
    yield ["Points", "K", "L", "ms", "MB"]
    cases = [(points, 16, 4) for points in (128, 1024, 4096, 16384)]
    for points, k, length in [*cases, (1024, 4, 4), (1024, 32, 4), (1024, 16, 1), (1024, 16, 16)]:
        step = _stream(DTM(32, 32, k, "fused"), (points, 32, 32), length)
        yield [f"{points:,}", str(k), str(length), figure(race({"": step}, 9)[""]), figure(peak_mb(step))]


def gradients() -> Table:
    yield ["Batch × points", "Cp, Cr", "Literal (ms)", "`fused` (ms)", "Faster by", "Literal (MB)", "`fused` (MB)"]
    for batch, *size in [(16, 128, 32, 32), (8, 500, 32, 32), (2, 2048, 128, 0)]:
        dtm, frames = DTM(*size[1:], ops="fused"), [_frame(batch, *size) for _ in range(5)]
        frames[-1].point_features.requires_grad_()
        calls = {"literal": partial(_learn, LiteralDTM(dtm), frames), "fused": partial(_learn, dtm, frames)}
        yield [f"{batch} × {size[0]:,}", f"{size[1]}, {size[2]}", *_compared(calls, 3)]


def _learn(module: torch.nn.Module, frames: list[FrameFeatures]) -> None:
    module(frames[-1], frames[:-1]).sum().backward()


def _compared(calls: dict[str, Callable[[], None]], rounds: int) -> list[str]:
    slow, fast = race(calls, rounds).values()
    return [figure(slow), figure(fast), f"{slow / fast:.0f}×", *(figure(peak_mb(call)) for call in calls.values())]


def search() -> Table:
    """16 neighbours in one cloud for each point of another, with any tree built afresh. A tenth are duplicates."""
    import open3d
    from scipy.spatial import cKDTree
    from torch_cluster import knn

    def with_open3d(query: np.ndarray, cloud: np.ndarray) -> object:
        index = open3d.core.nns.NearestNeighborSearch(open3d.core.Tensor.from_numpy(cloud))
        index.knn_index()
        return index.knn_search(open3d.core.Tensor.from_numpy(query), 16)

    def with_scipy(query: np.ndarray, cloud: np.ndarray) -> object:
        return cKDTree(cloud).query(query, 16, workers=-1 if len(query) > 500 else 1)

    yield ["Points", "PyTorch3D", "torch-cluster", "SciPy", "Open3D", "`fused`", "Ahead by"]
    for count in (256, 1024, 4096, 16384, 65536):
        query, cloud = _surface(1, count), _surface(1, count)
        cloud[:, ::10] = cloud[:, 1 : 1 + len(cloud[0, ::10])].clone()
        arrays = query[0].numpy(), cloud[0].numpy()
        calls = {
            "PyTorch3D": partial(get_ops("pytorch3d").nearest, query, cloud, 16),
            "torch-cluster": partial(knn, cloud[0], query[0], 16),
            "SciPy": partial(with_scipy, *arrays),
            "Open3D": partial(with_open3d, *arrays),
            "fused": partial(get_ops("fused").nearest, query, cloud, 16),
        }
        slow = [calls.pop("PyTorch3D")] if count > 16384 else []  # it compares every pair
        *peers, ours = race(calls, 3, 1 + 20000 // count).values()
        yield [f"{count:,}", *[""] * len(slow), *map(figure, [*peers, ours]), f"{min(peers) / ours:.1f}×"]
