"""6-PACK and CAPTRA."""

import math

import numpy as np
import pytest
import torch
from support import QUICK_TRAINING, follow, poses_of, random_pose, tensor

import geodtm
from geodtm.config import compose, differences, resolve
from geodtm.geometry.boxes import corners
from geodtm.geometry.poses import pose_from, transform, turn
from geodtm.stages import Prior, Truth
from geodtm.stages.aids import TurnFit
from geodtm.stages.captra.losses import PointOutputs, captra_losses
from geodtm.stages.captra.solve import mean_rotation, rotation_from, scale_and_translation, shares
from geodtm.stages.records import Example
from geodtm.stages.six_pack.head import DenseFusion, Reference, _fit
from geodtm.stages.six_pack.losses import AnchorOutputs, six_pack_losses
from geodtm.synthetic.dataset import generate
from geodtm.tracking.pipeline import Pipeline

HOSTS = ["six_pack", "six_pack_dtm", "captra", "captra_dtm"]
SIZE = np.array([0.1, 0.2, 0.1])


def example(prior_from_true, symmetric=False, on_object=None):
    prior = Prior(torch.eye(4)[None], tensor([SIZE]), torch.tensor([symmetric]), (None,))
    mask = torch.ones(1, 1, dtype=torch.bool) if on_object is None else on_object
    return Example(None, prior, Truth(tensor([prior_from_true]), tensor([SIZE]), mask), prior)


@pytest.mark.parametrize("host", ["six_pack", "captra"])
def test_a_pair_differs_in_the_temporal_slot_alone(host):
    plain, temporal = (compose("pipelines", name) for name in (host, f"{host}_dtm"))
    assert {key.split(".")[0] for key in differences(plain, temporal)} == {"temporal"}
    names = [set(Pipeline(config).network.state_dict()) for config in (plain, temporal)]
    assert names[0] < names[1] and all(".relation." in name for name in names[1] - names[0])


def test_the_paper_size_has_the_published_widths():
    six_pack, captra = (Pipeline(compose("pipelines", name, ["size=paper"])) for name in ("six_pack_dtm", "captra_dtm"))
    fusion = six_pack.network.head.fusion
    per_pair = sum(layer.weight.numel() for layer in fusion.children())
    assert (six_pack.cropper.points, len(six_pack.network.head.anchors), per_pair) == (500, 125, 340_160)
    backbone = captra.network.encoders["coordinates"]
    assert [level.width for level in backbone.abstractions] == [320, 512]
    assert [layers[0].in_features for layers in backbone.propagations] == [1536, 576, 134]
    assert captra.network.encoders["rotation"].propagations[-1][0].in_features == 131
    assert resolve(captra.config)["crop"]["points"] == 4096


def test_dense_fusion_equals_its_definition():
    fusion, points, colours, anchors = (
        DenseFusion(5, [4, 6, 7, 8, 9], learnt_pooling=False),
        torch.randn(1, 11, 3),
        torch.randn(1, 11, 5),
        torch.randn(1, 3, 3),
    )
    for anchor, found in zip(anchors[0], fusion(points, colours, anchors)[0]):
        g1, c1 = fusion.g1(points[0] - anchor).relu(), fusion.c1(colours[0]).relu()
        g2, c2 = fusion.g2(g1).relu(), fusion.c2(c1).relu()
        mixed = (fusion.mix_geometry(g2) + fusion.mix_colour(c2)).relu()
        joined = fusion.join_geometry(torch.cat([g1, g2, mixed], 1)) + fusion.join_colour(torch.cat([c1, c2], 1))
        expected = (-(points[0] - anchor).norm(dim=1)).softmax(0) @ fusion.out(torch.nn.functional.leaky_relu(joined))
        torch.testing.assert_close(found, expected)


def test_the_search_takes_the_likeliest_anchor_of_the_most_rigid_shift():
    reference, motion = corners(SIZE) + 0.01, random_pose(np.random.default_rng(0), 0.2, 0.02)
    every, logits = torch.randn(1, 3, 4, 8, 3), torch.zeros(1, 3, 4)
    every[0, 1, 2], logits[0, 1, 2] = tensor(transform(motion, reference)), 1
    correction, residual, _ = _fit(every, logits, Reference(tensor([reference]), torch.ones(1)))
    np.testing.assert_allclose(correction[0], motion, atol=1e-5)
    assert residual < 1e-5


