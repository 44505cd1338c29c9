"""NOCS-REAL275 and MOVi-E."""

import json
import os
import pickle
import shutil

import layouts
import numpy as np
import pytest
from support import QUICK_TRAINING, SHARD, box_distance, errors, points_of

from geodtm import InputError, open_dataset
from geodtm.data.coordinate_maps import fit_pose
from geodtm.data.images import read_rgb


@pytest.fixture(scope="module")
def nocs(tmp_path_factory, tabletop):
    root, clips = tmp_path_factory.mktemp("nocs"), open_dataset(tabletop, "train")
    for clip, (part, scene) in zip(
        clips, [("real_train", "scene_2"), ("real_train", "scene_10"), ("real_test", "scene_1")]
    ):
        layouts.write_nocs_scene(root, part, scene, clip, [0, 1, 2, 7])
    return root


@pytest.fixture
def movi(tmp_path):
    folder = tmp_path / "movi_e/256x256/1.0.0"
    folder.mkdir(parents=True)
    for split in ("train", "validation", "test"):
        shutil.copy(SHARD, folder / SHARD.name.replace("test", split))
    return folder


@pytest.mark.parametrize(
    ("split", "clip", "name"),
    [("train", 0, "real_train/scene_2"), ("val", 1, "real_train/scene_10"), ("test", 2, "real_test/scene_1")],
)
def test_nocs_objects_are_followed_by_name(nocs, tabletop, split, clip, name):
    (sequence,), source = open_dataset(nocs, split), open_dataset(tabletop, "train")[clip]
    assert (sequence.name, sequence.frame_names) == (name, ["0000", "0001", "0002", "0007"])
    tracks = {track.name.split("_", 2)[2]: track for track in sequence.objects}
    assert not tracks.pop("norm").known.any()
    for truth in source.objects:
        track = tracks[truth.name]
        assert (track.category, track.symmetry_axis) == (truth.category, truth.symmetry_axis)
        assert np.max(errors(track.poses, truth.poses[:4])) < (1e-5 if split == "test" else 1)
        for index in (0, 1):
            points = points_of(sequence.frame(index), sequence.mask(index) == track.mask_id)
            assert np.median(box_distance(points, track.poses[index], track.size)) < 0.005


def test_fitted_poses_are_cached_outside_the_data_and_renewed_when_it_changes(nocs, tmp_path, monkeypatch):
    root = shutil.copytree(nocs, tmp_path / "nocs")
    first, files = open_dataset(root, "train", tmp_path / "cache")[0].objects[1].poses, sorted(root.rglob("*"))
    monkeypatch.setattr("geodtm.data.nocs.fit_pose", lambda *_: None)
    np.testing.assert_array_equal(open_dataset(root, "train", tmp_path / "cache")[0].objects[1].poses, first)
    os.utime(root / "real_train/scene_2/0001_coord.png", (0, 0))
    assert not open_dataset(root, "train", tmp_path / "cache")[0].objects[1].known.any()
    assert sorted(root.rglob("*")) == files


def test_genuine_coordinate_maps_give_the_published_poses(genuine):
    (sequence,) = open_dataset(genuine / "samples/nocs", "test")
    frame, coordinates = sequence.frame(0), read_rgb(sequence.path / "0000_coord.png")
    assert len(sequence.objects) == 5
    for track in sequence.objects:
        found = fit_pose(
            coordinates, frame.depth, sequence.mask(0) == track.mask_id, np.linalg.norm(track.size), frame.intrinsics
        )
        degrees, centimetres = errors(found, track.poses[0])
        assert degrees < 6 and centimetres < 2


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_is_never_run(nocs, tmp_path, cli):
    root = shutil.copytree(nocs, tmp_path / "nocs")
    (root / "gts/real_test/results_real_test_scene_1_0000.pkl").write_bytes(
        pickle.dumps({"gt_RTs": Trap(tmp_path / "ran")})
    )
    assert "scene_1_0000.pkl cannot be read: it would run" in cli("inspect", root, status=2)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("damage", ["missing", 0, 3])
@pytest.mark.parametrize(
    "name",
    [
        "0002_color.png",
        "0002_depth.png",
        "0002_mask.png",
        "0002_meta.txt",
        "results_real_test_scene_1_0002.pkl",
        "absent_mug_norm.txt",
    ],
)
def test_a_bad_nocs_file_is_named(nocs, tmp_path, cli, name, damage):
    root = shutil.copytree(nocs, tmp_path / "nocs", ignore=shutil.ignore_patterns("real_train"))
    (file,) = root.rglob(name)
    file.unlink() if damage == "missing" else file.write_bytes(file.read_bytes()[:damage])
    assert name in cli("evaluate", root, "--pipeline", "hold", "--out", tmp_path / "out", status=2)


