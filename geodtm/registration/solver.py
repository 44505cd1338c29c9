"""The one robust Gauss-Newton solver.

Every term states its correspondences in the same form: a point of the model should lie on a plane in camera space.
For depth that is the surface's tangent plane. For a line in the colour image it is the plane through the camera.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geodtm.geometry.twists import moved_by, twist_between
from geodtm.geometry.vectors import Vector, cross, dot, load, normalised, ray_of, store, transformed, unrotated
from geodtm.jit import kernel, lean

# point: in the model. normal, offset: the plane normal · x = offset. sigma: the expected error, in metres.
CORRESPONDENCE = np.dtype(
    [("point", "f8", 3), ("normal", "f8", 3), ("offset", "f8"), ("sigma", "f8"), ("weight", "f8")]
)
_REWEIGHTINGS = 3
_STUDENT_DEGREES = 3.0
_LEAST_SCALE = 0.5  # a term's errors are never taken to be smaller than this many of its sigmas


class Term:
    """One kind of evidence about the pose.

    Attributes:
        samples: how many independent measurements all its correspondences are worth, as their errors are correlated.
        normal_noise: the scatter of its planes' normals in radians, which would pass for information.
        from_colour: whether it shares the unknown shift between the colour and the depth image.
    """

    name: str
    samples: float
    normal_noise: float
    from_colour: bool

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


class Registration(NamedTuple):
    pose: np.ndarray
    information: np.ndarray  # (6, 6), from the terms alone; singular where they leave a motion free
    covariance: np.ndarray  # (6, 6), with the prior
    residuals: dict[str, Residual]


def register(terms: Sequence[Term], start: np.ndarray, reaches: Sequence[float], prior: PosePrior) -> Registration:
    """Align a model with a frame. Correspondences are sought anew at each of `reaches`, in metres, coarse to fine."""
    pose, shift, residuals = np.array(start, float, order="C"), np.zeros(2), np.empty((len(terms), 2))
    traits = np.array([(term.samples, term.normal_noise, term.from_colour) for term in terms], float)
    for reach in reaches:
        found = [term.correspondences(pose, reach) for term in terms]
        # Joining records as bytes is several times faster.
        rows = np.concatenate([part.view(np.uint8) for part in found]).view(CORRESPONDENCE)
        bounds = np.cumsum([0, *map(len, found)])
        pose, hessian = _solve(rows, bounds, traits, reach, pose, shift, *prior, residuals)
    information, covariance = _uncertainty(hessian, prior.information)
    named = {term.name: Residual(*row) for term, row in zip(terms, residuals.tolist())}
    return Registration(pose, information, covariance, named)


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
) -> tuple[np.ndarray, np.ndarray]:
    """The pose for fixed correspondences, and the Hessian (8, 8) of twist and colour shift, less what noise adds."""
    errors, system, noise = np.empty(len(rows)), np.empty((8, 9)), np.empty((6, 6))
    hessian, jacobian = np.empty((8, 8)), np.empty(9)
    for iteration in range(_REWEIGHTINGS):
        system[:], noise[:] = 0, 0
        for term in range(len(traits)):
            part, last = rows[bounds[term] : bounds[term + 1]], iteration == _REWEIGHTINGS - 1
            scale = _errors(part, pose, shift * traits[term, 2], errors)
            # The kernel narrows with the reach, so that a few informative rows are not rejected before they have pulled.
            width = reach / (3 + 2 * iteration)
            inliers = _accumulate(part, errors, pose, scale, width, traits[term], last, jacobian, system, noise)
            residuals[term, 0], residuals[term, 1] = inliers, scale
        for k in range(2):
            system[6 + k, 6 + k] += shift_sigma**-2
            system[6 + k, 8] -= shift[k] * shift_sigma**-2
        pull = twist_between(pose, prior_pose)
        for i in range(8):
            for j in range(8):
                hessian[i, j] = system[i, j]
                if i < 6 and j < 6:
                    hessian[i, j] -= noise[i, j]
                    system[i, j] += prior_information[i, j]
                    system[i, 8] += prior_information[i, j] * pull[j]
        _eliminate(system)
        pose = moved_by(pose, system[:6, 8].copy())
        shift[0], shift[1] = shift[0] + system[6, 8], shift[1] + system[7, 8]
    return pose, hessian


@lean
def _errors(rows: np.ndarray, pose: np.ndarray, shift: np.ndarray, errors: np.ndarray) -> float:
    """Fill in each row's error, and return their scale under Student's t, in sigmas."""
    total, spread = 1.0, 1.0
    for at in range(len(rows)):
        row, normal = rows[at], load(rows[at]["normal"])
        errors[at] = row["offset"] - dot(normal, transformed(pose, load(row["point"])))
        errors[at] -= normal[0] * shift[0] + normal[1] * shift[1]
        total, spread = total + row["weight"], spread + row["weight"] * abs(errors[at]) / row["sigma"]
    variance = (spread / total) ** 2
    for _ in range(2):
        spread = 1.0
        for at in range(len(rows)):
            squared = (errors[at] / rows[at]["sigma"]) ** 2
            spread += rows[at]["weight"] * squared * (_STUDENT_DEGREES + 1) / (_STUDENT_DEGREES + squared / variance)
        variance = spread / total
    return max(np.sqrt(variance), _LEAST_SCALE)


@lean
def _accumulate(
    rows: np.ndarray,
    errors: np.ndarray,
    pose: np.ndarray,
    scale: float,
    width: float,
    traits: np.ndarray,
    with_noise: bool,
    jacobian: np.ndarray,
    system: np.ndarray,
    noise: np.ndarray,
) -> float:
    """Add one term to the normal equations (8, 9), under the Geman-McClure loss. Returns its inliers."""
    total = inliers = 0.0
    for at in range(len(rows)):
        total += rows[at]["weight"]
    worth = 1 / (1 + total / traits[0])
    for at in range(len(rows)):
        row, sigma = rows[at], scale * rows[at]["sigma"]
        robust = row["weight"] / (1 + errors[at] ** 2 / (9 * sigma * sigma + width * width)) ** 2
        point, normal = load(row["point"]), load(row["normal"])
        direction, weight = unrotated(pose, normal), worth * robust / (sigma * sigma)
        store(jacobian, direction)
        store(jacobian[3:], cross(point, direction))
        jacobian[6], jacobian[7], jacobian[8] = normal[0] * traits[2], normal[1] * traits[2], errors[at]
        for i in range(8):
            for j in range(9):
                system[i, j] += weight * jacobian[i] * jacobian[j]
        inliers += row["weight"] / (1 + (errors[at] / (3 * row["sigma"])) ** 2)
        if with_noise:
            for k in range(3):
                direction = 1.0 * (k == 0), 1.0 * (k == 1), 1.0 * (k == 2)
                store(jacobian, direction)
                store(jacobian[3:], cross(point, direction))
                for i in range(6):
                    for j in range(6):
                        noise[i, j] += weight * traits[1] ** 2 * jacobian[i] * jacobian[j]
    return inliers


@lean
def _eliminate(system: np.ndarray) -> None:
    """Solve a positive definite system (n, n + 1) in place; the last column becomes the solution."""
    for i in range(len(system)):
        for j in range(len(system), i - 1, -1):
            system[i, j] /= system[i, i]
        for k in range(len(system)):
            for j in range(len(system), i - 1, -1):
                system[k, j] -= system[k, i] * system[i, j] * (k != i)


def _uncertainty(hessian: np.ndarray, prior_information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pose's information, with the colour shift marginalised, and its covariance under the prior."""
    information = hessian[:6, :6] - hessian[:6, 6:] @ np.linalg.solve(hessian[6:, 6:], hessian[6:, :6])
    # Taking the noise out can leave negative eigenvalues, which are compared in the prior's units.
    units = np.sqrt(np.outer(prior_information.diagonal(), prior_information.diagonal()))
    values, vectors = np.linalg.eigh(information / units)
    information = (vectors * values.clip(0)) @ vectors.T * units
    return information, np.linalg.inv(information + prior_information)
