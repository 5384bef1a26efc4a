"""The manual's examples run: each page's `python` blocks, in order, in an empty folder.

A tutorial's `sh` blocks run between them, and it must print the lines of its `text` blocks. A block that
begins with a comment such as `# momentum.py` is saved as that file.
"""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
ADDRESS = "127.0.0.1:8765"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def is_tutorial(page):
    return page.read_text("utf-8").startswith("# Tutorial")


def program(page):
    parts = []
    for language, text in blocks(page):
        if language == "python" and (named := re.match(r"# (\w+\.py)\n", text)):
            parts.append(f"import pathlib\npathlib.Path({named[1]!r}).write_text({text!r})\n")
        elif language == "python":
            parts.append(text)
        elif language == "sh" and is_tutorial(page):
            parts.append(f"import subprocess\nsubprocess.run(['bash', '-ec', {text!r}], check=True)\n")
    return "\n".join(parts)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (tmp_path / "page.py").write_text(program(page).replace(ADDRESS, free_address()), "utf-8")
    done = subprocess.run(
        [sys.executable, "-u", "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert "RunWarning" not in done.stderr
    if is_tutorial(page) or page.name == "README.md":
        shown = [line for language, text in blocks(page) if language == "text" for line in text.splitlines()]
        assert [line for line in shown if line.strip() != "..." and line not in done.stdout] == [], (
            done.stdout
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
