"""Hands, grippers, suction cups and sticks, as rigid links that close on an object.

In a holder's frame, z points from the object to the palm, the fingers close along x, and the palm is at the origin.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter1d
from scipy.spatial.transform import Rotation, Slerp

from geodtm.geometry.poses import pose_from, turn, unit
from geodtm.jit import kernel
from geodtm.synthetic.actions import Grip, ease
from geodtm.synthetic.hand import skin_colour
from geodtm.synthetic.meshes import Mesh, Surface, box_projection, joined, painted, surface_points
from geodtm.synthetic.scenes import UP, Y_UP, Body
from geodtm.synthetic.shapes import cuboid, lathed, superellipsoid, tube
from geodtm.synthetic.textures import WHITE, mottled, random_colour

_X, _Y = np.eye(3)[:2]
_CURLS = np.linspace(0.05, 1.15, 40)
_FAR = 0.5  # metres from the object, to which a holder withdraws
Paint = Callable[[Surface], Mesh]
# Given the object's points in the holder's frame (T, N, 3) and how far the holder is closed (T,), from 0 to 1,
# it returns the link's pose in that frame (T, 4, 4) for each of its meshes.
Joint = Callable[[np.ndarray, np.ndarray], list[Body]]


@dataclass(frozen=True)
class Holder:
    palm: list[Mesh]
    fingers: list[Joint]
    arm: list[Mesh]  # along x from the wrist
    wrist: np.ndarray  # (3,)
    arm_direction: np.ndarray  # (3,), with a straight wrist
    palm_radius: float
    gap: float  # between palm and object, at least
    reach: float  # from the palm to where the fingers meet


def _rod(stations: Sequence[float], radii: Sequence[float] | np.ndarray | float) -> Surface:
    return tube(np.outer(stations, _X), radii)


def _stack(radii: Sequence[float], heights: Sequence[float]) -> Surface:
    """A closed solid of revolution about z."""
    return lathed([0, *radii, 0], [heights[0], *heights, heights[-1]]).moved(pose_from(Y_UP))


def _box(size: Sequence[float], centre: Sequence[float] | np.ndarray) -> Surface:
    return cuboid(size).moved(pose_from(translation=centre))


def _paint(rng: np.random.Generator, colour: np.ndarray, patterned_share: float = 0.2) -> Paint:
    texture, tint = (mottled(rng), 1) if rng.random() < patterned_share else (WHITE, colour)
    gloss = 0.5 * rng.random() ** 2
    return lambda part: replace(painted("holder", part, texture, box_projection(part, 0.15), tint), gloss=gloss)


def _machine_paint(rng: np.random.Generator, colour: np.ndarray | None = None) -> Paint:
    grey = np.full(3, rng.choice([0.08, 0.15, 0.55, 0.9]))
    return _paint(rng, colour if colour is not None else grey if rng.random() < 0.6 else random_colour(rng), 0.1)


@kernel
def _first_contact(points: np.ndarray, joints: np.ndarray, radius: float) -> np.ndarray:
    """For points (T, N, 3), the first of a finger's shapes (curls, joints, 3) that touches one in each frame."""
    first = np.full(len(points), len(joints) - 1)
    for now in range(len(points)):
        for x, y, z in points[now]:
            room = radius**2 - (y - joints[0, 0, 1]) ** 2
            for curl in range(first[now] if room > 0 else 0):
                for k in range(1, joints.shape[1]):
                    if (x - joints[curl, k, 0]) ** 2 + (z - joints[curl, k, 2]) ** 2 < room:
                        first[now] = min(first[now], curl)
    return first


