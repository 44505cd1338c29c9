import numpy as np
import torch
from hypothesis import given
from scipy.spatial.transform import Rotation
from support import random_pose, seeds

from geodtm.geometry import fits
from geodtm.geometry.boxes import corners
from geodtm.geometry.fits import fit_rigid, fit_small_motion
from geodtm.geometry.poses import transform, unit


@given(seeds)
def test_the_weighted_rigid_fit_agrees_with_scipy(seed):
    rng = np.random.default_rng(seed)
    source, target, weights = rng.normal(size=(9, 3)), rng.normal(size=(9, 3)), rng.random(9)
    found = fit_rigid(*map(torch.tensor, (source, target, weights))).numpy()
    means = [np.average(points, 0, weights) for points in (target, source)]
    expected = Rotation.align_vectors(target - means[0], source - means[1], weights)[0].as_matrix()
    np.testing.assert_allclose(found[:3, :3], expected, atol=1e-8)
    np.testing.assert_allclose(transform(found, means[1]), means[0], atol=1e-8)


def test_the_rigid_fit_has_the_right_gradient_where_an_svd_has_none():
    cube = corners(np.ones(3))  # three equal singular values
    target = transform(random_pose(np.random.default_rng(0)), cube)
    assert torch.autograd.gradcheck(fit_rigid, [torch.tensor(points, requires_grad=True) for points in (cube, target)])
    point = torch.zeros(4, 3, requires_grad=True)
    fit_rigid(point, point + 1).sum().backward()
    assert point.grad.isfinite().all()


@given(seeds)
def test_gauss_newton_steps_reach_the_motion_and_ignore_weightless_outliers(seed):
    rng = np.random.default_rng(seed)
    motion, source, normals = random_pose(rng, 0.1, 0.1), rng.normal(size=(30, 3)), unit(rng.normal(size=(30, 3)))
    target, weights, found = transform(motion, source), np.ones(30), np.eye(4)
    target[:5], weights[:5] = 9, 0
    for _ in range(6):
        parts = transform(found, source), target, normals, weights, rng.random() * weights
        found = (
            fit_small_motion(*(torch.tensor(part[None]) for part in parts), torch.full((6,), 1e-6))[0].numpy() @ found
        )
    np.testing.assert_allclose(found, motion, atol=1e-5)


def test_a_plane_holds_only_its_own_three_freedoms():
    source = torch.randn(1, 50, 3) * torch.tensor([1, 1, 0])
    normals, ones = torch.tensor([0.0, 0, 1]).expand(1, 50, 3), torch.ones(1, 50)
    found = fit_small_motion(source, source + 0.1, normals, ones, 0 * ones, torch.full((6,), 1e-3))
    np.testing.assert_allclose(found[0, :3, 3], [0, 0, 0.1], atol=1e-4)


@given(seeds)
def test_the_rotation_for_gpus_is_that_of_the_svd(seed):
    covariance = torch.randn(5, 3, 3, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    covariance[0], covariance[1, 2], covariance[2] = 0, 0, torch.tensor([-1.0, -1, 1]).diag()  # none; flat; half a turn
    found = fits._rotation_by_squaring(1e-4 * covariance)
    torch.testing.assert_close(found[1:], fits._rotation_by_svd(covariance)[1:], atol=1e-6, rtol=0)
    torch.testing.assert_close(found[0], torch.eye(3, dtype=torch.float64))
