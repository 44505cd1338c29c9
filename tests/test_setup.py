"""The choice of environment, with stand-ins for conda, Python and uname."""

import os
import re
import shutil
import subprocess

import pytest
from support import ROOT

from geodtm.config import read_yaml

# Each logs its call. An environment that it makes holds a `python` like itself and a `which-one` that names its maker.
STAND_IN = """#!/bin/sh
echo "${0##*/} $*" >> "$LOG"
case "${0##*/} $*" in $FAILING) exit 1 ;; esac
case "$*" in
  "env create --prefix "*) prefix=$4 maker=conda ;;
  "-m venv --without-pip "*) prefix=$4 maker=pip ;;
  "-m venv "*) prefix=$3 maker=pip ;;
  *) exit 0 ;;
esac
mkdir -p "$prefix/bin"
cp "$0" "$prefix/bin/python"
printf '#!/bin/sh\\necho %s\\n' $maker > "$prefix/bin/which-one"
chmod +x "$prefix/bin/which-one"
"""


@pytest.fixture
def machine(tmp_path):
    programs, checkout = tmp_path / "bin", tmp_path / "my clone"
    programs.mkdir()
    (checkout / "tools").mkdir(parents=True)
    for name in ("tools/environment.sh", "environment.yml", "requirements.txt", "requirements-dev.txt"):
        shutil.copy(ROOT / name, checkout / name)
    for name in ("cat", "chmod", "cksum", "cp", "cut", "dirname", "getconf", "mkdir", "rm", "touch"):
        (programs / name).symlink_to(shutil.which(name))

    def run(wanted, has, processor="x86_64", failing="nothing"):
        for name, text in {**dict.fromkeys(has, STAND_IN), "uname": f"#!/bin/sh\necho {processor}\n"}.items():
            (programs / name).write_text(text)
            (programs / name).chmod(0o755)
        (tmp_path / "log").write_text("")
        places = {"PATH": programs, "HOME": tmp_path / "my home", "LOG": tmp_path / "log", "FAILING": failing}
        command = [checkout / "tools/environment.sh", wanted, "which-one"]
        done = subprocess.run(command, env={k: os.fspath(v) for k, v in places.items()}, capture_output=True, text=True)
        return done.stdout.strip() or done.returncode, done.stderr, (tmp_path / "log").read_text()

    run.checkout = checkout
    return run


@pytest.mark.parametrize(
    ("wanted", "has", "processor", "result", "message"),
    [
        ("auto", ["micromamba", "python3"], "x86_64", "conda", "Using conda"),
        ("auto", ["conda"], "x86_64", "conda", "Using conda"),
        ("auto", ["python3"], "x86_64", "pip", "Using pip, as there is no conda"),
        ("auto", ["mamba", "python3"], "arm64", "pip", "no PyTorch3D for arm64"),
        ("auto", ["conda", "python"], "aarch64", "pip", "no PyTorch3D for aarch64"),
        ("venv", ["conda", "python3"], "x86_64", "pip", "Using pip"),
        ("conda", ["conda", "python3"], "arm64", 2, "no PyTorch3D for arm64"),
        ("auto", [], "x86_64", 2, "no Python 3.9"),
        ("pixi", ["python3"], "x86_64", 2, "auto, conda or venv"),
    ],
)
def test_conda_is_used_where_it_can_serve_pytorch3d_and_otherwise_pip(machine, wanted, has, processor, result, message):
    ran, said, _ = machine(wanted, has, processor)
    assert ran == result and message in said


def test_a_failure_of_conda_leads_to_pip_and_is_not_repeated_unasked(machine):
    has = ["conda", "python3"]
    ran, said, _ = machine("auto", has, failing="conda*")
    assert ran == "pip" and "conda failed" in said
    assert machine("auto", has)[::2] == ("pip", "")
    assert machine("conda", has)[0] == machine("auto", has)[0] == "conda"


def test_an_old_python_or_one_without_ensurepip_is_worked_round(machine):
    assert "python3.12 -m venv" in machine("venv", ["python3", "python3.12"], failing="python3?-c*")[2]
    (machine.checkout / "requirements-dev.txt").write_text("another")
    ran, _, calls = machine("venv", ["python3"], failing="*venv?/*")
    assert ran == "pip" and "--without-pip" in calls


def test_a_failed_install_starts_afresh_and_new_requirements_are_added_in_place(machine):
    assert machine("auto", ["python3"], failing="*--requirement*")[0] == 1
    assert "-m venv" in machine("auto", ["python3"])[2]
    (machine.checkout / "requirements.txt").write_text("another")
    calls = machine("auto", ["python3"])[2]
    assert "--editable" in calls and "-m venv" not in calls


def test_both_environments_have_the_same_bounds():
    text = (ROOT / "requirements.txt").read_text() + (ROOT / "requirements-dev.txt").read_text()
    for_pip = dict(re.findall(r"^([\w-]+)(>=[\d.,<]+)", text, re.MULTILINE))
    for_conda = " ".join(map(str, read_yaml(ROOT / "environment.yml")["dependencies"]))
    for_conda = dict(re.findall(r"(?:py(?=torch>))?([\w-]+?)(?:-base)?(>=[\d.,<]+)", for_conda))
    assert set(for_conda) - set(for_pip) == {"python", "pytorch3d", "open3d"}
    assert all(for_pip[name] == bound for name, bound in for_conda.items() if name in for_pip)
