#!/usr/bin/env bash
# Installs OpenCV's C++ headers, which the example and its tests need, unless they are there.
set -euo pipefail

compgen -G '/usr/include/opencv[45]/opencv2/videoio.hpp' > /dev/null && exit 0
compgen -G '/usr/local/include/opencv[45]/opencv2/videoio.hpp' > /dev/null && exit 0
# Elsewhere, CMake may yet find it, and says so if it doesn't.
[ -z "${OpenCV_DIR:-}" ] && command -v apt-get > /dev/null || exit 0

"$(dirname "$0")/../.ci/apt-install" libopencv-videoio-dev
