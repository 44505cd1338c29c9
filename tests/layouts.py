"""Writes generated clips in other data sets' layouts, using none of geodtm's readers or writers."""

import json
import pickle

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

NOCS_CAMERA = np.array([[591.0125, 0, 322.525], [0, 590.16775, 244.11084], [0, 0, 1]])
NOCS_CLASSES = ["bottle", "bowl", "camera", "can", "laptop", "mug"]


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **({"compress_level": 1} if path.suffix == ".png" else {}))


def depth_units(frame, per_metre=1000):
    return np.round(frame.depth * per_metre).astype(np.uint16)


def rays(intrinsics, shape):
    return np.stack([*np.mgrid[: shape[0], : shape[1]][::-1], np.ones(shape)], -1) @ np.linalg.inv(intrinsics).T


def write_plain(folder, sequence, count=4, names=None):
    for index, name in zip(range(count), names or [f"{index:06d}" for index in range(count)]):
        save(folder / "rgb" / f"{name}.png", sequence.frame(index).rgb)
        save(folder / "depth" / f"{name}.png", depth_units(sequence.frame(index)))
    np.savetxt(folder / "cam_K.txt", sequence.intrinsics)
    return folder


def write_nocs_scene(root, part, scene, sequence, numbers):
    """The clip is resampled to REAL275's camera. Ids run backwards in odd frames, and one listed object is absent."""
    folder, models = root / part / scene, root / "obj_models" / part
    (root / "gts/real_test").mkdir(parents=True, exist_ok=True)
    models.mkdir(parents=True, exist_ok=True)
    directions = rays(NOCS_CAMERA, (480, 640))
    u, v = np.moveaxis(np.round(directions @ sequence.intrinsics[:2].T).astype(int), -1, 0)
    for index, number in enumerate(numbers):
        frame = sequence.frame(index)
        at = v.clip(0, frame.depth.shape[0] - 1), u.clip(0, frame.depth.shape[1] - 1)
        ids, points = sequence.mask(index)[at], directions * frame.depth[at][..., None]
        mask, coordinates = np.full((480, 640), 255, np.uint8), np.zeros((480, 640, 3), np.uint8)
        meta, rows = ["1 6 absent_mug_norm", "9 0 distractor"], []
        np.savetxt(models / "absent_mug_norm.txt", [0.1, 0.1, 0.1])
        for listed, track in enumerate(sequence.objects[:: -1 if index % 2 else 1], 2):
            name, diagonal, pose = f"{scene}_{track.name}", np.linalg.norm(track.size), track.poses[index]
            np.savetxt(models / f"{name}.txt", track.size)
            meta.append(f"{listed} {NOCS_CLASSES.index(track.category) + 1} {name}")
            region = ids == track.mask_id
            centred = (points[region] - pose[:3, 3]) @ pose[:3, :3] / diagonal
            mask[region], coordinates[region] = listed, np.round(255 * (centred * [1, 1, -1] + 0.5).clip(0, 1))
            rows += [pose @ np.diag([diagonal] * 3 + [1])] if region.any() else []
        pictures = {"color": frame.rgb[at], "depth": depth_units(frame)[at], "mask": mask, "coord": coordinates}
        for kind, pixels in pictures.items():
            save(folder / f"{number:04d}_{kind}.png", pixels)
        (folder / f"{number:04d}_meta.txt").write_text("\n".join(meta))
        if part == "real_test":
            content = pickle.dumps({"gt_RTs": np.array(rows), "image_path": "x"}, protocol=2 + index % 4)
            (root / f"gts/real_test/results_real_test_{scene}_{number:04d}.pkl").write_bytes(content)


