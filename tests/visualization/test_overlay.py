import numpy as np
import pytest
from support import AWKWARD_CAMERA

import geodtm
from geodtm.geometry.poses import pose_from

FRAME = geodtm.Frame(np.zeros((240, 320, 3), np.uint8), np.ones((240, 320)), AWKWARD_CAMERA)


@pytest.mark.parametrize(("status", "colour"), [("tracked", (255, 214, 0)), ("lost", (255, 64, 64))])
def test_the_box_is_drawn_where_it_projects(status, colour):
    estimate = geodtm.Estimate(
        pose_from(translation=[0.1, 0, 1.1]), np.full(3, 0.2), status, 1, pose_from(translation=[-0.1, 0, 0])
    )
    image = geodtm.draw(FRAME, [estimate])
    rows, columns = np.nonzero(image[40:, :190].max(axis=2) > 64)
    np.testing.assert_allclose(
        [rows.min() + 40, rows.max() + 40, columns.min()], [112.25 - 29.5, 112.25 + 29.5, 171.5 - 31], atol=1.5
    )
    edge = image[100, 138:143].sum(axis=0)
    np.testing.assert_allclose(edge / edge[0], np.divide(colour, 255), atol=0.02)
    assert not FRAME.rgb.any()


def test_an_object_that_was_never_found_has_no_box():
    image = geodtm.draw(
        FRAME, [geodtm.Estimate(pose_from(translation=[0, 0, 1]), np.full(3, 0.2), "lost", placed=False)]
    )
    assert image[:25].any() and not image[25:].any()


def test_names_and_the_caption_are_written():
    estimate = geodtm.Estimate(pose_from(translation=[0, 0, -1]), np.full(3, 0.1))
    plain, named = geodtm.draw(FRAME, [estimate]), geodtm.draw(FRAME, {"left mug": estimate}, "frame 7")
    assert np.nonzero(named[:25])[1].max() > np.nonzero(plain)[1].max() + 40 and named[-25:].any()


@pytest.mark.parametrize("place", [[0, 0, -1], [50, 0, 1], [0, 0, 0]])
def test_a_box_out_of_view_draws_only_its_label(place):
    image = geodtm.draw(FRAME, [geodtm.Estimate(pose_from(translation=np.add(place, [0.3, 0, 0])), np.full(3, 0.1))])
    assert image[:25].any() and not image[25:].any()