def six_pack_terms(claimed, symmetric=False):
    """For two frames whose keypoints are a cube on the wanted sphere, the second placed by `claimed`."""
    cube, truths = (
        corners(np.full(3, 2 * 0.6 * 0.13 / math.sqrt(3))),
        [random_pose(np.random.default_rng(seed), 0.2, 0.01) for seed in (0, 1)],
    )
    keypoints = tensor([[transform(pose, cube), cube * 9] for pose in (truths[0], truths[1] @ claimed)])
    outputs = AnchorOutputs(tensor([[[0, 0, 0], [0, 0, 1]]] * 2), tensor([[50, 0]] * 2), keypoints)
    return {name: float(value) for name, value in pair_losses(outputs, truths, symmetric).items()}


def pair_losses(outputs, truths, symmetric):
    clip = [example(pose, symmetric) for pose in truths]
    return six_pack_losses(
        outputs, Prior.join([one.prior for one in clip]), Truth.join([one.truth for one in clip]), 2, 0.2
    )


def test_six_pack_losses_by_hand():
    nothing = dict.fromkeys(["attention", "consistency", "centre", "rotation", "surface", "separation"], 0)
    assert six_pack_terms(np.eye(4)) == pytest.approx(nothing, abs=1e-4)
    shifted = six_pack_terms(pose_from(translation=[0.01, 0, 0]))
    assert (shifted["consistency"], shifted["centre"]) == pytest.approx((3 * 0.01, 0.01 / 2), abs=1e-5)
    spun = pose_from(turn([0, 0.3, 0]))
    assert six_pack_terms(spun)["rotation"] == pytest.approx(0.2 * 0.3, abs=1e-5)
    assert six_pack_terms(spun, symmetric=True)["rotation"] == pytest.approx(0, abs=1e-4)
    assert six_pack_terms(pose_from(turn([0.3, 0, 0])), symmetric=True)["rotation"] == pytest.approx(
        0.2 * 0.3, abs=1e-5
    )


def test_six_pack_punishes_crowded_keypoints_and_the_wrong_anchor():
    outputs = AnchorOutputs(
        tensor([[[0, 0, 0], [0, 0, 1]]] * 2), torch.zeros(2, 2), torch.zeros(2, 2, 8, 3).requires_grad_()
    )
    terms = pair_losses(outputs, [np.eye(4)] * 2, symmetric=True)
    expected = {"attention": 4 * 0.5, "surface": 3 * 0.6 * 0.13, "separation": math.sqrt(3) * 0.13 / 8}
    assert {name: terms[name].item() for name in expected} == pytest.approx(expected, abs=1e-4)
    sum(terms.values()).backward()
    assert outputs.keypoints.grad.isfinite().all()


@pytest.mark.parametrize("symmetric", [False, True])
def test_captra_solves_scale_and_translation_and_has_no_loss_at_the_truth(symmetric):
    rng = np.random.default_rng(0)
    pose, coordinates, mask = random_pose(rng, 0.2, 0.02), rng.uniform(-0.1, 0.4, (40, 3)), torch.arange(40)[None] < 30
    diagonal, flag = np.linalg.norm(SIZE), torch.tensor([symmetric])
    points = tensor([transform(pose, diagonal * coordinates)])
    claimed = tensor([coordinates @ turn([0, 1.0 * symmetric, 0])]) * mask[..., None]
    scale, middle, offset = scale_and_translation(claimed, points, shares(mask), tensor([pose[:3, :3]]), flag)
    assert scale.item() == pytest.approx(diagonal, rel=1e-3)
    np.testing.assert_allclose((middle - scale * offset)[0], pose[:3, 3], atol=1e-4)
    outputs = PointOutputs(points / diagonal, mask.float(), claimed, tensor(pose[:3, :3]).expand(1, 40, 3, 3))
    assert max(captra_losses([outputs], [example(pose, symmetric, mask)]).values()) < 2e-3
    wrong = PointOutputs(outputs.points, 1 - outputs.probability, 1.1 * claimed, outputs.rotations)
    terms = captra_losses([wrong], [example(pose, symmetric, mask)])
    assert (terms["segmentation"].item(), terms["scale"].item()) == pytest.approx(
        (1, 5 * diagonal * (1 - 1 / 1.1)), abs=1e-3
    )


def test_captra_rotations():
    first, second = tensor([[0, 2, 0]] * 2), tensor([[0, 1, 1]] * 2)
    free, symmetric = rotation_from(first, second, torch.tensor([False, True]))
    np.testing.assert_allclose(free.T, [[0, 1, 0], [0, 0, 1], [1, 0, 0]], atol=1e-6)
    np.testing.assert_allclose(symmetric, turn([np.pi / 4, 0, 0]), atol=1e-6)
    nowhere = mean_rotation(free.expand(1, 5, 3, 3), torch.zeros(1, 5), torch.tensor([False]))
    np.testing.assert_allclose(nowhere[0], np.eye(3), atol=1e-6)


