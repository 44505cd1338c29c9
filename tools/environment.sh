#!/bin/sh
# Run a command in geodtm's environment, creating that first if need be.
#
#     tools/environment.sh auto|conda|venv COMMAND...
#
# `auto` takes conda where that can serve PyTorch3D, and otherwise Python's venv and pip.
# Environments live outside the checkout, under $GEODTM_ENVS, and are named after the file that defines them.
set -eu

wanted=${1:?usage: tools/environment.sh auto|conda|venv COMMAND...}
shift
checkout=$(cd "$(dirname "$0")/.." && pwd)
environments=${GEODTM_ENVS:-${XDG_CACHE_HOME:-$HOME/.cache}/geodtm/envs}

say() { echo "$*" >&2; }
refuse() { say "$*"; exit 2; }
checksum() { cksum < "$checkout/$1" | cut -d' ' -f1; }

conda_prefix=$environments/conda-$(checksum environment.yml)
venv_prefix=$environments/venv-$(checksum requirements-dev.txt)
# Written last, so that an interrupted set-up starts afresh. It names the checkout and requirements that are installed.
marker=.geodtm-checkout
# An activated conda is a shell function, which a script cannot see.
manager=$(command -v micromamba || command -v mamba || command -v conda || echo "${MAMBA_EXE:-${CONDA_EXE:-}}")

why_not_conda() {
  if [ -f "$conda_prefix/$marker" ]; then
    return
  elif [ -z "$manager" ]; then
    echo "there is no conda, mamba or micromamba"
  elif [ "$(uname -m)" != x86_64 ]; then
    echo "conda-forge has no PyTorch3D for $(uname -m)"
  elif [ "$wanted" = auto ] && [ -f "$conda_prefix.failed" ]; then
    echo "conda failed to create its environment (ENV=conda tries again)"
  fi
}

create_conda() {
  say "Creating the conda environment in $conda_prefix: about 10 minutes and 1 GB of downloads, the first time only."
  mkdir -p "$environments"
  rm -rf "$conda_prefix" "$conda_prefix.failed"
  printf '[build_ext]\nparallel = %s\n' "$(getconf _NPROCESSORS_ONLN)" > "$conda_prefix.cfg"
  if (cd "$checkout" && CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true DIST_EXTRA_CONFIG=$conda_prefix.cfg \
    "$manager" env create --prefix "$conda_prefix" --file environment.yml >&2); then
    touch "$conda_prefix/$marker"
  else
    rm -rf "$conda_prefix"
    touch "$conda_prefix.failed"
  fi
  rm "$conda_prefix.cfg"
}

find_python() {
  for python in ${PYTHON:+"$PYTHON"} python3 python python3.14 python3.13 python3.12 python3.11 python3.10 python3.9; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2> /dev/null; then return; fi
  done
  refuse "Found no Python 3.9 or later. Install one, or name yours with PYTHON=PATH."
}

create_venv() {
  find_python
  say "Creating the virtual environment in $venv_prefix: about 2 minutes, the first time only."
  rm -rf "$venv_prefix"
  # Debian's Python can make an environment, but leaves pip out of it unless python3-venv is installed.
  "$python" -m venv "$venv_prefix" > /dev/null 2>&1 || {
    "$python" -m venv --without-pip "$venv_prefix" &&
      "$python" -m pip --python "$venv_prefix/bin/python" install --quiet pip
  } || refuse "$python cannot make a virtual environment with pip. On Debian and Ubuntu, install python3-venv."
  "$venv_prefix/bin/python" -m pip install --quiet --prefer-binary --requirement "$checkout/requirements-dev.txt" >&2
  touch "$venv_prefix/$marker"
}

# Stop at Ctrl-C, which would otherwise pass for a failure of conda.
trap 'exit 130' INT TERM
case $wanted in
  auto | conda)
    if [ -z "$(why_not_conda)" ] && [ ! -f "$conda_prefix/$marker" ]; then create_conda; fi
    reason=$(why_not_conda)
    ;;
  venv) reason="ENV=venv asks for it" ;;
  *) refuse "ENV is '$wanted'; choose auto, conda or venv." ;;
esac

if [ "$wanted" != venv ] && [ -f "$conda_prefix/$marker" ]; then
  say "Using conda, with PyTorch3D and Open3D."
  prefix=$conda_prefix
elif [ "$wanted" = conda ]; then
  refuse "ENV=conda cannot be used, as ${reason:-conda failed to create its environment}. Leave it out to use pip."
else
  say "Using pip, as $reason. Everything works but ops=pytorch3d and what needs Open3D."
  prefix=$venv_prefix
  [ -f "$prefix/$marker" ] || create_venv
fi

installed="$checkout $(checksum requirements.txt)"
if [ "$(cat "$prefix/$marker")" != "$installed" ]; then
  "$prefix/bin/python" -m pip install --quiet --prefer-binary --no-build-isolation --editable "$checkout" >&2
  echo "$installed" > "$prefix/$marker"
fi

PATH=$prefix/bin:$PATH
exec "$@"
