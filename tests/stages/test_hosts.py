"""6-PACK and CAPTRA."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import QUICK_TRAINING, box_distance, errors, follow, poses_of, random_pose, tensor

import geodtm
from geodtm.config import compose, differences, resolve
from geodtm.geometry.boxes import corners
from geodtm.geometry.poses import pose_from, transform, turn
from geodtm.geometry.twists import twist_between
from geodtm.stages import Prior, Target, Truth
from geodtm.stages.captra.losses import PointOutputs, captra_losses
from geodtm.stages.captra.solve import mean_rotation, rotation_from, scale_and_translation, shares
from geodtm.stages.crop import CubeCrop
from geodtm.stages.pose_fit import Fitted, fit_losses, fit_offsets
from geodtm.stages.records import Example
from geodtm.stages.six_pack.head import DenseFusion, Reference, _fit
from geodtm.stages.six_pack.losses import AnchorOutputs, six_pack_losses
from geodtm.synthetic.dataset import generate
from geodtm.tracking.pipeline import Pipeline
from geodtm.tracking.weights import find_weights, read_header

HOSTS = ["six_pack", "six_pack_dtm", "captra", "captra_dtm"]
SIX_PACKS = ["six_pack", "six_pack_dtm", "six_pack_dtm history=keyframes"]
SIZE, TURN = np.array([0.1, 0.2, 0.1]), math.radians(15)
UNDONE = 0.25  # the least share of that turn; a network that ignores an axis undoes none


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
    frame = example(pose, symmetric, mask)
    assert max(captra_losses(outputs, frame.prior, frame.truth).values()) < 2e-3
    wrong = PointOutputs(outputs.points, 1 - outputs.probability, 1.1 * claimed, outputs.rotations)
    terms = captra_losses(wrong, frame.prior, frame.truth)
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


def undone_share(pipeline, sequences, axis):
    """Of a turn by ±15° about one of its axes, the median over objects that show well and have a heading."""
    shares = []
    for sequence in sequences:
        frames = sequence.frame(0), sequence.frame(1)
        for truth in (one for one in sequence.objects if one.symmetry_axis is None and one.visibility[:2].min() > 0.6):
            rollout = pipeline.for_category(truth.category).rollout
            first, second = (Target(pose, truth.size, False, truth.category) for pose in truth.poses[:2])
            rollout.start(frames[0], first, None, memory := rollout.new_memory(np.random.default_rng(0)), 1)
            turned = [second.at(second.pose @ pose_from(turn(angle * np.eye(3)[axis]))) for angle in (-TURN, TURN)]
            ends = rollout.run(frames[1], turned, [None] * 2, [memory] * 2, pipeline.loop.passes)
            shares.append(1 - twist_between(ends[0].after.pose, ends[1].after.pose)[3 + axis] / (2 * TURN))
    assert len(shares) >= 2
    return np.median(shares)


@pytest.mark.parametrize("row", [*HOSTS, "six_pack_dtm history=keyframes"])
def test_the_shipped_weights_correct_a_turn_about_each_axis(row, tossed):
    name, *overrides = row.split()
    pipeline = Pipeline.trained(name, ["ops=fused", *overrides])
    assert min(undone_share(pipeline, tossed, axis) for axis in range(3)) > UNDONE


@pytest.mark.xfail(strict=True, reason="The tabletop weights are still release 0.1.0's, which follow the table.")
def test_the_tabletop_weights_correct_a_turn_about_the_vertical(unseen_tabletop):
    assert undone_share(Pipeline.trained("six_pack", ["ops=fused"]), unseen_tabletop, 1) > UNDONE


@pytest.mark.parametrize("row", SIX_PACKS)
def test_the_image_changes_what_a_shipped_six_pack_finds(row, tossed):
    (name, *overrides), truth, frames = row.split(), tossed[0].objects[0], list(tossed[0])[:2]
    tracker, start = geodtm.Tracker.from_config(name, ["ops=fused", *overrides]), (truth.poses[0], truth.size)
    black = [geodtm.Frame(0 * frame.rgb, frame.depth, frame.intrinsics) for frame in frames]
    seen, unseen = (
        follow(tracker, tossed[0], video, pose=start[0], size=start[1], category=truth.category)[-1].pose
        for video in (frames, black)
    )
    assert errors(seen, unseen)[0] > 0.1


def test_the_shipped_rows_were_trained_alike_and_keyframes_have_their_own_weights():
    found = [find_weights(compose("pipelines", row.split()[0], row.split()[1:]), row, [])[0] for row in SIX_PACKS]
    assert [path.stem for path in found] == ["six_pack-tossed", "six_pack_dtm-tossed", "six_pack_dtm-keyframes-tossed"]
    alone, printed, anchored = map(read_header, found)
    assert (
        len({(one["step"], one["config"]["seed"], one["data"]["fingerprint"]) for one in (alone, printed, anchored)})
        == 1
    )
    assert {key.split(".")[0] for key in differences(alone["config"], printed["config"])} == {"temporal"}
    for row, header in zip(SIX_PACKS, (alone, printed, anchored)):
        assert not differences(header["config"], compose("pipelines", row.split()[0], row.split()[1:]))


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


@pytest.mark.parametrize("term", range(3), ids=["planes", "points", "normals"])
@pytest.mark.parametrize("symmetric", [False, True])
def test_each_term_of_the_fit_recovers_the_motion_that_its_offsets_describe(symmetric, term):
    points, normals = torch.randn(1, 500, 3) + 0.5, torch.nn.functional.normalize(torch.randn(1, 500, 3), dim=2)
    twist, shift = tensor([[[0.02, 0.03 * (not symmetric), -0.01]]]), tensor([0.01, -0.02, 0.03]) * (term < 2)
    offsets = torch.stack([torch.linalg.cross(twist, points) + shift, torch.linalg.cross(twist, normals)], 2)
    found = fit_offsets(points, normals, offsets, torch.eye(3)[term].expand(1, 500, 3), torch.tensor([symmetric]))
    np.testing.assert_allclose(found[0], pose_from(turn(twist[0, 0].numpy()), shift.numpy()), atol=3e-4)


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_fit_has_no_loss_at_the_truth_and_forgives_only_a_symmetric_object_its_spin(symmetric):
    points, normals = torch.randn(1, 50, 3), torch.nn.functional.normalize(torch.randn(1, 50, 3), dim=2)
    tilt, shift = turn([0.2, 0, -0.1]), np.array([0.01, -0.02, 0.03])
    motion = tensor([np.linalg.inv(pose_from(tilt, shift / np.linalg.norm(SIZE)))])
    moved, turned = (values @ motion[:, :3, :3].mT - values for values in (points, normals))
    offsets = torch.stack([moved + motion[:, None, :3, 3], turned], 2)
    fitted, worst = Fitted(points, normals, torch.full((1, 50), 30.0), offsets, motion), []
    for spin in (0, 0.5):
        frame = example(pose_from(tilt @ turn([0, spin, 0]), shift), symmetric, torch.ones(1, 50, dtype=torch.bool))
        worst.append(max(fit_losses(fitted, frame.prior, frame.truth).values()))
    assert worst[0] < 1e-3 and (worst[1] < 1e-3) == symmetric


def test_a_share_of_a_crop_comes_from_the_box(tossed):
    frame, truth, boxed = tossed[0].frame(0), tossed[0].objects[-1], []
    for share in (0, 0.875):
        crop = CubeCrop(64, 48, share)(frame, Target(truth.poses[0], truth.size), np.random.default_rng(0))
        distances = box_distance(crop.points[0].numpy(), truth.poses[0], truth.size)
        assert len(np.unique(crop.cells[0], axis=0)) == 64
        boxed.append(np.mean(distances < 0.06 * np.linalg.norm(truth.size)))
    assert boxed[0] < 0.8 and boxed[1] == 0.875


@pytest.mark.parametrize("size", ["small", "paper"])
def test_six_packs_colour_network_passes_the_image_on(size, tossed):
    pipeline, truth = (
        Pipeline(compose("pipelines", "six_pack", [f"size={size}", "crop.cells=48"])),
        tossed[0].objects[0],
    )
    target, encoder = Target(truth.poses[0], truth.size), pipeline.network.encoders["main"].eval()
    crop = pipeline.cropper(tossed[0].frame(0), target, np.random.default_rng(0))
    with torch.no_grad():  # the last three channels may be the raw colour
        seen, black = (
            encoder(one, target.as_prior()).rgb_features[0, :, :-3]
            for one in (crop, replace(crop, image=0 * crop.image))
        )
    assert (seen - black).abs().mean() > 0.01 and seen.std(0).mean() > 0.01


@pytest.fixture(scope="module")
def unseen_tabletop(tmp_path_factory):
    out = tmp_path_factory.mktemp("unseen")
    overrides = ["frames=20", "width=320", "height=240", "annotated=2", "camera_turn_deg=[1.5,2]", "occluder_share=0"]
    generate(out, "tabletop", "test", clips=3, seed=3, overrides=overrides, workers=1)
    return geodtm.open_dataset(out)
