"""The one robust Gauss-Newton solver.

Every term states its correspondences in the same form: a point of the model should lie on a plane in camera space.
For depth that is the surface's tangent plane. For a line in the colour image it is the plane through the camera.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from geodtm.geometry.twists import moved_by, twist_between
from geodtm.geometry.vectors import Vector, cross, dot, load, normalised, ray_of, store, transformed, unrotated
from geodtm.jit import kernel, lean, summing

# point: in the model. normal, offset: the plane normal · x = offset. sigma: the expected error, in metres.
CORRESPONDENCE = np.dtype(
    [("point", "f8", 3), ("normal", "f8", 3), ("offset", "f8"), ("sigma", "f8"), ("weight", "f8")]
)
_REWEIGHTINGS = 3
_MEDIAN_ERROR = 0.6745  # of a normal distribution, in standard deviations
_SETTLED = 0.1  # after a step under this share of a reach, that reach is skipped
_FALSE_MATCHES = 8  # that texture finds even on a plain surface, in its shading and along its edges
_WIDTH = 3  # of the loss, in sigmas
_LEAST_SCALE = 0.5  # a term's errors are never taken to be smaller than this many of its sigmas


class Term:
    """One kind of evidence about the pose.

    Attributes:
        samples: how many independent measurements all its correspondences are worth, as their errors are correlated.
        normal_noise: the scatter of its planes' normals in radians, which would pass for information.
        from_colour: whether it shares the unknown shift between the colour and the depth image.
        from_shape: whether it slides over a surface of revolution, as depth and outline do, unlike texture.
    """

    name: str
    samples: float
    normal_noise: float
    from_colour: bool
    from_shape = True

    def correspondences(self, pose: np.ndarray, reach: float) -> np.ndarray:
        """A `CORRESPONDENCE` array, sought up to `reach` metres from where `pose` puts the model."""
        raise NotImplementedError


class PosePrior(NamedTuple):
    pose: np.ndarray
    information: np.ndarray  # (6, 6), of a twist in the model's frame
    colour_shift: float = 1e-4  # metres by which colour may be out of step with depth: a standard deviation


class Residual(NamedTuple):
    inliers: float  # the summed robust weight of a term's correspondences
    scale: float  # their scatter, in units of their sigmas


@dataclass
class Registration:
    """Its uncertainty is worked out only when it is asked for."""

    pose: np.ndarray
    residuals: dict[str, Residual]
    hessians: np.ndarray  # (2, 8, 8): texture's and shape's, of the twist and the colour shift
    prior_information: np.ndarray

    @cached_property
    def information(self) -> np.ndarray:
        """(6, 6), with the colour shift marginalised. It is singular where the terms leave a motion free."""
        hessians, prior = self.hessians, self.prior_information.diagonal()
        shared = hessians[:, :6, 6:] @ np.linalg.solve(hessians[:, 6:, 6:], hessians[:, 6:, :6])
        # Taking the noise out of shape can leave negative eigenvalues, which must not cancel what texture knows.
        units = np.sqrt(prior * prior[:, None])
        values, vectors = np.linalg.eigh((hessians[:, :6, :6] - shared) / units)
        return ((vectors * np.maximum(values, 0)[:, None]) @ vectors.swapaxes(1, 2)).sum(axis=0) * units

    @property
    def covariance(self) -> np.ndarray:
        """(6, 6), with the prior."""
        return np.linalg.inv(self.information + self.prior_information)


def register(terms: Sequence[Term], start: np.ndarray, reaches: Sequence[float], prior: PosePrior) -> Registration:
    """Align a model with a frame. Correspondences are sought anew at each of `reaches`, in metres, coarse to fine."""
    pose, shift, residuals = np.array(start, float, order="C"), np.zeros(2), np.empty((len(terms), 2))
    traits = np.array([(term.samples, term.normal_noise, term.from_colour, term.from_shape) for term in terms], float)
    moved = np.inf
    for reach in reaches:
        if moved < _SETTLED * reach and reach != reaches[-1]:
            continue
        found = [term.correspondences(pose, reach) for term in terms]
        # Joining records as bytes is several times faster.
        rows = np.concatenate([part.view(np.uint8) for part in found]).view(CORRESPONDENCE)
        bounds = np.array([0, *accumulate(map(len, found))])
        pose, hessians, moved = _solve(rows, bounds, traits, reach, pose, shift, *prior, residuals)
    matches = sum(inliers for term, inliers in zip(terms, residuals[:, 0]) if not term.from_shape)
    hessians[0] *= max(1 - _FALSE_MATCHES / (matches + 1e-9), 1e-6)
    named = {term.name: Residual(*row) for term, row in zip(terms, residuals.tolist())}
    return Registration(pose, named, hessians, prior.information)


@lean
def on_plane(row: np.void, point: Vector, normal: Vector, offset: float, sigma: float, weight: float) -> None:
    store(row["point"], point)
    store(row["normal"], normal)
    row["offset"], row["sigma"], row["weight"] = offset, sigma, weight


@lean
def plane_of_line(u: float, v: float, across_u: float, across_v: float, intrinsics: np.ndarray) -> Vector:
    """The normal of the plane through the camera and the image line that passes (u, v) with the given normal."""
    return normalised(cross(ray_of(u, v, intrinsics), ray_of(u + across_v, v - across_u, intrinsics)))


@kernel
def _solve(
    rows: np.ndarray,
    bounds: np.ndarray,
    traits: np.ndarray,
    reach: float,
    pose: np.ndarray,
    shift: np.ndarray,
    prior_pose: np.ndarray,
    prior_information: np.ndarray,
    shift_sigma: float,
    residuals: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float]:
    """The pose for fixed correspondences, and the Hessians of twist and colour shift, less what noise adds.

    Also returns how far the step moved any point off or onto its plane.

    The rows are linearised once, and reweighted several times under the Geman-McClure loss.
    """
    columns, step = _linearised(rows, bounds, traits, pose, shift), np.zeros(8, np.float32)
    jacobian, weights, errors = columns[:9], np.empty(len(rows), np.float32), np.empty(len(rows), np.float32)
    system, hessians, pull = np.empty((8, 9)), np.empty((2, 8, 8)), twist_between(pose, prior_pose)
    for iteration in range(_REWEIGHTINGS):
        for at in range(len(errors)):
            errors[at] = jacobian[8, at]
        system[:], hessians[:] = 0, 0
        for k in range(8):
            for at in range(len(errors)):
                errors[at] -= step[k] * jacobian[k, at]
        for term in range(len(traits)):
            part, own = slice(bounds[term], bounds[term + 1]), hessians[int(traits[term, 3])]
            # The loss narrows with the reach, so that a few informative rows are not rejected before they have pulled.
            width = reach / (3 + 2 * iteration)
            found = _reweight(errors[part], columns[9, part], columns[10, part], traits[term, 0], width, weights[part])
            residuals[term, 0], residuals[term, 1] = found
            for i in range(8):
                for j in range(i, 9):
                    product = _weighted_dot(weights[part], jacobian[i, part], jacobian[j, part])
                    system[i, j] += product
                    if j < 8:
                        system[j, i], own[i, j] = system[i, j], own[i, j] + product
                        own[j, i] = own[i, j]
        for k in range(2):
            for matrix in (system, hessians[0], hessians[1]):
                matrix[6 + k, 6 + k] += shift_sigma**-2
            system[6 + k, 8] -= shift[k] * shift_sigma**-2
        for i in range(6):
            for j in range(6):
                system[i, j] += prior_information[i, j]
                system[i, 8] += prior_information[i, j] * pull[j]
        _eliminate(system)
        for k in range(8):
            step[k] = system[k, 8]
    shift[0], shift[1] = shift[0] + step[6], shift[1] + step[7]
    for term in range(len(traits)):
        part = slice(bounds[term], bounds[term + 1])
        _subtract_noise(rows[part], weights[part], traits[term, 1] ** 2, hessians[int(traits[term, 3])])
    moved = 0.0 if len(rows) else np.inf
    for at in range(0, len(rows), 4):
        moved = max(moved, abs(dot(load(step), load(jacobian[:, at])) + dot(load(step[3:]), load(jacobian[3:, at]))))
    return moved_by(pose, system[:6, 8].copy()), hessians, moved


@kernel
def _linearised(
    rows: np.ndarray, bounds: np.ndarray, traits: np.ndarray, pose: np.ndarray, shift: np.ndarray
) -> np.ndarray:
    """(11, n): the Jacobian in twist and colour shift, then each row's error, inverse sigma and weight."""
    columns = np.empty((11, len(rows)), np.float32)
    for term in range(len(traits)):
        for at in range(bounds[term], bounds[term + 1]):
            point, normal = load(rows[at]["point"]), load(rows[at]["normal"])
            direction, across, down = unrotated(pose, normal), normal[0] * traits[term, 2], normal[1] * traits[term, 2]
            error = rows[at]["offset"] - dot(normal, transformed(pose, point)) - across * shift[0] - down * shift[1]
            columns[0, at], columns[1, at], columns[2, at] = direction
            columns[3, at], columns[4, at], columns[5, at] = cross(point, direction)
            columns[6, at], columns[7, at], columns[8, at] = across, down, error
            columns[9, at], columns[10, at] = 1 / rows[at]["sigma"], rows[at]["weight"]
    return columns


