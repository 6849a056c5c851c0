"""Installing and finding provider packages, and what Tideloop gives them in Airflow's place."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path
from textwrap import dedent
from types import ModuleType

import pytest

from support.project import ROOT, soon
from support.providers import needs_provider, run_file
from tideloop.engine.compat import contexts, helpers

INFO = 'def info(): return {"name": "Acme", "config": {"acme": {"options": {"size": {"default": "3"}}}}}'
ACME = {
    "airflow/providers/acme/__init__.py": f"from airflow import __version__ as seen\n{INFO}",
    "airflow/providers/acme/triggers.py": dedent("""
        import asyncio, os, time
        from airflow.hooks.base import BaseHook
        from airflow.triggers.base import BaseTrigger, TriggerEvent
        def note(word):
            with open(os.environ["TRACE"], "a") as trace:
                print(word, file=trace)
        class Waits(BaseTrigger):
            def __init__(self, how):
                self.how = how
            def serialize(self):
                return "airflow.providers.acme.triggers.Waits", {"how": self.how}
            async def run(self):
                note("running")
                if self.how == "exits":
                    raise SystemExit
                while self.how == "blocks" and not os.path.exists(os.environ["TRACE"] + ".go"):
                    time.sleep(0.01)
                if self.how == "hangs":
                    await asyncio.Event().wait()
                found = await asyncio.get_running_loop().run_in_executor(None, BaseHook.get_connection, "c")
                yield TriggerEvent(found.host)
            async def on_kill(self):
                note("killed")
            async def cleanup(self):
                note("cleaned")
    """),
}
DEFERS = """
    from airflow.models import BaseOperator
    from airflow.providers.acme.triggers import Waits
    class Defers(BaseOperator):
        def execute(self, context):
            self.defer(trigger=Waits(context["params"]["how"]), method_name="done")
        def done(self, context, event):
            return event
    with DAG("d", schedule=None):
        Defers(task_id="t")
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def package(name, version, files, *requires, entry_points=""):
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return files | {
        f"{info}/METADATA": "\n".join([*lines, *(f"Requires-Dist: {line}" for line in requires), ""]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": entry_points,
        f"{info}/RECORD": "",
    }


def python(code, *folders):
    environment = os.environ | {"PYTHONPATH": ":".join(map(str, folders))}
    done = subprocess.run(
        [sys.executable, "-c", dedent(code)], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.fixture
def acme(tmp_path, monkeypatch):
    write(tmp_path / "site", ACME)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))


