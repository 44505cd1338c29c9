"""Exact renderings of simple bodies, for tests against known geometry."""

import numpy as np
from support import AWKWARD_CAMERA

from geodtm import Frame
from geodtm.geometry.poses import pose_from, turn
from geodtm.synthetic.meshes import box_projection, painted
from geodtm.synthetic.render import Light, render
from geodtm.synthetic.shapes import cuboid, lathed
from geodtm.synthetic.textures import WHITE, smooth_noise

SIZE = np.array([0.2, 0.12, 0.08])
POSE = pose_from(turn([0.6, 0.7, 0.1]), [0.04, -0.02, 0.7])
CAN, CAN_SIZE = lathed([0, 0.05, 0.05, 0], [-0.08, -0.08, 0.08, 0.08]), np.array([0.1, 0.16, 0.1])
CAN_POSE = pose_from(turn([0.4, 0, 0]), [0.04, -0.02, 0.5])
RED, SKIN = WHITE * np.float32([0.8, 0.15, 0.1]), WHITE * np.float32([0.85, 0.65, 0.5])


def pattern(seed=0, tint=(1, 1, 1)):
    return ((0.5 + 0.2 * smooth_noise(np.random.default_rng(seed), (30, 30)))[..., None] * tint).astype(np.float32)


def picture(*bodies, wall_at=3, **frame):
    """Each body is a surface, a pose and optionally a texture."""
    wall = cuboid([9, 9, 0.1]), pose_from(translation=[0, 0, wall_at])
    meshes = [
        (painted("", surface, texture[0] if texture else WHITE, box_projection(surface, 0.3)), pose)
        for surface, pose, *texture in (*bodies, wall)
    ]
    drawn = render(meshes, AWKWARD_CAMERA, (240, 320), Light(np.eye(3)[2], np.zeros(3), np.full(3, 0.9)), 0)
    return Frame(drawn.colour.clip(0, 1), drawn.depth, AWKWARD_CAMERA, **frame)


def spun(pose, degrees):
    return pose @ pose_from(turn([0, np.radians(degrees), 0]))
