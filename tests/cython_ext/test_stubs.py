"""The `.pyi` files describe the compiled modules as they are."""

import subprocess
import sys
from pathlib import Path

import pytest

import cython_ext

FOLDER = Path(cython_ext.__file__).parent
ADDED_BY_CYTHON = r".*\.__(reduce_cython|setstate_cython|pyx_capi)__"


def test_every_compiled_module_has_a_stub():
    assert {path.stem for path in FOLDER.glob("*.pyx")} <= {path.stem for path in FOLDER.glob("*.pyi")}


def test_stubtest_finds_no_difference(tmp_path, monkeypatch):
    pytest.importorskip("mypy")
    monkeypatch.setenv("MYPYPATH", str(FOLDER.parent))
    (tmp_path / "allowed").write_text(ADDED_BY_CYTHON)
    command = [sys.executable, "-m", "mypy.stubtest", "cython_ext", "--allowlist", "allowed"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
