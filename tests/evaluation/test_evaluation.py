import csv
import json
import multiprocessing
import shutil
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from support import assert_same_poses, errors, torchrun

import geodtm
from geodtm.config import flatten
from geodtm.evaluation import Report
from geodtm.evaluation.metrics import frame_error
from geodtm.evaluation.runner import PROTOCOLS
from geodtm.geometry.poses import pose_from, turn
from geodtm.records import ObjectTrack

SIZE, PLACE = np.array([0.1, 0.2, 0.1]), pose_from(turn([0.3, 0.2, 0.1]), [0, 0, 1])
TRACK = ObjectTrack("thing", "mug", SIZE, None, PLACE[None], np.ones(1), 1, False)


def error_of(rotation_deg=(0, 0, 0), offset=(0, 0, 0), scale=1, **facts):
    estimate = geodtm.Estimate(PLACE @ pose_from(turn(np.radians(rotation_deg)), offset), scale * SIZE)
    return frame_error("clip", "0", 0, replace(TRACK, **facts), estimate)


def test_errors_by_hand():
    error = error_of(offset=(0.05, 0, 0))
    assert (error.rotation_deg, error.translation_cm, error.scale_cm, error.iou) == pytest.approx((0, 5, 0, 1 / 3))
    assert error_of(scale=0.5).scale_cm == pytest.approx(50 * np.linalg.norm(SIZE))
    assert error_of((0, 0, 5), (0.03, 0.04, 0)).within(5)
    assert not error_of((0, 0, 5.001)).within(5) and not error_of(offset=(0, 0, 0.05001)).within(5)


def test_symmetry_rules():
    spun, plain = error_of((0, 36, 0), symmetry_axis=1), error_of((0, 36, 0))
    assert (spun.rotation_deg, spun.iou, plain.rotation_deg) == pytest.approx((0, 1, 36), abs=1e-6)
    assert plain.iou < 0.75
    assert error_of((180, 0, 0), symmetry_axis=1).rotation_deg == pytest.approx(180)


def test_frames_are_pooled_within_categories_and_categories_count_equally():
    mugs = [error_of((0, 0, angle)) for angle in (1, 2, 57)]
    report = Report([*mugs, error_of((0, 0, 8), category="can", moving=True, visibility=np.array([0.3]))], {})
    assert (report.categories["mug"]["rotation_deg"], report.categories["mug"]["median_rotation_deg"]) == pytest.approx(
        (20, 2)
    )
    assert (report.overall["5deg5cm"], report.overall["10deg10cm"], report.overall["frames"]) == pytest.approx(
        (100 / 3, 250 / 3, 4)
    )
    assert (report.still["frames"], report.moving["rotation_deg"]) == pytest.approx((3, 8))
    assert [figures["frames"] for figures in report.occlusion.values()] == [3, 0, 1, 0]


def test_the_protocols_have_the_hosts_noise():
    rng = np.random.default_rng(0)
    six_pack = np.array([PROTOCOLS["six_pack"].draw(rng, SIZE)[0] for _ in range(1000)])
    np.testing.assert_allclose(np.abs(six_pack[:, :3, 3]).max(0), 0.02, rtol=0.01)
    assert errors(six_pack, np.eye(4))[0].max() == 0
    poses, sizes = map(np.array, zip(*(PROTOCOLS["captra"].draw(rng, SIZE) for _ in range(1000))))
    np.testing.assert_allclose(np.sqrt(np.square(errors(poses, np.eye(4))).mean(1)), [5, 3], rtol=0.07)
    assert np.linalg.norm(sizes, axis=1).std() == pytest.approx(0.02, rel=0.07)


class Stubborn:
    """The least that `evaluate` accepts."""

    def start(self, frame, pose, size):
        self.pose = pose

    def step(self, frame):
        return self.pose


def test_anything_with_start_and_step_is_scored_on_every_later_frame(moving_clips):
    report = geodtm.evaluate(Stubborn, moving_clips)
    expected = [
        errors(track.poses[1:], track.poses[0], track.symmetry_axis) for one in moving_clips for track in one.objects
    ]
    assert report.overall["frames"] == 6 * 15
    assert (report.overall["rotation_deg"], report.overall["translation_cm"]) == pytest.approx(
        np.mean(expected, axis=(0, 2))
    )


def test_start_noise_depends_on_the_seed_and_not_on_the_other_sequences(moving_clips):
    runs = [(moving_clips, 0), (moving_clips[-1:], 0), (moving_clips[-1:], 1)]
    among, alone, reseeded = (geodtm.evaluate(Stubborn, clips, "captra", seed).errors[-1] for clips, seed in runs)
    assert among == alone != reseeded


