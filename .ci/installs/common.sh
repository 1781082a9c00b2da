# Sourced by each check, which then runs in an empty folder outside the checkout.
set -euo pipefail
export ORT_DISABLE_TELEMETRY=1
unset PYTHONDONTWRITEBYTECODE PYTHONPATH

here=$(cd "$(dirname "$0")" && pwd)
checkout=$(cd "$here/../.." && pwd)
scratch=$(mktemp -d)
trap '[ $? = 0 ] && rm -rf "$scratch" || echo "The failed check is left in $scratch." >&2' EXIT
cd "$scratch"

fail() {
    echo "$*" >&2
    exit 1
}

need() {
    command -v "$1" > /dev/null || fail "This check needs $1. $2"
}

# The lines of the block that a page marks with this script's name and a step.
documented() {
    local marker="<!-- run by .ci\/installs\/$(basename "$0"): $2 -->"
    sed -n "/^$marker$/,/^\`\`\`$/p" "$checkout/$1" | sed '1,2d;$d' | grep . ||
        fail "$1 has no block for the step '$2'."
}

# The tracked files as they are now, without what has been built from them.
copy_checkout() {
    mkdir "$1"
    git -C "$checkout" ls-files -z | tar -C "$checkout" --null -T - -c | tar -C "$1" -x
}
