#!/usr/bin/env bash
# Everything that needs an NVIDIA GPU. Name some of tests, sanitize and benchmark to run only those.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}

has_provider() {
    "$python" -c "from edge_tta.runtime.cuda import has_provider; exit(not has_provider())"
}

tests() {
    "$python" -m pytest -q -m gpu -n "${JOBS:-2}"
}

sanitize() {
    for tool in memcheck racecheck initcheck synccheck; do
        compute-sanitizer --tool "$tool" --error-exitcode 1 --target-processes application-only \
            "$python" -m pytest -q -m gpu tests/kernels/test_{kernels,losses,network_kernels}.py
    done
    compute-sanitizer --error-exitcode 1 --target-processes application-only \
        "$python" -m pytest -q -k "cubins" tests/*/test_{devices,traces,cuda_graphs}.py
}

benchmark() {
    "$python" benchmarks/gpu_kernels.py
    if has_provider; then "$python" benchmarks/gpu_step.py; fi
}

# Without this, a machine with no GPU would skip every test and pass.
"$python" -c "from edge_tta.kernels.gpu.cuda import first_gpu; print(first_gpu().name)"
[ $# -gt 0 ] || set -- tests sanitize benchmark
for part; do "$part"; done
has_provider || { echo "Incomplete: this ONNX Runtime has no CUDA provider to check." >&2; exit 1; }
