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


def render(
    bodies: Sequence[tuple[Mesh, np.ndarray]], intrinsics: np.ndarray, shape: tuple[int, int], light: Light, scored: int
) -> Rendering:
    """Draw meshes at their `camera_from_object` poses. Visibility is measured for the first `scored` of them."""
    nearness, weights = np.zeros(shape), np.zeros((*shape, 2), np.float32)
    owner, face = np.full(shape, -1, np.int16), np.zeros(shape, np.int32)
    silhouettes = np.zeros(len(bodies))
    for index, (mesh, pose) in enumerate(bodies):
        # Silhouettes are counted up to half an image beyond each edge.
        border = max(shape) // 2 if index < scored else 0
        projective = transform(pose, mesh.vertices) @ intrinsics.T
        silhouettes[index] = _rasterise(projective, mesh.faces, index, border, nearness, owner, face, weights)
    colour, facing = np.zeros((*shape, 3), np.float32), np.zeros(shape, np.float32)
    seen = np.bincount(owner.ravel() + 1, minlength=len(bodies) + 1)[1:]
    for index in np.flatnonzero(seen).tolist():
        mesh, pose = bodies[index]
        rays = np.ascontiguousarray(pose[:3, :3].T @ np.linalg.inv(intrinsics))
        lamp = np.stack([light.direction @ pose[:3, :3], light.direct, light.ambient])
        _shade(index, owner, face, weights, mesh.corners, mesh.texture, mesh.gloss, rays, lamp, colour, facing)
    depth = np.divide(1, nearness, out=np.zeros(shape), where=nearness > 0).astype(np.float32)
    return Rendering(colour, depth, facing, owner, (seen / np.maximum(silhouettes, 1))[:scored])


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
) -> int:
    """Z-buffer one body, given as (u·z, v·z, z), and return the pixels in its silhouette.

    Edge tests in homogeneous coordinates need no clipping of triangles that reach behind the camera.
    """
    height, width = owner.shape
    covered, area = np.zeros((height + 2 * border, width + 2 * border), np.bool_), 0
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
            for u in range(left, right):
                share_a = (edge_a[0] * u + edge_a[1] * v + edge_a[2]) * scale
                share_b = (edge_b[0] * u + edge_b[1] * v + edge_b[2]) * scale
                share_c = (edge_c[0] * u + edge_c[1] * v + edge_c[2]) * scale
                inverse_depth = share_a + share_b + share_c
                if min(share_a, share_b, share_c) < -1e-12 or not 0 < inverse_depth < 1 / _NEAR:
                    continue
                area += not covered[v + border, u + border]
                covered[v + border, u + border] = True
                if 0 <= v < height and 0 <= u < width and inverse_depth > nearness[v, u]:
                    nearness[v, u], owner[v, u], face[v, u] = inverse_depth, body, number
                    weights[v, u, 0], weights[v, u, 1] = share_a / inverse_depth, share_b / inverse_depth
    return area


@kernel
def _shade(
    body: int,
    owner: np.ndarray,
    face: np.ndarray,
    weights: np.ndarray,
    corners: np.ndarray,
    texture: np.ndarray,
    gloss: float,
    rays: np.ndarray,
    lamp: np.ndarray,
    colour: np.ndarray,
    facing: np.ndarray,
) -> None:
    """Colour one body's pixels, working in its own frame. `lamp` holds the light's direction, direct and ambient."""
    at = np.empty(8, np.float32)
    rows, columns = texture.shape[:2]
    for v in range(owner.shape[0]):
        for u in range(owner.shape[1]):
            if owner[v, u] != body:
                continue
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
            highlight = gloss * max(0.0, min(1.0, 2 * cosine * lit + ray_light * per_ray)) ** 16
            row = min(int((at[4] - np.floor(at[4])) * rows), rows - 1)
            column = min(int((at[3] - np.floor(at[3])) * columns), columns - 1)
            for k in range(3):
                received = lamp[1, k] * max(lit, 0.0) + lamp[2, k] * (0.85 + 0.15 * lit)
                colour[v, u, k] = texture[row, column, k] * at[5 + k] * received + highlight * lamp[1, k]
            facing[v, u] = cosine
