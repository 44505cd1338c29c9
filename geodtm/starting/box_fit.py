"""A 3D box round the masked part of a frame."""

from __future__ import annotations

import numpy as np

from geodtm.errors import InputError
from geodtm.geometry.poses import pose_from, unit
from geodtm.records import Frame
from geodtm.starting.checks import EmptyStartError, check_depth_unit
from geodtm.starting.patch import Patch
from geodtm.view import mask_at

_FEWEST_CELLS = 8
_OUTLIERS = 0.3  # per cent of the points at each end of an axis
_PADDING = 0.02  # of the diagonal, on each side


def fit_box(frame: Frame, mask: np.ndarray, rotation: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """`camera_from_box` and the box's size, with the axes of `rotation` if that is given.

    Otherwise, y points up from the surface that the object stands on, or the box is the smallest of a few tried.
    The far side cannot be seen, so a shallow box is deepened away from the camera.
    """
    if not mask.any():
        raise InputError("The mask is empty. It should be non-zero on the object and zero elsewhere.")
    check_depth_unit(frame)
    columns, rows = np.flatnonzero(mask.any(axis=0)), np.flatnonzero(mask.any(axis=1))
    patch = Patch(frame, np.array([columns[0] - 0.5, rows[0] - 0.5, columns[-1] + 0.5, rows[-1] + 0.5]))
    masked = mask_at(mask, patch.points, frame.intrinsics)
    if masked.sum() < _FEWEST_CELLS:
        raise EmptyStartError("There is no depth under the mask. Shiny, clear and very near things give none.")
    members = _main_body(patch, masked)
    support = _support(patch, members, ~masked)
    if support is not None and (above := members & (patch.heights(support) > patch.noise)).sum() > members.sum() / 3:
        members = _main_body(patch, above)
    points = patch.points[members]
    if support is not None:
        points = np.concatenate([points, points - patch.heights(support)[members, None] * support[:3]])
    if rotation is None:
        ups = [support[:3]] if support is not None else _likely_axes(points, patch.normals[members])
        rotation = min((_tightest_heading(points, up) for up in ups), key=lambda axes: _volume(points @ axes))

    low, high = np.percentile(points @ rotation, [_OUTLIERS, 100 - _OUTLIERS], axis=0)
    sight, extents = unit(low + high), high - low
    deep = np.abs(sight).argmax()
    if support is None or abs(rotation[:, deep] @ support[:3]) < 0.7:
        others = np.delete(extents, deep)
        hidden = max(0.3 * extents[deep] * (support is None), 0.7 * others.min() - extents[deep])
        (high if sight[deep] > 0 else low)[deep] += np.sign(sight[deep]) * hidden
    return pose_from(rotation, rotation @ (low + high) / 2), high - low + 2 * _PADDING * np.linalg.norm(high - low)


def _main_body(patch: Patch, members: np.ndarray) -> np.ndarray:
    """Without the scraps of background that a mask's border catches."""
    labels = patch.pieces(members)
    sizes = np.bincount(labels, members)
    main = members & (labels == sizes.argmax())
    near = np.abs(patch.points[:, 2] - np.median(patch.points[main, 2])) < np.median(patch.span[main])
    return main | (members & near & (sizes[labels] > 0.04 * sizes.max()))


def _support(patch: Patch, members: np.ndarray, others: np.ndarray) -> np.ndarray | None:
    """The plane round the object, if the object touches it from above."""
    span = np.median(patch.span[members])
    plane = patch.largest_plane(
        others & (np.linalg.norm(patch.points - patch.points[members].mean(axis=0), axis=1) < 1.3 * span)
    )
    if plane is None:
        return None
    lowest = np.percentile(patch.heights(plane)[members], 2)
    return plane if abs(lowest) < 0.06 * span + 2 * np.median(patch.noise[members]) else None


def _likely_axes(points: np.ndarray, normals: np.ndarray) -> list[np.ndarray]:
    """The principal axes, and the commonest normal, which belongs to a flat face if there is one."""
    tried = normals[:: 1 + len(normals) // 200]
    agreeing = normals @ tried.T > 0.97
    commonest = normals[agreeing[:, agreeing.sum(axis=0).argmax()]].sum(axis=0)
    return [*np.linalg.eigh(np.cov(points.T))[1].T, *([unit(commonest)] if commonest.any() else [])]


def _tightest_heading(points: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Axes with y along `up`, turned about it to the smallest footprint."""
    first = unit(np.cross(up, np.eye(3)[np.abs(up).argmin()]))
    angles = np.radians(np.arange(0, 180, 1.5))[:, None]
    headings = np.cos(angles) * first + np.sin(angles) * np.cross(first, up)
    widths = np.ptp(points @ headings.T, axis=0).reshape(2, -1)
    x = headings[widths.prod(axis=0).argmin()]
    return np.stack([x, up, np.cross(x, up)], axis=1)


def _volume(points: np.ndarray) -> float:
    return float(np.ptp(points, axis=0).prod())
