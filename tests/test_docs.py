"""Runs the examples in the README and the docs, on a small clip and with short runs."""

import re
import shlex

import layouts
import numpy as np
import pytest
from PIL import Image
from support import QUICK_TRAINING, ROOT

import geodtm

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORTENED = {"generate": ["--clips", "2", "frames=4"], "train": QUICK_TRAINING}
# These need a download, or are the subject of other tests.
NOT_RUN = re.compile(r"NOCS|^geodtm demo")


def blocks(page):
    return re.findall(r"```(python|yaml|sh)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def write_bag(path, recording):
    messages, frames = pytest.importorskip("bag_files").Messages("bag"), list(geodtm.open_stream(recording))
    images = messages.aligned([(frame.rgb, frame.depth) for frame in frames], frames[0].intrinsics)
    messages.write(path, [("/tf_static", 0, messages.tf(0, "map", "colour", np.eye(4))), *images])


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, cli, moving_clips):
    sequence, names = moving_clips[0], {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    layouts.write_plain(tmp_path / "recording", sequence)
    if any("take.bag" in code for _, code in blocks(page)):
        write_bag(tmp_path / "take.bag", tmp_path / "recording")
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
    if page.name == "stages.md":
        check_that_refinement_hides_a_useless_head(moving_clips[:1])


def check_that_refinement_hides_a_useless_head(clips):
    """After two steps of training, the page's head has learnt nothing."""

    def score(source, *overrides):
        return geodtm.evaluate(geodtm.Tracker.from_config(source, overrides).spawn, clips).overall["5deg5cm"]

    alone = "refinement=none", "motion=none"
    assert score("runs/voting") >= score("realtime") - 10
    assert score("runs/voting", *alone) < score("realtime", *alone) - 30


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text(encoding="utf-8").lower(), anchor
