"""The manual lists exactly the arguments that the source marks as having no effect."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def marked_arguments():
    files = [
        file for package in ("engine", "operators", "sensors") for file in (ROOT / package).rglob("*.py")
    ]
    return {name for file in files for name in re.findall(r"(\w+): NoEffect\[", file.read_text())}


def listed_arguments():
    page = (ROOT / "docs/airflow.md").read_text()
    table = page.partition("These are accepted and have no effect")[2].split("\n\n")[1]
    cells = [row.split("|")[2] for row in table.splitlines()]
    return {name for cell in cells for name in re.findall(r"`(\w+)`", cell)}


def test_the_manual_lists_the_arguments_that_have_no_effect():
    assert "logger_name" in marked_arguments()
    assert listed_arguments() == marked_arguments()
