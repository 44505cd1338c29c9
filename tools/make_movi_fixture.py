"""Write the tests' miniature MOVi-E shard with TensorFlow Datasets' own serialiser.

    python -m venv /tmp/tfds && /tmp/tfds/bin/pip install tensorflow-cpu tensorflow-datasets importlib_resources
    /tmp/tfds/bin/python tools/make_movi_fixture.py tests/fixtures/movi_e-test.tfrecord-00000-of-00001

It uses nothing of geodtm. Each video shows cuboids on a floor, ray-cast in Kubric's conventions, so that a reader is
right exactly if the depth of an object's pixels lands on its box.
"""

import sys

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

FRAMES, SIDE, FOCAL, SENSOR = 6, 64, 35.0, 32.0
LABELS = [
    *("Action Figures", "Bag", "Board Games", "Bottles and Cans and Cups", "Camera", "Car Seat", "Consumer Goods"),
    *("Hat", "Headphones", "Keyboard", "Legos", "Media Cases", "Mouse", "None", "Shoe", "Stuffed Toys", "Toys"),
]
# Category, edges, first centre, and velocity per frame.
OBJECTS = [
    ("Shoe", (3.0, 1.2, 1.0), (-1.5, -1.0, 2.0), (0.15, 0.05, -0.1)),
    ("Toys", (1.0, 1.0, 1.0), (-2.0, 2.5, 0.5), (0, 0, 0)),
    ("Bag", (2.4, 1.6, 2.0), (1.8, 1.5, 1.0), (0, 0, 0)),
    ("Bottles and Cans and Cups", (1.3, 1.3, 2.2), (1.8, -1.8, 1.1), (0, 0, 0)),
]
MASS_OFFSET = np.array([0.2, -0.1, 0.15])
SIGNS = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])


def features():
    def floats(*shape):
        return tfds.features.Tensor(shape=shape, dtype=np.float32)

    def images(dtype):
        return tfds.features.Sequence(tfds.features.Image(shape=(SIDE, SIDE, 1), dtype=dtype), length=FRAMES)

    counts = dict.fromkeys(("width", "height", "num_frames"), np.int32)
    instance = {
        "positions": floats(FRAMES, 3),
        "quaternions": floats(FRAMES, 4),
        "bboxes_3d": floats(FRAMES, 8, 3),
        "bbox_frames": tfds.features.Sequence(tfds.features.Tensor(shape=(), dtype=np.int32)),
        "visibility": tfds.features.Tensor(shape=(FRAMES,), dtype=np.uint16),
        "asset_id": tfds.features.Text(),
        "category": tfds.features.ClassLabel(names=LABELS),
        "scale": np.float32,
        "is_dynamic": np.bool_,
    }
    lens = dict.fromkeys(("focal_length", "sensor_width", "field_of_view"), np.float32)
    return tfds.features.FeaturesDict(
        {
            "metadata": {
                "video_name": tfds.features.Text(),
                "num_instances": np.uint16,
                "depth_range": floats(2),
                **counts,
            },
            "background": tfds.features.Text(),
            "instances": tfds.features.Sequence(instance),
            "camera": {"positions": floats(FRAMES, 3), "quaternions": floats(FRAMES, 4), **lens},
            "video": tfds.features.Video(shape=(FRAMES, SIDE, SIDE, 3)),
            "segmentations": images(np.uint8),
            "depth": images(np.uint16),
            "forward_flow": tfds.features.Sequence(
                tfds.features.Tensor(shape=(8, 8, 2), dtype=np.uint16), length=FRAMES
            ),
        }
    )


def orientation(heading, tilt):
    """The matrix and the (w, x, y, z) quaternion of a tilt about x followed by a turn about z."""
    (cz, sz), (cx, sx) = ((np.cos(angle), np.sin(angle)) for angle in (heading, tilt))
    matrix = np.array([[cz, -sz, 0], [sz, cz, 0], [0, 0, 1]]) @ np.array([[1, 0, 0], [0, cx, -sx], [0, sx, cx]])
    (cz, sz), (cx, sx) = ((np.cos(angle / 2), np.sin(angle / 2)) for angle in (heading, tilt))
    return matrix, [cz * cx, cz * sx, sz * sx, sz * cx]


