"""With a real pointer and keys, on a virtual screen of the test's own."""

import json
import os
import shutil
import subprocess
import sys

import layouts
import numpy as np
import pytest

pytest.importorskip("tkinter")
pytestmark = pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool")


@pytest.fixture
def screen():
    """Its name. It is too small for the frame, which is therefore shown at 0.85 of its size."""
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "400x300x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield f":{int(server.stdout.readline())}"
        server.terminate()


def test_track_starts_from_dragged_rectangles(tmp_path, screen, moving_clips):
    clip, environment = moving_clips[0], {**os.environ, "DISPLAY": screen}
    rows, columns = np.nonzero(clip.mask(0) == 1)
    box = np.array([columns.min() - 2, rows.min() - 2, columns.max() + 3, rows.max() + 3])
    x0, y0, x1, y1 = np.round(0.85 * box).astype(int)

    def drag(*places):
        return "mousemove -w %1 {} {} mousedown 1 mousemove -w %1 {} {} mouseup 1 ".format(*places)

    actions = "search --sync --onlyvisible --name geodtm " + drag(5, 5, 60, 60) + "key -w 0 BackSpace "
    actions += drag(x1, y1, x0, y0) + drag(9, 9, 9, 9) + "key -w 0 Return"
    # Xlib ends a process whose screen goes, so the window is another's.
    command = "-m", "geodtm", "track", layouts.write_plain(tmp_path / "take", clip), "--pipeline", "hold", "--no-video"
    with subprocess.Popen(
        [sys.executable, *command, "--out", tmp_path], env=environment, stdout=subprocess.PIPE
    ) as run:
        try:
            subprocess.run(["xdotool", *actions.split()], env=environment, check=True, timeout=200)
            said = run.communicate(timeout=200)[0].decode()
        finally:
            run.kill()
    np.testing.assert_allclose(np.array(said.split()[2:6], int), box, atol=1)
    (found,) = json.loads((tmp_path / "run.json").read_text())["objects"]
    assert np.linalg.norm(found["size"]) == pytest.approx(np.linalg.norm(clip.objects[0].size), rel=0.3)
