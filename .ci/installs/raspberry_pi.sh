#!/usr/bin/env bash
# The documented offline install, on Debian 12's arm64 Python and an emulated Raspberry Pi 4 core.
source "$(dirname "$0")/common.sh"
source "$here/emulator.sh"
download=$(documented docs/install.md download)
install=$(documented docs/install.md install)

copy_checkout clone
"${PYTHON:-python3}" -m venv workstation
(cd clone && PATH=$scratch/workstation/bin:$PATH bash -ec "$download" > /dev/null)

debian_arm64 pi python3-venv,libstdc++6
emulate pi pi/usr/bin/python3
mkdir home path
mv clone/wheels home
ln -s "$scratch/pi/usr/bin/python3" path
cd home
# Without this machine's pip settings, so that the folder of wheels is all that there is.
env -i HOME="$PWD" PATH="$scratch/path:$PATH" QEMU_CPU=$QEMU_CPU PIP_NO_COMPILE=0 \
    PIP_CONFIG_FILE=/dev/null bash -ec "$install" > /dev/null
tta/bin/python -I "$here/try_it.py" | grep aarch64
