"""A 3D box round the masked part of a frame."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import binary_erosion

from geodtm.geometry.boxes import enclosing, likely_axes, misfit, squareness, tightest_axes, unseen_faces
from geodtm.geometry.poses import turn, unit
from geodtm.records import Frame
from geodtm.starting.checks import EmptyStartError
from geodtm.starting.patch import Patch, rectangle_round
from geodtm.view import depth_noise

_FEWEST_CELLS = 8
_TOUCHING = 0.15  # spans of the mask, beside the sensor's noise
_UPRIGHT = 0.3  # the misfit that y may cost, to point up from a plane one span below; more if that is nearer
_ROUND = 0.5  # the misfit that an eighth of a turn adds to a round object's box, at most
_ROUNDED_OFF = 1.5  # by which a round object's outline seems too near, in its depth behind the mean surface


def fit_box(
    frame: Frame, mask: np.ndarray, rotation: np.ndarray | None = None, symmetry_axis: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`camera_from_box` and the box's size, with the axes of `rotation` if that is given.

    Otherwise y points up from the support, or is the axis nearest to up. Of the others, z faces the camera more, and
    x points right. The far side cannot be seen, so a shallow box is deepened away from the camera.
    """
    patch = Patch(frame, rectangle_round(mask)) if mask.any() else None
    if patch is None or (patch.cells_of(mask) & patch.measured).sum() < _FEWEST_CELLS:
        raise EmptyStartError("There is no depth under the mask. Shiny, clear and very near things give none.")
    masked = patch.cells_of(mask)
    points, sound = _surface(patch, masked)
    outline = points[~binary_erosion(masked.reshape(patch.cells, -1)).ravel()[masked]].mean(axis=0)
    bulge = outline - points.mean(axis=0)
    sight, plane, gap = unit(points.mean(axis=0)), patch.support, np.inf
    if plane is not None:
        heights = points @ plane[:3] + plane[3]
        gap = (np.percentile(heights, 2) - 3 * depth_noise(patch.anchor[2])) / patch.span
    # A plane that faces down the image and is not touched is a wall.
    level = plane is not None and (gap < _TOUCHING or plane[1] < 0)
    up = plane[:3] if plane is not None and level else np.array([0.0, -1.0, 0.0])
    if standing := gap < _TOUCHING:
        footprint = points - heights[:, None] * up
        points = np.concatenate([np.where(heights[:, None] > 0, points, footprint), footprint])
    if rotation is None:
        allowance = np.inf if standing else _UPRIGHT / gap if level else 0
        rotation = _axes(points, patch.normals[sound], sight, up, allowance)
        if symmetry_axis is not None:
            rotation = _with_round_axis(rotation, symmetry_axis, patch.points[sound], patch.normals[sound])
    unseen = unseen_faces(sight[None], rotation) & ~(standing & (np.abs(up @ rotation) > 0.7))
    # An outline runs round the object's middle. Where the surface curves away, depth ends short of it, though less
    # so in a view from above, which shows the far side.
    roundness = np.clip((0.95 - squareness(patch.normals[sound], rotation[None])[0]) / 0.25, 0, 1)
    shortfall = _ROUNDED_OFF * roundness * (1 - standing * abs(up @ sight)) * (bulge @ sight)
    return enclosing(points, rotation, unseen, outline + shortfall * sight)


def _surface(patch: Patch, masked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The object's points under a mask, and the cells whose own depth is sound.

    Depth along an outline is often the background's, or between the two. Such cells take the nearest sound depth.
    """
    sound = masked & patch.measured
    for narrower in (patch.heights > patch.roughness, patch.normals.any(axis=1), patch.blurred(masked) > 0.7):
        sound = sound & narrower if (sound & narrower).sum() > sound.sum() / 3 else sound
    labels = patch.pieces(masked)
    sizes = np.bincount(labels, sound)
    main = sound & (labels == sizes.argmax())
    near = np.abs(patch.points[:, 2] - np.median(patch.points[main, 2])) < patch.span
    sound = main | (sound & near & (sizes[labels] > 0.04 * sizes.max()))
    points = patch.at_depth(patch.points[patch.nearest(sound), 2])
    return points[masked], sound


def _axes(points: np.ndarray, normals: np.ndarray, sight: np.ndarray, up: np.ndarray, allowance: float) -> np.ndarray:
    """With y along `up`, unless the misfit of other axes is lower by more than `allowance`."""
    # Seen from straight above, the front is the side at the bottom of the image.
    right = unit(np.cross(sight - [0, 0.5 * abs(sight @ up), 0], up))
    like = np.column_stack([right, up, np.cross(right, up)])
    upright = tightest_axes(points, normals, up[None], like)
    # A round object fits at any heading, so noise would choose one.
    widths, turned = np.ptp(points @ upright[:, ::2], axis=0), upright @ turn([0, np.pi / 4, 0])
    if widths.max() < 1.6 * widths.min() and np.ptp(misfit(points, normals, np.array([upright, turned]))) < _ROUND:
        upright = like
    free = tightest_axes(points, normals, likely_axes(points, normals), like)
    free = tightest_axes(points, normals, free.T, like)
    upright_cost, free_cost = misfit(points, normals, np.array([upright, free]))
    return upright if upright_cost < free_cost + allowance else free


def _with_round_axis(axes: np.ndarray, symmetry_axis: int, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """The axes, renamed if the surface is clearly rounder about another than about `symmetry_axis`."""
    errors = []
    for axis in axes.T:
        # Every normal's line meets the axis of a round object.
        across = np.cross(axis, normals)
        moments = np.sum(across * (points - points.mean(axis=0)), axis=1)
        errors.append(np.abs(across @ np.linalg.lstsq(across, moments, rcond=1e-6)[0] - moments).mean())
    best = int(np.argmin(errors))
    return np.roll(axes, symmetry_axis - best, axis=1) if errors[best] < 0.7 * errors[symmetry_axis] else axes
