#!/usr/bin/env bash
# device_tests.sh WHEEL BUNDLES PYTHON_VERSION [REQUIREMENT...]: the device's tests.
source "$(dirname "$0")/common.sh"
wheel=$1 bundles=$2 version=$3
shift 3
subjects=(
    adapter budget bundle cli devices doctor faults live_sources mutations resets service shadow
    sixteen_bits smoothing source_names sources state stored_formats traces videos
)
files=($(for subject in "${subjects[@]}"; do find "$checkout/tests" -name "test_$subject.py"; done))

need micromamba "It fetches Python $version from conda-forge."
micromamba create --yes --quiet --prefix "$scratch/env" --override-channels --channel conda-forge \
    "python=$version" pip
# OpenCV goes in afterwards, since a Jetson's own is older than the wheel asks for elsewhere.
# The other pins go with the wheel, so that pip picks packages that work with them.
pins=() opencv=()
for pin; do [[ $pin = opencv* ]] && opencv+=("$pin") || pins+=("$pin"); done
env/bin/python -m pip install --quiet "$wheel" pytest "${pins[@]}"
[ ${#opencv[@]} = 0 ] || env/bin/python -m pip install --quiet --no-deps "${opencv[@]}"
env/bin/python -I "$here/try_it.py"
# A device interprets no Triton, and CI would insist on the WebGPU extra.
env -u CI env/bin/pytest --quiet --bundles="$bundles" -k "not triton" "${files[@]}"
