"""Finding the object inside a rectangle that the user drew round it."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import breadth_first_order, maximum_flow
from scipy.spatial import cKDTree

from geodtm.errors import InputError, check_shape
from geodtm.pictures import as_array
from geodtm.records import Frame
from geodtm.starting.checks import EmptyStartError, check_depth_unit
from geodtm.starting.patch import Patch

_SLACK = 1.06  # the object may stick this far out of the rectangle
_FEWEST_CELLS = 12
_COLOUR_BINS = (6, 16, 16)  # brightness, and two of hue
_SMOOTHNESS, _FIRM = 4.0, 1000.0


def segment_rectangle(frame: Frame, box: Any) -> np.ndarray:
    """The object's mask (H, W) within the pixels `box` = (x0, y0, x1, y1).

    The supporting plane goes, and so does whatever lies at another depth. A hand or a neighbour that touches the
    object carries on beyond the rectangle, which shows its colours; a graph cut then parts the two.
    """
    rectangle = _as_rectangle(box, frame.depth.shape)
    check_depth_unit(frame)
    patch = Patch(frame, rectangle)
    within, solid = patch.outwardness <= _SLACK, np.ones(len(patch.points), bool)
    if (plane := patch.largest_plane(~within)) is not None:
        solid = patch.heights(plane) > 1.3 * patch.noise
        if (solid & within).sum() < _FEWEST_CELLS:
            solid = np.abs(patch.heights(plane)) < 2 * patch.noise  # a flat thing, lying on the plane
    if (solid & within).sum() < _FEWEST_CELLS:
        raise EmptyStartError(
            f"The box {np.asarray(box).tolist()} has no object with depth in it. Draw it round the object."
        )
    chosen = _central_pieces(patch, solid, within)
    intruders = (chosen & ~within) | _reaching_in(patch, solid & ~chosen, within, chosen & within)
    if intruders.sum() > 0.03 * chosen.sum():
        cut = _without_intruders(patch, chosen & within, intruders)
        chosen = _central_pieces(patch, cut, within) if cut.sum() > 0.3 * (chosen & within).sum() else chosen
    return _as_pixels(frame, patch, chosen & within, rectangle)


def _as_rectangle(box: Any, shape: tuple[int, ...]) -> np.ndarray:
    corners = as_array(box).astype(float)
    check_shape("box", corners.shape, (4,))
    low, high = np.clip(corners.reshape(2, 2), 0, shape[::-1])
    if not (high - low >= 2).all():
        raise InputError(
            f"The box {corners.tolist()} covers none of the {shape[1]}×{shape[0]} image. Give it in pixels as "
            "x0 y0 x1 y1: the top left corner, then the bottom right."
        )
    return np.concatenate([low, high]) - 0.5


def _central_pieces(patch: Patch, solid: np.ndarray, within: np.ndarray) -> np.ndarray:
    """The piece that best fills the rectangle, and others at its depth that stay inside."""
    labels = patch.pieces(solid)
    contained = np.bincount(labels, solid & within) / np.bincount(labels)
    filling = np.bincount(labels, (solid & within) * (1.2 - patch.outwardness**2).clip(0))
    main = (labels == (filling * np.sqrt(contained)).argmax()) & within
    depths = np.bincount(labels, patch.points[:, 2]) / np.bincount(labels)
    alongside = np.abs(depths - np.median(patch.points[main, 2])) < 0.5 * np.median(patch.span[main])
    kept = (contained > 0.9) & alongside & (np.bincount(labels) > 0.01 * main.sum())
    kept[labels[main][0]] = True
    return kept[labels] & solid


def _reaching_in(patch: Patch, others: np.ndarray, within: np.ndarray, body: np.ndarray) -> np.ndarray:
    """The pieces among `others` that come close to `body`, as a palm does to its fingers."""
    labels, near = patch.pieces(others), others & within
    gaps, _ = cKDTree(patch.points[body]).query(patch.points[near])
    return others & np.isin(labels, labels[near][gaps < 0.2 * patch.span[near]])


def _without_intruders(patch: Patch, body: np.ndarray, intruders: np.ndarray) -> np.ndarray:
    chosen = body | intruders
    brightness = patch.colours.mean(axis=1)
    hue = (patch.colours[:, [0, 2]] - brightness[:, None]) / (brightness[:, None] + 0.15)
    bins = (np.column_stack([np.sqrt(brightness), 0.5 + 0.5 * hue]).clip(0, 0.999) * _COLOUR_BINS).astype(int)
    codes = np.ravel_multi_index(tuple(bins.T), _COLOUR_BINS)

    def likelihood(members: np.ndarray) -> np.ndarray:
        counts = np.bincount(codes[members], minlength=np.prod(_COLOUR_BINS)).reshape(_COLOUR_BINS).astype(float)
        return gaussian_filter(counts, (0.9, 0.5, 0.5)).ravel()[codes] / max(1, members.sum()) + 1e-3

    first, second = patch.edges[chosen[patch.edges].all(axis=1)].T
    contrast = np.square(patch.colours[first] - patch.colours[second]).sum(axis=1)
    # Two things meet in a crease.
    crease = (
        np.sum((patch.normals[first] - patch.normals[second]) * (patch.points[first] - patch.points[second]), axis=1)
        < 0
    )
    bend = np.linalg.norm(patch.normals[first] - patch.normals[second], axis=1) * crease
    bonds = _SMOOTHNESS * np.exp(-contrast / (2 * contrast.mean() + 1e-4) - 3 * bend)
    found = body
    for _ in range(4):
        leaning = np.log(likelihood(found) / likelihood(chosen & ~found)).clip(-2, 2) + 0.6 - 0.6 * patch.outwardness**2
        found = _minimum_cut(np.where(body, leaning, -_FIRM) * chosen, first, second, bonds) & chosen
    return found


def _minimum_cut(leaning: np.ndarray, first: np.ndarray, second: np.ndarray, bonds: np.ndarray) -> np.ndarray:
    """The set of cells with the greatest summed `leaning`, less the `bonds` that its border breaks."""
    cells = np.arange(len(leaning))
    source, sink = len(cells), len(cells) + 1
    starts = np.concatenate([first, second, np.where(leaning > 0, source, cells)])
    ends = np.concatenate([second, first, np.where(leaning > 0, cells, sink)])
    capacities = np.round(20 * np.concatenate([bonds, bonds, np.abs(leaning)])).astype(np.int32)
    graph = coo_matrix((capacities, (starts.astype(np.int32), ends.astype(np.int32))), (sink + 1,) * 2).tocsr()
    spare = graph - maximum_flow(graph, source, sink).flow
    return np.isin(cells, breadth_first_order(spare > 0, source, return_predecessors=False))


def _as_pixels(frame: Frame, patch: Patch, chosen: np.ndarray, rectangle: np.ndarray) -> np.ndarray:
    left, top, right, bottom = np.round(rectangle + 0.5).astype(int)
    rows, columns = np.mgrid[top:bottom, left:right]
    distance, nearest = cKDTree(patch.pixels).query(np.stack([columns, rows], axis=-1))
    mask = np.zeros(frame.depth.shape, bool)
    mask[rows, columns] = chosen[nearest] & (distance < 1.5 * patch.stride)
    return mask
