"""ADD and ADD-S, alignment, YCBInEOAT, and tables of poses."""

import csv
import json
import shutil

import layouts
import numpy as np
import pytest
from hypothesis import given
from scipy.spatial.distance import cdist
from support import random_pose, seeds

import geodtm
from geodtm.evaluation.add import ModelDistances, area_under_curve
from geodtm.evaluation.pose_files import evaluate_poses
from geodtm.evaluation.pose_tables import bop_text
from geodtm.geometry.poses import pose_from, turn

ORIGIN = np.array([0.02, -0.03, 0.01])  # of the model, in its box
SIGNS = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])


def test_add_and_its_area_by_hand():
    distances, place = ModelDistances(0.05 * SIGNS), pose_from(turn([0.3, 0.2, 0.1]), [0, 0, 1])
    assert distances(pose_from(translation=[0.03, 0, 0]) @ place, place) == pytest.approx((0.03, 0.03))
    assert distances(place @ pose_from(turn([0, 0, np.pi / 2])), place) == pytest.approx((0.1, 0))
    # Steps of 2, 3 and 5 cm, at the accuracies 1/4, 2/4 and 2/4.
    assert area_under_curve([5, 2, 10, 30]) == pytest.approx(45)
    assert [area_under_curve(values) for values in ([0, 0], [10, 11], [4, 4])] == pytest.approx([100, 0, 80])


@given(seeds)
def test_add_follows_its_definition_and_the_area_its_integral(seed):
    rng = np.random.default_rng(seed)
    points, found, true = rng.normal(0, 0.05, (60, 3)), random_pose(rng, offset=0.02), random_pose(rng, offset=0.02)
    gaps = cdist(*(points @ pose[:3, :3].T + pose[:3, 3] for pose in (true, found)))
    assert ModelDistances(points)(found, true) == pytest.approx((gaps.diagonal().mean(), gaps.min(axis=1).mean()))
    values = rng.exponential(4, rng.integers(1, 300))
    assert -1e-9 <= area_under_curve(values) - 100 * np.clip(1 - values / 10, 0, 1).mean() <= 100 / len(values)


@pytest.fixture(scope="module")
def ycbineoat(tmp_path_factory, moving_clips):
    """Three videos of two objects, with YCB-Video's models beside them."""
    root = tmp_path_factory.mktemp("download")
    videos = {"mustard0": "006_mustard_bottle", "mustard_easy_00_02": "006_mustard_bottle"}
    for (video, name), count in zip({**videos, "sugar_box1": "004_sugar_box"}.items(), (4, 2, 3)):
        names = [f"15811204241{at}0262102" for at in range(count)]
        folder = layouts.write_foundation_pose(root / "YCBInEOAT" / video, moving_clips[0], ORIGIN, count)
        (folder / "masks").rename(folder / "gt_mask")
        for file in folder.glob("*/*.png"):
            file.rename(file.with_stem(names[int(file.stem)]))
        (model := root / "YCB_Video_Models/models" / name).mkdir(parents=True, exist_ok=True)
        np.savetxt(model / "points.xyz", SIGNS * moving_clips[0].objects[0].size / 2 - ORIGIN)
    return root / "YCBInEOAT"


def write_results(data, folder, change):
    """Numbered from 1, like the true poses, and so named unlike the frames."""
    for file in data.glob("*/annotated_poses/*.txt"):
        (folder / file.parts[-3]).mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / file.parts[-3] / file.name, change(np.loadtxt(file), file.parts[-3], int(file.stem) - 1))
    return folder


