import asyncio
from datetime import timedelta

import pytest

from support.project import finish, reasons, states
from tideloop.engine import DAG, BaseOperator, Engine
from tideloop.engine.authoring.triggers import TaskSkippedEvent, TaskSuccessEvent
from tideloop.sensors import (
    BaseSensorOperator,
    BaseTrigger,
    DagStateTrigger,
    FileTrigger,
    TimeDeltaTrigger,
    TriggerEvent,
    WorkflowTrigger,
)

HOUR = timedelta(hours=1)
CLEANED = []


class Scripted(BaseTrigger):
    def __init__(self, action, secret=None):
        self.action, self.secret = action, secret

    def serialize(self):
        return f"{__name__}.{'Absent' if self.action == 'misnamed' else 'Scripted'}", vars(self)

    async def run(self):
        match self.action:
            case "hangs":
                await asyncio.Event().wait()
            case "raises":
                raise ValueError("broken")
            case "succeeds":
                yield TaskSuccessEvent(xcoms={"return_value": 7})
            case "skips":
                yield TaskSkippedEvent()
            case "fires":
                yield TriggerEvent({"at": (1, 2)})

    async def cleanup(self):
        CLEANED.append(self.action)


class Defers(BaseOperator):
    def __init__(self, *, make, limit=None, **kwargs):
        super().__init__(**kwargs)
        self.make, self.limit = make, limit

    def execute(self, context):
        context["ti"].xcom_push("before", "kept")
        self.defer(trigger=self.make(), method_name="done", kwargs={"extra": HOUR}, timeout=self.limit)

    def done(self, context, event, extra):
        assert (context["ti"].xcom_pull(self.task_id, key="before"), extra) == ("kept", HOUR)
        return event


SECRET = "s3" + "cret-value"  # In two parts, since the store keeps the text of this file.


class DeferringSensor(Defers, BaseSensorOperator):
    pass


def scripted(action, kind=Defers, **options):
    return kind(make=lambda: Scripted(action, SECRET), **{"task_id": action} | options)


async def test_each_way_that_a_trigger_ends(home):
    with DAG("d") as dag:
        for action in ("fires", "succeeds", "skips", "nothing", "misnamed"):
            scripted(action)
        scripted("raises", retries=1, retry_delay=0)
    async with Engine(home, [dag]) as engine:
        run = await finish(engine, "d")
        assert (await engine.xcom(run, "fires"), await engine.xcom(run, "succeeds")) == ({"at": (1, 2)}, 7)
        assert (await states(engine, run))["skips"] == "skipped"
        why = await reasons(engine, run)
        assert "must yield a TriggerEvent" in why["nothing"]
        assert "cannot be imported" in why["misnamed"]
        assert "ValueError: broken" in why["raises"]
        assert len(await engine.attempts(run, "raises")) == 2


async def test_a_deferral_takes_no_slot_and_keeps_its_deadline_across_a_stop(home, clock):
    CLEANED.clear()
    with DAG("d", default_args={"pool": "one"}) as dag:
        scripted("hangs", task_id="limit", limit=HOUR)
        scripted("hangs", task_id="execution", execution_timeout=HOUR)
        scripted("hangs", DeferringSensor, task_id="soft", limit=HOUR, soft_fail=True)
    async with Engine(home, [dag], clock=clock, parallelism=1, shutdown_grace=3600) as engine:
        await engine.set_pool("one", 1)
        run = await engine.trigger("d")
        await clock.advance(HOUR / 2)
        assert set((await states(engine, run)).values()) == {"deferred"}
    assert CLEANED == ["hangs"] * 3
    assert b"s3cret" not in (home / "tideloop.db").read_bytes()
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(HOUR)
        ended = {
            each.task_id: (each.state, each.try_number, each.ended_at - each.started_at)
            for each in await engine.task_instances(run)
        }
    assert ended == {
        "limit": ("failed", 1, HOUR),
        "execution": ("failed", 1, HOUR),
        "soft": ("skipped", 1, HOUR),
    }


async def test_the_standard_triggers(home, clock, tmp_path):
    date = clock.now()
    with DAG("d") as dag:
        Defers(task_id="time", make=lambda: TimeDeltaTrigger(HOUR))
        Defers(task_id="file", make=lambda: FileTrigger(str(tmp_path / "*.csv")))
        Defers(task_id="task", make=lambda: WorkflowTrigger("d", [date], ["time"]))
        Defers(task_id="run", make=lambda: DagStateTrigger("other", ["success"], [date]))
    async with Engine(home, [dag, DAG("other")], clock=clock) as engine:
        run = await engine.trigger("d")
        await clock.advance(HOUR / 2)
        assert set((await states(engine, run)).values()) == {"deferred"}
        await engine.trigger("other", logical_date=date)
        (tmp_path / "a.csv").touch()
        await clock.advance(HOUR)
        assert (await engine.wait(run)).state == "success"
        assert [await engine.xcom(run, name) for name in ("time", "file", "task")] == [
            date + HOUR,
            True,
            {"status": "success"},
        ]


@pytest.mark.parametrize("command", [("dags", "test", "d"), ("tasks", "test", "d", "t")])
def test_a_trigger_in_the_dag_file_itself_runs_from_the_cli(project, command):
    project.write("""
        from airflow.models import BaseOperator
        from airflow.triggers.base import BaseTrigger, TriggerEvent
        class Here(BaseTrigger):
            def serialize(self):
                return f"{type(self).__module__}.Here", {}
            async def run(self):
                yield TriggerEvent(Variable.get("v", "default"))
        class Defers(BaseOperator):
            def execute(self, context):
                self.defer(trigger=Here(), method_name="done")
            def done(self, context, event=None):
                note(event)
        with DAG("d", schedule=None):
            Defers(task_id="t")
    """)
    project.cli(*command)
    assert project.trace() == ["default"]