@summing
def _weighted_dot(weights: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    total = np.float32(0)
    for at in range(len(weights)):
        total += weights[at] * first[at] * second[at]
    return total  # type: ignore[return-value]


@summing
def _reweight(
    errors: np.ndarray, precisions: np.ndarray, own: np.ndarray, samples: float, width: float, weights: np.ndarray
) -> tuple[float, float]:
    """Fill in one term's weights. Returns its inliers, and the scale of its errors in sigmas, from their median."""
    one, total, inliers = np.float32(1), np.float32(0), np.float32(0)
    for at in range(len(errors)):
        error = errors[at] * precisions[at]
        total, inliers = total + own[at], inliers + own[at] / (one + error * error * np.float32(1 / 9))
    # Bisection, as counting vectorises and sorting does not.
    low, high = _LEAST_SCALE, 64.0
    for _ in range(7):
        middle, below = np.sqrt(low * high), np.float32(0)
        limit = np.float32(_MEDIAN_ERROR * middle)
        for at in range(len(errors)):
            below += own[at] * np.float32(abs(errors[at]) * precisions[at] < limit)
        low, high = (low, middle) if 2 * below >= total else (middle, high)
    variance = np.float32(low * high)
    worth, widest = np.float32(1 / (1 + total / samples) / variance), np.float32(width * width)
    for at in range(len(errors)):
        precision = precisions[at] * precisions[at]
        robust = one / (
            one + errors[at] * errors[at] * precision / (np.float32(_WIDTH**2) * variance + widest * precision)
        )
        weights[at] = worth * own[at] * robust * robust * precision
    return inliers, np.sqrt(variance)  # type: ignore[return-value]


@kernel
def _subtract_noise(rows: np.ndarray, weights: np.ndarray, variance: float, hessian: np.ndarray) -> None:
    """Noisy normals pin every motion of their points a little, as point-to-point matches would."""
    mass, first, second = 0.0, np.zeros(3), np.zeros((3, 3))
    for at in range(len(rows)):
        point, weight = load(rows[at]["point"]), weights[at] * variance
        mass += weight
        for i in range(3):
            first[i] += weight * point[i]
            for j in range(3):
                second[i, j] += weight * point[i] * point[j]
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        hessian[i, i] -= mass
        hessian[3 + i, 3 + i] -= second[j, j] + second[k, k]
        hessian[3 + j, 3 + k] = hessian[3 + k, 3 + j] = hessian[3 + j, 3 + k] + second[j, k]
        hessian[j, 3 + k] = hessian[3 + k, j] = hessian[j, 3 + k] - first[i]
        hessian[k, 3 + j] = hessian[3 + j, k] = hessian[k, 3 + j] + first[i]


@lean
def _eliminate(system: np.ndarray) -> None:
    """Solve a positive definite system (n, n + 1) in place; the last column becomes the solution."""
    for i in range(len(system)):
        for j in range(len(system), i - 1, -1):
            system[i, j] /= system[i, i]
        for k in range(len(system)):
            for j in range(len(system), i - 1, -1):
                system[k, j] -= system[k, i] * system[i, j] * (k != i)