def test_captra_scale_cannot_run_away_and_an_empty_crop_is_reported(tabletop):
    pipeline, sequence = Pipeline(compose("pipelines", "captra")), geodtm.open_dataset(tabletop, "test")[0]
    pipeline.network.eval().head.segment.bias.data = torch.tensor([9.0, 0])
    frames = [*sequence, geodtm.Frame(sequence.frame(0).rgb, np.zeros((240, 320)), sequence.intrinsics)]
    estimates = follow(geodtm.Tracker(pipeline), sequence, frames)
    ratios = [np.linalg.norm(estimate.size) / np.linalg.norm(estimates[0].size) for estimate in estimates]
    assert np.abs(np.log(ratios)).max() == pytest.approx(np.log(1.08), abs=1e-4)
    assert [estimate.status for estimate in estimates[-2:]] == ["tracked", "lost"]


@pytest.mark.parametrize("name", ["six_pack_dtm", "captra_dtm"])
def test_the_paper_size_takes_a_step_and_tracks(tabletop, tmp_path, cli, name):
    arguments = ["train", tabletop, "--pipeline", name, "--out", tmp_path, "size=paper", *QUICK_TRAINING]
    arguments += [
        "training.steps=1",
        "training.batch=1",
        "training.frames=2",
        "training.validation_overrides=['head=none']",
    ]
    assert "one network for each category" in cli(*arguments, status=2)
    cli(*arguments, "--category", "can")
    shifts = ["head.tracking.shifts=1"] if "six" in name else []
    tracker = geodtm.Tracker.from_config(tmp_path, ["ops=fused", "loop.start_passes=1", *shifts])
    sequence = geodtm.open_dataset(tabletop, "test")[0]
    poses = poses_of(follow(tracker, sequence, [sequence.frame(0), sequence.frame(1)]))
    np.testing.assert_allclose(poses[1, :3, :3] @ poses[1, :3, :3].T, np.eye(3), atol=1e-9)
    with pytest.raises(geodtm.InputError, match="never saw the category 'mug'"):
        tracker.start(sequence.frame(0), box=(0, 0, 99, 99), category="mug")


@pytest.mark.parametrize("name", HOSTS)
def test_the_shipped_weights_beat_never_moving(name, unseen_tabletop, tossed):
    found, floor = (
        geodtm.evaluate(geodtm.Tracker.from_config(one, ["ops=fused"]).spawn, unseen_tabletop).overall
        for one in (name, "hold")
    )
    assert found["10deg10cm"] > floor["10deg10cm"] + 20 and found["translation_cm"] < floor["translation_cm"] / 3
    found, floor = (
        geodtm.evaluate(geodtm.Tracker.from_config(one, ["ops=fused"]).spawn, tossed, "six_pack").overall
        for one in (name, "hold")
    )
    assert found["miou"] > floor["miou"] + 10


def test_the_category_picks_the_weights_and_an_unseen_one_is_refused(tossed):
    tracker, frame, truth = geodtm.Tracker.from_config("captra"), tossed[0].frame(0), tossed[0].objects[0]
    known = []
    for category in ("shoe", "mug", "bag"):
        tracker.start(frame, pose=truth.poses[0], size=truth.size, category=category)
        known.append(len(tracker.track.pipeline.categories))
    assert known == [3, 6, 3]
    for category, message in [("teapot", "never saw the category 'teapot'.* mug, shoe"), (None, "need the object's")]:
        with pytest.raises(geodtm.InputError, match=message):
            tracker.start(frame, pose=truth.poses[0], size=truth.size, category=category)


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_turn_fit_recovers_the_turn_that_its_offsets_describe(symmetric):
    points, normals = torch.randn(1, 50, 3), torch.nn.functional.normalize(torch.randn(1, 50, 3), dim=2)
    twist, fit = tensor([[[0.02, 0.03, -0.01]]]), TurnFit(4, 8)
    offsets = torch.cat([torch.linalg.cross(twist, points) + 0.1, torch.linalg.cross(twist, normals)], 2)
    fit.layers.register_forward_hook(lambda *_: torch.cat([5 * offsets, torch.zeros(1, 50, 7)], 2))
    frame = geodtm.FrameFeatures(points, torch.zeros(1, 50, 4), normals=normals)
    found = fit(frame.point_features, frame, torch.tensor([symmetric]))
    np.testing.assert_allclose(found[0], turn([0.02, 0.03 * (not symmetric), -0.01]), atol=2e-4)


@pytest.fixture(scope="module")
def unseen_tabletop(tmp_path_factory):
    out = tmp_path_factory.mktemp("unseen")
    overrides = ["frames=20", "width=320", "height=240", "annotated=2", "camera_turn_deg=[1.5,2]", "occluder_share=0"]
    generate(out, "tabletop", "test", clips=3, seed=3, overrides=overrides, workers=1)
    return geodtm.open_dataset(out)
