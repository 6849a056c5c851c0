"""The examples, and Tideloop as users install it."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from support.project import ROOT, needs


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_examples_folder_runs(project):
    shutil.copytree(ROOT / "examples", project.dags, dirs_exist_ok=True)
    project.catch_up()
    assert project.rows("dags", "list-import-errors") == []
    assert len(project.rows("dags", "list-runs", "daily_sales", "--state", "success")) == 31
    assert project.cli("tasks", "logs", "partner_report", "report", "2024-03-01").stdout.startswith(
        "6 addresses"
    )
    assert project.rows("dags", "list-runs", "tide_gauges", "--state", "success")
    assert (
        "\n2024-01-30 made 500.0"
        in project.cli("tasks", "logs", "daily_sales", "celebrate", "2024-01-30").stdout
    )


def test_the_embedded_example_runs():
    assert run(sys.executable, ROOT / "examples/embedded.py") == "success Total: 42 EUR\n"


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=needs("git"))])
def test_installed_outside_the_checkout_it_runs_a_catchup(tmp_path, source):
    copy, venv, dags = tmp_path / "source", tmp_path / "venv", tmp_path / "dags"
    for name in ("engine", "operators", "sensors"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    pip = sys.executable, "-m", "pip"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, copy)
        [requirement] = tmp_path.glob("*.whl")
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
        for step in (("init",), ("add", "."), (*identity, "commit", "-m", "test")):
            run("git", *step, cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    # The new environment borrows the dependencies, but not the editable install, so nothing is downloaded.
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(
        *pip,
        "--python",
        venv / "bin/python",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "-I",
        requirement,
    )
    shutil.rmtree(copy)

    dags.mkdir()
    shutil.copy(ROOT / "benchmarks/workloads/catchup.py", dags)
    options = {"cwd": tmp_path, "env": os.environ | {"BENCH_N": "20"}}
    assert str(venv) in run(
        venv / "bin/python", "-c", "import tideloop.engine as e; print(e.__file__)", **options
    )
    run(venv / "bin/tideloop", "serve", dags, "--unpause", "--port", "0", "--until-idle", **options)
    runs = json.loads(run(venv / "bin/tideloop", "dags", "list-runs", "catchup", "-o", "json", **options))
    assert [each["state"] for each in runs] == ["success"] * 20
    assert not list(packages.glob("airflow*"))