def _finger(links: list[Mesh], lengths: np.ndarray, radius: float, base: np.ndarray, bends: np.ndarray) -> Joint:
    """It starts out flat, away from the palm's middle, and curls until it touches or its links are at `bends`."""

    def shape(curls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rotations = turn(UP * np.pi * (base[0] < 0)) @ turn((curls[:, None] * bends)[..., None] * _Y)
        halves = np.repeat(rotations[..., 0] * lengths[:, None] / 2, 2, axis=1)
        return rotations, base + np.cumsum(np.insert(halves, 0, 0, axis=1), axis=1)

    def posed(points: np.ndarray, closed: np.ndarray) -> list[Body]:
        touching = gaussian_filter1d(_CURLS[_first_contact(points, shape(_CURLS)[1], radius)], 1)
        rotations, joints = shape(touching * (0.55 + 0.45 * closed))
        return [Body(link, pose_from(rotations[:, k], joints[:, 2 * k])) for k, link in enumerate(links)]

    return posed


def hand(rng: np.random.Generator, colour: np.ndarray | None) -> Holder:
    scale, side = rng.uniform(0.85, 1.15), np.array([1, rng.choice([-1, 1]), 1])
    if colour is None:
        colour = random_colour(rng) if rng.random() < 0.2 else skin_colour(rng.random() ** 0.5)
    skin, girth, fist = _paint(rng, colour, 0.04), scale * rng.uniform(0.0075, 0.0105), rng.random()
    bends, fingers = np.array([1.5, 2.1, 2.4]) + fist * np.array([-0.3, 0.1, 0.5]), []
    for x, y, length, stout, curl in [
        (-0.03, 0.008, 1.0, 1.2, 1),
        (0.038, 0.01, 0.97, 1, 1),
        (0.04, -0.009, 1.05, 1, rng.uniform(0.8, 1)),
        (0.038, -0.028, 0.98, 0.95, rng.uniform(0.5, 1)),
        (0.032, -0.046, 0.8, 0.85, rng.uniform(0.4, 1)),
    ]:
        lengths, radii = np.array([0.045, 0.027, 0.022]) * length * scale, np.array([1.25, 1.05, 0.95, 0.8]) * stout
        links = [skin(_rod([0, lengths[k]], radii[k : k + 2] * girth)) for k in range(3)]
        fingers.append(_finger(links, lengths, 1.2 * girth, np.array([x, y, 0]) * side * scale, bends * curl))
    flesh = [
        superellipsoid(np.array(size) * scale, (0.8, 0.7)).moved(pose_from(translation=np.array(at) * side * scale))
        for size, at in [([0.105, 0.085, 0.034], [-0.005, -0.018, 0.004]), ([0.06, 0.045, 0.04], [-0.035, 0, -0.002])]
    ]
    arm = [skin(_rod([0, 0.04, 0.2, 0.7], np.array([0.029, 0.026, 0.04, 0.047]) * scale))]
    if rng.random() < 0.5:
        cuff = rng.uniform(0.05, 0.2)
        sleeve = _rod(np.linspace(cuff, 0.75, 8).tolist(), rng.uniform(0.046, 0.06, 8) * scale)
        arm.append(_paint(rng, random_colour(rng), 0.4)(sleeve))
    wrist, reach = np.array([-0.045, -0.016, 0.008]) * side * scale, scale * rng.uniform(0.055, 0.08)
    return Holder(
        [skin(joined(flesh))], fingers, arm, wrist, unit(np.array([-1, 0, 0.5])), 0.04, rng.uniform(0.015, 0.05), reach
    )


def _robot(rng: np.random.Generator, palm: list[Mesh], fingers: list[Joint], top: float, *fit: float) -> Holder:
    """With an arm from `top` above the palm. `fit` is the palm's radius, the gap and the reach."""
    stations, radii = np.cumsum([0, *rng.uniform(0.03, 0.09, 3), 0.5]), rng.uniform(0.022, 0.05, 4)
    arm = [_machine_paint(rng)(_rod(stations[k : k + 2].tolist(), radii[k])) for k in range(4)]
    return Holder(palm, fingers, arm, UP * top, UP, *fit)


def claw(rng: np.random.Generator, colour: np.ndarray | None) -> Holder:
    """A robot's hand, with two or three jointed fingers."""
    paints, radius = [_machine_paint(rng, colour), _machine_paint(rng)], rng.uniform(0.03, 0.05)
    lengths, half, width = rng.uniform(0.025, 0.05, 3), rng.uniform(0.005, 0.01), rng.uniform(0.014, 0.028)
    links = [
        paints[rng.integers(2)](_box([length + half, width * rng.uniform(0.8, 1.2), 2 * half], _X * length / 2))
        for length in lengths
    ]
    bases = [[-1, 0, 0], [1, 0, 0]] if rng.random() < 0.5 else [[-1, 0, 0], [0.8, 0.5, 0], [0.8, -0.5, 0]]
    bends = np.array([rng.uniform(1, 1.4), 1.9, rng.uniform(1.9, 2.5)])
    fingers = [_finger(links, lengths, 0.01, np.array(base) * radius, bends) for base in bases]
    palm = paints[0](_stack([radius, radius * 1.1, radius * 0.8], [0, 0.03, 0.07]))
    return _robot(rng, [palm], fingers, 0.07, radius, rng.uniform(0.01, 0.05), 0.75 * lengths.sum())


def gripper(rng: np.random.Generator, colour: np.ndarray | None) -> Holder:
    """Two parallel jaws that slide on a rail."""
    length, width, thickness, height = rng.uniform([0.04, 0.012, 0.005, 0.03], [0.11, 0.03, 0.016, 0.08])
    pad = _box([thickness, width, length], [thickness / 2, 0, -length / 2])
    root = _box([2.2 * thickness, 1.3 * width, length / 2], [1.4 * thickness, 0, -length / 5])
    jaw = _machine_paint(rng, colour)(joined([pad, root, _box([0.06, width, 0.012], [-0.02, 0, 0.008])]))

    def jaws(points: np.ndarray, closed: np.ndarray) -> list[Body]:
        between = (np.abs(points[..., 1]) < width / 2 + 0.002) & (points[..., 2] > -length)
        bodies = []
        for side in (1, -1):
            opening = np.where(between, side * points[..., 0], 0).max(axis=1) + 0.02 * (1 - closed)
            facing = turn(UP * np.pi * (side < 0))
            bodies.append(Body(jaw, pose_from(facing, np.outer(gaussian_filter1d(opening, 1) * side, _X))))
        return bodies

    housing = superellipsoid([rng.uniform(0.08, 0.2), rng.uniform(0.035, 0.07), height], (0.25, rng.uniform(0.1, 0.8)))
    palm = _machine_paint(rng)(housing.moved(pose_from(translation=UP * height / 2)))
    return _robot(rng, [palm], [jaws], height, 0.03, length * rng.uniform(0.15, 0.55), length * rng.uniform(0.7, 1))


def suction_cup(rng: np.random.Generator, colour: np.ndarray | None) -> Holder:
    radius, pipe, length = rng.uniform([0.008, 0.004, 0.1], [0.022, 0.014, 0.35])
    cup = _stack(radius * np.array([1, 0.6, 0.9, 0.55, 0.8, 0.5]), radius * np.linspace(0, rng.uniform(1, 2.5), 6))
    parts = [_machine_paint(rng, colour)(cup), _machine_paint(rng)(_stack([pipe, pipe], [radius, length]))]
    return _robot(rng, parts, [], length, radius / 3, -0.001, 0)


def stick(rng: np.random.Generator, colour: np.ndarray | None) -> Holder:
    radius, length = rng.uniform([0.003, 0.2], [0.012, 0.45])
    shaft = _stack([radius * rng.uniform(0.3, 1), radius, radius], [0, 0.02, length])
    return _robot(rng, [_paint(rng, random_colour(rng) if colour is None else colour)(shaft)], [], length, radius, 0, 0)


HOLDERS = {make.__name__: make for make in (hand, claw, gripper, suction_cup, stick)}


def _standoff(holder: Holder, points: np.ndarray) -> np.ndarray:
    """How far along z the palm must be from the origin of points (..., N, 3)."""
    aside = np.maximum(np.hypot(points[..., 0], points[..., 1]) - holder.palm_radius, 0)
    return np.maximum((points[..., 2] - 2 * aside).max(axis=-1) + holder.gap, holder.reach or -np.inf)


def _grasp(
    rng: np.random.Generator,
    holder: Holder,
    points: np.ndarray,
    poses: np.ndarray,
    shoulder: np.ndarray,
    eye: np.ndarray,
) -> np.ndarray:
    """`object_from_holder` (3, 3): of some random ones, the best for an object that passes through `poses`."""
    options = Rotation.from_quat(rng.normal(size=(64, 4))).as_matrix()
    local, rotations, centres = points[:150] @ options, poses[:, None, :3, :3] @ options, poses[:, None, :3, 3]
    outwards = rotations[..., 2]
    palm_height = centres[..., 2] + outwards[..., 2] * _standoff(holder, local)
    costs = [
        40 * np.maximum(0.04 - palm_height, 0).max(axis=0),  # in the table
        3 * np.maximum(np.sum(outwards * unit(eye - centres), axis=-1) - 0.4, 0).mean(axis=0),  # hiding the object
        -np.sum(rotations @ holder.arm_direction * unit(shoulder - centres), axis=-1).mean(axis=0),  # a bent wrist
        -np.sum(outwards * unit(shoulder - centres), axis=-1).mean(axis=0) / 2,  # reaching round the far side
        15 * np.ptp(local[..., 0], axis=1) * bool(holder.fingers),  # a wide grip
    ]
    return options[np.argmin(sum(costs))]


def holding(
    rng: np.random.Generator,
    make_holder: Callable[[], Holder],
    subject: Body,
    grips: list[Grip],
    shoulder: np.ndarray,
    eye: np.ndarray,
    frames: np.ndarray,
) -> list[Body]:
    """The links, at `frames` of the subject's path, of a holder that comes and goes for each of `grips`.

    Its arm comes from the direction of `shoulder`, and it avoids hiding the subject from `eye` where it can.
    """
    path, held = subject.world_from_body, np.zeros(len(subject.world_from_body), bool)
    for grip in grips:
        held[grip.first : grip.last] = True
    idle = distance_transform_edt(~held)[frames] if grips else np.inf
    away = np.minimum(rng.uniform(0.012, 0.025) * (np.hypot(idle, 4) - 4), _FAR)
    if away.min() == _FAR:
        return []
    holder, points = make_holder(), surface_points(rng, subject.mesh, 1200)
    keys = [frame for grip in grips for frame in range(grip.first, grip.last)]
    rotations, anchors = [], []
    for grip in grips:
        poses, spot = path[grip.first : grip.last], points[rng.integers(len(points))] * rng.uniform(0, 0.6)
        grasp = _grasp(rng, holder, points - spot, poses[:: max(1, len(poses) // 4)], shoulder, eye)
        # Fingers let the object turn between them, so they follow only a part of its rotation.
        middle, slip = poses[len(poses) // 2, :3, :3], rng.uniform(-0.4, 0.6) * bool(holder.fingers)
        slipped = turn(max(slip, 0) * Rotation.from_matrix(middle @ poses[:, :3, :3].swapaxes(1, 2)).as_rotvec())
        rotations += list(slipped @ poses[:, :3, :3] @ grasp)
        anchors += list(poses[:, :3, :3] @ spot + poses[:, :3, 3])
    rotation = Slerp(keys, Rotation.from_matrix(rotations))(frames.clip(keys[0], keys[-1])).as_matrix()
    anchor = np.stack([np.interp(frames, keys, values) for values in np.transpose(anchors)], axis=1)
    # Away from the object, the holder is shaped to where the object was when it let go, or will be when it grips.
    nearest = path[distance_transform_edt(~held, return_indices=True)[1][0, frames]]
    local = (points @ nearest[:, :3, :3].swapaxes(1, 2) + (nearest[:, :3, 3] - anchor)[:, None]) @ rotation
    standoff = gaussian_filter1d(_standoff(holder, local), 1)
    local[..., 2] -= standoff[:, None]
    to_shoulder = unit(shoulder - anchor)
    retreat = unit(rotation[..., 2] + (0.3 + 10 * away[:, None]) * to_shoulder) * away[:, None]
    palm = pose_from(rotation, anchor + rotation[..., 2] * standoff[:, None] + retreat)
    closed = 1 - ease(away / 0.03)
    palm[:, 2, 3] += (1 - closed) * np.maximum(0.06 - palm[:, 2, 3], 0)
    links = [link for finger in holder.fingers for link in finger(local, closed)]
    along, to_eye = unit(rotation @ holder.arm_direction + to_shoulder * rng.uniform(0.3, 1.5)), unit(eye - anchor)
    # The arm keeps out of the camera and the table.
    along += (to_shoulder - to_eye) * 3 * np.maximum(np.sum(along * to_eye, axis=1, keepdims=True) - 0.6, 0)
    along = unit(np.maximum(unit(along), [-1, -1, 0.1]))
    across = unit(np.cross(UP + 0.5 * to_shoulder[:, [1, 0, 2]] * [1, -1, 0], along))
    arm = pose_from(np.stack([along, across, np.cross(along, across)], axis=-1), palm[:, :3] @ [*holder.wrist, 1])
    return [
        *map(partial(Body, world_from_body=palm), holder.palm),
        *(Body(link.mesh, palm @ link.world_from_body) for link in links),
        *map(partial(Body, world_from_body=arm), holder.arm),
    ]
