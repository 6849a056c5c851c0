"""The manual's examples run, and its tables name what exists."""

import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from tideloop.engine import Engine
from tideloop.engine.model.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def section(page, heading):
    return PAGES[page].split(f"## {heading}\n")[1].split("\n## ")[0]


@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if "```python" in text])
def test_the_examples_of_a_page_run(page, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL))
    (tmp_path / "page.py").write_text(code)
    command = ["-m", "pytest", "page.py"] if "def test_" in code else ["page.py"]
    done = subprocess.run(
        [sys.executable, *command], cwd=tmp_path, capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_setting_is_listed():
    listed = set(re.findall(r"^\| `(\w+)`", section("running.md", "Settings"), re.MULTILINE))
    assert listed == {field.name for field in msgspec.structs.fields(Settings)} - {"home"}


def test_the_listed_methods_exist():
    listed = set(re.findall(r"`(\w+)`", section("embedding.md", "Methods")))
    assert "trigger" in listed
    assert listed <= set(dir(Engine))
