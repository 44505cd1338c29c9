"""What the benchmark, the calibration and the hard cases rest on."""

import sys

import calibrate
import hard_cases
import numpy as np
import pytest
import torch
from scipy.special import expit
from timing.literal import LiteralDTM
from timing.measure import peak_mb, python

from geodtm import DTM, FrameFeatures, Tracker


@pytest.mark.parametrize("rgb", [0, 4])
def test_the_literal_baseline_computes_dtm(backend, rgb):
    if backend == "fused":
        pytest.skip("the baseline is built on PyTorch3D")
    dtm, colours = DTM(6, rgb, 5, "fused"), [torch.rand(2, 20, rgb) if rgb else None for _ in range(4)]
    *past, current = (FrameFeatures(torch.randn(2, 20, 3), torch.rand(2, 20, 6), colour) for colour in colours)
    torch.testing.assert_close(LiteralDTM(dtm)(current, past), dtm(current, past))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_peak_memory_is_that_of_the_call_or_the_child():
    assert peak_mb(lambda: np.ones(100 * 2**17)) == pytest.approx(100, abs=10)
    assert 100 < python("-c", "b'x' * 100 * 2**20").mb < 130


def test_the_calibration_recovers_known_weights_and_no_wrong_sign():
    rng = np.random.default_rng(0)
    cues = np.column_stack([np.ones(20000), rng.random((20000, 2))])
    ceiling = np.where(rng.random(20000) < 0.3, 0.5, 1)
    right = rng.random(20000) < ceiling * expit(cues @ [2, -3, 0.2])
    np.testing.assert_allclose(calibrate.fitted(cues, ceiling, right), [2.1, -3, 0], atol=0.15)
    assert calibrate.reliability(np.full(10, 0.6), np.arange(10) < 9).endswith("0.300")


def test_each_tracked_frame_gives_the_cues_of_its_confidence(moving_clips):
    tracker = Tracker.from_config()
    cues, confidence, right = calibrate.observed(tracker, moving_clips[:1])
    np.testing.assert_allclose(expit(cues @ tracker.pipeline.refinement.calibration), confidence)
    assert right.tolist() == [True] * 15


def test_a_case_succeeds_only_if_the_object_is_followed(realtime, moving_clips):
    assert hard_cases.succeeds(realtime, moving_clips[0], bad_start=True)
    assert not hard_cases.succeeds(Tracker.from_config("hold"), moving_clips[0], bad_start=False)
