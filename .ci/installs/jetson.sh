#!/usr/bin/env bash
# The documented JetPack 6 install, on an emulated aarch64 Python 3.10 whose kernel is named as a
# Jetson's. PyPI's CPU builds stand in for JetPack's ONNX Runtime and OpenCV.
source "$(dirname "$0")/common.sh"
source "$here/emulator.sh"
need micromamba "It fetches Python 3.10 from conda-forge."
need aarch64-linux-gnu-gcc "On Debian, run: sudo apt-get install gcc-aarch64-linux-gnu"
install=$(grep -E '^python3 -m venv|^pip install .*# JetPack 6' "$checkout/docs/gpu.md")
[ "$(wc -l <<< "$install")" = 2 ] || fail "docs/gpu.md no longer has the two commands."

debian_arm64 root libc6,libstdc++6
micromamba create --yes --quiet --prefix "$scratch/jetpack" --platform linux-aarch64 --no-pyc \
    --always-copy --override-channels --channel conda-forge python=3.10
emulate root jetpack/bin/python3
system=$scratch/jetpack/lib/python3.10/site-packages
"${PYTHON:-python3}" -m pip install --quiet --target "$system" --python-version 3.10 \
    --platform=manylinux{2014,_2_27,_2_28}_aarch64 --only-binary :all: \
    'numpy==1.26.*' 'onnxruntime==1.23.*' 'opencv-python-headless==4.8.*'
# As on a Jetson: NVIDIA's wheel has another name, and pip knows nothing of apt's OpenCV.
runtime=$(echo "$system"/onnxruntime-*.dist-info)
sed -i 's/^Name: onnxruntime$/&-gpu/' "$runtime/METADATA"
mv "$runtime" "${runtime/onnxruntime-/onnxruntime_gpu-}"
rm -r "$system"/opencv_python_headless-*.dist-info

copy_checkout clone
cd clone
export QEMU_UNAME=5.15.148-tegra
CC=aarch64-linux-gnu-gcc PATH=$scratch/jetpack/bin:$PATH bash -ec "$install" > /dev/null
python=$PWD/env/bin/python
cd "$scratch"

[ "$("$python" -c 'import cv2, onnxruntime; print(*cv2.__path__, *onnxruntime.__path__)')" = \
    "$system/cv2 $system/onnxruntime" ] || fail "The install hid ONNX Runtime or OpenCV."
"$python" -I "$here/try_it.py" | grep aarch64
"$python" -I -c "import onnxruntime; from edge_tta.kernels import native
onnxruntime.SessionOptions().register_custom_ops_library(str(native.LAUNCHER))" ||
    fail "The library that launches kernels on CUDA was not built for aarch64."

# The control: under another kernel, the same package does ask for both.
wanted=$(QEMU_UNAME=5.15.0-generic "$python" -m pip check || true)
grep -q "requires onnxruntime," <<< "$wanted" && grep -q "requires opencv" <<< "$wanted" ||
    fail "The stand-ins satisfy pip by themselves, so this check shows nothing."
echo "ONNX Runtime and OpenCV were left alone."
