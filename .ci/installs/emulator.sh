# Sourced by the checks that run aarch64 code under qemu-user. Nothing is registered with the kernel.
need qemu-aarch64 "On Debian, run: sudo apt-get install qemu-user"
need mmdebstrap "On Debian, run: sudo apt-get install mmdebstrap"
export QEMU_CPU=cortex-a72  # a Raspberry Pi 4's, which has none of the later instructions
export PIP_NO_COMPILE=0  # pip reads 0 as "don't compile", which takes minutes under emulation

# debian_arm64 FOLDER PACKAGE,...
debian_arm64() {
    mmdebstrap --quiet --variant=extract --arch=arm64 --skip=check/qemu --include="$2" bookworm "$1"
    # qemu looks here first. ONNX Runtime crashes on import if it reads an x86 machine's.
    mkdir -p "$1/proc"
    for core in $(seq 0 $(($(nproc --all) - 1))); do
        printf '%s\t: %s\n' processor "$core" Features "fp asimd evtstrm crc32 cpuid" \
            "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x0 "CPU part" 0xd08 \
            "CPU revision" 3
        echo
    done > "$1/proc/cpuinfo"
}

# emulate ROOT PYTHON: replace an aarch64 Python by a script that runs it. Its own name is passed
# on, so that virtual environments and subprocesses work as they do on a device.
emulate() {
    local python
    python=$(realpath "$2")
    mv "$python" "$python.aarch64"
    printf '#!/bin/sh\nexec qemu-aarch64 -L "%s" -0 "$0" "%s" "$@"\n' \
        "$(realpath "$1")" "$python.aarch64" > "$python"
    chmod +x "$python"
}
