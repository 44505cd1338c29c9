"""A mesh of what the keyframes saw: a truncated signed distance field (TSDF), and marching cubes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from geodtm.geometry.poses import pose_from
from geodtm.geometry.vectors import cell_of, load, transformed
from geodtm.jit import lean
from geodtm.mapping.keyframes import Keyframe
from geodtm.mapping.surfels import CONFIRMED
from geodtm.mapping.window import CELLS, RADIUS
from geodtm.synthetic.meshes import Surface
from geodtm.view import depth_noise

if TYPE_CHECKING:
    from geodtm.mapping.model import ObjectModel

_MOST_VOXELS = 256  # along the diagonal
SURFEL_SPACING = 2 * RADIUS / CELLS  # box diagonals
_LEAST_WEIGHT = 0.1  # of a voxel; one head-on view of the object gives 1
_SMALLEST_PIECE = 0.02  # of the vertices


@dataclass(frozen=True)
class ColouredSurface(Surface):
    """A triangle mesh whose faces wind anticlockwise, seen from outside."""

    colours: np.ndarray  # (V, 3), from 0 to 1


class _DepthMap(NamedTuple):
    """A keyframe at the sensor's resolution."""

    pose: np.ndarray  # camera_from_model
    intrinsics: np.ndarray
    depth: np.ndarray
    facing: np.ndarray  # the squared cosine between each pixel's ray and its surface
    probability: np.ndarray  # that each pixel shows the object
    colours: np.ndarray


def fused_mesh(model: ObjectModel) -> ColouredSurface | None:
    """The surface that was seen, in the model's frame; None if there is none. What was never seen stays open."""
    maps = [_depth_map(keyframe) for keyframe in model.keyframes if keyframe.snapshot is not None]
    confirmed = model.surfels["point"][model.surfels["weight"] >= CONFIRMED].astype(float)
    if not maps or len(confirmed) == 0:
        return None
    diagonal = max(model.box.diagonal, float(np.linalg.norm(np.ptp(confirmed, axis=0))))
    distances = np.array([abs(one.pose[2, :3] @ confirmed.mean(axis=0) + one.pose[2, 3]) for one in maps])
    voxel = max(float(np.median(distances / [one.intrinsics[0, 0] for one in maps])), diagonal / _MOST_VOXELS)
    truncation = 2 * voxel + 3 * depth_noise(float(np.median(distances)))
    surface = _zero_crossing(maps, confirmed, voxel, truncation, 1.5 * (SURFEL_SPACING * diagonal + voxel))
    if surface is None:
        return None
    sums = np.zeros((len(surface.vertices), 5))
    for one in maps:
        _add_colours(surface.vertices, *one, truncation, sums)
    colours = (sums[:, :3] / np.maximum(sums[:, 3:4], 1e-12)).clip(0, 1)
    # Most views of a vertex must have taken it for the object.
    mesh = _part(ColouredSurface(surface.vertices, surface.faces, colours), sums[:, 3] > sums[:, 4])
    mesh = _part(mesh, _in_large_piece(mesh))
    return mesh if len(mesh.faces) else None


def _depth_map(keyframe: Keyframe) -> _DepthMap:
    import cv2  # It is slow to import, and changes the environment.

    assert keyframe.snapshot is not None
    rgb, depth, intrinsics, gains, probability = keyframe.snapshot
    depth = np.nan_to_num(depth, posinf=0).clip(0).astype(np.float32)
    if depth.size == 0:  # the object lay outside the image
        rgb, depth = np.zeros((1, 1, 3)), np.zeros((1, 1), np.float32)
    pixels_from_cells = (intrinsics @ np.linalg.inv(keyframe.intrinsics))[:2]
    probability = cv2.warpAffine(probability, pixels_from_cells, depth.shape[::-1])
    # Beside a hole or a step the slope is huge, so the flying pixels there count for next to nothing.
    slopes = [cv2.Sobel(depth, cv2.CV_32F, 1 - axis, axis, scale=intrinsics[axis, axis] / 8) for axis in (0, 1)]
    facing = depth**2 / (depth**2 + slopes[0] ** 2 + slopes[1] ** 2 + np.float32(1e-12))
    return _DepthMap(keyframe.pose, intrinsics, depth, facing, probability, (rgb * gains).astype(np.float32))