def test_install_leaves_airflow_out_and_the_provider_then_loads(project, tmp_path):
    """This installs from the package index, into a new environment that also sees this one's packages."""
    venv.create(tmp_path / "venv", symlinks=True)
    (site,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (site / "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    points = "[apache_airflow_provider]\nprovider_info=airflow.providers.acme:info"
    files = package("apache-airflow-providers-acme", "1.2", ACME, "apache-airflow>=2.11", entry_points=points)
    with zipfile.ZipFile(tmp_path / "apache_airflow_providers_acme-1.2-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)

    def tideloop(*arguments):
        command = [tmp_path / "venv/bin/python", "-c", "from tideloop.engine.cli.main import main; main()"]
        environment = os.environ | {"UV_FIND_LINKS": str(tmp_path)}
        return subprocess.run([*command, *arguments], env=environment, capture_output=True, text=True)

    project.write(DEFERS)
    assert "Run `tideloop providers install acme`" in tideloop("check", project.dags).stdout
    done = tideloop("providers", "install", "Apache_Airflow_Providers_ACME==1.2")
    assert done.returncode == 0, done.stderr
    assert [path.name for path in (site / "airflow").iterdir()] == ["providers"]
    assert tideloop("check", project.dags).returncode == 0
    row = {"package_name": "apache-airflow-providers-acme", "description": "Acme", "version": "1.2"}
    assert row in json.loads(tideloop("providers", "list", "-o", "json").stdout)
    failed = tideloop("providers", "install", "acme==9")
    assert failed.returncode == 1 and "Could not install apache-airflow-providers-acme==9" in failed.stderr


@pytest.mark.parametrize(
    ("name", "words"),
    [("standard", "built in"), ("apache-airflow", "not a provider"), ("x @ file:///x", "not a provider")],
)
def test_install_refuses_what_is_no_provider(project, name, words):
    assert words in project.cli("providers", "install", name, ok=False).stderr


def test_a_missing_provider_is_named_at_every_path_to_it():
    paths = ("providers.snowflake.hooks.x", "providers.apache.hive.hooks.hive", "hooks.hive_hooks")
    code = f"""
        from tideloop.engine import compat
        compat.install()
        for path in {paths}:
            try:
                exec(f"from airflow.{{path}} import HiveCliHook")
            except ModuleNotFoundError as error:
                print(error)
    """
    assert python(code) == [
        f"The provider {name} is not installed. Run `tideloop providers install {name}`."
        for name in ("snowflake", "apache.hive", "apache.hive")
    ]


def test_beside_real_airflow_each_keeps_its_own_and_providers_always_see_version_3(tmp_path):
    points = "[apache_airflow_provider]\nprovider_info=airflow.providers.acme:info"
    real = {
        "airflow/__init__.py": "__version__ = 'real'",
        "airflow/providers/standard/__init__.py": "raise SystemExit('the real standard provider')",
    }
    write(tmp_path, package("apache-airflow-providers-acme", "1", ACME | real, entry_points=points))
    code = """
        from tideloop.engine import compat
        import os
        os.environ["TIDELOOP_AIRFLOW_VERSION"] = "2"
        with compat.installed():
            from airflow import __version__
            from airflow.configuration import conf
            from airflow.providers.acme import seen
            from airflow.providers.standard.operators.bash import BashOperator
            print(__version__[0], seen[0], conf.getint("acme", "size"), BashOperator.__module__)
        from airflow.providers.acme import seen
        print(seen)
        try:
            compat.install()
        except Exception as error:
            print(error)
    """
    ours, theirs, refusal = python(code, tmp_path)
    assert (ours, theirs, "already imported" in refusal) == ("2 3 3 tideloop.operators.bash", "real", True)


@needs_provider("google")
@needs_provider("mysql")
def test_every_old_path_leads_to_its_class_or_names_a_package_to_install():
    code = """
        import importlib
        import airflow.providers  # the bare folder, which must not be taken for Airflow
        from tideloop.engine import compat
        compat.install()
        from tideloop.engine.imports.names import MOVED
        for module, names in MOVED.items():
            for name in names:
                try:
                    getattr(importlib.import_module(module), name)
                    print("found")
                except Exception as error:
                    print(module, name, repr(error))
    """
    lines = python(code)
    lacking = re.compile("tideloop providers install|No module named '(?!airflow)|OptionalProviderFeature")
    assert [line for line in lines if line != "found" and not lacking.search(line)] == []
    assert lines.count("found") > 550


def test_the_documented_versions_are_those_that_are_tested():
    pinned = set(re.findall(r"([\w.]+)==([\d.]+)", (ROOT / ".ci/providers").read_text()))
    assert pinned == set(re.findall(r"`([\w.]+)` (\d+\.\d+\.\d+)", (ROOT / "docs/providers.md").read_text()))


async def test_a_providers_trigger_may_block_or_exit_and_is_killed_only_by_a_person(project, acme):
    project.write(DEFERS)
    daemon = project.serve("--unpause")
    async with project.engine() as engine:
        await engine.add_connection("c", uri="http://stored")
        run = await engine.trigger("d", {"how": "blocks"})
        await soon(project.trace)
        assert (await engine.task_instance(run, "t")).state == "deferred"  # the daemon answers meanwhile
        project.allow("go")
        assert await engine.xcom(await engine.wait(run), "t") == "stored"
        assert (await engine.wait(await engine.trigger("d", {"how": "exits"}))).state == "failed"
        assert project.trace() == ["running", "cleaned"] * 2
        run = await engine.trigger("d", {"how": "hangs"})
        await soon(lambda: len(project.trace()) == 5)
        await engine.mark_task(run, "t", "failed")
        await soon(lambda: project.trace()[5:] == ["killed", "cleaned"])
        await engine.trigger("d", {"how": "hangs"})
        await soon(lambda: len(project.trace()) == 8)
    daemon.terminate()
    daemon.wait()
    assert project.trace()[7:] == ["running", "cleaned"]


async def test_timeout_interrupts_a_block_and_redact_masks(project):
    ran = await run_file(
        project,
        """
        from airflow.utils.log.secrets_masker import mask_secret, redact
        from airflow.utils.operator_helpers import context_to_airflow_vars
        from airflow.utils.timeout import timeout
        with DAG("d", schedule=None):
            @task
            def slow():
                with timeout(0.01, "too slow"):
                    wait_for("never")
            @task
            def quick(**context):
                with timeout(60):
                    mask_secret("hunter22")
                return [redact({"a": ["x hunter22"], "password": "p"}), context_to_airflow_vars(context)]
            slow(), quick()
        """,
        fails=["slow"],
    )
    assert ran.reasons["slow"] == "AirflowTaskTimeout: too slow"
    assert ran.results["quick"][0] == {"a": ["x ***"], "password": "***"}
    assert ran.results["quick"][1]["airflow.ctx.task_id"] == "quick"


def test_a_providers_own_old_modules_lead_to_their_classes(monkeypatch):
    monkeypatch.setitem(sys.modules, "json.old", ModuleType("json.old"))
    helpers.add_deprecated_classes({"old": {"Reader": "json.JSONDecoder"}}, "json")
    from json.old import Reader

    assert Reader is json.JSONDecoder and not hasattr(sys.modules["json.old"], "Writer")


def test_the_small_helpers():
    nested = {"a": None, "b": 0, "c": {"d": None}, "e": [None, ""]}
    assert helpers.prune_dict(nested) == {"b": 0, "c": {}, "e": [""]}
    assert helpers.prune_dict(nested, "truthy") == {}
    assert helpers.merge_dicts({"a": {"b": 1, "c": 1}}, {"a": {"c": 2}, "d": 3}) == {
        "a": {"b": 1, "c": 2},
        "d": 3,
    }
    assert list(helpers.chunks([1, 2, 3], 2)) == [[1, 2], [3]]
    assert [helpers.exactly_one(*given) for given in ((0, "a"), (1, "a"), ())] == [True, False, False]
    assert helpers.convert_camel_to_snake("LocalTaskJob") == "local_task_job"
    assert (helpers.qualname(Path), helpers.qualname(1)) == (f"{Path.__module__}.Path", "builtins.int")
    assert contexts.KeywordParameters.determine(lambda a, b: 0, [1], {"b": 2, "c": 3}).unpacking() == {"b": 2}
    with helpers.patch_environ({"TIDELOOP_HOME": "x", "TIDELOOP_NEW": "y"}):
        assert os.environ["TIDELOOP_HOME"] == "x"
    assert os.environ["TIDELOOP_HOME"] != "x" and "TIDELOOP_NEW" not in os.environ
