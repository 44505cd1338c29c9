import numpy as np
import pytest
from pictures import CAN, CAN_POSE, CAN_SIZE, POSE, RED, SIZE, SKIN, pattern, picture, spun
from support import errors, random_pose

from geodtm import Frame, ObjectModel
from geodtm.geometry.boxes import Box
from geodtm.geometry.poses import pose_from, turn
from geodtm.geometry.twists import diagonal_covariance
from geodtm.mapping.alignment import WIDE
from geodtm.registration import PosePrior, measure_fit
from geodtm.registration.colour import Exposure
from geodtm.registration.fit import continued_share
from geodtm.synthetic.shapes import cuboid

GAINS, PRIOR = np.full(3, 1 / 255), np.linalg.inv(diagonal_covariance(0.03, 0.2))
FACING = pose_from(turn([0.15, 0, 0]), [0.02, 0, 0.6])


@pytest.fixture
def model_of(realtime):
    def learnt(frame, pose, size, **settings):
        refinement = realtime.pipeline.refinement
        model = ObjectModel(
            Box(np.eye(4), size), refinement.mapping, refinement.registration.model_copy(update=settings)
        )
        model.learn(model.window(frame, GAINS, None, pose), pose, None)
        return model

    return learnt


def aligned(model, frame, start, gains=GAINS):
    return model.align(model.window(frame, gains, None, start), start, PosePrior(start, PRIOR), WIDE)


def test_depth_alone_recovers_a_motion(model_of):
    model = model_of(picture((cuboid(SIZE), POSE)), POSE, SIZE, outline_samples=1e-6, texture_samples=1e-6)
    for seed in range(4):
        moved = POSE @ random_pose(np.random.default_rng(seed), 0.08, 0.008)
        found = aligned(model, picture((cuboid(SIZE), moved)), POSE)
        assert np.less(errors(found.pose, moved), [0.7, 0.1]).all() and found.fit.matched > 0.8


@pytest.mark.parametrize("covered", [False, True])
def test_the_outline_follows_a_card_that_depth_cannot_see_even_past_an_occluder(model_of, covered):
    size, table = np.array([0.14, 0.09, 0.002]), (cuboid([2, 2, 0.001]), FACING)
    model = model_of(picture((cuboid(size), FACING, RED), table), FACING, size, texture_samples=1e-6)
    moved = FACING @ pose_from(turn([0, 0, 0.12]), [0.008, -0.006, 0])
    finger = [(cuboid([0.1, 0.04, 0.02]), FACING @ pose_from(translation=[0.1, 0, -0.05]), SKIN)] * covered
    found = aligned(model, picture((cuboid(size), moved, RED), table, *finger), FACING)
    assert np.less(errors(found.pose, moved), [1, 0.15]).all()


@pytest.mark.parametrize("gain", [(1, 1, 1), (0.5, 0.45, 0.35)])
def test_texture_shows_the_spin_of_a_can_in_any_exposure(model_of, gain):
    first, later = (picture((CAN, pose, pattern())) for pose in (CAN_POSE, spun(CAN_POSE, 5)))
    later, exposure = Frame(np.uint8(later.rgb * gain), later.depth, later.intrinsics), Exposure(first.rgb)
    exposure.follow(later.rgb)
    np.testing.assert_allclose(255 * exposure.gains * gain, 1, atol=0.02)
    found = aligned(model_of(first, CAN_POSE, CAN_SIZE), later, CAN_POSE, exposure.gains)
    assert errors(found.pose, spun(CAN_POSE, 5))[0] < 1 and found.fit.discoloured < 0.1


def test_the_spin_of_a_plain_can_is_loose_and_that_of_a_patterned_one_is_not(model_of):
    frames = [picture((CAN, CAN_POSE, texture)) for texture in (RED, pattern())]
    plain, patterned = (
        np.degrees(
            np.sqrt(aligned(model_of(one, CAN_POSE, CAN_SIZE), one, CAN_POSE).registration.covariance.diagonal())
        )
        for one in frames
    )
    assert plain[4] > 3 * max(plain[3], plain[5], *patterned[3:])


def test_the_fit_tells_hidden_from_gone(model_of):
    model = model_of(picture((cuboid(SIZE), POSE, RED)), POSE, SIZE)
    board = picture((cuboid([1, 1, 0.01]), pose_from(translation=[0, 0, 0.4])))
    hidden, gone = (
        measure_fit(model.surfels, window.view, window.cell_weights, POSE, 0.004)
        for window in (model.window(frame, GAINS, None, POSE) for frame in (board, picture()))
    )
    assert min(hidden.hidden, gone.contradicted) > 0.99


def test_a_face_is_told_from_a_wall_that_it_also_fits(model_of):
    model = model_of(picture((cuboid(SIZE), FACING)), FACING, SIZE)
    for size, continued in [(SIZE, 0), ([2, 2, SIZE[2]], 1)]:
        window = model.window(picture((cuboid(size), FACING)), GAINS, None, FACING)
        assert measure_fit(model.surfels, window.view, window.cell_weights, FACING, 0.004).matched > 0.9
        assert continued_share(model.surfels, window.view, FACING, model.box) == pytest.approx(continued, abs=0.1)