def test_movi_depth_lands_on_the_boxes():
    sequences = open_dataset(SHARD)
    assert [sequence.name for sequence in sequences] == ["17", "204"]
    for sequence in sequences:
        np.testing.assert_allclose(sequence.intrinsics, [[70, 0, 31.5], [0, 70, 31.5], [0, 0, 1]])
        facts = [(track.category, track.mask_id, track.symmetry_axis, track.moving) for track in sequence.objects]
        assert facts == [("shoe", 1, None, True), ("bag", 3, None, False), ("bottle_can_cup", 4, 2, False)]
        np.testing.assert_allclose(sequence.objects[0].size, [0.3, 0.12, 0.1], atol=1e-6)
        for track in sequence.objects:
            for index, frame in enumerate(sequence):
                points = points_of(frame, sequence.mask(index) == track.mask_id)
                assert len(points) > 50
                assert np.abs(box_distance(points, track.poses[index], track.size)).max() < 5e-5


def test_the_movi_unit_can_be_changed_and_is_reported(movi, tmp_path, cli):
    assert "1 scene unit = 1 m" in cli(
        "evaluate",
        movi.parents[1],
        "--pipeline",
        "hold",
        "--out",
        tmp_path / "out",
        "data.metres_per_unit=1",
        "loop.range_m=[0.05,40]",
    )
    listed = json.loads(cli("inspect", movi, "--json", "--split", "val", "data.metres_per_unit=1"))
    np.testing.assert_allclose(listed[0]["objects"][0]["size"], [3, 1.2, 1], atol=1e-5)


@pytest.mark.parametrize(("place", "message"), [(3, "damaged"), (9000, "checksum|no tf.train"), (None, "cut short")])
def test_a_bad_shard_is_named(tmp_path, place, message):
    content = bytearray(SHARD.read_bytes()[: -10 if place is None else None])
    content[place or 20] ^= 1
    (tmp_path / SHARD.name).write_bytes(content)
    with pytest.raises(InputError, match=f"{SHARD.name}.*({message})"):
        [sequence.objects for sequence in open_dataset(tmp_path)]


def test_a_missing_shard_is_named(tmp_path):
    shutil.copy(SHARD, tmp_path / "movi_e-test.tfrecord-00000-of-00002")
    with pytest.raises(InputError, match="00001-of-00002 is missing"):
        open_dataset(tmp_path)
    assert len(open_dataset(tmp_path, overrides=["data.require_all_shards=false"])) == 2


def test_a_kubric_folder_gives_the_clip_that_it_was_made_from(tmp_path, moving_clips):
    layouts.write_kubric(tmp_path / "0", moving_clips[0])
    (sequence,), (truth,) = open_dataset(tmp_path / "0"), moving_clips[0].objects
    (track,) = sequence.objects
    np.testing.assert_allclose(track.poses, truth.poses, atol=1e-7)
    np.testing.assert_allclose(track.size, truth.size)
    assert (
        np.median(box_distance(points_of(sequence.frame(5), sequence.mask(5) == 1), track.poses[5], track.size)) < 0.003
    )


def test_a_genuine_kubric_floor_is_flat(genuine):
    (sequence,) = open_dataset(genuine / "samples/kubric")
    floor = points_of(sequence.frame(0), sequence.mask(0) == 0)
    assert len(sequence) == 2
    assert np.linalg.eigvalsh(np.cov(floor.T))[0] < 1e-4**2


@pytest.mark.parametrize(("data", "pipeline"), [("nocs", "captra_dtm"), ("movi", "six_pack_dtm")])
def test_train_then_evaluate(request, tmp_path, cli, data, pipeline):
    root, run = request.getfixturevalue(data), tmp_path / "run"
    cli("train", root, "--pipeline", pipeline, "--out", run, "--cache", tmp_path / "cache", *QUICK_TRAINING)
    category = open_dataset(root, "train")[0].objects[1].category
    cli("evaluate", root, "--pipeline", run, "--out", tmp_path / "out", "--protocol", "captra", "--category", category)
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert list(metrics["categories"]) == [category] and metrics["protocol"]["split"] == "test"
    assert metrics["overall"]["frames"] >= 3 and metrics["overall"]["translation_cm"] > 0
