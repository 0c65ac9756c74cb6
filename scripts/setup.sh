#!/usr/bin/env bash
# Readies a checkout: system libraries, a virtual environment and packages. Quick when there is nothing to do.
# It must also run on macOS, which has bash 3.2 and BSD's tools.
set -euo pipefail
cd "$(dirname "$0")/.."

# Each library that Qt loads, and the Debian package that holds it.
QT_LIBRARIES="
    libEGL.so.1:libegl1 libGL.so.1:libgl1 libglib-2.0.so.0:libglib2.0-0 libdbus-1.so.3:libdbus-1-3
    libfontconfig.so.1:libfontconfig1 libfreetype.so.6:libfreetype6 libX11.so.6:libx11-6 libX11-xcb.so.1:libx11-xcb1
    libxkbcommon.so.0:libxkbcommon0 libxkbcommon-x11.so.0:libxkbcommon-x11-0 libxcb-cursor.so.0:libxcb-cursor0
    libxcb-icccm.so.4:libxcb-icccm4 libxcb-image.so.0:libxcb-image0 libxcb-keysyms.so.1:libxcb-keysyms1
    libxcb-randr.so.0:libxcb-randr0 libxcb-render.so.0:libxcb-render0 libxcb-render-util.so.0:libxcb-render-util0
    libxcb-shape.so.0:libxcb-shape0 libxcb-shm.so.0:libxcb-shm0 libxcb-sync.so.1:libxcb-sync1
    libxcb-util.so.1:libxcb-util1 libxcb-xfixes.so.0:libxcb-xfixes0 libxcb-xkb.so.1:libxcb-xkb1"

find_python() {
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    echo "Kernelscope needs Python 3.11 or newer. Install it, or name it: make run PYTHON=/path/to/python" >&2
    return 1
}

missing_packages() {
    local installed version
    installed=$(PATH="$PATH:/sbin" ldconfig -p)
    version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
    for pair in $QT_LIBRARIES; do
        [[ $installed == *"${pair%:*} "* ]] || echo "${pair#*:}"
    done
    if [ -n "${KERNELSCOPE_CI:-}" ]; then  # only there: on a desktop, installing sshd would also start it
        [ -x /usr/sbin/sshd ] || echo openssh-server
        command -v ssh >/dev/null || echo openssh-client
        command -v chromium >/dev/null || echo chromium
    fi
    [ -d /usr/share/fonts/truetype/dejavu ] || echo fonts-dejavu-core
    "$python" -c 'import ensurepip' 2>/dev/null || echo "python$version-venv"
    if command -v nvidia-smi >/dev/null; then  # on a GPU, Triton compiles a small launcher in C
        command -v gcc >/dev/null || echo gcc
        [ -f "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ] ||
            echo "python$version-dev"
    fi
}

install_system_packages() {
    local packages sudo=""
    packages=$(missing_packages | xargs)
    [ -n "$packages" ] || return 0
    [ "$(id -u)" = 0 ] || sudo=sudo
    echo "Installing missing system packages with ${sudo:+sudo }apt-get: $packages"
    $sudo apt-get update -qq || true  # one broken source must not stop the rest
    # shellcheck disable=SC2086
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null ||
        echo "That failed. Going on: the command line needs none of Qt's libraries." >&2
}

python=$(find_python)
if [ "$(uname)" = Darwin ]; then  # Qt's wheels need no libraries there.
    if [ "$("$python" -c 'import platform; print(platform.machine())')" != arm64 ]; then
        echo "On macOS, PyTorch is made only for Apple silicon, and $python is built for Intel." >&2
        echo "On Apple silicon, name a native one: make run PYTHON=/path/to/python" >&2
        exit 1
    fi
elif command -v apt-get >/dev/null; then
    install_system_packages
fi

wanted=$({ pwd; cat pyproject.toml constraints.txt; } | cksum)
if [ "$(cat .venv/installed 2>/dev/null)" != "$wanted" ]; then
    echo "Installing Python packages into .venv. PyTorch is large, so the first time takes a few minutes."
    "$python" -m venv .venv
    .venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
    echo "$wanted" >.venv/installed
fi
