"""What Python 3.14 changed under DAG files. `make test` also runs these on that version."""

import sys

import pytest

from support.project import finish, reasons


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere multiprocessing has never forked by default")
async def test_a_pool_of_processes_runs_the_files_own_functions(project):
    project.write("""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        def square(n):
            return n * n
        with DAG("d", schedule=None):
            @task
            def pools():
                with multiprocessing.Pool(2) as pool, ProcessPoolExecutor(2) as executor:
                    return [*pool.map(square, [1, 2]), *executor.map(square, [3])]
            @task
            def chooses():
                multiprocessing.set_start_method("spawn")
                return multiprocessing.get_start_method()
            pools(), chooses()
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert await reasons(engine, run) == {}
        assert await engine.xcom(run, "pools") == [1, 4, 9]
        assert await engine.xcom(run, "chooses") == "spawn"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
async def test_annotations_may_name_what_only_type_checkers_import(project):
    project.write("""
        from dataclasses import dataclass
        from typing import TYPE_CHECKING
        from airflow.decorators import dag, task_group
        from airflow.models import BaseOperator
        from airflow.sdk import asset
        from airflow.sensors.python import PythonSensor
        from airflow.utils.session import provide_session
        if TYPE_CHECKING:
            from nowhere import Hint

        class Ours(BaseOperator):
            def __init__(self, *, n: Hint, **kwargs: Hint) -> None:
                super().__init__(**kwargs)
                self.n = n
            def execute(self, context: Hint) -> Hint:
                return self.n

        @provide_session
        def plain(ti: Hint, session: Hint = None) -> Hint:
            return ti.task_id

        def called_back(context: Hint) -> None:
            note("called back")

        @dataclass
        class Row:
            n: Hint

        @task(on_success_callback=called_back)
        def split(n: Hint, ds: Hint = None) -> dict[str, Hint]:
            return {"n": n}

        @task
        def row() -> Hint:
            return Row(3)

        @task
        def read(row: Hint):
            return row.n

        @task.external_python(python=sys.executable)
        def outside(n: Hint) -> Hint:
            return n

        @task_group
        def group(n: Hint):
            outside(split(n)["n"])

        @asset(schedule=None)
        def table(context: Hint) -> Hint:
            pass

        @dag(schedule=None)
        def d(n: Hint = 7):
            group(n), read(row())
            Ours(task_id="ours", n=1), Ours.partial(task_id="mapped").expand(n=[2])
            PythonOperator(task_id="plain", python_callable=plain)
            PythonSensor(task_id="sensor", python_callable=plain)
        d()
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert await reasons(engine, run) == {}
        found = [await engine.xcom(run, name) for name in ("group.outside", "ours", "plain", "read")]
    assert found == [7, 1, "plain", 3]
    assert project.trace() == ["called back"]
