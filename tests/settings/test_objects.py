"""The methods of Variable and Connection that need a running task."""

from support.project import finish
from support.providers import needs_provider, run_file


async def test_variables_are_listed_updated_and_deleted(project):
    source = """
        with DAG("d", schedule=None):
            @task
            def t():
                Variable.set("a_1", 1, "first", session=None)
                Variable.setdefault("a_2", {"n": 2}, deserialize_json=True)
                Variable.set("b", 3)
                Variable.update("a_1", 4)
                read = [Variable.get("a_1"), Variable.get("a_2", deserialize_json=True), Variable.keys("a_")]
                return [*read, Variable.delete("b"), Variable.delete("b")]
            t()
            task(lambda: Variable.get("a_1", team_name="sales"), task_id="team")()
    """
    ran = await run_file(project, source, fails=["team"])
    assert ran.results["t"] == ["4", {"n": 2}, ["a_1", "a_2"], 1, 0]
    assert "does not support Variable.team_name" in ran.reasons["team"]


@needs_provider("sqlite")
async def test_a_connection_that_is_not_stored_is_tested_masked_and_passed_on(project):
    source = """
        from airflow.models import Connection
        def make():
            return Connection("c", "sqlite", password="hunter22", extra={"a": '{"b": 1}'})
        with DAG("d", schedule=None):
            @task
            def first():
                print(make().password)
                for path in (os.environ["TRACE"] + ".db", "/no/such.db"):
                    note(Connection("c", "sqlite", host=path).test_connection()[0])
                return make()
            @task
            def second(given):
                return [given == make(), given.get_extra_dejson(nested=True)]
            second(first())
    """
    project.write(source)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert await engine.xcom(run, "second") == [True, {"a": {"b": 1}}]
        assert "***" in await engine.log(run, "first")
    assert project.trace() == ["True", "False"]
