"""The README and the pages of docs/: their Python runs, and their links lead somewhere."""

import os
import re
import subprocess
import sys

import pytest
from system_tools import ROOT, python_package

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def script_of(markdown):
    """The ```python blocks, each on its own line numbers. Those marked ```py are left out."""
    lines, indent = [], None
    for line in markdown.splitlines():
        is_fence = line.lstrip().startswith("```")
        lines.append("" if is_fence or indent is None else line[indent:])
        if is_fence:
            indent = line.index("`") if line.strip() == "```python" else None
    return "\n".join(lines)


def test_only_python_blocks_are_taken():
    page = "a\n```python\nb\n```\n```py\nc\n```\n- d\n  ```python\n  e\n  ```\n"
    assert script_of(page).split("\n") == ["", "", "b", *[""] * 6, "e", ""]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if script_of(page.read_text()).strip()], ids=lambda p: p.name
)
def test_the_python_of_a_page_runs(tmp_path, page):
    script, folder = tmp_path / f"{page.stem}_page.py", tmp_path / "empty"
    script.write_text(script_of(page.read_text()))
    for package in "torch", "transformers":
        if re.search(rf"(import|from) {package}\b", script.read_text()):
            python_package(package)
    folder.mkdir()
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