def _zero_crossing(
    maps: list[_DepthMap], confirmed: np.ndarray, voxel: float, truncation: float, reach: float
) -> Surface | None:
    """Only voxels within `reach` of a confirmed surfel are fused: every frame has had a say in those."""
    from skimage.measure import marching_cubes

    corner = confirmed.min(axis=0) - reach - voxel
    near = np.zeros(np.ceil((confirmed.max(axis=0) + reach - corner) / voxel).astype(int) + 2, bool)
    _mark_balls((confirmed - corner) / voxel, reach / voxel, near)
    cells = np.argwhere(near).astype(np.float32, order="C")
    sums, model_from_grid = np.zeros((len(cells), 2), np.float32), pose_from(voxel * np.eye(3), corner)
    for one in maps:
        _integrate(cells, one.pose @ model_from_grid, *one[1:5], truncation, sums)
    field, known = np.full(near.shape, truncation, np.float32), near.copy()
    known[near] = seen = sums[:, 1] > _LEAST_WEIGHT
    field[known] = sums[seen, 0] / sums[seen, 1]
    if not field.min() < 0:
        return None
    vertices, faces = marching_cubes(field, 0.0)[:2]
    # A vertex lies on the edge between two voxels, and means nothing unless both were seen.
    ends = [tuple(rounded(vertices).astype(int).T) for rounded in (np.floor, np.ceil)]
    return Surface(corner + voxel * vertices.astype(float), faces[(known[ends[0]] & known[ends[1]])[faces].all(axis=1)])


def _part(mesh: ColouredSurface, kept: np.ndarray) -> ColouredSurface:
    """The faces among the `kept` vertices."""
    faces, used = mesh.faces[kept[mesh.faces].all(axis=1)], np.zeros(len(kept), bool)
    used[faces] = True
    return ColouredSurface(mesh.vertices[used], (np.cumsum(used) - 1)[faces], mesh.colours[used])


def _in_large_piece(mesh: Surface) -> np.ndarray:
    count, edges = len(mesh.vertices), (mesh.faces[:, :2].ravel(), mesh.faces[:, 1:].ravel())
    pieces = connected_components(coo_array((np.ones(len(edges[0])), edges), (count, count)), directed=False)[1]
    return np.bincount(pieces)[pieces] >= _SMALLEST_PIECE * count


@lean
def _mark_balls(centres: np.ndarray, radius: float, marked: np.ndarray) -> None:
    for at in range(len(centres)):
        x, y, z = load(centres[at])
        for i in range(int(x - radius) + 1, int(x + radius) + 1):
            for j in range(int(y - radius) + 1, int(y + radius) + 1):
                half = np.sqrt(max(radius * radius - (i - x) * (i - x) - (j - y) * (j - y), 0.0))
                for k in range(int(z - half) + 1, int(z + half) + 1):
                    marked[i, j, k] = True


@lean
def _integrate(
    cells: np.ndarray,
    camera_from_grid: np.ndarray,
    intrinsics: np.ndarray,
    depth: np.ndarray,
    facing: np.ndarray,
    probability: np.ndarray,
    truncation: float,
    sums: np.ndarray,
) -> None:
    """Add to each voxel's weighted distance and weight. Any pixel carves free space; only the object's add surface."""
    for at in range(len(cells)):
        point = transformed(camera_from_grid, load(cells[at]))
        r, c = cell_of(point, intrinsics, depth.shape)
        if r >= 0 and depth[r, c] > 0:
            gap = depth[r, c] - point[2]
            # A voxel counts less the further behind the surface it is, or a thin wall would swell.
            own = max(2 * probability[r, c] - 1, 0) * max(1 + min(gap / truncation, 0), 0)
            weight = facing[r, c] * (1.0 if gap > truncation else own)
            sums[at, 0] += weight * min(gap, truncation)
            sums[at, 1] += weight


@lean
def _add_colours(
    vertices: np.ndarray,
    pose: np.ndarray,
    intrinsics: np.ndarray,
    depth: np.ndarray,
    facing: np.ndarray,
    probability: np.ndarray,
    colours: np.ndarray,
    truncation: float,
    sums: np.ndarray,
) -> None:
    """Add to the weighted colour of each vertex that shows, and to the weights for and against its being the object."""
    for at in range(len(vertices)):
        point = transformed(pose, load(vertices[at]))
        r, c = cell_of(point, intrinsics, depth.shape)
        if r >= 0 and abs(depth[r, c] - point[2]) < truncation:
            weight = facing[r, c] * probability[r, c]
            for channel in range(3):
                sums[at, channel] += weight * colours[r, c, channel]
            sums[at, 3] += weight
            sums[at, 4] += facing[r, c] - weight