def cast(eye, camera, boxes):
    """Ray lengths and instance numbers. The camera looks along -z with y up, and pixel centres are at +0.5."""
    across, up = np.meshgrid(np.arange(SIDE) + 0.5 - SIDE / 2, SIDE / 2 - np.arange(SIDE) - 0.5)
    rays = np.stack([across, up, np.full_like(up, -FOCAL / SENSOR * SIDE)], axis=-1) @ camera.T
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    lengths, owner = -eye[2] / rays[..., 2], np.zeros((SIDE, SIDE), np.uint8)
    for number, (rotation, centre, edges) in enumerate(boxes, 1):
        bounds = [(side * edges / 2 - (eye - centre) @ rotation) / (rays @ rotation) for side in (-1, 1)]
        entry, leave = np.minimum(*bounds).max(axis=-1), np.maximum(*bounds).min(axis=-1)
        hit = (entry < leave) & (entry < lengths)
        lengths[hit], owner[hit] = entry[hit], number
    return lengths, owner


def video(name, heading):
    cameras = [orientation(heading + 0.03 * now, 0.8) for now in range(FRAMES)]
    eyes = [9 * matrix[:, 2] for matrix, _ in cameras]
    instances, boxes = [], []
    for number, (category, edges, centre, velocity) in enumerate(OBJECTS):
        moves = any(velocity)
        turns = [orientation(0.7 * number + 0.05 * now * moves, 0.4 * moves) for now in range(FRAMES)]
        boxes.append(
            [(turn[0], np.add(centre, np.multiply(now, velocity)), np.array(edges)) for now, turn in enumerate(turns)]
        )
        instances.append(
            {
                "positions": np.float32([middle + matrix @ MASS_OFFSET for matrix, middle, _ in boxes[-1]]),
                "quaternions": np.float32([quaternion for _, quaternion in turns]),
                "bboxes_3d": np.float32([middle + SIGNS * size / 2 @ matrix.T for matrix, middle, size in boxes[-1]]),
                "bbox_frames": list(range(FRAMES)),
                "asset_id": f"cuboid_{number}",
                "category": category,
                "scale": max(edges),
                "is_dynamic": moves,
            }
        )
    casts = [cast(eye, matrix, now) for eye, (matrix, _), now in zip(eyes, cameras, zip(*boxes))]
    lengths, owners = (np.array(part) for part in zip(*casts))
    for number, instance in enumerate(instances, 1):
        instance["visibility"] = (owners == number).sum(axis=(1, 2)).astype(np.uint16)
    palette = np.uint8([[120, 120, 120], [200, 40, 40], [40, 200, 40], [40, 40, 200], [200, 200, 40]])
    sizes = {"width": SIDE, "height": SIDE, "num_frames": FRAMES, "num_instances": len(OBJECTS)}
    lens = {"focal_length": FOCAL, "sensor_width": SENSOR, "field_of_view": 2 * np.arctan(SENSOR / 2 / FOCAL)}
    return {
        "metadata": {"video_name": name, "depth_range": np.float32([lengths.min(), lengths.max()]), **sizes},
        "background": "grey",
        "instances": instances,
        "camera": {"positions": np.float32(eyes), "quaternions": np.float32([turn for _, turn in cameras]), **lens},
        "video": palette[owners],
        "segmentations": owners[..., None],
        "depth": np.round((lengths - lengths.min()) / np.ptp(lengths) * 65535).astype(np.uint16)[..., None],
        "forward_flow": np.full((FRAMES, 8, 8, 2), 40000, np.uint16),
    }


if __name__ == "__main__":
    with tf.io.TFRecordWriter(sys.argv[1]) as writer:
        for name, heading in [("17", 0.3), ("204", 2.0)]:
            writer.write(features().serialize_example(video(name, heading)))
