"""A headless renderer: exact ray-triangle hits at pixel centres, with diffuse and glossy shading."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geodtm.geometry.poses import transform
from geodtm.jit import inlined, kernel
from geodtm.synthetic.meshes import Mesh

_NEAR = 0.02


@dataclass(frozen=True)
class Light:
    direction: np.ndarray  # unit vector towards the light, in camera space
    direct: np.ndarray  # rgb
    ambient: np.ndarray  # rgb


@dataclass(frozen=True)
class Rendering:
    colour: np.ndarray  # float32 (H, W, 3), 1 is white
    depth: np.ndarray  # float32 (H, W), 0 where nothing was hit
    facing: np.ndarray  # float32 (H, W), the cosine between ray and normal
    owner: np.ndarray  # int16 (H, W), the index of the body, or -1
    visibility: np.ndarray  # (bodies,), the visible share of each whole silhouette
    face: np.ndarray | None = None  # int32 (H, W), the index of the triangle in its body


def render(
    bodies: Sequence[tuple[Mesh, np.ndarray]], intrinsics: np.ndarray, shape: tuple[int, int], light: Light, scored: int
) -> Rendering:
    """Draw meshes at their `camera_from_object` poses. Visibility is measured for the first `scored` of them."""
    nearness, owner, face, weights, extents = draw_depth(bodies, intrinsics, shape, scored)
    colour, facing = np.zeros((*shape, 3), np.float32), np.zeros(shape, np.float32)
    seen, to_rays = np.zeros(len(bodies)), np.linalg.inv(intrinsics)
    for index in np.flatnonzero(extents[:, 2]).tolist():
        mesh, pose = bodies[index]
        rays = np.ascontiguousarray(pose[:3, :3].T @ to_rays)
        lamp = np.array([light.direction @ pose[:3, :3], light.direct, light.ambient])
        material = mesh.corners, mesh.texture, mesh.bilinear, float(mesh.gloss), mesh.shininess
        seen[index] = _shade(index, extents[index], owner, face, weights, *material, rays, lamp, colour, facing)
    depth = np.divide(1, nearness, out=np.zeros(shape), where=nearness > 0).astype(np.float32)
    return Rendering(colour, depth, facing, owner, (seen / np.maximum(extents[:, 4], 1))[:scored], face)


def draw_depth(
    bodies: Sequence[tuple[Mesh, np.ndarray]], intrinsics: np.ndarray, shape: tuple[int, int], scored: int
) -> tuple[np.ndarray, ...]:
    """Each pixel's inverse depth, body, face and barycentric weights, and what `_rasterise` gives for each body."""
    nearness, weights = np.zeros(shape), np.empty((*shape, 2), np.float32)
    owner, face = np.full(shape, -1, np.int16), np.empty(shape, np.int32)
    extents = np.zeros((len(bodies), 5), np.int64)
    for index, (mesh, pose) in enumerate(bodies):
        # Silhouettes are counted up to half an image beyond each edge.
        border = max(shape) // 2 if index < scored else 0
        projective = transform(pose, mesh.vertices) @ intrinsics.T
        extents[index] = _rasterise(projective, mesh.faces, index, border, nearness, owner, face, weights)
    return nearness, owner, face, weights, extents


@inlined
def _edge(points: np.ndarray, a: int, b: int) -> tuple[float, float, float]:
    return (
        points[a, 1] * points[b, 2] - points[a, 2] * points[b, 1],
        points[a, 2] * points[b, 0] - points[a, 0] * points[b, 2],
        points[a, 0] * points[b, 1] - points[a, 1] * points[b, 0],
    )


@inlined
def _span(points: np.ndarray, a: int, b: int, c: int, axis: int, low: int, high: int) -> tuple[int, int]:
    if min(points[a, 2], points[b, 2], points[c, 2]) < _NEAR:
        return low, high
    first, second, third = (
        points[a, axis] / points[a, 2],
        points[b, axis] / points[b, 2],
        points[c, axis] / points[c, 2],
    )
    return max(low, int(np.ceil(min(first, second, third)))), min(high, int(np.floor(max(first, second, third))) + 1)


@inlined
def _narrowed(edge: tuple[float, float, float], scale: float, v: int, low: float, high: float) -> tuple[float, float]:
    """The part of a row, from `low` to `high`, that is inside an edge, with a pixel to spare."""
    slope, at_zero = edge[0] * scale, (edge[1] * v + edge[2]) * scale + 1e-9
    if slope > 1e-12:
        return min(max(low, -at_zero / slope - 1), high), high
    if slope < -1e-12:
        return low, max(min(high, -at_zero / slope + 2), low)
    return low, high if at_zero > -1e-6 else low


