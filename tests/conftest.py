import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import geodtm
from geodtm.cli import main
from geodtm.ops import get_ops
from geodtm.parallel import torch_threads
from geodtm.synthetic.dataset import generate

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))


@pytest.fixture(scope="session", params=["fused", "pytorch3d"])
def backend(request):
    try:
        get_ops(request.param)
    except geodtm.InputError:
        pytest.skip("PyTorch3D is not installed")
    return request.param


@pytest.fixture(scope="session")
def open3d():
    try:
        import open3d
    except ImportError:
        pytest.skip("Open3D is not installed")
    return open3d


@pytest.fixture(scope="session")
def genuine():
    """Real recordings and format samples, which are not ours to ship."""
    if "GEODTM_TEST_DATA" not in os.environ:
        pytest.skip("GEODTM_TEST_DATA is not set")
    return Path(os.environ["GEODTM_TEST_DATA"])


@pytest.fixture(scope="session")
def moving_clips(tmp_path_factory):
    """Unseen patterned objects that tumble before a moving camera."""
    out = tmp_path_factory.mktemp("moving")
    overrides = [
        "frames=16",
        "plain_share=0",
        "occluder_share=0",
        "distance=[2.5,3.5]",
        "turn_deg=[2,4]",
        "move=[0.02,0.04]",
    ]
    overrides += ["scenarios={resting:0,pushed:0,held:0,flying:1}", "diagonal=[0.18,0.25]"]
    generate(out, split="test", clips=6, seed=11, overrides=overrides, workers=1)
    return geodtm.open_dataset(out)


@pytest.fixture(scope="session")
def tabletop(tmp_path_factory):
    """A very small data set with categories, and all three splits."""
    out = tmp_path_factory.mktemp("tabletop")
    overrides = ["frames=6", "width=320", "height=240", "clutter=[2,2]", "occluder_share=0", "categories=[can,camera]"]
    generate(out, "tabletop", clips=3, seed=1, overrides=[*overrides, "distance=[2.8,3]"], workers=1)
    return out


@pytest.fixture(scope="session")
def tossed(tmp_path_factory):
    out = tmp_path_factory.mktemp("tossed")
    generate(out, "tossed", "test", clips=2, seed=5, overrides=["frames=10", "annotated=3"], workers=1)
    return geodtm.open_dataset(out)


@pytest.fixture
def two_threads():
    with torch_threads(2):
        yield


@pytest.fixture(scope="session")
def realtime():
    return geodtm.Tracker.from_config("realtime")


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process, checks its exit status, and returns what it printed."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["geodtm", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        printed = capsys.readouterr()
        assert exit.value.code == status, printed.err
        return printed.out + printed.err

    return run
