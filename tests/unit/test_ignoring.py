"""`.airflowignore`. With the syntax given, each answer is the one that Airflow 3.3 gives."""

import pytest

from tideloop.engine.loading.discovery import Finder
from tideloop.engine.model.settings import load_settings

FILES = {"a.py", "old_1.py", "old/c.py", "team/a.py", "team/sub/b.py", "lib/team/d.py"}


def ignored(folder, top, in_team="", source="from airflow import DAG", **settings):
    for name, text in (
        dict.fromkeys(FILES, source) | {".airflowignore": top, "team/.airflowignore": in_team}
    ).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    found = Finder(str(folder), load_settings(**settings)).find()
    return " ".join(sorted(FILES - {path.removeprefix(f"{folder}/") for path in found}))


@pytest.mark.parametrize(
    ("syntax", "top", "in_team", "expected"),
    [
        ("regexp", "old", "", "old/c.py old_1.py"),
        ("regexp", "^team # why\n[\n*.py", "", "team/a.py team/sub/b.py"),
        ("regexp", "", r"a\.py$", "team/a.py"),
        ("regexp", "", "^sub", ""),
        ("glob", "old/", "", "old/c.py"),
        ("glob", "/a.py\nteam/sub/", "", "a.py team/sub/b.py"),
        ("glob", "team", "", "lib/team/d.py team/a.py team/sub/b.py"),
        ("glob", "a.py\nold_[0-9].py", "!a.py", "a.py old_1.py"),
        ("glob", "", "/a.py\n**/b.py", "team/a.py team/sub/b.py"),
    ],
)
def test_each_syntax(tmp_path, syntax, top, in_team, expected):
    assert ignored(tmp_path, top, in_team, dag_ignore_file_syntax=syntax) == expected


def test_with_no_syntax_given_each_file_is_read_as_its_own_airflow_would(tmp_path, monkeypatch):
    top = "\ufeff old_\\d \r\n*.py\r\n"
    assert ignored(tmp_path, "old", source="from airflow.sdk import DAG") == "old/c.py"
    assert ignored(tmp_path, "old") == "old/c.py old_1.py"
    assert ignored(tmp_path, top) == " ".join(sorted(FILES))  # what cannot be a regexp is tried as a glob
    monkeypatch.setenv("AIRFLOW__CORE__DAG_IGNORE_FILE_SYNTAX", "regexp")
    assert ignored(tmp_path, top) == "old_1.py"