def scores(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_ycbineoat_gives_the_published_table_with_all_frames_pooled(tmp_path, ycbineoat, cli):
    def shifted(pose, video, index):
        return pose_from(translation=[0.01 * index if video == "sugar_box1" else 0, 0, 0]) @ pose

    results = write_results(ycbineoat, tmp_path / "results", shifted)
    printed = cli("evaluate", ycbineoat, "--poses", results, "--out", tmp_path / "out")
    rows = [line.split() for line in printed[printed.index("004_sugar_box ") :].splitlines()[:6]]
    assert rows == [
        ["004_sugar_box", "ADD-S", "96.67", "1.00", "3"],
        ["ADD", "96.67", "1.00"],
        ["006_mustard_bottle", "ADD-S", "100.00", "0.00", "6"],
        ["ADD", "100.00", "0.00"],
        ["All", "ADD-S", "98.89", "0.33", "9"],
        ["ADD", "98.89", "0.33"],
    ]
    assert "also cover cracker_box_reorient" in printed and "no model" not in printed and "--align" not in printed
    assert scores(tmp_path / "out")["overall"]["add_s_auc"] == pytest.approx(98.89, abs=0.01)


def test_missing_models_are_reported(tmp_path, ycbineoat, cli):
    video = shutil.copytree(ycbineoat / "mustard0", tmp_path / "videos/mustard0")
    command = "evaluate", video, "--pipeline", "hold", "--overwrite", "--out", tmp_path / "out"
    assert "no model of 006_mustard_bottle" in cli(*command)
    assert "no model" not in cli(*command, f"data.models={ycbineoat.parent / 'YCB_Video_Models'}")
    assert "points.xyz is missing" in cli(*command, f"data.models={tmp_path}", status=2)
    assert "needs a mesh" in cli(*command, "--protocol", "model", status=2)


@pytest.mark.parametrize("frame", ["turned", "the first camera's"])
def test_alignment_removes_a_trackers_own_frame_but_not_its_drift(tmp_path, ycbineoat, frame):
    first = np.loadtxt(ycbineoat / "mustard0/annotated_poses/0000001.txt")
    own = pose_from(turn([1, 2, 0.5]), [0.03, 0, -0.02]) if frame == "turned" else np.linalg.inv(first)
    write_results(ycbineoat, tmp_path, lambda pose, _, at: pose_from(translation=[0, 0.01 * at, 0]) @ pose @ own)
    report = evaluate_poses(tmp_path, geodtm.open_dataset(ycbineoat / "mustard0"), align=True)
    assert [error.add_cm for error in report.starts + report.errors] == pytest.approx([0, 1, 2, 3], abs=1e-5)


def test_a_start_from_the_first_mask_alone_is_aligned(realtime, ycbineoat):
    report = geodtm.evaluate(realtime.spawn, geodtm.open_dataset(ycbineoat / "mustard0"), "first_mask")
    assert report.protocol["aligned"] and 0 < report.overall["add_cm"] < 0.5


def test_the_kept_poses_score_the_same_again(tmp_path, tabletop, cli):
    cli("evaluate", tabletop, "--pipeline", "hold", "--protocol", "captra", "--out", tmp_path / "run")
    assert "add_auc" not in (expected := scores(tmp_path / "run")["overall"])
    cli("evaluate", tabletop, "--poses", tmp_path / "run/poses.csv", "--out", tmp_path / "again")
    assert scores(tmp_path / "again")["overall"] == pytest.approx(expected, abs=1e-4)
    from_bop = evaluate_poses(tmp_path / "run/bop.csv", geodtm.open_dataset(tabletop, "test")).overall
    assert from_bop["translation_cm"] == pytest.approx(expected["translation_cm"])
    again = "evaluate", tabletop, "--poses", tmp_path / "run/poses.csv", "--out", tmp_path / "run", "--overwrite"
    assert "is an input" in cli(*again, status=2)


@pytest.fixture
def bop(tmp_path, moving_clips):
    """A scene with two copies of one model, and rows of results that are 1 cm off in its first three images."""
    scene = layouts.write_bop(tmp_path / "set/test/000048", moving_clips[0], ORIGIN)
    corners = 1000 * (SIGNS * moving_clips[0].objects[0].size / 2 - ORIGIN)
    header = [
        "ply",
        "format ascii 1.0",
        "element vertex 8",
        *(f"property float {axis}" for axis in "xyz"),
        "end_header",
    ]
    np.savetxt(tmp_path / "set/models/obj_000005.ply", corners, "%f", header="\n".join(header), comments="")
    truth, rows = json.loads((scene / "scene_gt.json").read_text()), []
    for image, entries in truth.items():
        entries.append({**entries[0], "cam_t_m2c": np.add(entries[0]["cam_t_m2c"], [300, 0, 0]).tolist()})
        for entry, score, shift in [(entries[0], 0.1, 90), (entries[1], 0.9, 10), (entries[0], 0.8, 10)]:
            parts = entry["cam_R_m2c"], np.add(entry["cam_t_m2c"], [0, shift, 0])
            rows.append([48, image, 5, score, *(" ".join(map(str, part)) for part in parts), 0.25])
    (scene / "scene_gt.json").write_text(json.dumps(truth))
    return geodtm.open_dataset(scene), rows[:9]


def write_table(path, rows, header="scene_id,im_id,obj_id,score,R,t,time", delimiter=",", encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows([header.split(","), *rows])
    return path


@pytest.mark.parametrize("form", [{}, {"header": ""}, {"delimiter": ";", "encoding": "utf-16"}])
def test_bops_best_estimates_go_to_the_nearest_copies_and_are_written_back(tmp_path, bop, form):
    sequences, rows = bop
    report = evaluate_poses(write_table(tmp_path / "in.csv", [*rows, [49, *rows[0][1:]]], **form), sequences)
    assert [error.status for error in report.errors] == ["tracked", "tracked", "lost"] * 2
    assert [one.add_cm for one in report.starts + report.errors if one.status == "tracked"] == pytest.approx([1] * 6)
    assert list(report.models) == ["obj_000005"]
    header, *written = bop_text(report.poses, sequences).splitlines()
    assert header == "scene_id,im_id,obj_id,score,R,t,time"
    numbers = np.array([line.replace(",", " ").split()[:-1] for line in sorted(written)], float)
    expected = sorted(np.array(" ".join(map(str, row[:-1])).split(), float).tolist() for row in rows if row[3] > 0.5)
    np.testing.assert_allclose(sorted(numbers.tolist()), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [(5, "0 0.1 0.7", "in millimetres"), (4, "1 0 0 0 1 0", "line 2, r is"), (0, 47, "No row"), (4, "2 " * 9, "rigid")],
)
def test_a_faulty_table_is_refused_by_its_cause(tmp_path, bop, column, value, cause):
    sequences, rows = bop
    with pytest.raises(geodtm.InputError, match=cause):
        evaluate_poses(
            write_table(tmp_path / "in.csv", [[*r[:column], value, *r[column + 1 :]] for r in rows]), sequences
        )
