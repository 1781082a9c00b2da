#!/usr/bin/env bash
# The programs that tests drive: ffmpeg and MediaMTX serve live streams, Chromium opens the live
# page, Mosquitto is a broker, and Prometheus scrapes a run. The servers go to build/servers, where
# tests/running.py finds them, and nothing but a test starts them.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
servers=$root/build/servers
PATH=$PATH:/usr/sbin:$servers/debian/usr/bin:$servers/debian/usr/sbin:$servers/conda/bin

has() {
    command -v "$1" > /dev/null
}

give_up() {
    echo "$1" >&2
    [ -z "${CI:-}" ] || exit 1  # where nobody would notice the skips
    echo "Until then, the tests that need that are skipped." >&2
}

missing=()
has ffmpeg || missing+=(ffmpeg)
has chromium || has chromium-browser || missing+=(chromium)
has chromedriver || missing+=(chromium-driver)
has openssl || missing+=(openssl)
if [ ${#missing[@]} -gt 0 ]; then
    "$root/.ci/apt-install" "${missing[@]}" < /dev/null ||
        give_up "Elsewhere, put ffmpeg, chromium, chromedriver and openssl on PATH."
fi

missing=()
has mosquitto || missing+=(mosquitto)
has prometheus || missing+=(prometheus)
if [ ${#missing[@]} -gt 0 ]; then
    "$root/.ci/apt-install" --unpack "$servers/debian" "${missing[@]}" < /dev/null ||
        give_up "Elsewhere, put mosquitto, mosquitto_passwd, prometheus and promtool on PATH."
fi

if ! has mediamtx; then  # which Debian lacks
    echo "Installing mediamtx." >&2
    has micromamba && micromamba create --quiet --yes --prefix "$servers/conda" \
        --override-channels --channel conda-forge 'mediamtx=1.17' > /dev/null ||
        give_up "Install micromamba, or put mediamtx on PATH."
fi
