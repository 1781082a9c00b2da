#!/usr/bin/env bash
# plain.sh WHEEL_OR_URL: install it with no extras into an empty environment, and try it.
source "$(dirname "$0")/common.sh"
most_mb=550

"${PYTHON:-python3}" -m venv env
env/bin/pip install --quiet "$1"
env/bin/python -I "$here/try_it.py" --extras

mb=$(du -s --apparent-size -B MB env | cut -dM -f1)
echo "The environment holds $mb MB of files."
[ "$mb" -lt "$most_mb" ] || fail "That is over $most_mb MB."
