"""How close the fused mesh lies to the true one, when an object is tracked from a rectangle alone.

python tools/mesh_quality.py CLIP

CLIP is a recording with a `tracks.json`: a list of objects, each with its `name`, `first` frame, `rectangle` there and
true `poses` from then on. The true mesh is `<name>.obj` beside it.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial import KDTree

import geodtm
from geodtm.geometry.cameras import project
from geodtm.geometry.poses import inverse, transform, unit

SAMPLES, SEEN_SAMPLES = 300_000, 5_000  # of the true surface
NEAR_M = 0.01
FACING, SEEN_FRAMES = 0.5, 5  # a point was seen if it faced the camera within 60°, at the measured depth, so often


def is_seen(points: np.ndarray, normals: np.ndarray, frame: geodtm.Frame, pose: np.ndarray) -> np.ndarray:
    placed = transform(pose, points)
    columns, rows = np.rint(project(placed, frame.intrinsics)).astype(int).T
    depth = frame.depth.take(np.ravel_multi_index((rows, columns), frame.depth.shape, mode="clip"))
    return (np.abs(depth - placed[:, 2]) < NEAR_M) & (-np.sum(normals @ pose[:3, :3].T * unit(placed), 1) > FACING)


def main(clip: Path) -> None:
    tracker = geodtm.Tracker.from_config()
    print("| Object | Placed by | Median (mm) | Beyond 1 cm (%) | Seen surface within 1 cm (%) |\n" + "|---" * 5 + "|")
    for entry in json.loads((clip / "tracks.json").read_bytes()):
        poses, true = np.reshape(entry["poses"], (-1, 4, 4)), trimesh.load_mesh(clip / f"{entry['name']}.obj")
        surface, faces = trimesh.sample.sample_surface(true, SAMPLES, seed=0)
        points, normals, views = surface[:SEEN_SAMPLES], true.face_normals[faces[:SEEN_SAMPLES]], 0
        frames = geodtm.open_stream(clip, frames=slice(entry["first"], entry["first"] + len(poses)))
        true_from_own = inverse(poses[0]) @ tracker.start(next(frames), box=entry["rectangle"]).pose
        for frame, pose in zip(frames, poses[1:]):
            tracker.step(frame)
            views += is_seen(points, normals, frame, pose)
        vertices = tracker.model().mesh().vertices
        sample = vertices[:: 1 + len(vertices) // 2000]
        fitted = trimesh.registration.icp(sample, surface[::5], true_from_own, 1e-12, 50, reflection=False, scale=False)
        for label, placement in {"the first pose": true_from_own, "rigid ICP": fitted[0]}.items():
            placed = transform(placement, vertices)
            errors, gaps = KDTree(surface).query(placed)[0], KDTree(placed).query(points[views >= SEEN_FRAMES])[0]
            figures = 1000 * np.median(errors), 100 * np.mean(errors > NEAR_M), 100 * np.mean(gaps < NEAR_M)
            print(f"| {entry['name']} | {label} | {' | '.join(f'{figure:.1f}' for figure in figures)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
