"""Compiling, and where its results are kept."""

import shutil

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
