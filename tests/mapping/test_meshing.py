import numpy as np
import pytest
from hypothesis import given, settings
from pictures import POSE, RED, SIZE, SKIN, picture, spun
from scipy.spatial import KDTree
from support import box_distance, seeds

from geodtm import Frame, ObjectModel
from geodtm.geometry.boxes import Box
from geodtm.geometry.poses import pose_from, turn
from geodtm.geometry.twists import diagonal_covariance
from geodtm.mapping.meshing import fused_mesh
from geodtm.synthetic.meshes import face_normals
from geodtm.synthetic.shapes import cuboid

GAINS, SURE = np.full(3, 1 / 255), diagonal_covariance(1e-4, 1e-3)


def learnt(tracker, views, size=SIZE):
    refinement = tracker.pipeline.refinement
    model = ObjectModel(Box(np.eye(4), size), refinement.mapping, refinement.registration)
    for frame, pose in views:
        for _ in range(4):
            model.learn(model.window(frame, GAINS, None, pose), pose, None, SURE if model.keyframes else None)
    return model


def off_box(mesh, size=SIZE):
    return np.abs(box_distance(mesh.vertices, np.eye(4), size))


def test_a_full_turn_gives_four_sides_that_face_outwards_in_their_colour(realtime):
    poses = [spun(POSE, degrees) for degrees in range(0, 360, 40)]
    mesh = fused_mesh(learnt(realtime, [(picture((cuboid(SIZE), pose, RED)), pose) for pose in poses]))
    assert np.median(off_box(mesh)) < 0.0005 and off_box(mesh).max() < 0.004
    normals, middles = face_normals(mesh), mesh.vertices[mesh.faces].mean(axis=1)
    assert np.mean((normals * middles).sum(axis=1) >= 0) > 0.995
    for axis in (0, 2):
        for sign in (1, -1):
            area = (sign * normals[:, axis])[sign * middles[:, axis] > SIZE[axis] / 2 - 0.002].sum() / 2
            assert area == pytest.approx(SIZE.prod() / SIZE[axis], rel=0.15)
    shown = picture((cuboid(SIZE), POSE, RED))
    np.testing.assert_allclose(mesh.colours.mean(axis=0), shown.rgb[shown.depth < 1].mean(axis=0) / 255, atol=0.05)
    edges = np.linalg.norm(mesh.vertices[mesh.faces[:, 0]] - mesh.vertices[mesh.faces[:, 1]], axis=1)
    assert np.median(edges) < 1.5 * POSE[2, 3] / 310  # a pixel's width


def test_neither_the_table_nor_a_finger_that_moves_away_stays(realtime):
    table = cuboid([1, 0.01, 1]), POSE @ pose_from(translation=[0, 0.065, 0])
    finger = cuboid([0.02, 0.1, 0.016]), POSE @ pose_from(translation=[0.03, 0, -0.048]), SKIN
    views = [(picture((cuboid(SIZE), POSE, RED), table, finger), POSE)]
    views += [(picture((cuboid(SIZE), spun(POSE, by), RED), table), spun(POSE, by)) for by in (-20, -40, -60)]
    mesh = fused_mesh(learnt(realtime, views))
    assert np.mean(off_box(mesh) > 0.005) < 0.005 and off_box(mesh).max() < 0.012
    assert KDTree(mesh.vertices).query([0.03, 0, -0.04])[0] < 0.003


@settings(max_examples=6)
@given(seeds)
def test_one_view_of_any_box_gives_a_mesh_on_it_despite_holes(realtime, seed):
    rng = np.random.default_rng(seed)
    size, pose = rng.uniform(0.08, 0.2, 3), pose_from(turn(rng.normal(0, 2, 3)), rng.normal([0, 0, 0.7], 0.05))
    frame = picture((cuboid(size), pose, RED))
    depth = np.where(rng.random(frame.depth.shape) < 0.003, np.nan, frame.depth)
    mesh = fused_mesh(learnt(realtime, [(Frame(frame.rgb, depth, frame.intrinsics), pose)], size))
    assert off_box(mesh, size).max() < 0.004 and np.isfinite(mesh.colours).all()
    assert np.array_equal(np.unique(mesh.faces), np.arange(len(mesh.vertices)))
    assert np.linalg.norm(face_normals(mesh), axis=1).sum() / 2 > 0.7 * size.prod() / size.max()


def test_a_model_that_saw_nothing_has_no_mesh(realtime):
    assert fused_mesh(learnt(realtime, [])) is None
    assert fused_mesh(learnt(realtime, [(picture(), POSE)])) is None
