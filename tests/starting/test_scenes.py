"""Starts in small scenes of known geometry, with the flaws of real sensors put in."""

import numpy as np
import pytest
from hypothesis import given, settings
from scipy.ndimage import binary_dilation, gaussian_filter
from support import AWKWARD_CAMERA, seeds

import geodtm
from geodtm.geometry.boxes import corners, inside
from geodtm.geometry.overlap import box_ious
from geodtm.geometry.poses import inverse, look_at, pose_from, rotation_error, transform, turn
from geodtm.starting import fit_box, segment_rectangle
from geodtm.starting.patch import rectangle_round
from geodtm.synthetic.meshes import box_projection, centred, painted
from geodtm.synthetic.render import Light, render
from geodtm.synthetic.shapes import cuboid, lathed
from geodtm.synthetic.textures import WHITE

WAYS = ["box", "mask", "pose"]
RED, PLAIN = np.array([0.8, 0.15, 0.1]), np.ones(3)


class Table:
    """An object on a white table, whose top is z = 0 in the world."""

    def __init__(self, surface, tint=RED, eye=(0.45, 0.1, 0.35), rotation=(0, 0, 0.5), lift=0.0, others=(), zoom=1):
        surface, self.intrinsics = centred(surface), AWKWARD_CAMERA * [zoom, zoom, 1]
        camera = inverse(look_at(np.array(eye), np.array([0, 0, 0.04 + lift])))
        self.size, self.up = np.ptp(surface.vertices, axis=0), camera[:3, 2]
        height = lift - (surface.vertices @ turn(rotation).T)[:, 2].min()
        self.pose = camera @ pose_from(turn(rotation), [0, 0, height])
        bodies = [(surface, tint, self.pose), (cuboid([9, 9, 0.1]), PLAIN, camera @ pose_from(None, [0, 0, -0.05]))]
        bodies += [(cuboid(size), colour, camera @ pose_from(None, place)) for size, colour, place in others]
        meshes = [(painted("", one, WHITE, box_projection(one, 1), colour), pose) for one, colour, pose in bodies]
        light = Light(np.array([0.0, -0.6, -0.8]), np.full(3, 0.3), np.full(3, 0.5))
        picture, self.rng = render(meshes, self.intrinsics, (240, 320), light, 0), np.random.default_rng(0)
        self.owner, self.mask = picture.owner, picture.owner == 0
        self.rgb = (picture.colour + self.rng.normal(0, 0.01, picture.colour.shape)).clip(0, 1)
        self.depth = picture.depth + 0.001 * picture.depth**2 * self.rng.normal(size=self.mask.shape)

    @property
    def frame(self):
        return geodtm.Frame(self.rgb, self.depth, self.intrinsics)

    def rectangle(self, margin=3):
        return rectangle_round(self.mask) + 0.5 + margin * np.array([-1, -1, 1, 1])

    def start(self, way):
        return {"box": {"box": self.rectangle()}, "mask": {"mask": self.mask}}.get(
            way, {"pose": self.pose, "size": self.size}
        )


@pytest.fixture(scope="module")
def unrefined():
    return geodtm.Tracker.from_config("realtime", ["refinement=none"])


def cylinder(radius=0.04, height=0.1):
    return lathed([0, radius, radius, 0], [0, 0, height, height])


def block(**options):
    return Table(cuboid([0.08, 0.12, 0.07]), **options)


def bare(**options):
    table, empty = block(**options), Table(cuboid([1e-4] * 3), **options)
    table.rgb, table.depth = empty.rgb, empty.depth
    return table


def bare_wall():
    return bare(eye=(0.5, 0.05, 0.3), lift=0.05, others=[([0.1, 3, 3], RED, [-0.05, 0, 0])])


def glass():
    table = block(others=[([0.05, 0.3, 0.15], PLAIN, [-0.13, 0, 0.07])])
    table.depth[binary_dilation(table.mask, iterations=2)] = 0
    return table


def card():
    table = Table(cuboid([0.1, 0.15, 0.0005]), PLAIN)
    table.rgb[table.mask & (gaussian_filter(table.rng.normal(size=table.mask.shape), 2) > 0.03)] = 0.1
    return table


def white_cup():
    return Table(cylinder(), PLAIN, rotation=(np.pi / 2, 0, 0))


def dark_and_patchy():
    table = block(tint=np.full(3, 0.05))
    table.depth[table.mask & (gaussian_filter(table.rng.normal(size=table.mask.shape), 1.5) < 0.08)] = 0
    return table


def small_and_distant():
    return Table(cuboid([0.06] * 3), eye=(2.2, 0.3, 1.5), zoom=2)


@pytest.mark.parametrize("scene", [bare, bare_wall, glass])
def test_a_start_or_a_correction_with_no_object_is_refused(realtime, scene):
    table, real = scene(), block()
    for way in WAYS:
        with pytest.raises(geodtm.InputError, match=r"no object (in it|with depth)"):
            realtime.start(table.frame, **table.start(way))
    first = realtime.start(real.frame, **real.start("pose"))
    for way in WAYS:
        with pytest.raises(geodtm.InputError, match=r"no object (in it|with depth)"):
            realtime.correct(table.frame, **{way: table.start(way)[way]})
    assert realtime.track.estimate is first


