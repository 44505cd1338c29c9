"""Helpers that several test files share."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from hypothesis import strategies
from scipy.spatial.transform import Rotation

from geodtm import Frame
from geodtm.geometry.poses import pose_from, rotation_error

ROOT = Path(__file__).parents[1]
SHARD = ROOT / "tests/fixtures/movi_e-test.tfrecord-00000-of-00001"
AWKWARD_CAMERA = np.array([[310.0, 0, 171.5], [0, 295.0, 112.25], [0, 0, 1]])
QUICK_TRAINING = ["training.steps=2", "training.batch=2", "training.frames=3", "training.validation_clips=1"]
seeds = strategies.integers(0, 2**31)


def random_pose(rng, angle=2.0, offset=1.0):
    return pose_from(Rotation.from_rotvec(rng.normal(0, angle, 3)).as_matrix(), rng.normal(0, offset, 3))


def tensor(values):
    return torch.tensor(np.array(values), dtype=torch.float32)


def errors(found, true, axis=None):
    """In degrees and centimetres."""
    return np.degrees(rotation_error(found, true, axis)), 100 * np.linalg.norm((found - true)[..., :3, 3], axis=-1)


def follow(tracker, sequence, frames=None, **start):
    """The estimates for every frame, by default from the first object's true pose and size."""
    frames, truth = list(sequence) if frames is None else frames, sequence.objects[0]
    first = tracker.start(frames[0], **(start or {"pose": truth.poses[0], "size": truth.size}))
    return [first, *map(tracker.step, frames[1:])]


def poses_of(estimates):
    return np.array([estimate.pose for estimate in estimates])


def blanked(frame):
    return Frame(frame.rgb, np.zeros_like(frame.depth), frame.intrinsics)


def points_of(frame, mask):
    rows, columns = np.nonzero(mask & (frame.depth > 0))
    return (
        np.stack([columns, rows, np.ones_like(rows)], 1)
        @ np.linalg.inv(frame.intrinsics).T
        * frame.depth[rows, columns, None]
    )


def box_distance(points_camera, pose, size):
    """Signed: zero on the box's surface."""
    return (np.abs((points_camera - pose[:3, 3]) @ pose[:3, :3]) - size / 2).max(axis=1)


def run_python(*arguments, **options):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", **options.pop("env", {})}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=environment, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def torchrun(*arguments):
    """Runs the command line in two processes that meet on a free loopback port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = "--nproc_per_node=2", "--master_addr=127.0.0.1", f"--master_port={port}"
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return run_python("-m", "torch.distributed.run", *options, "-m", "geodtm", *arguments, env=loopback, timeout=200)


def assert_same_poses(found, expected):
    """Not bit for bit, because MKL's last digits depend on where an array lies in memory."""
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7)
