"""Runs the examples in the README and the docs, on a small clip and with short runs."""

import re
import shlex
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import layouts
import numpy as np
import pytest
from PIL import Image
from support import QUICK_TRAINING, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORTENED = {"generate": ["--clips", "2", "frames=4"], "train": QUICK_TRAINING}
# These need a download, or are the subject of other tests.
NOT_RUN = re.compile(r"NOCS|^geodtm demo")


def blocks(page):
    return re.findall(r"```(python|yaml|sh)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def fake_realsense(sequence):
    (fx, _, cx), (_, fy, cy), _ = sequence.intrinsics

    def frames(index, frame):
        pair = MagicMock(get_timestamp=lambda: 33.0 * index)
        pair.get_color_frame().get_data.return_value = memoryview(frame.rgb)
        pair.get_color_frame().profile.as_video_stream_profile().intrinsics = SimpleNamespace(
            fx=fx, fy=fy, ppx=cx, ppy=cy
        )
        pair.get_depth_frame().get_data.return_value = layouts.depth_units(frame)
        return pair

    library = MagicMock()
    library.align().process.side_effect = [frames(*numbered) for numbered in enumerate(sequence)]
    library.pipeline().start().get_device().first_depth_sensor().get_depth_scale.return_value = 0.001
    return library


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, cli, moving_clips):
    sequence, names = moving_clips[0], {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "pyrealsense2", fake_realsense(sequence))
    layouts.write_plain(tmp_path / "recording", sequence)
    np.savetxt("pose.txt", sequence.objects[0].poses[0])
    Image.fromarray(sequence.mask(0) == 1).save("mask.png")
    for language, code in blocks(page):
        if named := re.match(r"# (\w+\.(py|yaml))\n", code):
            (tmp_path / named[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, names)
        else:
            for line in re.findall(r"^geodtm .*", code, re.MULTILINE):
                if not NOT_RUN.search(line):
                    _, command, *arguments = shlex.split(line, comments=True)
                    assert cli(command, *arguments, *SHORTENED.get(command, []))
    if "estimate" in names:
        assert names["estimate"].status == "tracked"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text(encoding="utf-8").lower(), anchor