@pytest.mark.parametrize("scene", [card, white_cup, dark_and_patchy, small_and_distant])
def test_faint_objects_start(unrefined, scene):
    table = scene()
    for way in WAYS:
        estimate = unrefined.start(table.frame, **table.start(way))
        assert np.linalg.norm(estimate.pose[:3, 3] - table.pose[:3, 3]) < 0.2 * np.linalg.norm(table.size), way
        assert np.linalg.norm(estimate.size) == pytest.approx(np.linalg.norm(table.size), rel=0.35), way


def test_a_part_that_depth_melts_into_the_table_is_found_by_its_colour():
    table = block(rotation=(0, 0, 0), others=[([0.015, 0.08, 0.001], RED, [0.03, 0.1, 0])])
    handle = table.owner == 2
    table.mask |= handle
    found = segment_rectangle(table.frame, table.rectangle())
    assert found[handle].mean() > 0.7
    assert table.mask[found].mean() > 0.95


def test_stray_pixels_of_a_mask_change_nothing():
    table = block()
    speckled = table.mask.copy()
    speckled[3, 5] = speckled[200:203, 300:303] = True
    for clean, found in zip(fit_box(table.frame, table.mask), fit_box(table.frame, speckled)):
        np.testing.assert_allclose(found, clean, atol=1e-9)


def test_a_neighbour_that_touches_the_object_is_left_out():
    table = block(rotation=(0, 0, 0), others=[([0.04, 0.3, 0.05], np.array([0.1, 0.3, 0.8]), [0, 0.21, 0.025])])
    found = segment_rectangle(table.frame, table.rectangle(12))
    assert (found & table.mask).sum() / (found | table.mask).sum() > 0.93


@settings(max_examples=6)
@given(seeds)
def test_the_axes_follow_the_rule_however_the_rectangle_is_drawn(seed):
    rng = np.random.default_rng(seed)
    eye = (0.5, 0, rng.uniform(0.2, 0.6))
    is_round = rng.random() < 0.5
    heading = rng.uniform(-0.6, 0.6) + rng.integers(4) * np.pi / 2
    table = (
        Table(cylinder(), eye=eye, rotation=(np.pi / 2, 0, 0)) if is_round else block(eye=eye, rotation=(0, 0, heading))
    )
    fits = [fit_box(table.frame, segment_rectangle(table.frame, table.rectangle(margin))) for margin in (0, 7)]
    for pose, size in fits:
        assert pose[:3, 1] @ table.up > 0.999
        assert pose[0, 0] > 0.75
        assert pose[2, 2] < 0
        assert box_ious(pose[None], size, table.pose, table.size)[0] > 0.6
        assert is_round or inside(transform(inverse(pose) @ table.pose, corners(table.size)), size, 0.01).all()
    assert np.degrees(rotation_error(fits[0][0], fits[1][0])) < 5
    assert fits[0][1] == pytest.approx(fits[1][1], rel=0.1)


@pytest.mark.parametrize("symmetry_axis", [0, 1, 2])
@pytest.mark.parametrize("rotation", [(np.pi / 2, 0, 0), (0, 0, 0.4)], ids=["standing", "lying"])
def test_the_stated_symmetry_axis_is_the_round_one(symmetry_axis, rotation):
    table = Table(cylinder(0.035, 0.13), rotation=rotation)
    pose, _ = fit_box(table.frame, table.mask, symmetry_axis=symmetry_axis)
    assert abs(pose[:3, symmetry_axis] @ table.pose[:3, 1]) > 0.99
    assert np.linalg.det(pose) == pytest.approx(1)


@pytest.mark.parametrize("way", WAYS)
def test_the_working_range_holds_for_every_way_to_start(realtime, way):
    table = block()
    table.depth, table.size, table.pose[:3, 3] = 10 * table.depth, 10 * table.size, 10 * table.pose[:3, 3]
    table.depth[-5:] = 1  # something else lies in range
    with pytest.raises(geodtm.InputError, match=r"object is 5\.\d+ m away.*--depth-scale.*loop\.range_m"):
        realtime.start(table.frame, **table.start(way))
    wider = geodtm.Tracker.from_config("realtime", ["loop.range_m=[0.05,8]"])
    assert wider.start(table.frame, **table.start(way)).pose[2, 3] == pytest.approx(table.pose[2, 3], abs=0.2)


def test_a_z_buffer_is_refused_but_metres_under_one_are_not(realtime):
    table = block()
    metres = np.where(table.depth < 0.9, table.depth, 0)
    for way in WAYS:
        table.depth = (10 - 1 / np.maximum(metres, 0.1)) / 9.9 + (metres == 0)
        with pytest.raises(geodtm.InputError, match="z-buffer"):
            realtime.start(table.frame, **table.start(way))
        table.depth = metres
        assert realtime.start(table.frame, **table.start(way)).status == "tracked"


def test_an_inverted_mask_and_a_dot_are_refused_by_their_cause(realtime):
    table = block(zoom=2)
    rows, columns = np.indices(table.mask.shape)
    from_middle = np.hypot(rows - rows[table.mask].mean(), columns - columns[table.mask].mean())
    for mask, cause in [(~table.mask, "inverted"), *((from_middle < radius, "dot") for radius in (1, 4, 9))]:
        with pytest.raises(geodtm.InputError, match=cause):
            realtime.start(table.frame, mask=mask)
