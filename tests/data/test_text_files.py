"""Camera files, matrices, objects files and pose files, however they were saved or typed."""

import json

import layouts
import numpy as np
import pytest
from support import AWKWARD_CAMERA, random_pose

from geodtm import InputError
from geodtm.data.camera_files import read_camera
from geodtm.data.discovery import open_recording
from geodtm.data.matrices import read_pose
from geodtm.data.options import ReadOptions
from geodtm.evaluation.pose_files import score_track
from geodtm.sources import open_stream
from geodtm.workflows.subjects import read_subjects

ROWS = AWKWARD_CAMERA.ravel().tolist()
ROS = f"""image_width: 344
image_height: 224
camera_name: head
camera_matrix:
  rows: 3
  cols: 3
  data: {ROWS}
distortion_coefficients: {{rows: 1, cols: 5, data: [0, 0, 0, 0, 0]}}
"""
LENS = {"fx": 310, "fy": 295, "ppx": 171.5, "ppy": 112.25, "width": 344, "height": 224}
OPEN3D = {"width": 344, "height": 224, "intrinsic_matrix": AWKWARD_CAMERA.T.ravel().tolist()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "310 0 171.5\n0 295 112.25\n0 0 1",
        "310,0,171.5\r\n0, 295, 112.25,\r\n0,0,1\r\n,,\r\n",
        "# caméra\n3.1e2\t0\t171.5\n0\t295\t112.25\n0\t0\t1\n",
        "[[310.  0. 171.5]\n [0. 295. 112.25]\n [0. 0. 1.]]",
        "310;0;171,5\n0;295;112,25\n0;0;1",
        "310 0 171,5\n0 295 112,25\n0 0 1",
        '310,0,"171,5"\n0,295,"112,25"\n0,0,1',
        "Camera 2, in pixels\n\n310 0.1 171.5\n0 295 112.25\n0 0 1",
        "K = [310 0 171.5; 0 295 112.25; 0 0 1];",
        "310 0 171.5; 0 295 112.25; 0 0 1",
        "310 0 171.5 0\n0 295 112.25 0\n0 0 1 0\n0 0 0 1",
        "310 295 171.5 112.25",
        "fx = 310\nfy = 295\ncx = 171.5\ncy = 112.25",
        " ".join(map(str, ROWS)),
        ",".join(map(str, AWKWARD_CAMERA.T.flat)),
        "\n".join(map(str, ROWS)),
        repr(np.float32(AWKWARD_CAMERA)),
        json.dumps(AWKWARD_CAMERA.tolist(), indent=1),
    ],
)
def test_matrices_however_they_were_typed(tmp_path, text, encoding):
    (tmp_path / "K.txt").write_bytes(text.encode(encoding))
    np.testing.assert_array_equal(read_camera(tmp_path / "K.txt").intrinsics, AWKWARD_CAMERA)


@pytest.mark.parametrize(
    ("name", "text", "scale"),
    [
        ("ros.yaml", ROS, None),
        ("opencv.yml", "%YAML:1.0\n---\n" + ROS.replace("camera_matrix:", "camera_matrix: !!opencv-matrix"), None),
        (
            "echo.txt",
            f"header:\n  seq: 1\nheight: 224\nwidth: 344\nK: {ROWS}\nroi:\n  width: 0\n  height: 0\n---\n",
            None,
        ),
        ("open3d.json", json.dumps({**OPEN3D, "depth_scale": 4000}), 4000),
        ("rows.json", json.dumps({**OPEN3D, "intrinsic_matrix": ROWS, "depth_scale": None}), None),
        ("realsense.json", json.dumps({**LENS, "depth_scale": "0.00025"}), 4000),
        ("bop.json", json.dumps({**LENS, "depth_scale": 0.1}), 10000),
        ("both.json", json.dumps({"color": LENS, "depth": {**LENS, "fx": 9, "width": 9, "depth_units": 1e-4}}), 10000),
    ],
)
def test_camera_files_of_other_tools(tmp_path, name, text, scale):
    (tmp_path / name).write_text(text, encoding="utf-8-sig")
    camera = read_camera(tmp_path / name)
    np.testing.assert_array_equal(camera.intrinsics, AWKWARD_CAMERA)
    assert (camera.size, camera.depth_scale, any(camera.lens.distortion)) == ((344, 224), scale, False)


