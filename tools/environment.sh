#!/usr/bin/env bash
# Run a command in geodtm's environment, creating that first if need be.
#
#     tools/environment.sh conda|venv COMMAND...
#
# Environments live outside the checkout, under $GEODTM_ENVS, and are named after the files that define them.
set -euo pipefail

kind=${1:?usage: tools/environment.sh conda|venv COMMAND...}
shift
checkout=$(cd "$(dirname "$0")/.." && pwd)

case $kind in
  conda) definition=(environment.yml) ;;
  venv) definition=(requirements.txt requirements-dev.txt) ;;
  *) echo "ENV is '$kind'; choose conda or venv." >&2; exit 2 ;;
esac
key=$(cd "$checkout" && cat "${definition[@]}" | cksum | cut -d' ' -f1)
prefix=${GEODTM_ENVS:-${XDG_CACHE_HOME:-$HOME/.cache}/geodtm/envs}/$kind-$key

if [ "$kind" = conda ]; then
  manager=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "Found no conda, mamba or micromamba. Install one, or add ENV=venv to use Python and pip alone." >&2
    exit 2
  }
fi

create_conda() {
  echo "Creating the conda environment in $prefix: about 10 minutes and 1 GB of downloads, the first time only."
  printf '[build_ext]\nparallel = %s\n' "$(getconf _NPROCESSORS_ONLN)" > "$prefix.cfg"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true DIST_EXTRA_CONFIG=$prefix.cfg \
    "$manager" env create --prefix "$prefix" --file environment.yml
  rm "$prefix.cfg"
}

create_venv() {
  echo "Creating the virtual environment in $prefix: about 2 minutes, the first time only."
  "${PYTHON:-python3}" -m venv "$prefix"
  "$prefix/bin/python" -m pip install --quiet --requirement requirements-dev.txt
}

# The marker is written last, so an interrupted set-up starts afresh. It names the checkout that is installed.
marker=$prefix/.geodtm-checkout
if [ ! -f "$marker" ]; then
  rm -rf "$prefix"
  mkdir -p "$(dirname "$prefix")"
  (cd "$checkout" && "create_$kind")
  touch "$marker"
fi
if [ "$(cat "$marker")" != "$checkout" ]; then
  "$prefix/bin/python" -m pip install --quiet --no-deps --no-build-isolation --editable "$checkout"
  echo "$checkout" > "$marker"
fi

PATH=$prefix/bin:$PATH exec "$@"
