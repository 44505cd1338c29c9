"""Rigid bodies falling on a floor at z = 0, by MuJoCo."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from geodtm.geometry.poses import pose_from, rotation_error
from geodtm.synthetic.meshes import Mesh

_STEPS_PER_FRAME = 10
_HULL_CORNERS = 48
_SETTLING_FRAMES = 36
_BLOWN_UP = 2.5  # metres a second, which no throw or fall reaches
_STIRRED_M, _STIRRED_RAD = 0.005, 0.035  # less than this over a clip is the solver's creep


def simulate(
    meshes: Sequence[Mesh], poses: np.ndarray, velocities: np.ndarray, frames: int, frame_rate: float, gravity: float
) -> np.ndarray | None:
    """`world_from_body` (bodies, T, 4, 4), from starting `poses`. Bodies collide by their convex hulls.

    The first bodies have `velocities` (n, 3), and enter only once the others have been left to settle.
    Returns None in the rare case that the solver blows up.
    """
    import mujoco

    mujoco.set_mju_user_warning(lambda _: None)  # or it writes a log file; they are counted below
    model = mujoco.MjModel.from_xml_string(_describe(meshes, 1 / (frame_rate * _STEPS_PER_FRAME), gravity))
    data, thrown = mujoco.MjData(model), len(velocities)
    places, speeds = data.qpos.reshape(-1, 7), data.qvel.reshape(-1, 6)
    start = np.hstack([poses[:, :3, 3], np.roll(Rotation.from_matrix(poses[:, :3, :3]).as_quat(), 1, axis=1)])
    places[:] = start
    places[:thrown, 2] += 1000
    for _ in range(_SETTLING_FRAMES):
        mujoco.mj_step(model, data, _STEPS_PER_FRAME)
        speeds[:, [0, 1, 3, 4, 5]] *= 0.85  # or round things would roll on for ever
    places[:thrown], speeds[:] = start[:thrown], 0
    speeds[:thrown, :3] = velocities
    states = []
    for _ in range(frames):
        states.append(places.copy())
        mujoco.mj_step(model, data, _STEPS_PER_FRAME)
    if data.warning.number.any() or np.abs(np.diff(states, axis=0)[..., :3]).max(initial=0) > _BLOWN_UP / frame_rate:
        return None
    flat = np.stack(states, axis=1).reshape(-1, 7)
    paths = pose_from(Rotation.from_quat(flat[:, [4, 5, 6, 3]]).as_matrix(), flat[:, :3]).reshape(-1, frames, 4, 4)
    for path in paths[thrown:]:
        if np.ptp(path[:, :3, 3], axis=0).max() < _STIRRED_M and rotation_error(path, path[0]).max() < _STIRRED_RAD:
            path[:] = path[0]
    return paths


def _describe(meshes: Sequence[Mesh], step: float, gravity: float) -> str:
    assets = "".join(
        f'<mesh name="m{number}" maxhullvert="{_HULL_CORNERS}" vertex="{" ".join(map(str, _outermost(mesh).flat))}"/>'
        for number, mesh in enumerate(meshes)
    )
    bodies = "".join(f'<body><freejoint/><geom type="mesh" mesh="m{n}"/></body>' for n in range(len(meshes)))
    return f"""<mujoco>
        <option timestep="{step}" gravity="0 0 {-gravity}" solver="PGS" iterations="20"/>
        <default><geom friction="0.3" solref="{4 * step} 0.5"/></default>
        <asset>{assets}</asset>
        <worldbody><geom type="plane" size="0 0 1"/>{bodies}</worldbody>
    </mujoco>"""


def _outermost(mesh: Mesh) -> np.ndarray:
    directions = np.random.default_rng(0).normal(size=(3, 8 * _HULL_CORNERS))
    return mesh.vertices[np.unique((mesh.vertices / mesh.size @ directions).argmax(axis=0))].round(5)
