"""Virtualenv and external-Python tasks: where their packages come from, and what their functions get."""

import sys

import pytest

from support.indexes import build_wheel, forget_pip_settings
from support.project import finish, reasons, utc

ORIGINS = """
    from airflow.operators.python import ExternalPythonOperator, PythonVirtualenvOperator
    def origins(*modules):
        import pip
        return [getattr(__import__(name), "ORIGIN", "shared") for name in modules]
    def venv(task_id, *names, **options):
        modules = [name for name in names if "airflow" not in name]
        PythonVirtualenvOperator(
            task_id=task_id, python_callable=origins, op_args=modules, requirements=names, **options
        )
"""


@pytest.fixture(autouse=True)
def no_pip_settings(monkeypatch, tmp_path):
    forget_pip_settings(monkeypatch, tmp_path)
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "no-index").as_uri())


async def results(project, **options):
    """What each task of the DAG `d` returned, or else why it failed."""
    async with project.engine() as engine:
        await engine.set_variable("stage", "production")
        run = await finish(engine, "d", **options)
        tasks = await engine.task_instances(run)
        return {task.task_id: await engine.xcom(run, task.task_id) for task in tasks} | await reasons(
            engine, run
        )


async def test_packages_come_from_pip_conf_unless_the_system_has_them(
    project, serve_index, tmp_path, monkeypatch
):
    private = serve_index("private")
    private.add("acme", "1", "apache-airflow>=2.4", "click")
    private.add("click", "99")
    (private.folder / "acme/acme-2.tar.gz").write_text("No wheel, and no use.")
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {private.url}\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.delenv("PIP_INDEX_URL")
    project.write(f"""{ORIGINS}
    with DAG("d", schedule=None):
        venv("t", "acme", "click", "apache-airflow", pip_install_options=["--prefer-binary"])
    """)
    assert await results(project) == {"t": ["private 1", "shared"]}


async def test_a_later_index_gives_only_what_the_earlier_lack(project, serve_index, monkeypatch):
    private = serve_index("private", login=b"me:p@ss/word")
    public = serve_index("public")
    private.add("acme", "1", "cog", "apache-airflow")
    private.add("cog", "1")
    (private.folder / "acme/acme-2.tar.gz").write_text("No wheel, and no use.")
    private.add("same", "99")
    for name in ("acme", "cog", "common", "click", "same"):
        public.add(name, "99")
    monkeypatch.setenv(
        "AIRFLOW_CONN_OURS", f'{{"host": "{private.url}", "login": "me", "password": "p@ss/word"}}'
    )
    monkeypatch.setenv("AIRFLOW_CONN_THEIRS", f'{{"host": "{public.url}"}}')
    project.write(f"""{ORIGINS}
    with DAG("d", schedule=None):
        urls = ["http://me:p%40ss%2Fword@{private.host}/", "{public.url}"]
        venv("urls", "acme", "cog", "common", "click", index_urls=urls,
             pip_install_options=["--prefer-binary", "--no-warn-script-location"])
        venv("pip", "same", index_urls=urls, pip_install_options=["--ignore-requires-python"])
        venv("stored", "cog", "click", index_urls_from_connection_ids=["{{{{ 'ours' }}}}", "theirs"],
             system_site_packages=False)
    """)
    assert await results(project) == {
        "urls": ["private 1", "private 1", "public 99", "shared"],
        "pip": ["private 99"],
        "stored": ["private 1", "public 99"],
    }
    assert not any("ss%2Fword" in log.read_text() for log in project.home.rglob("*.log"))


async def test_an_option_of_uvs_and_a_library_that_prepares_its_own_virtualenv(project, tmp_path):
    build_wheel(tmp_path / "wheels", "acme", "1rc1")
    build_wheel(tmp_path / "wheels", "acme", "0")
    (tmp_path / "own").mkdir()
    (tmp_path / "own/lock").touch()
    project.write(f"""
        from airflow.providers.standard.utils.python_virtualenv import prepare_virtualenv
        with DAG("d", schedule=None):
            @task
            def prepares():
                options = ["-f", "{tmp_path}/wheels", "--prerelease", "allow"]
                python = prepare_virtualenv("{tmp_path}/own", "python3", False, ["acme"], None, options, [])
                return subprocess.check_output([python, "-c", "import acme; print(acme.ORIGIN)"], text=True)
            prepares()
    """)
    assert await results(project) == {"prepares": "1rc1\n"}
    assert (tmp_path / "own/lock").exists()


@pytest.mark.parametrize("serializer", ["pickle", "dill"])
async def test_the_function_gets_the_context_and_the_stored_variables(project, serializer):
    project.write(f"""
        import pendulum
        with DAG("d", schedule=None, params={{"n": 1}}):
            @task.external_python(python={sys.executable!r}, serializer={serializer!r})
            def sees(dates, dag, task, dag_run, params, macros, ds, **rest):
                from airflow.models import Variable
                return [
                    dates[0].timezone_name, dates[0].hour, dag.dag_id, task.task_id, dag_run.run_type,
                    dag_run.conf, params, macros.ds_add(ds, 1), rest["conf"].get("core", "default_timezone"),
                    Variable.get("stage", "development"), "ti" in rest,
                ]

            @task.external_python(python={sys.executable!r})
            def asks_too_much(dag_run):
                dag_run.get_task_instances()

            sees([pendulum.datetime(2024, 1, 1, 9, tz="Asia/Seoul")]), asks_too_much()
    """)
    found = await results(project, conf={"n": 2}, logical_date=utc(2024, 1, 5))
    assert found["sees"] == [
        *("Asia/Seoul", 9, "d", "sees", "manual"),
        *({"n": 2}, {"n": 2}, "2024-01-06", "utc"),
        *("production", False),
    ]
    assert "does not send dag_run.get_task_instances to another Python" in found["asks_too_much"]


async def test_a_subclass_overrides_are_called(project):
    project.write("""
        from airflow.operators.python import PythonVirtualenvOperator
        class Ours(PythonVirtualenvOperator):
            def determine_kwargs(self, context):
                return {**super().determine_kwargs(context), "added": 1}
            def execute_callable(self):
                return [super().execute_callable(), sorted(self.op_kwargs)]
            def get_python_source(self):
                return super().get_python_source().replace("old", "new")
            def _prepare_venv(self, venv_path):
                super()._prepare_venv(venv_path)
                (venv_path / "mark").write_text("prepared")

        def function(added, **context):
            import sys
            return ["old", added, open(f"{sys.prefix}/mark").read(), type(context["logical_date"]).__name__]

        with DAG("d", schedule=None):
            Ours(task_id="t", python_callable=function, system_site_packages=False)
    """)
    [result, names] = (await results(project, logical_date=utc(2024, 1, 5)))["t"]
    assert result == ["new", 1, "prepared", "datetime"]
    assert {"added", "ds", "dag", "conf"} <= set(names)
