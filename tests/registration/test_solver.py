import numpy as np
from hypothesis import given
from support import errors, random_pose, seeds

from geodtm.geometry.poses import transform, unit
from geodtm.geometry.twists import diagonal_covariance, twist_between
from geodtm.registration import PosePrior, Term, register
from geodtm.registration.solver import CORRESPONDENCE

LOOSE, REACHES = np.linalg.inv(diagonal_covariance(1, 1)), (0.1, 0.05, 0.02, 0.005, 0.001)


class Planes(Term):
    name, samples, normal_noise, from_colour = "planes", 1e9, 0.0, False

    def __init__(self, points, normals, pose, errors=0):
        self.rows = np.zeros(len(points), CORRESPONDENCE)
        self.rows["point"], self.rows["normal"], self.rows["sigma"], self.rows["weight"] = points, normals, 0.001, 1
        self.rows["offset"] = (normals * transform(pose, points)).sum(axis=1) + errors

    def correspondences(self, pose, reach):
        return self.rows


def scattered(rng, count=200):
    return rng.normal(0, 0.05, (count, 3)), unit(rng.normal(size=(count, 3)))


@given(seeds)
def test_a_pose_is_found_despite_a_third_of_outliers(seed):
    rng = np.random.default_rng(seed)
    true, outliers = random_pose(rng), rng.uniform(0.02, 0.1, 200) * (np.arange(200) % 3 == 0)
    start = true @ random_pose(rng, 0.1, 0.01)
    found = register([Planes(*scattered(rng), true, outliers)], start, REACHES, PosePrior(start, LOOSE))
    assert np.less(errors(found.pose, true), [1, 0.1]).all()


def test_the_covariance_is_that_of_the_errors():
    rng, distances = np.random.default_rng(0), []
    for _ in range(150):
        true = random_pose(rng)
        found = register(
            [Planes(*scattered(rng), true, rng.normal(0, 0.001, 200))], true, REACHES, PosePrior(true, LOOSE)
        )
        miss = twist_between(true, found.pose)
        distances.append(miss @ np.linalg.solve(found.covariance, miss))
    assert 4.5 < np.mean(distances) < 9  # chi-squared, with six degrees of freedom


def test_a_plane_leaves_three_motions_to_the_prior_even_with_noisy_normals():
    rng = np.random.default_rng(0)
    points, normals = rng.normal(0, 0.05, (2000, 3)) * (1, 1, 0), unit(rng.normal((0, 0, 1), (0.1, 0.1, 0), (2000, 3)))
    term = Planes(points, normals, np.eye(4))
    term.normal_noise = 0.105
    found = register([term], np.eye(4), REACHES, PosePrior(np.eye(4), LOOSE))
    assert found.covariance.diagonal()[[0, 1, 5]].min() > 0.5 and found.information.diagonal()[2:5].min() > 1e6


def test_colour_that_is_out_of_step_with_depth_does_not_move_the_pose():
    rng = np.random.default_rng(0)
    true, (points, normals) = random_pose(rng), scattered(rng)
    colour = Planes(points, normals, true, normals @ (0.004, -0.003, 0))
    colour.name, colour.from_colour = "colour", True
    found = register([Planes(*scattered(rng), true), colour], true, REACHES, PosePrior(true, LOOSE, 0.005))
    assert np.less(errors(found.pose, true), [0.05, 0.01]).all() and found.residuals["colour"].inliers > 199


def test_the_noise_of_shape_does_not_cancel_what_texture_knows():
    rng = np.random.default_rng(0)
    flat = Planes(rng.normal(0, 0.05, (2000, 3)) * (1, 1, 0), np.tile([0, 0, 1.0], (2000, 1)), np.eye(4))
    flat.normal_noise, marks = 0.2, Planes(*scattered(rng, 30), np.eye(4))
    marks.from_shape = False
    alone, both = (
        register(terms, np.eye(4), REACHES, PosePrior(np.eye(4), LOOSE)) for terms in ([marks], [flat, marks])
    )
    assert np.linalg.eigvalsh(both.information - alone.information).min() > -1
    assert alone.information.diagonal().min() > 1e4
