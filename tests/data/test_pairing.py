"""The order of frames, and which colour and depth files belong together."""

import numpy as np
import pytest
from hypothesis import given
from support import seeds

from geodtm.data.pairing import in_order, nearest, partners, times_in

NAMINGS = {
    "plain": lambda frame: f"{frame}",
    "counter after a dot": lambda frame: f"take1.{frame}",
    "counter that outgrows its padding": lambda frame: f"take1.{frame + 85:02d}",
    "several dots": lambda frame: f"v1.2.{frame}",
    "shortest fractions": lambda frame: f"{round(frame / 8, 3)}",
    "mixed case": lambda frame: f"{'Frame' if frame % 3 else 'frame'}{frame}",
    "unpadded nanoseconds": lambda frame: "{}.{}".format(*divmod(1698765432_900000000 + 40_000_000 * frame, 10**9)),
    "dates": lambda frame: f"2024.01.15_10.30.{frame // 10:02d}.{frame % 10}00",
}


@pytest.mark.parametrize("naming", NAMINGS)
@given(seeds)
def test_frames_come_in_the_order_in_which_they_were_taken(naming, seed):
    rng = np.random.default_rng(seed)
    names = [NAMINGS[naming](frame) for frame in range(30) if rng.random() < 0.8]
    assert in_order(rng.permutation(names).tolist()) == names


PAIRS = {
    "padding": (lambda frame: f"color_{frame}", lambda frame: f"depth{frame:05d}"),
    "other numbers": (lambda frame: f"d435_rgb8_{frame}", lambda frame: f"depth16_{frame}_cam2"),
    "dots": (lambda frame: f"take1.{frame}", lambda frame: f"depth.{frame}"),
    "seconds": (lambda frame: f"{1305031242 + frame / 30:.6f}", lambda frame: f"{1305031242.01 + frame / 30:.4f}"),
    "two units": (lambda frame: f"c{1698765432100 + 33 * frame}", lambda frame: f"d{1698765432104 + 33 * frame}000000"),
    "device clock": (lambda frame: f"Color_{500 + 33 * frame}", lambda frame: f"Depth_{495 + 33 * frame}"),
    "count and clock": (
        lambda frame: f"{frame}_{frame / 30:.3f}",
        lambda frame: f"{frame + 7}_{frame / 30 + 0.004:.3f}",
    ),
    "count and two clocks": (lambda frame: f"{frame}_{33 * frame}", lambda frame: f"{frame}_{90000 + 33 * frame}"),
    "time of day": (
        lambda frame: f"20240115_1030{frame // 20:02d}_{frame % 20 * 50:03d}",
        lambda frame: f"2024-01-15T10-30-{frame // 20:02d}.{frame % 20 * 50 + 6:03d}",
    ),
    "start and count": (lambda frame: f"rgb_1698765432_{frame:06d}", lambda frame: f"depth_1698765433_{frame:06d}"),
}


@pytest.mark.parametrize("naming", PAIRS)
@given(seeds)
def test_files_of_one_frame_are_paired_and_no_others(naming, seed):
    (colour, depth), has = PAIRS[naming], np.random.default_rng(seed).random((2, 30)) < 0.85
    found = partners([*map(colour, np.flatnonzero(has[0])), "preview"], list(map(depth, np.flatnonzero(has[1]))))
    assert found == {colour(frame): depth(frame) for frame in np.flatnonzero(has.all(axis=0))}


def test_neighbouring_counts_are_no_partners():
    assert partners(["0", "2", "4"], ["1", "3", "5"]) == {}


def test_only_names_that_are_times_give_timestamps():
    assert list(times_in(["a_1698765432100.5", "a_1698765432200.5"]).values()) == [1698765432.1005, 1698765432.2005]
    assert times_in(["000001", "000002"]) == times_in(["20240115_103005_001", "20240115_103005_002"]) == {}


@given(seeds)
def test_nearest_times_agree_with_trying_every_pair(seed):
    rng = np.random.default_rng(seed)
    first, second = (
        {str(k): k / 30 + rng.normal(lag, 0.002) for k in range(40) if rng.random() < 0.9} for lag in (0, 0.016)
    )
    expected = {}
    for offset, one, other in sorted((abs(first[a] - second[b]), a, b) for a in first for b in second):
        if offset <= 0.02 and one not in expected and other not in expected.values():
            expected[one] = other
    assert nearest(first, second, 0.02) == expected
