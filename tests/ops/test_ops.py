from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, strategies
from scipy.spatial import cKDTree
from support import seeds
from torch.utils.data import DataLoader

from geodtm import InputError
from geodtm.ops import get_ops
from geodtm.ops.plain import PlainOps
from geodtm.parallel import torch_threads


@pytest.fixture(scope="module")
def ops(backend):
    return get_ops(backend)


@given(seeds, strategies.sampled_from([1, 7, 64, 65, 700, 2500]), strategies.sampled_from([1, 3, 16, 17, 70]))
def test_search_agrees_with_a_kd_tree(ops, seed, count, k):
    generator = torch.Generator().manual_seed(seed)
    cloud, query = (
        torch.randn(2, size, 3, generator=generator) * torch.tensor([1, 0.5, 0.02]) for size in (count, 300)
    )
    query[:, :20] += 30
    found = ops.nearest(query, cloud, k)
    for b in range(2):
        expected, _ = cKDTree(cloud[b]).query(query[b], list(range(1, min(k, count) + 1)))
        np.testing.assert_allclose(found.distance[b], expected, rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(
            (cloud[b][found.index[b]] - query[b, :, None]).norm(dim=2), expected, rtol=1e-5, atol=1e-6
        )


@pytest.mark.parametrize("distinct", [1, 5, 32, 300])
def test_ties_go_to_the_lowest_index(ops, distinct):
    cloud = torch.randint(-4, 5, (1, distinct, 3)).float().repeat(1, 900 // distinct, 1)
    expected = (cloud[0, :100, None] - cloud[0]).square().sum(2).sort(dim=1, stable=True).indices[:, :16]
    for backend in (ops, PlainOps()):
        assert torch.equal(backend.nearest(cloud[:, :100], cloud, 16).index[0], expected)


def test_missing_neighbours_change_neither_maximum_nor_mean(ops):
    cloud = torch.tensor([[[1.0, 0, 0], [2, 0, 0], [0, 0, 0]]]).repeat(2, 1, 1)
    features = torch.tensor([[[-4.0], [-8], [99]]]).repeat(2, 1, 1)
    for backend in (ops, PlainOps()):
        found = backend.nearest(torch.zeros(2, 1, 3), cloud, 3, torch.tensor([2, 0]))
        far = 1 / (1 + np.e)
        np.testing.assert_allclose(
            backend.weighted_max(features, found.index, found.distance_weights()).ravel(), [-8 * far, 0], rtol=1e-6
        )
        np.testing.assert_allclose(backend.weighted_sum(features, found.index, found.mean_weights()).ravel(), [-6, 0])


@given(seeds, strategies.sampled_from([1, 16, 21, 48]), strategies.sampled_from(["weighted_max", "weighted_sum"]))
def test_reductions_match_plain_torch_in_value_and_gradient(ops, seed, channels, name):
    torch.manual_seed(seed)
    features = torch.randn(2, channels, 11).requires_grad_()
    index, weights, pull = torch.randint(11, (2, 13, 5)), torch.rand(2, 13, 5), torch.randn(2, 13, channels)
    found, expected = (getattr(backend, name)(features.mT, index, weights) for backend in (ops, PlainOps()))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(result, features, pull) for result in (found, expected)))


@pytest.mark.parametrize(("size", "count"), [(4, 9), (37, 10), (300, 77), (128, 128)])
def test_farthest_point_sampling_matches_plain_torch(ops, size, count):
    points = torch.randn(3, size, 3)
    assert torch.equal(ops.farthest(points, count), PlainOps().farthest(points, count))


def test_farthest_point_sampling_by_hand(ops):
    line = torch.tensor([0.0, 1, 10, 4, 8])[None, :, None].repeat(1, 1, 3)
    assert ops.farthest(line, 4).tolist() == [[0, 2, 3, 4]]


def test_points_that_are_not_finite_give_indices_in_range():
    cloud = torch.randn(1, 1000, 3)
    cloud[0, ::3], cloud[0, 1] = torch.nan, torch.inf
    index = get_ops("fused").nearest(cloud, cloud, 8).index
    assert 0 <= index.min() <= index.max() < 1000


def test_an_unknown_backend_lists_the_choices():
    with pytest.raises(InputError, match="fused, pytorch3d"):
        get_ops("faiss")


def everything(batch):
    torch.manual_seed(batch)
    ops, (query, cloud) = get_ops("fused"), torch.randn(2, batch, 1500, 3)
    features = torch.randn(batch, 1500, 32, requires_grad=True)
    found = ops.nearest(query, cloud, 16)
    pooled = [pool(features, found.index, found.distance_weights()) for pool in (ops.weighted_max, ops.weighted_sum)]
    return found.index, found.distance, *pooled, *torch.autograd.grad(sum(pooled).sum(), features)


@pytest.mark.parametrize("batch", [1, 3])
def test_two_threads_give_the_results_of_one(batch, two_threads):
    shared = everything(batch)
    assert torch.get_num_threads() == 2
    with torch_threads(1):
        torch.testing.assert_close(shared, everything(batch))


def test_side_threads_and_forked_workers_survive_threaded_kernels(two_threads):
    ops, cloud = get_ops("fused"), torch.randn(1, 1500, 3)
    expected = ops.nearest(cloud, cloud, 16).index
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda _: ops.nearest(cloud, cloud, 16).index, range(2)))
    found += DataLoader([cloud], None, num_workers=1, collate_fn=neighbours_among_themselves, timeout=60)
    assert len(found) == 3 and all(torch.equal(index, expected) for index in found)


def neighbours_among_themselves(cloud):
    return get_ops("fused").nearest(cloud, cloud, 16).index
