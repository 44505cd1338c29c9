"""Finding the object inside a rectangle that the user drew round it."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import breadth_first_order, maximum_flow
from scipy.spatial.distance import cdist

from geodtm.errors import InputError, check_shape
from geodtm.pictures import as_array
from geodtm.records import Frame
from geodtm.starting.patch import Patch

_SLACK = 1.04  # the object may stick this far out of the rectangle
_LEAST_FILL = 0.06  # of the rectangle, below which what rises from the support is not the object
_BESIDE = 0.25  # spans, within which a thing may be a hand or a neighbour that touches the object
_MELTED = 0.2  # the prior of a cell that is level with the support or has no depth
_RIVALRIES = (1.2, 0.4)  # prior odds that a raised cell is a neighbour's; the next is tried if too little is left
_SAMPLES, _ROUNDS = 900, 4
_COLOUR_WIDTH, _PLACE_WIDTH = 0.15, 0.33  # of the kernel, in the colours' deviation and in sides of the patch
_SMOOTHNESS, _MOST_ODDS, _FIRM = 6.0, 4.0, 1000.0


def as_rectangle(box: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The outer edges of the pixels `box` = (x0, y0, x1, y1) that lie in an image."""
    corners = as_array(box).astype(float)
    check_shape("box", corners.shape, (4,))
    low, high = np.clip(corners.reshape(2, 2), 0, shape[::-1])
    if not (high - low >= 2).all():
        raise InputError(
            f"The box {corners.tolist()} covers none of the {shape[1]}×{shape[0]} image. Give it in pixels as "
            "x0 y0 x1 y1: the top left corner, then the bottom right."
        )
    return np.concatenate([low, high]) - 0.5


def segment_rectangle(frame: Frame, box: Any) -> np.ndarray:
    """The object's mask (H, W) within the pixels `box` = (x0, y0, x1, y1); empty if nothing stands out there.

    Depth proposes what rises from the support in the rectangle's middle. A graph cut then weighs that against the
    colours of the object, of the backdrop, and of hands and neighbours, which carry on beyond the rectangle.
    """
    patch = Patch(frame, as_rectangle(box, frame.depth.shape))
    if not (patch.measured & (patch.outwardness <= 1)).any():
        return np.zeros(frame.depth.shape, bool)
    within, level = patch.shown & (patch.outwardness <= _SLACK), np.abs(patch.heights) <= patch.roughness
    solid = patch.shown & (patch.heights > patch.roughness)
    body = _central_pieces(patch, solid, within)
    if flat := body.sum() < _LEAST_FILL * within.sum():
        body = within & (body | level)
    if not body.any():
        return np.zeros(frame.depth.shape, bool)
    beside = solid & (np.linalg.norm(patch.points - patch.points[patch.nearest(body)], axis=1) < _BESIDE * patch.span)
    raised = patch.blurred(body * np.where(patch.measured, 1, 0.7)) * (0.5 if flat else 1)
    # Thin and low parts melt into the support, and dark ones give no depth.
    prior = np.maximum(raised, _MELTED * (level | ~patch.measured))
    for rivalry in _RIVALRIES:
        found = _attached(patch, _cut_by_colour(patch, within, body, beside, prior, rivalry), body)
        if _reaches_all_sides(patch, found):
            break
    return _as_pixels(patch, found)