@kernel
def _rasterise(
    points: np.ndarray,
    faces: np.ndarray,
    body: int,
    border: int,
    nearness: np.ndarray,
    owner: np.ndarray,
    face: np.ndarray,
    weights: np.ndarray,
) -> tuple[int, int, int, int, int]:
    """Z-buffer one body, given as (u·z, v·z, z). Returns the left, top, right and bottom of the pixels that it took,
    and if there is a `border`, the area of its silhouette.

    Edge tests in homogeneous coordinates need no clipping of triangles that reach behind the camera.
    """
    height, width = owner.shape
    covered, area = np.zeros((height + 2 * border, width + 2 * border) if border else (0, 0), np.bool_), 0
    first_u, first_v, end_u, end_v = width, height, 0, 0
    for number in range(len(faces)):
        a, b, c = faces[number, 0], faces[number, 1], faces[number, 2]
        left, right = _span(points, a, b, c, 0, -border, width + border)
        top, bottom = _span(points, a, b, c, 1, -border, height + border)
        if left >= right or top >= bottom or max(points[a, 2], points[b, 2], points[c, 2]) < _NEAR:
            continue
        edge_a, edge_b, edge_c = _edge(points, b, c), _edge(points, c, a), _edge(points, a, b)
        volume = edge_a[0] * points[a, 0] + edge_a[1] * points[a, 1] + edge_a[2] * points[a, 2]
        if abs(volume) < 1e-9:
            continue
        scale = 1 / volume
        for v in range(top, bottom):
            low, high = float(left), float(right)
            if right - left > 8:
                low, high = _narrowed(edge_a, scale, v, low, high)
                low, high = _narrowed(edge_b, scale, v, low, high)
                low, high = _narrowed(edge_c, scale, v, low, high)
            for u in range(int(np.floor(low)), int(np.ceil(high))):
                share_a = (edge_a[0] * u + edge_a[1] * v + edge_a[2]) * scale
                share_b = (edge_b[0] * u + edge_b[1] * v + edge_b[2]) * scale
                share_c = (edge_c[0] * u + edge_c[1] * v + edge_c[2]) * scale
                inverse_depth = share_a + share_b + share_c
                if min(share_a, share_b, share_c) < -1e-12 or not 0 < inverse_depth < 1 / _NEAR:
                    continue
                if border:
                    area += not covered[v + border, u + border]
                    covered[v + border, u + border] = True
                if 0 <= v < height and 0 <= u < width and inverse_depth > nearness[v, u]:
                    nearness[v, u], owner[v, u], face[v, u] = inverse_depth, body, number
                    weights[v, u, 0], weights[v, u, 1] = share_a / inverse_depth, share_b / inverse_depth
                    first_u, first_v, end_u, end_v = (
                        min(first_u, u),
                        min(first_v, v),
                        max(end_u, u + 1),
                        max(end_v, v + 1),
                    )
    return first_u, first_v, end_u, end_v, area


@kernel
def _shade(
    body: int,
    extent: np.ndarray,
    owner: np.ndarray,
    face: np.ndarray,
    weights: np.ndarray,
    corners: np.ndarray,
    texture: np.ndarray,
    bilinear: bool,
    gloss: float,
    shininess: int,
    rays: np.ndarray,
    lamp: np.ndarray,
    colour: np.ndarray,
    facing: np.ndarray,
) -> int:
    """Colour one body's pixels, working in its own frame, and count them.

    `lamp` holds the light's direction, direct and ambient.
    """
    at, count = np.empty(8, np.float32), 0
    rows, columns = texture.shape[:2]
    for v in range(extent[1], extent[3]):
        for u in range(extent[0], extent[2]):
            if owner[v, u] != body:
                continue
            count += 1
            a, b, number = weights[v, u, 0], weights[v, u, 1], face[v, u]
            for k in range(8):
                last = corners[number, 2, k]
                at[k] = last + a * (corners[number, 0, k] - last) + b * (corners[number, 1, k] - last)
            ray_ray = ray_normal = ray_light = normal_light = 0.0
            for k in range(3):
                ray = rays[k, 0] * u + rays[k, 1] * v + rays[k, 2]
                ray_ray += ray * ray
                ray_normal += ray * at[k]
                ray_light += ray * lamp[0, k]
                normal_light += at[k] * lamp[0, k]
            per_ray = 1 / np.sqrt(ray_ray)
            cosine = abs(ray_normal) * per_ray
            lit = -normal_light if ray_normal > 0 else normal_light  # both sides of a face are drawn
            mirrored = min(1.0, 2 * cosine * lit + ray_light * per_ray)
            highlight = gloss * mirrored**shininess if gloss > 0 and mirrored > 0 else 0.0
            y, x = (at[4] - np.floor(at[4])) * rows, (at[3] - np.floor(at[3])) * columns
            row, column = min(int(y), rows - 1), min(int(x), columns - 1)
            below, beside = row + 1 if row + 1 < rows else 0, column + 1 if column + 1 < columns else 0
            down, across = np.float32(y - row), np.float32(x - column)
            for k in range(3):
                albedo = texture[row, column, k]
                if bilinear:
                    lower = texture[below, column, k]
                    lower += across * (texture[below, beside, k] - lower)
                    albedo += across * (texture[row, beside, k] - albedo)
                    albedo += down * (lower - albedo)
                received = lamp[1, k] * max(lit, 0.0) + lamp[2, k] * (0.85 + 0.15 * lit)
                colour[v, u, k] = albedo * at[5 + k] * received + highlight * lamp[1, k]
            facing[v, u] = cosine
    return count
