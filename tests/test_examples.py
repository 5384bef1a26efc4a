"""Every script in examples/ runs in an empty folder, and writes the files that its docstring promises."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_the_example_runs(script, tmp_path):
    if script.stem == "stable_baselines":
        pytest.importorskip("stable_baselines3")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout
    assert "Warning" not in done.stderr
    assert "failed" not in done.stdout  # a sweep goes on after a run that raised
    promise = ast.get_docstring(ast.parse(script.read_text("utf-8"))).partition("Writes ")[2]
    promised = re.findall(r"\w+\.(?:png|csv|npz|pdf|tex)", promise)
    assert [name for name in promised if not (tmp_path / name).exists()] == []
