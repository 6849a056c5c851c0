"""`tideloop check --fix`, in a new environment and with an index of its own."""

import json
import subprocess
import sysconfig
import tarfile
import venv

from support.indexes import build_wheel, forget_pip_settings


def test_it_installs_what_it_can_and_an_older_provider_where_the_code_needs_one(project, monkeypatch):
    root = project.root
    forget_pip_settings(monkeypatch, root)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(root / "wheels"))
    venv.create(root / "venv", symlinks=True)
    [site] = root.glob("venv/lib/*/site-packages")
    (site / "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    for version, names in {"1.0": "Old", "2.0": "Old", "2.3": "Old", "3.1": "New", "4.0": "New"}.items():
        files = {
            "airflow/providers/acme/__init__.py": "",
            "airflow/providers/acme/hooks.py": f"class {names}: ...",
        }
        build_wheel(root / "wheels", "apache-airflow-providers-acme", version, files=files)
    build_wheel(root / "wheels", "their-library", "1.0")
    with tarfile.open(root / "wheels/apache_airflow_providers_broken-1.0.tar.gz", "w:gz"):
        pass
    (root / "requirements.txt").write_text("their-library\n")
    project.write("from airflow.providers.acme.hooks import Old\nimport their_library", "a.py")
    project.write("from airflow.providers.broken.hooks import Hook", "b.py")

    def check(*options):
        command = [root / "venv/bin/python", "-c", "from tideloop.engine.cli.main import main; main()"]
        return subprocess.run([*command, "check", project.dags, *options], capture_output=True, text=True)

    done = check("--fix", "-o", "json")
    assert {row["file"]: row["ok"] for row in json.loads(done.stdout)} == {"a.py": True, "b.py": False}, (
        done.stderr
    )
    assert "Add apache-airflow-providers-acme==2.3 to your requirements" in done.stderr
    assert "Could not install apache-airflow-providers-broken." in done.stderr
    assert done.returncode == 1

    project.write("from airflow.providers.acme.hooks import New", "b.py")
    done = check("--fix")
    [cause] = [line for line in done.stdout.splitlines() if line.startswith("Fault")]
    assert "The installed version of the provider acme has no airflow.providers.acme.hooks.New" in cause
    assert "No older version of apache-airflow-providers-acme has" in done.stderr
