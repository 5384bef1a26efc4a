# Sourced by the other scripts: go to the clone's root, and make and enter a virtual environment.
# VENV says where it is (default: .venv), and PYTHON what to make it from (default: python3).
set -eu
cd "$(dirname "$0")/.."
VENV=${VENV:-.venv}
if [ ! -x "$VENV/bin/pip" ]; then
    "${PYTHON:-python3}" -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Set PYTHON to Python 3.11 or later.")'
    "${PYTHON:-python3}" -m venv "$VENV"
fi
PATH="$(cd "$VENV" && pwd)/bin:$PATH"

pip_install() {
    PYTHONWARNINGS="ignore:Editable installation" python -m pip install --no-compile --disable-pip-version-check "$@"
}

install_dependencies() {
    python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        > "$VENV/dependencies.txt"
    pip_install --quiet --requirement "$VENV/dependencies.txt" || return
    # A first import writes bytecode and the list of fonts. That is better done beside the build than after it.
    python -c "import gymnasium, matplotlib.pyplot" && echo "Installed the dependencies"
}

build_kernels() {
    pip_install --verbose --no-deps --editable . 2>&1
}

# install_project [GROUP]: build the kernels and install the clone, with a group from pyproject.toml.
# Building takes half a minute, so it is skipped while nothing that it depends on has changed.
install_project() {
    sources=$(cat pyproject.toml setup.py cython_ext/*.pyx cython_ext/*.pxd cython_ext/*.h cython_ext/simd/* | cksum)
    if [ "$sources" != "$(cat "$VENV/built" 2>/dev/null)" ] || ! python -c "import cfrl" 2>/dev/null; then
        echo "Building the kernels and installing into $VENV ..." >&2
        rm -f "$VENV/built"
        # The two sides of this pipe run at once and, unlike a job in the background, both hear Ctrl-C.
        { install_dependencies >&2 && echo ready; } | {
            build_kernels && read -r _ && echo "$sources" > "$VENV/built"
        } | tee "$VENV/build.log" | grep --line-buffered -o 'Built [0-9].*' >&2 || true
        [ -f "$VENV/built" ] || { tail -n 40 "$VENV/build.log" >&2; echo "The installation failed." >&2; exit 1; }
    fi
    if [ $# -gt 0 ]; then
        pip_install --quiet "pip>=25.1"
        pip_install --quiet --group "$1"
    fi
}