def test_deleting_later_masks_and_poses_changes_no_estimate(tmp_path, realtime, moving_clips):
    clip = shutil.copytree(moving_clips[0].path, tmp_path / moving_clips[0].name)
    shutil.rmtree(clip / "masks")
    listing = json.loads((clip / "objects.json").read_text())
    listing["objects"][0]["poses"][1:] = [None] * 14 + [np.eye(4).tolist()]
    listing["objects"][0]["visibility"][1:] = [0] * 15
    (clip / "objects.json").write_text(json.dumps(listing))
    estimates = []

    class Watched(geodtm.Tracker):
        def step(self, frame):
            estimates.append(super().step(frame).pose)
            return estimates[-1]

    for sequences in (moving_clips[:1], geodtm.open_dataset(clip)):
        geodtm.evaluate(lambda: Watched(realtime.pipeline), sequences, "six_pack")
    assert_same_poses(estimates[:15], estimates[15:])


@pytest.mark.parametrize("protocol", ["exact", "masks"])
def test_a_sequences_objects_share_one_scene_whenever_they_start(realtime, tossed, protocol):
    clip = copy(tossed[0])
    first, late, *_ = sorted(clip.objects, key=lambda one: one.first_visible)
    clip.objects = [first, replace(late, visibility=np.where(np.arange(10) < 2, 0, 1.0))]
    scene, expected = geodtm.Scene(realtime.pipeline), []
    for index, frame in enumerate(clip):
        masks = {one.name: clip.mask(index) == one.mask_id for one in clip.objects if one.name in scene.tracks}
        estimates = scene.step(frame, masks if protocol == "masks" else None) if scene.tracks else {}
        for one in clip.objects:
            if index == one.first_visible:
                axis = one.symmetry_axis if one.category else None
                scene.add(one.name, frame, pose=one.poses[index], size=one.size, symmetry_axis=axis)
            elif one.name in estimates:
                expected.append(errors(estimates[one.name].pose, one.poses[index])[1])
    found = [error.translation_cm for error in geodtm.evaluate(realtime.spawn, [clip], protocol).errors]
    assert len(found) > 9 and found == pytest.approx(expected, abs=1e-6)


def test_a_tracker_is_not_given_the_cameras_poses(tmp_path, moving_clips):
    folder, given = shutil.copytree(moving_clips[0].path, tmp_path / "clip"), []
    np.savetxt(folder / "world_from_camera.txt", np.tile(pose_from(translation=[1, 2, 3]).ravel(), (16, 1)))
    (clip,) = geodtm.open_dataset(folder)

    class Peeking(Stubborn):
        def step(self, frame):
            given.append(frame.camera_from_world)
            return self.pose

    geodtm.evaluate(Peeking, [clip])
    assert given == [None] * 15 and clip.camera_from_world(3)[:3, 3].tolist() == [-1, -2, -3]


def test_only_the_masks_protocol_gives_masks(moving_clips):
    areas = []

    class Measuring(Stubborn):
        def step(self, frame, mask=None):
            areas.append(None if mask is None else mask.sum())
            return self.pose

    for protocol in ("exact", "masks"):
        geodtm.evaluate(Measuring, moving_clips[:1], protocol)
    assert areas == [None] * 15 + [(moving_clips[0].mask(index) == 1).sum() for index in range(1, 16)]


def test_pose_files_are_scored_and_a_missing_one_is_lost(tmp_path, tabletop, cli):
    for sequence in geodtm.open_dataset(tabletop, "test"):
        for track in sequence.objects:
            (folder := tmp_path / "poses" / sequence.name / track.name).mkdir(parents=True)
            for name, pose in zip(sequence.frame_names[:-1], track.poses):
                np.savetxt(folder / f"{name}.txt", pose @ pose_from(translation=[0, 0.02, 0]), delimiter=",")
    arguments = "evaluate", tabletop, "--poses", tmp_path / "poses", "--out", tmp_path / "out"
    assert "overall" in cli(*arguments)
    rows = list(csv.DictReader((tmp_path / "out/errors.csv").read_text().splitlines()))
    assert {(row["frame"] == "000005", row["status"]) for row in rows} == {(False, "tracked"), (True, "lost")}
    assert [float(row["translation_cm"]) for row in rows if row["status"] == "tracked"] == pytest.approx(
        [2] * (len(rows) * 4 // 5)
    )
    assert (tmp_path / "out/accuracy.png").exists()
    assert "--overwrite" in cli(*arguments, status=2)
    shutil.rmtree(folder)
    assert str(folder) in cli(*arguments, "--overwrite", status=2)


def test_two_processes_give_the_figures_of_one(tmp_path, tabletop, cli, monkeypatch):
    monkeypatch.setattr("geodtm.parallel.get_context", lambda _: multiprocessing.get_context("fork"))  # starts at once
    arguments = "evaluate", tabletop, "--pipeline", "realtime", "--protocol", "captra", "--out"
    cli(*arguments, tmp_path / "one")
    torchrun(*arguments, tmp_path / "two")
    cli(*arguments, tmp_path / "workers", "--workers", 2)
    one, *others = (flatten(json.loads((out / "metrics.json").read_text())) for out in sorted(tmp_path.glob("[otw]*")))
    assert [figures.pop("protocol.overrides") for figures in (one, *others)] == [[]] * 3
    assert others == [pytest.approx(one, abs=1e-6)] * 2
