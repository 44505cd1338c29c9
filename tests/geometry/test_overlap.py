import numpy as np
import pytest
from hypothesis import given
from scipy.optimize import linprog
from scipy.spatial import ConvexHull, HalfspaceIntersection
from support import random_pose, seeds

from geodtm.geometry.overlap import box_ious, hull_ious
from geodtm.geometry.poses import pose_from, turn

CUBE, PLACE = np.full(3, 0.1), pose_from(translation=[0, 0, 1])


@pytest.mark.parametrize(
    ("change", "edge", "expected"),
    [
        (pose_from(), 0.1, 1),
        (pose_from(translation=[0.05, 0, 0]), 0.1, 1 / 3),
        (pose_from(translation=[0.2, 0, 0]), 0.1, 0),
        (pose_from(translation=[0, 0, 0.05]), 0.1, 1 / 3),
        (pose_from(translation=[0, 0, 0.12]), 0.1, 0),
        (pose_from(translation=[0, 0, 0.1]), 0.1, 0),
        (pose_from(), 0.05, 0.125),
        (pose_from(turn([0, np.pi / 4, 0])), 0.1, 0.70711),
    ],
)
def test_known_overlaps(change, edge, expected):
    assert box_ious((PLACE @ change)[None], np.full(3, edge), PLACE, CUBE)[0] == pytest.approx(expected, abs=1e-5)
    of_hulls = expected if change[0, 0] == 1 else 0.5
    assert hull_ious((PLACE @ change)[None], np.full(3, edge), PLACE, CUBE)[0] == pytest.approx(of_hulls, abs=1e-5)


@pytest.mark.parametrize("error", [1e-16, 1e-12, 1e-9, 1e-8, 3e-8, 1e-7, 1e-5])
def test_nearly_equal_boxes_overlap_nearly_fully(error):
    rng = np.random.default_rng(0)
    pose, size = random_pose(rng), np.array([0.01, 0.2, 0.07])
    poses = np.array([pose @ random_pose(rng, error, error / 10) for _ in range(50)])
    assert box_ious(poses, size, pose, size).min() > 0.998


@given(seeds)
def test_agrees_with_qhull(seed):
    rng = np.random.default_rng(seed)
    boxes = [(random_pose(rng, offset=0.1), rng.uniform(0.6, 2, 3)) for _ in range(2)]
    planes = np.array(
        [
            [*(sign * pose[:3, k]), -sign * pose[:3, k] @ pose[:3, 3] - size[k] / 2]
            for pose, size in boxes
            for k in range(3)
            for sign in (-1, 1)
        ]
    )
    inner = linprog([0, 0, 0, -1], np.column_stack([planes[:, :3], np.ones(12)]), -planes[:, 3], bounds=(None, None)).x[
        :3
    ]
    shared = ConvexHull(HalfspaceIntersection(planes, inner).intersections).volume
    expected = shared / (sum(size.prod() for _, size in boxes) - shared)
    assert box_ious(boxes[0][0][None], boxes[0][1], *boxes[1])[0] == pytest.approx(expected, abs=1e-8)