def _central_pieces(patch: Patch, solid: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Within the rectangle, the piece that best fills it, and others at its depth that stay inside."""
    if not (solid & within).any():
        return solid & within
    labels = patch.pieces(solid)
    contained = np.bincount(labels, solid & within) / np.bincount(labels)
    filling = np.bincount(labels, (solid & within) * (1.2 - patch.outwardness**2).clip(0))
    main = (labels == (filling * np.sqrt(contained)).argmax()) & within
    depths = np.bincount(labels, patch.points[:, 2]) / np.bincount(labels)
    alongside = np.abs(depths - np.median(patch.points[main, 2])) < 0.6 * patch.span
    return main | (((contained > 0.9) & alongside)[labels] & solid & within)


def _cut_by_colour(
    patch: Patch, within: np.ndarray, body: np.ndarray, beside: np.ndarray, prior: np.ndarray, rivalry: float
) -> np.ndarray:
    """Estimate the colours and cut, in turn. `prior` is the chance by depth that a cell is not the backdrop's."""
    shown = np.flatnonzero(patch.shown & (patch.outwardness < 1.6))
    samples = shown[(np.arange(_SAMPLES) * 0.6180339887 % 1 * len(shown)).astype(int)]
    first, second = patch.edges
    contrast = np.square(patch.colours[first] - patch.colours[second]).sum(axis=1)
    width = np.sqrt(np.median(contrast) + _COLOUR_WIDTH**2 * patch.colours[within].var(axis=0).sum() + 1e-5)
    features = np.column_stack([patch.colours / width, patch.pixels / (_PLACE_WIDTH * patch.cells * patch.stride)])
    kernel = 1 / (1 + cdist(features[within], features[samples], "sqeuclidean").astype(np.float32))
    kernel *= kernel * kernel

    def density(weights: np.ndarray) -> np.ndarray:
        return kernel @ (weights[samples] / (weights[samples].sum() + 3)).astype(np.float32) + 1e-6

    turn, offset = patch.normals[first] - patch.normals[second], patch.points[first] - patch.points[second]
    crease = np.linalg.norm(turn, axis=1) * (np.sum(turn * offset, axis=1) < 0)  # where two things meet
    crease *= patch.normals[patch.edges].any(axis=2).all(axis=0)
    bonds = _SMOOTHNESS * np.exp(-contrast / (3 * contrast[within[first]].mean() + 1e-5) - 3 * crease)
    bonds *= np.where(patch.joined, 1, 0.2) * (within[first] | within[second])
    central = (1.1 - patch.outwardness**2).clip(0.05)
    found, odds = body, np.full(len(body), -_FIRM)
    for _ in range(_ROUNDS):
        own = prior[within] * density(found * central * prior)
        other = rivalry * prior[within] * density(beside & ~found)
        backdrop = (1.03 - prior[within]) * density(~beside & ~found)
        odds[within] = np.log(own / (other + backdrop) + 1e-9).clip(-_MOST_ODDS, _MOST_ODDS) + central[within] - 0.5
        found = _minimum_cut(odds, patch.edges[:, bonds > 0], bonds[bonds > 0])
    return found


def _minimum_cut(odds: np.ndarray, edges: np.ndarray, bonds: np.ndarray) -> np.ndarray:
    """The set of cells with the greatest summed log `odds`, less the `bonds` that its border breaks."""
    cells, source, sink = np.unique(edges), len(odds), len(odds) + 1
    starts = np.concatenate([*edges, np.where(odds[cells] > 0, source, cells)])
    ends = np.concatenate([*edges[::-1], np.where(odds[cells] > 0, cells, sink)])
    capacities = np.round(10 * np.concatenate([bonds, bonds, np.abs(odds[cells])])).astype(np.int32)
    graph = coo_matrix((capacities, (starts.astype(np.int32), ends.astype(np.int32))), (sink + 1,) * 2).tocsr()
    spare = graph - maximum_flow(graph, source, sink).flow
    return np.isin(np.arange(len(odds)), breadth_first_order(spare > 0, source, return_predecessors=False))


def _attached(patch: Patch, found: np.ndarray, body: np.ndarray) -> np.ndarray:
    """Without the specks that only share the object's colour."""
    labels = patch.pieces(found, across_steps=True)
    overlaps = np.bincount(labels, found & body)
    return found & (overlaps > 0.1 * overlaps.max())[labels]


def _reaches_all_sides(patch: Patch, found: np.ndarray) -> bool:
    """Whether the margins are about equal, as in a rectangle that was drawn round these cells."""
    low, high = patch.rectangle.reshape(2, 2)
    margins = np.hstack([patch.pixels[found] - low, high - patch.pixels[found]])
    return bool(found.any() and np.ptp(margins.min(axis=0)) < 0.3 * (high - low).max())


def _as_pixels(patch: Patch, chosen: np.ndarray) -> np.ndarray:
    left, top, right, bottom = np.round(patch.rectangle + 0.5).astype(int)
    places = (np.mgrid[top:bottom, left:right] - patch.pixels[0, ::-1, None, None]) / patch.stride
    mask = np.zeros(patch.frame.depth.shape, bool)
    mask[top:bottom, left:right] = map_coordinates(chosen.reshape(patch.cells, -1).astype(float), places, order=1) > 0.5
    return mask
