#!/usr/bin/env bash
# Build a wheel, install it away from the checkout, and run the demo from it.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

mkdir "$scratch/source"
git -C "$checkout" archive HEAD | tar -x -C "$scratch/source"
cd "$scratch"
python -m pip wheel --quiet --no-deps --no-build-isolation ./source
python -m pip install --quiet --no-deps --target site geodtm-*.whl
test "$(ls site | grep -v -e '^bin$' -e 'dist-info$')" = geodtm
test -z "$(diff -rq source/geodtm site/geodtm | grep 'Only in source')"

export PYTHONPATH=$scratch/site
python -c 'import geodtm.config as config; assert "site" in config.shipped_folder("pipelines").parts'
python -m geodtm demo --out demo
test -s demo/overlay.mp4
