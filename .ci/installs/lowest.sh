#!/usr/bin/env bash
# lowest.sh WHEEL [NAME...]: each dependency at its lowest version, beside the newest of the rest.
source "$(dirname "$0")/common.sh"
wheel=$1
shift

"${PYTHON:-python3}" -m venv tools
tools/bin/pip install --quiet uv
export PATH=$scratch/tools/bin:$PATH VIRTUAL_ENV=$scratch/env
uv venv --quiet --python tools/bin/python env
cp "$checkout/pyproject.toml" .
pins=$(uv pip compile --quiet pyproject.toml --resolution lowest --no-deps --only-binary :all: \
    --no-header --no-annotate)

failed=()
for pin in $pins; do
    [[ $# = 0 || " $* " = *" ${pin%%=*} "* ]] || continue
    echo "$pin"
    mkdir "$pin"
    uv pip install --quiet --upgrade --exact "$wheel" "$pin" &&
        (cd "$pin" && ../env/bin/python -I "$here/try_it.py" &&
            ../env/bin/python -I "$here/try_libraries.py") || failed+=("$pin")
done
[ ${#failed[@]} = 0 ] || fail "Raise these bounds in pyproject.toml: ${failed[*]}"
