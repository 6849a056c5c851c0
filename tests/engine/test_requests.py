"""A task's requests get the same typed answers wherever it runs."""

import pytest

from support.project import finish, reasons, states
from tideloop.engine.model.requests.base import Request, RequestHandler, ServiceRequest
from tideloop.engine.runtime.attempt import Attempt
from tideloop.engine.runtime.waiting import Waiting
from tideloop.engine.service.task_requests import ServiceHandler

pytestmark = pytest.mark.anyio

ASKING = """
    from tideloop.engine.authoring.host import current_host
    from tideloop.engine.model.requests.dags import GetDag
    from tideloop.engine.model.requests.runs import GetOutline, GetRun, GetTaskSpec

    with DAG("d", schedule=None, start_date=START):
        @task(executor="{executor}")
        def ask(run_id):
            host = current_host()
            answers = [host.ask(each) for each in (GetRun("d", "first"), GetTaskSpec("d", "ask"), GetDag("d"))]
            note(*(type(each).__name__ for each in answers), repr(answers[2].start_date.year))
            note(host.ask(GetOutline("d")), host.ask(GetRun("d", 5)))

        ask()
"""
ANSWERS = ["RunRow TaskSpec DagInfo 2024", "(['ask'], {}) None"]


@pytest.mark.parametrize("executor", ["thread", "process"])
async def test_answers_have_their_types_in_a_task(project, executor):
    project.write(ASKING.format(executor=executor))
    async with project.engine() as engine:
        run = await finish(engine, "d", run_id="first")
        assert await reasons(engine, run) == {}
    assert project.trace() == ANSWERS


def test_answers_have_their_types_in_tasks_test(project):
    project.write(ASKING.format(executor="process"))
    project.cli("dags", "trigger", "d", "-r", "first")
    project.cli("tasks", "test", "d", "ask", "first")
    assert project.trace() == ANSWERS


async def test_a_record_with_a_value_of_the_wrong_type_fails_its_task(project):
    project.write("""
        from airflow.api.common.trigger_dag import trigger_dag

        with DAG("d", schedule=None):
            task(lambda: trigger_dag("d", run_id=5), task_id="starts")()
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert "got `int`" in (await reasons(engine, run))["starts"]


async def test_the_loop_must_await_an_answer_that_takes_time(project):
    project.write("""
        from tideloop.engine.authoring.host import current_host
        from tideloop.engine.model.requests.runs import GetOutline

        with DAG("d", schedule=None):
            @task
            async def asks():
                Variable.set("colour", "green")
                note(Variable.get("colour"), await current_host().ask_async(GetOutline("d")))
                note(current_host().ask(GetOutline("d")))

            asks()
    """)
    async with project.engine() as engine:
        run = await finish(engine, "d")
        assert "would block the event loop" in (await reasons(engine, run))["asks"]
    assert project.trace() == ["green (['asks'], {})"]


async def test_a_task_can_count_the_slots_in_use(project):
    project.write("""
        from airflow.models import Pool

        with DAG("d", schedule=None):
            @task(pool="cards", pool_slots=2)
            def count():
                pool = Pool.get_pool("cards")
                note(pool.occupied_slots(), pool.open_slots())

            count()
    """)
    async with project.engine() as engine:
        await engine.set_pool("cards", 5)
        assert await states(engine, await finish(engine, "d")) == {"count": "success"}
    assert project.trace() == ["2 3"]


async def test_a_callback_hears_of_the_timeout_of_a_task_that_had_to_be_killed(project, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__KILLED_TASK_CLEANUP_TIME", "0")
    project.write("""
        def failed(context):
            note(type(context["exception"]).__name__, context["exception"])

        with DAG("d", schedule=None):
            @task(execution_timeout=timedelta(seconds=1), on_failure_callback=failed)
            def deaf():
                signal.signal(signal.SIGALRM, signal.SIG_IGN)
                wait_for("ever")

            deaf()
    """)
    async with project.engine(killed_task_cleanup_time=0.3) as engine:
        await finish(engine, "d")
    assert project.trace() == ["AirflowTaskTimeout The task ran past its execution_timeout of 1 s."]


def _descendants(kind):
    return [each for child in kind.__subclasses__() for each in (child, *_descendants(child))]


def test_every_request_has_its_own_name_and_a_handler():
    import tideloop.engine.tools.check.folder  # noqa: F401 - it has the handler of a check's report

    kinds = [kind for kind in _descendants(Request) if not kind.__subclasses__()]
    assert len({kind.__name__ for kind in kinds}) == len(kinds) > 50
    answered = {kind for handler in _descendants(RequestHandler) for kind in handler._methods}
    # The engine's handle on a helper process answers these two itself.
    assert {kind.__name__ for kind in set(kinds) ^ answered} == {"TakeErrand", "TakeNotice"}
    assert set(ServiceHandler._methods) == {kind for kind in kinds if issubclass(kind, ServiceRequest)}
    not_for_attempts = (
        set(kinds) - set(Attempt._methods) - set(Waiting._methods) - set(ServiceHandler._methods)
    )
    assert {kind.__module__.rpartition(".")[2] for kind in not_for_attempts} == {
        "errands",
        "inspecting",
        "listening",
        "timetables",
        "watchers",
    }
