import numpy as np
import pytest
from support import AWKWARD_CAMERA, errors, follow, poses_of

import geodtm
from geodtm.geometry.overlap import box_ious
from geodtm.geometry.poses import look_at, pose_from, turn
from geodtm.starting import fit_box, segment_rectangle
from geodtm.synthetic.dataset import generate
from geodtm.synthetic.meshes import box_projection, painted
from geodtm.synthetic.render import Light, render
from geodtm.synthetic.shapes import cuboid
from geodtm.synthetic.textures import WHITE


def rectangle(mask):
    rows, columns = np.nonzero(mask)
    return columns.min() - 2, rows.min() - 2, columns.max() + 3, rows.max() + 3


def overlap(first, second):
    return (first & second).sum() / (first | second).sum()


def test_a_plain_box_on_a_table_of_the_same_colour():
    size, camera = np.array([0.2, 0.12, 0.08]), np.linalg.inv(look_at(np.array([0.5, 0.1, 0.45]), np.zeros(3)))
    pose = camera @ pose_from(turn([0, 0, 0.7]), [0, 0, 0.04])
    bodies = [(size, pose), ([3, 3, 0.1], camera @ pose_from(translation=[0, 0, -0.05]))]
    meshes = [(painted("", cuboid(edges), WHITE, box_projection(cuboid(edges), 1)), place) for edges, place in bodies]
    picture = render(meshes, AWKWARD_CAMERA, (240, 320), Light(np.eye(3)[2], np.zeros(3), np.full(3, 0.8)), 0)
    frame, mask = geodtm.Frame(picture.colour, picture.depth, AWKWARD_CAMERA), picture.owner == 0
    found = segment_rectangle(frame, rectangle(mask))
    assert overlap(found, mask) > 0.9
    for given in (mask, found):
        box, edges = fit_box(frame, given)
        assert box_ious(box[None], edges, pose, size)[0] > 0.75
        assert box[:3, 1] @ camera[:3, 2] > 0.999


def test_a_rectangle_leaves_the_hand_out(tmp_path):
    overrides = ["frames=1", "scenarios={resting:0,pushed:0,held:1,flying:0}", "occluder_share=0", "distance=[2.5,3.5]"]
    generate(tmp_path, split="test", clips=12, seed=5, overrides=overrides, workers=1)
    scores = []
    for sequence in geodtm.open_dataset(tmp_path):
        frame, mask = sequence.frame(0), sequence.mask(0) == 1
        scores.append(overlap(segment_rectangle(frame, rectangle(mask)) & (frame.depth > 0), mask & (frame.depth > 0)))
    assert np.median(scores) > 0.85


@pytest.mark.parametrize("kind", ["mask", "box"])
def test_a_mask_or_a_rectangle_is_enough_to_track(realtime, moving_clips, kind):
    angles = []
    for sequence in moving_clips:
        mask, (truth,) = sequence.mask(0) == 1, sequence.objects
        poses = poses_of(follow(realtime, sequence, **{kind: mask if kind == "mask" else rectangle(mask)}))
        angles.append(
            errors(poses[-1] @ np.linalg.inv(poses[0]) @ truth.poses[0], truth.poses[-1], truth.symmetry_axis)[0]
        )
    assert np.median(angles) < 4


@pytest.mark.parametrize(
    ("depth", "place", "size", "message"),
    [
        (1000, 1, 1, "--depth-scale.*loop.range_m"),
        (0.001, 1, 1, "--depth-scale.*loop.range_m"),
        (5, 1, 1, "no depth in it"),
        (0, 1, 1, "no depth at all"),
        (1, 1000, 1, "pixels across"),
        (1, 1000, 1000, "no depth in it"),
        (1, 1, 100, "holds the camera"),
        (1, -1, 1, "behind the camera"),
    ],
)
def test_wrong_units_are_refused(realtime, moving_clips, depth, place, size, message):
    frame, (truth,) = moving_clips[0].frame(0), moving_clips[0].objects
    pose = pose_from(truth.poses[0, :3, :3], truth.poses[0, :3, 3] * place)
    with pytest.raises(geodtm.InputError, match=message):
        realtime.start(
            geodtm.Frame(frame.rgb, frame.depth * depth, frame.intrinsics), pose=pose, size=truth.size * size
        )


def test_other_bad_starts_are_refused(realtime, moving_clips):
    frame = moving_clips[0].frame(0)
    for start, message in [
        ({}, "To start"),
        ({"mask": np.zeros((300, 400))}, "empty"),
        ({"mask": np.ones((3, 4))}, "shape"),
        ({"box": (90, 90, 40, 40)}, "x0 y0 x1 y1"),
    ]:
        with pytest.raises(geodtm.InputError, match=message):
            realtime.start(frame, **start)
    with pytest.raises(geodtm.InputError, match="colour image is 200×150"):
        realtime.start(geodtm.Frame(frame.rgb[::2, ::2], frame.depth[::2, ::2], frame.intrinsics), box=(9, 9, 90, 90))
