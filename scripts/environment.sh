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

# install_project [GROUP]: build the kernels and install the clone, with a group from pyproject.toml.
# Building takes a minute, so it is skipped while nothing that it depends on has changed.
install_project() {
    python -m pip install --quiet --no-compile "pip>=25.1"
    [ $# -eq 0 ] || python -m pip install --quiet --no-compile --group "$1"
    sources=$(cat pyproject.toml setup.py cython_ext/*.pyx cython_ext/*.pxd cython_ext/*.h cython_ext/simd/* | cksum)
    if [ "$sources" != "$(cat "$VENV/built" 2>/dev/null)" ] || ! python -c "import cfrl" 2>/dev/null; then
        echo "Building the kernels and installing into $VENV ..." >&2
        PYTHONWARNINGS="ignore:Editable installation" python -m pip install --quiet --no-compile --editable .
        echo "$sources" > "$VENV/built"
    fi
}
