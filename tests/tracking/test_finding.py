"""Starting from a model without its pose, and finding an object again at any rotation."""

import json

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from pictures import POSE, RED, SIZE, pattern, picture
from support import errors, random_pose, seeds

import geodtm
from geodtm.geometry.poses import pose_from, turn
from geodtm.mapping.detection import Effort
from geodtm.mapping.mesh_model import MeshModel
from geodtm.stages.realtime import finding
from geodtm.synthetic.meshes import TexturedSurface, box_projection, joined
from geodtm.synthetic.shapes import cuboid

BRICK = cuboid(SIZE)
KNOBBED = joined([BRICK, cuboid([0.04, 0.04, 0.04]).moved(pose_from(translation=[0.05, 0.02, 0.06]))])
OTHER = cuboid([0.1, 0.1, 0.25]), pose_from(turn([1, 0.4, 0]), [-0.25, 0.1, 0.9]), pattern(5)


@pytest.fixture(autouse=True)
def few_sites(request, monkeypatch):
    """The drawn scenes have no clutter to search through."""
    if "genuine" not in request.fixturenames:
        monkeypatch.setattr(finding, "_EAGER", Effort(10, 12, 4, 4))


def model_of(tracker, surface, texture):
    """With the texture laid on as `picture` does."""
    corners, uv = surface.vertices[surface.faces].reshape(-1, 3), box_projection(surface, 0.3).reshape(-1, 2)
    faces, image = np.arange(len(corners)).reshape(-1, 3), np.uint8(255 * texture.clip(0, 1))
    mesh = TexturedSurface(corners, faces, uv.astype(np.float32), np.ones(corners.shape, np.float32), image)
    return MeshModel(mesh, None, tracker.pipeline.refinement.mapping, tracker.pipeline.refinement.registration)


def sought(tracker, frames, **start):
    """The first estimate that is not lost, or else the last."""
    estimate = tracker.start(frames[0], **start)
    for frame in frames[1:]:
        estimate = estimate if estimate.status == "tracked" else tracker.step(frame)
    return estimate


@given(seeds)
@settings(max_examples=3)
def test_a_textured_brick_is_found_at_any_rotation_in_dimmer_light(realtime, seed):
    pose = pose_from(translation=[0.08, 0, 0.65]) @ random_pose(np.random.default_rng(seed), offset=0.02)
    frame = picture((BRICK, pose, pattern(tint=(0.6, 0.6, 0.66))), OTHER)
    found = sought(realtime, [frame] * 10, model=model_of(realtime, BRICK, pattern()))
    assert found.status == "tracked" and np.less(errors(found.pose, pose), [2, 0.5]).all()


@pytest.mark.parametrize("texture", [pattern(1), pattern(tint=(1, 0.3, 0.2))], ids=["print", "colour"])
def test_a_look_alike_stays_lost(realtime, texture):
    frames = [picture((BRICK, POSE, texture))] * 6
    found = sought(realtime, frames, model=model_of(realtime, BRICK, pattern()), box=[120, 40, 260, 170])
    assert (found.status, found.confidence, found.world_from_object) == ("lost", 0, None)


def test_a_rectangle_chooses_between_twins(realtime):
    left = pose_from(translation=[-0.28, 0, 0]) @ POSE
    frame, model = picture((BRICK, POSE, pattern()), (BRICK, left, pattern())), model_of(realtime, BRICK, pattern())
    for box, pose in [([10, 50, 115, 160], left), ([135, 50, 250, 160], POSE)]:
        assert errors(sought(realtime, [frame] * 10, model=model, box=box).pose, pose)[1] < 0.5


def test_confidence_is_low_until_the_knob_that_tells_the_flips_apart_shows(realtime, tmp_path):
    trimesh.Trimesh(KNOBBED.vertices, KNOBBED.faces).export(tmp_path / "knobbed.obj")
    poses = [pose_from(turn([0.3, 0, 0]) @ turn([0, np.radians(a), 0]), [0, 0, 0.6]) for a in range(15, 140, 8)]
    frames = [picture((KNOBBED, pose, RED)) for pose in poses]
    first = sought(realtime, frames[:1] * 10, model=tmp_path / "knobbed.obj")
    assert first.status == "tracked" and first.confidence < 0.6
    for frame in frames + frames[-1:] * 15:
        last = realtime.step(frame)
    assert np.less(errors(last.pose, poses[-1]), [3, 0.5]).all() and last.confidence > 0.7


def test_an_object_is_found_upside_down_after_a_long_loss(realtime):
    back = pose_from(turn([0, 0, 2.6]), [-0.05, 0.03, 0]) @ POSE
    realtime.start(picture((BRICK, POSE, pattern())), pose=POSE, size=SIZE)
    empty, frame = picture(), picture((BRICK, back, pattern()))
    estimates = [realtime.step(one) for one in [empty] * 20 + [frame] * 15]
    assert np.less(errors(estimates[-1].pose, back), [2, 0.5]).all() and estimates[-1].status == "tracked"


def test_a_pipeline_without_a_model_says_so(realtime):
    with pytest.raises(geodtm.InputError, match="keeps no model"):
        geodtm.Tracker.from_config("hold").start(picture(), model=model_of(realtime, BRICK, RED))


def test_a_real_mug_is_found_again_from_another_side(realtime, genuine):
    (clip,), truth = geodtm.open_dataset(genuine / "real/kitchen"), (genuine / "real/kitchen/tracks.json").read_text()
    truth = json.loads(truth)[0]
    poses = np.reshape(truth["poses"], (-1, 4, 4))
    realtime.start(clip.frame(0), pose=poses[0], size=truth["size"])
    for index in range(1, 20):
        realtime.step(clip.frame(index))
    found = sought(realtime, [clip.frame(75)] * 10, model=realtime.model())
    assert np.less(errors(found.pose, poses[75]), [15, 5]).all()