def test_a_stated_distortion_is_read(tmp_path):
    (tmp_path / "ros.yaml").write_text(ROS.replace("[0, 0,", "[-0.2, 0,"))
    assert read_camera(tmp_path / "ros.yaml").lens.distortion == (-0.2, *[0] * 7)
    (tmp_path / "named.json").write_text(json.dumps({**LENS, "distortion": {"k1": 0.1, "p2": 0.01, "k3": 0.3}}))
    assert read_camera(tmp_path / "named.json").lens.distortion == (0.1, 0, 0, 0.01, 0.3, 0, 0, 0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("310 8 171.5\n0 295 112.25\n0 0 1", "skew"),
        ("3.6 0 171.5\n0 3.6 112.25\n0 0 1", "in pixels"),
        ("1,447;0;966\n0;1,447;691\n0;0;1", "in pixels"),
        ("310 171.5 295 112.25", "shape"),
        ("n/a 0 171.5\n0 295 112.25\n0 0 1", "n/a"),
        (json.dumps({**OPEN3D, "depth_scale": -1}), "depth scale"),
    ],
)
def test_an_unclear_camera_is_refused(tmp_path, text, cause):
    (tmp_path / "K.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_camera(tmp_path / "K.txt")


@pytest.mark.parametrize("write", [layouts.write_plain, layouts.write_tum])
@pytest.mark.parametrize("matrix_from", ["folder", "option"])
def test_what_a_camera_file_states_counts_whichever_gives_the_matrix(tmp_path, moving_clips, write, matrix_from):
    source, folder = moving_clips[0], write(tmp_path / "take", moving_clips[0], 1)
    options = ReadOptions(folder / "cam_K.txt" if matrix_from == "option" else None)
    (depth_file,), (height, width) = (folder / "depth").iterdir(), source.frame(0).depth.shape
    layouts.save(depth_file, layouts.depth_units(source.frame(0), 4000))
    (folder / "intrinsic.json").write_text(json.dumps({"width": width, "height": height, "depth_scale": 4000}))
    np.testing.assert_allclose(open_recording(folder, options).frame(0).depth, source.frame(0).depth, atol=1e-6)
    (folder / "intrinsic.json").write_text(json.dumps({"width": 2 * width, "height": 2 * height}))
    np.savetxt(folder / "cam_K.txt", source.intrinsics * [[2], [2], [1]])
    with pytest.raises(InputError, match=rf"intrinsic\.json describes images of {2 * width}×"):
        open_recording(folder, options).frame(0)
    np.savetxt(tmp_path / "scaled.txt", source.intrinsics)
    frame = open_recording(folder, ReadOptions(tmp_path / "scaled.txt")).frame(0)
    np.testing.assert_allclose(frame.intrinsics, source.intrinsics)


@pytest.mark.parametrize("text", ["", "1 0 0 0,5\n0 1 0 0\n0 0 1 1.5", "1 0 0 x\n0 1 0 0\n0 0 1 1", "1 " * 40000])
def test_an_unclear_pose_is_refused(tmp_path, text):
    (tmp_path / "pose.txt").write_text(text)
    with pytest.raises(InputError, match=r"pose\.txt"):
        read_pose(tmp_path / "pose.txt")


@pytest.mark.parametrize("form", [str, repr, lambda pose: json.dumps(pose.tolist()), lambda pose: str(pose.ravel())])
def test_a_printed_pose_is_read(tmp_path, form):
    pose = random_pose(np.random.default_rng(0), offset=1000)
    (tmp_path / "pose.txt").write_text(form(pose))
    np.testing.assert_allclose(read_pose(tmp_path / "pose.txt"), pose, atol=1e-4)


def test_an_objects_file_however_it_was_typed(tmp_path, moving_clips):
    (tmp_path / "start").mkdir()
    np.savetxt(tmp_path / "start/pose.txt", np.eye(4))
    text = "objects:\r\n- name: 007\r\n  pose: start\\pose.txt\r\n  size: 0.1 0.2 3e-1\r\n  symmetry-axis: Y\r\n"
    (tmp_path / "objects.yaml").write_bytes(text.encode("utf-16"))
    (subject,) = read_subjects(tmp_path / "objects.yaml", open_stream(moving_clips[0].path))
    assert (subject.name, subject.start["size"].tolist(), subject.start["symmetry_axis"]) == ("007", [0.1, 0.2, 0.3], 1)
    (tmp_path / "objects.json").write_text(json.dumps([{"name": "cafe\u0301 \U0001f375", "box": [1, 2, 3, 4]}]))
    assert read_subjects(tmp_path / "objects.json", open_stream(moving_clips[0].path))[0].name == "caf\xe9 \U0001f375"
    for text, cause in [
        ("- {size: [0,1, 0,2, 0,3]}", "decimal points"),
        ("- {name: [a]}", "not text"),
        ("- a", "no keys"),
    ]:
        (tmp_path / "objects.yaml").write_text(text)
        with pytest.raises(InputError, match=cause):
            read_subjects(tmp_path / "objects.yaml", open_stream(moving_clips[0].path))


@pytest.mark.parametrize("row", ["{:06d},{},0.5", "{};{};0,5"])
def test_pose_files_keep_their_status_and_must_be_in_metres(tmp_path, moving_clips, row):
    sequence, (track,) = moving_clips[0], moving_clips[0].objects
    (tmp_path / "poses").mkdir()
    statuses = ["lost" if index in (3, 4) else "tracked" for index in range(len(sequence))]
    (tmp_path / "track.csv").write_text("\n".join(["frame,status", *map(row.format, range(99), statuses)]))
    for name, pose in zip(sequence.frame_names, track.poses):
        np.savetxt(tmp_path / f"poses/{name}.txt", pose)
    assert [error.status for error in score_track(sequence, track, 0, tmp_path)] == statuses[1:]
    for name, pose in zip(sequence.frame_names, track.poses):
        np.savetxt(tmp_path / f"poses/{name}.txt", pose[:3] * [1, 1, 1, 1000])
    with pytest.raises(InputError, match="in metres"):
        score_track(sequence, track, 0, tmp_path)
