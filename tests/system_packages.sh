#!/usr/bin/env bash
# The programs that tests drive: ffmpeg serves live streams, and Chromium opens the live page.
set -euo pipefail

missing=()
command -v ffmpeg > /dev/null || missing+=(ffmpeg)
command -v chromium > /dev/null || command -v chromium-browser > /dev/null || missing+=(chromium)
command -v chromedriver > /dev/null || missing+=(chromium-driver)
[ ${#missing[@]} -gt 0 ] || exit 0

if ! "$(dirname "$0")/../.ci/apt-install" "${missing[@]}" < /dev/null; then
    echo "Elsewhere, put ffmpeg, chromium and chromedriver on PATH." >&2
    [ -z "${CI:-}" ] || exit 1  # where nobody would notice the skips
    echo "Until then, the tests that need them are skipped." >&2
fi
