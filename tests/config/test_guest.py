"""Inside someone else's program, geodtm leaves global state as it found it."""

import hydra
from hydra import version
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobRuntime
from omegaconf import OmegaConf
from support import run_python

from geodtm import Tracker

IMPORTS = """
import gc, logging, os, random, torch
def state():
    root = logging.getLogger()
    return random.getstate(), gc.isenabled(), gc.get_threshold(), root.level, root.handlers[:], dict(os.environ)
before = state()
import geodtm.stages
geodtm.Tracker.from_config("realtime"), geodtm.evaluate, geodtm.draw, geodtm.open_dataset
from omegaconf import OmegaConf
print(state() == before, OmegaConf.has_resolver("now"))
"""


def test_importing_and_loading_change_nothing():
    assert run_python("-c", IMPORTS) == "True False\n"


def test_a_hydra_application_keeps_its_state(tmp_path):
    (tmp_path / "app.yaml").write_text("when: ${now:%Y}")
    with hydra.initialize_config_dir(str(tmp_path), job_name="theirs", version_base="1.2"):
        OmegaConf.register_new_resolver("now", lambda _: "their own", replace=True)
        instance, stored = GlobalHydra.instance().hydra, ConfigStore.instance().list("")
        Tracker.from_config("hold", ["motion=velocity"])
        assert GlobalHydra.instance().hydra is instance and ConfigStore.instance().list("") == stored
        assert (str(version.getbase()), JobRuntime().get("name")) == ("1.2", "theirs")
        assert hydra.compose("app").when == "their own"
