"""A file's top-level code gives each task what it gives on Airflow."""

import json

from record_runtime import read_notes
from record_top_level import answers_file, set_up


def test_tasks_see_their_files_top_level_as_on_airflow(project, monkeypatch):
    for name, value in set_up(project.root).items():
        monkeypatch.setenv(name, value)
    project.catch_up()
    seen = read_notes(project.root / "notes")
    for version in "23":
        assert seen == json.loads(answers_file(version).read_text()), f"Airflow {version}"
