"""`track` from a saved object or a mesh, and the object, mesh and masks that it writes."""

import json
import shutil

import layouts
import numpy as np
import pytest
import trimesh
from pictures import POSE, SIZE, SKIN, pattern, picture, spun
from PIL import Image
from support import AWKWARD_CAMERA, box_distance, errors

from geodtm.geometry.poses import pose_from
from geodtm.outputs.track import read_table
from geodtm.synthetic.meshes import joined
from geodtm.synthetic.shapes import cuboid

CORNER = pose_from(translation=-SIZE / 2)  # the mesh's origin, in its box
KNOB = cuboid([0.05, 0.04, 0.04]).moved(pose_from(translation=[0.06, -0.075, -0.02]))
BODY, POSES = joined([cuboid(SIZE), KNOB]), [spun(POSE, 2 * step) for step in range(12)]
FINGER = cuboid([0.03, 0.5, 0.02]), pose_from(translation=[0.03, 0, 0.55]), SKIN


def record(folder, frames):
    for index, frame in enumerate(frames):
        layouts.save(folder / f"rgb/{index:06d}.png", frame.rgb)
        layouts.save(folder / f"depth/{index:06d}.png", layouts.depth_units(frame))
    np.savetxt(folder / "cam_K.txt", AWKWARD_CAMERA)
    return folder


def export(path, scale=1):
    path.parent.mkdir(exist_ok=True)
    trimesh.Trimesh(scale * (BODY.vertices + SIZE / 2), BODY.faces).export(path)
    return path


@pytest.fixture(scope="module")
def take(tmp_path_factory):
    """The body turns, a finger covers it in its last frame, and then it is gone. FoundationPose's first mask too."""
    texture = pattern(tint=(0.3, 0.5, 1))
    frames = [picture((BODY, pose, texture), *[FINGER] * (pose is POSES[-1])) for pose in POSES]
    folder = record(tmp_path_factory.mktemp("take"), [*frames, picture()])
    layouts.save(folder / "masks/000000.png", np.uint8(255 * (frames[0].depth < 1)))
    np.savetxt(folder / "pose.txt", POSE @ CORNER)
    return folder


def in_the_meshs_frame(folder):
    """A find may take ten frames."""
    tracked, _, poses = (column[10:12] for column in read_table(folder))
    return tracked.all() and np.less(errors(poses, np.array(POSES[10:]) @ CORNER), [[2], [0.5]]).all()


def test_the_mesh_masks_and_object_of_one_run_serve_the_next(tmp_path, cli, take):
    out, start = tmp_path / "out", ("--pose", take / "pose.txt", "--mask", take / "masks/000000.png")
    cli("track", take, *start, "--out", out, "--save-masks", "--no-video")
    mesh = trimesh.load(out / "mesh.ply")
    assert np.median(np.abs(box_distance(mesh.vertices, np.linalg.inv(CORNER), SIZE))) < 0.001
    assert len(mesh.faces) > 5000 and np.argsort(mesh.visual.vertex_colors.mean(axis=0)[:3]).tolist() == [0, 1, 2]
    *masks, gone = (np.array(Image.open(file)) for file in sorted(out.glob("masks/*.png")))
    assert len(masks) == len(POSES) and not gone.any()
    for index, mask in enumerate(masks):
        depth = np.array(Image.open(take / f"depth/{index:06d}.png"))
        true = (depth > 570) & (depth < 1000)
        assert (true & (mask == 255)).sum() > 0.93 * (true | (mask != 0)).sum()
    again = "track", take, "--model", out / "object.safetensors", "--no-video", "--overwrite", "--out"
    assert "is an input" in cli(*again, out, status=2)
    cli(*again, tmp_path / "again")
    assert in_the_meshs_frame(tmp_path / "again")


def test_a_recordings_own_mesh_is_used_only_without_a_start(tmp_path, cli, take):
    command = "track", shutil.copytree(take, tmp_path / "take"), "--out", tmp_path / "out", "--no-video", "--overwrite"
    assert "--model" in cli(*command, "--model-scale", 0.001, status=2)
    export(tmp_path / "take/mesh/part.stl", 1000)
    assert "millimetres" in cli(*command, status=2)
    assert "part.stl, with the first mask as a hint" in cli(*command, "--model-scale", 0.001)
    assert in_the_meshs_frame(tmp_path / "out")
    cli(*command, "--mask", take / "masks/000000.png")
    assert json.loads((tmp_path / "out/run.json").read_text())["objects"][0]["model"] is None


def test_each_of_several_objects_has_its_model_and_an_absent_one_stays_lost(tmp_path, cli, take, real_plots):
    export(tmp_path / "body.ply", 100)
    trimesh.creation.torus(0.08, 0.02).export(tmp_path / "ring.obj")
    body = {"name": "body", "model": "body.ply", "model_scale": 0.01, "pose": str(take / "pose.txt")}
    (tmp_path / "objects.json").write_text(json.dumps([body, {"name": "ring", "model": "ring.obj"}]))
    options = "--objects", tmp_path / "objects.json", "--frames", "0:2", "--save-masks"
    said = cli("track", take, *options, "--out", tmp_path / "out")
    assert "not found yet" in said and "ring was never found" in said and "body was never" not in said
    assert np.less(errors(read_table(tmp_path / "out/body")[2][1], POSES[1] @ CORNER), [2, 0.5]).all()
    assert not read_table(tmp_path / "out/ring")[0].any()
    assert not any(np.array(Image.open(file)).any() for file in tmp_path.glob("out/ring/masks/*"))
    np.testing.assert_allclose(trimesh.load(tmp_path / "out/body/mesh.ply").bounds[1], SIZE, atol=1e-6)


def test_options_that_need_a_model_are_refused_without_one(tmp_path, cli, take):
    command = "track", take, "--out", tmp_path / "out", "--pose", take / "pose.txt"
    mask = "--mask", take / "masks/000000.png"
    assert "--save-masks needs" in cli(*command, *mask, "--save-masks", "--pipeline", "hold", status=2)
    assert "--model" in cli(*command, *mask, "--model-scale", 0.001, status=2)
    assert "its own box" in cli(*command, "--model", "part.obj", "--size", 1, 1, 1, status=2)
    assert "part.obj is missing" in cli(*command, "--model", "part.obj", status=2)
    assert not (tmp_path / "out").exists()


def test_evaluate_can_start_from_the_datas_mesh(tmp_path, cli, take):
    export(shutil.copytree(take, tmp_path / "take") / "mesh/body.obj")
    (tmp_path / "take/annotated_poses").mkdir()
    for index, pose in enumerate(POSES):
        np.savetxt(tmp_path / f"take/annotated_poses/{index:06d}.txt", pose @ CORNER)
    cli("evaluate", tmp_path / "take", "--pipeline", "realtime", "--protocol", "model", "--out", tmp_path / "out")
    assert json.loads((tmp_path / "out/metrics.json").read_text())["overall"]["add_auc"] > 98
