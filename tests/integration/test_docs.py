"""The manual's examples run, and its tables name what exists."""

import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from support.project import TIDELOOP, eventually
from support.providers import needs_provider
from tideloop.engine import Engine
from tideloop.engine.model.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = {
    path.name: path.read_text() for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
}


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


@needs_provider("sqlite")
def test_the_quickstart_goes_as_it_says(project, monkeypatch):
    page = PAGES["quickstart.md"]
    project.write(re.findall(r"```py\n(.*?)```", page, re.DOTALL)[0], "sales.py", prelude="")
    (project.root / "inbox").mkdir()
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("PATH", str(Path(TIDELOOP).parent), prepend=":")
    _, start, look, mend, backfill = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)

    def shell(script):
        return subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout

    def ended(state):
        return eventually(lambda: project.rows("dags", "list-runs", "sales", "--state", state), 90)

    before, _, flags = start.partition("tideloop serve dags")
    shell(before)
    project.serve(*flags.split())
    eventually(lambda: "waits for the file" in project.cli("dags", "why", "sales").stdout, 90)
    shell(look)
    ended("failed")
    assert "failed, in the task load (ValueError" in project.cli("dags", "why", "sales").stdout
    assert "to float: 'ten'" in shell(mend)
    ended("success")
    assert "31 succeeded" in shell(backfill)


def test_every_link_leads_to_a_page_and_a_heading():
    for name, text in PAGES.items():
        for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", text)):
            path = ROOT / ("" if (ROOT / name).exists() else "docs") / (target or name)
            assert path.exists(), f"{name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{name} links to {target}#{anchor}"


def test_every_setting_is_listed():
    first_cells = re.findall(r"^\| (`.*?`) \|", section("running.md", "Settings"), re.MULTILINE)
    listed = set(re.findall(r"\w+", " ".join(first_cells)))
    assert listed == {field.name for field in msgspec.structs.fields(Settings)} - {"home", "airflow"}


def test_the_public_names_of_an_engine_are_those_listed(home):
    listed = set(re.findall(r"`(\w+)`", section("embedding.md", "Methods")))
    assert listed == {name for name in dir(Engine(home)) if not name.startswith("_")}