def write_kubric(folder, sequence):
    """At 0.1 m a unit, in a world that is the camera's, turned to OpenGL's axes. Every object is a bag."""
    focal, (height, width) = sequence.intrinsics[0, 0], sequence.frame(0).depth.shape
    directions = rays([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]], (height, width))
    u, v = np.moveaxis(np.round(directions @ sequence.intrinsics[:2].T).astype(int), -1, 0)
    at = v.clip(0, height - 1), u.clip(0, width - 1)
    for index, frame in enumerate(sequence):
        save(folder / f"rgba_{index:05d}.png", np.dstack([frame.rgb[at], np.full((height, width), 255, np.uint8)]))
        save(
            folder / f"depth_{index:05d}.tiff",
            (10 * frame.depth[at] * np.linalg.norm(directions, axis=2)).astype(np.float32),
        )
        segmentation = Image.fromarray(sequence.mask(index)[at].astype(np.uint8))
        segmentation.putpalette([(37 * value) % 256 for value in range(768)])
        segmentation.save(folder / f"segmentation_{index:05d}.png")
    signs, track = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)]), sequence.objects[0]
    poses = np.diag([1, -1, -1, 1]) @ track.poses
    instance = {
        "category": "Bag",
        "quaternions": np.roll(Rotation.from_matrix(poses[:, :3, :3]).as_quat(), 1, axis=1).tolist(),
        "bboxes_3d": [(10 * (signs * track.size / 2 @ pose[:3, :3].T + pose[:3, 3])).tolist() for pose in poses],
        "visibility": [int((sequence.mask(index) == 1).sum()) for index in range(len(sequence))],
    }
    camera = {
        "focal_length": focal / width * 32,
        "sensor_width": 32,
        "positions": [[0, 0, 0]] * len(poses),
        "quaternions": [[1, 0, 0, 0]] * len(poses),
    }
    metadata = {"resolution": [width, height], "frame_rate": 12, "num_frames": len(poses)}
    (folder / "metadata.json").write_text(json.dumps({"metadata": metadata, "camera": camera, "instances": [instance]}))


def write_tum(folder, sequence, count=4):
    lists = {"rgb": ["# color images"], "depth": ["# depth maps", "99.000000 depth/early.png"]}
    for index in range(count):
        frame = sequence.frame(index)
        for kind, lag, pixels in (("rgb", 0, frame.rgb), ("depth", 0.01, depth_units(frame, 5000))):
            time = f"{100 + index / 32 + lag:.6f}"
            save(folder / kind / f"{time}.png", pixels)
            lists[kind].append(f"{time} {kind}/{time}.png")
    for kind, lines in lists.items():
        (folder / f"{kind}.txt").write_text("\n".join(lines))
    np.savetxt(folder / "cam_K.txt", sequence.intrinsics)
    return folder


def write_open3d(folder, sequence):
    write_plain(folder, sequence)
    (folder / "rgb").rename(folder / "color")
    (folder / "cam_K.txt").unlink()
    (folder / "camera_intrinsic.json").write_text(
        json.dumps({"intrinsic_matrix": sequence.intrinsics.T.ravel().tolist()})
    )
    return folder


def write_bop(folder, sequence, origin, count=4):
    """The model's origin lies at `origin` in the box. Depth is in tenths of a millimetre."""
    track, cameras, poses = sequence.objects[0], {}, {}
    for index in range(count):
        pose, name = track.poses[index], f"{8 + index:06d}"
        save(folder / f"rgb/{name}.png", sequence.frame(index).rgb)
        save(folder / f"depth/{name}.png", depth_units(sequence.frame(index), 10000))
        save(folder / f"mask_visib/{name}_000000.png", np.uint8(255 * (sequence.mask(index) == 1)))
        cameras[8 + index] = {"cam_K": sequence.intrinsics.ravel().tolist(), "depth_scale": 0.1}
        place = 1000 * (pose[:3, :3] @ origin + pose[:3, 3])
        poses[8 + index] = [{"obj_id": 5, "cam_R_m2c": pose[:3, :3].ravel().tolist(), "cam_t_m2c": place.tolist()}]
    bounds = {"min": 1000 * (-track.size / 2 - origin), "size": 1000 * track.size}
    facts = {f"{key}_{axis}": value for key, values in bounds.items() for axis, value in zip("xyz", values)}
    (folder.parents[1] / "models").mkdir()
    (folder.parents[1] / "models/models_info.json").write_text(json.dumps({5: facts}))
    (folder / "scene_camera.json").write_text(json.dumps(cameras))
    (folder / "scene_gt.json").write_text(json.dumps(poses))
    return folder


def write_foundation_pose(folder, sequence, origin, count=4):
    write_plain(folder, sequence, count)
    (folder / "annotated_poses").mkdir()
    for index, pose in enumerate(sequence.objects[0].poses[:count].copy()):
        save(folder / f"masks/{index:06d}.png", np.uint8(255 * (sequence.mask(index) == 1))[..., None].repeat(3, 2))
        pose[:3, 3] += pose[:3, :3] @ origin
        np.savetxt(folder / f"annotated_poses/{index + 1:07d}.txt", pose)
    return folder
