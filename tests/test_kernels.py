"""Compiling, and where its results are kept."""

import importlib
import shutil
import sys

from support import ROOT, run_python

SCRIPT = """
import logging, sys, numpy as np
logging.basicConfig(stream=sys.stdout)
from geodtm.pictures import _between
print(_between(2, 4)[2].tolist())
"""
RESULT = "[0.0, 0.25, 0.75, 0.0]\n"


def test_an_install_that_cannot_be_written_compiles_once_and_says_so(tmp_path):
    shutil.copytree(ROOT / "geodtm", tmp_path / "geodtm", ignore=shutil.ignore_patterns("__pycache__", "weights"))
    (tmp_path / "geodtm/__pycache__").touch()  # unlike a file mode, this also stops root from writing there

    def run(home):
        places = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
        return run_python("-c", SCRIPT, cwd=tmp_path, env=places)

    first = run(tmp_path / "home")
    assert first.count("Compiling") == 1 and first.endswith(RESULT)
    assert run(tmp_path / "home") == RESULT
    assert run(tmp_path / "geodtm/__pycache__") == first


FILES = {
    "__init__": "",
    "constants": "SCALE = 2\nUNUSED = 0\n",
    "helpers": """
from geodtm.jit import inlined
from kernels.constants import SCALE

@inlined
def scaled(x):
    return _offset(x) * SCALE

@inlined
def _offset(x):
    return x + 1

@inlined
def negated(x):
    return -x
""",
    "main": """
from geodtm.jit import kernel
from kernels import helpers
from kernels.helpers import scaled

@kernel
def direct(x):
    return scaled(x)

@kernel
def by_module(x):
    return helpers.negated(x)

@kernel
def forward(x):
    return _later(x)

@kernel
def _later(x):
    return scaled(x)
""",
}


def test_an_edit_in_another_file_recompiles_the_kernels_that_use_it_and_no_others(tmp_path, monkeypatch):
    (tmp_path / "kernels").mkdir()
    for name, text in FILES.items():
        (tmp_path / f"kernels/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(name="constants", old="", new=""):
        """Each kernel's result, and whether it had to be compiled."""
        path = tmp_path / f"kernels/{name}.py"
        path.write_text(path.read_text().replace(old, new))
        try:
            main = importlib.import_module("kernels.main")
            return [(f(3), bool(f.stats.cache_misses)) for f in (main.direct, main.by_module, main.forward)]
        finally:
            for module in [module for module in sys.modules if module.split(".")[0] == "kernels"]:
                del sys.modules[module]

    assert run() == [(8, True), (-3, True), (8, True)]
    assert run("constants", "UNUSED = 0", "UNUSED = 1") == [(8, False), (-3, False), (8, False)]
    assert run("constants", "SCALE = 2", "SCALE = 3") == [(12, True), (-3, False), (12, True)]
    assert run("helpers", "x + 1", "x + 2") == [(15, True), (-3, False), (15, True)]
    assert run("helpers", "-x", "-2 * x")[:2] == [(15, False), (-6, True)]
