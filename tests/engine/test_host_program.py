"""What the embedding program sees of its tasks, and they of it: context, traces, logs and models."""

import logging
import sys
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import date, timedelta
from uuid import UUID, uuid4

import pydantic
import pytest
import structlog
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from support.project import finish, reasons, utc
from tideloop.engine import (
    DAG,
    AirflowBadRequest,
    Engine,
    ParamValidationError,
    VirtualClock,
    literal,
    mask_secret,
    task,
)
from tideloop.operators import TriggerDagRunOperator

REQUEST = ContextVar("request", default=None)
UNCHOSEN = ContextVar("unchosen", default=None)
ID = UUID(int=7)


async def test_the_callers_span_and_variables_reach_its_tasks_under_the_next_leader(home):
    seen = []

    def look():
        seen.append((REQUEST.get(), UNCHOSEN.get(), trace.get_current_span().get_span_context().span_id))

    async def look_on_loop():
        look()

    with DAG("d", is_paused_upon_creation=True) as dag:
        task(look)() >> task(look_on_loop)()
    async with Engine(home, [dag]), Engine(home, [dag], context_vars=[REQUEST]) as follower:
        REQUEST.set(object())
        with pytest.raises(AirflowBadRequest, match="'request' cannot be stored"):
            await follower.trigger("d")
        REQUEST.set(ID)
        UNCHOSEN.set("private")
        with TracerProvider().get_tracer("shop").start_as_current_span("request") as span:
            run = await follower.trigger("d")
        REQUEST.set(None)
    async with Engine(home, [dag], context_vars=[REQUEST]) as engine:
        await engine.unpause("d")
        await engine.wait(run)
        await finish(engine, "d")
    assert seen == [(ID, None, span.get_span_context().span_id)] * 2 + [(None, None, 0)] * 2


async def test_a_run_that_a_task_triggers_has_the_same_caller(home):
    with DAG("parent") as parent:
        TriggerDagRunOperator(task_id="start", trigger_dag_id="child", trigger_run_id="c")
    with DAG("child") as child:
        task(lambda: REQUEST.get(), task_id="look")()
    async with Engine(home, [parent, child], context_vars=[REQUEST]) as engine:
        token = REQUEST.set(ID)
        await finish(engine, "parent")
        REQUEST.reset(token)
        assert await engine.xcom(await engine.wait(("child", "c")), "look") == ID


@pytest.mark.parametrize("executor", ["loop", "thread"])
async def test_the_programs_loggers_see_a_tasks_records_and_its_exception(home, capsys, caplog, executor):
    requests = []
    secret = "hunter2" * 2

    async def work(task):
        mask_secret(secret)
        task.log.warning("using %s", secret)
        structlog.wrap_logger(structlog.PrintLogger()).info("for_the_host")
        print("for the log")
        raise KeyError(secret)

    with DAG("d") as dag:
        task(work, executor=executor)()
    caplog.handler.addFilter(note := lambda record: requests.append(REQUEST.get()) or True)
    async with Engine(home, [dag], context_vars=[REQUEST]) as engine:
        logging.getLogger().addHandler(late := logging.StreamHandler(sys.stderr))
        try:
            REQUEST.set("r1")
            run = await finish(engine, "d")
        finally:
            logging.getLogger().removeHandler(late)
            caplog.handler.removeFilter(note)
        log = await engine.log(run, "work")
    own, failure = caplog.records
    assert (own.getMessage(), own.run_id, own.task_id) == ("using ***", run.run_id, "work")
    assert (failure.levelname, failure.event, failure.exc_info[0]) == ("ERROR", "task_failed", KeyError)
    assert requests == ["r1", "r1"]
    out, err = capsys.readouterr()
    assert "for_the_host" in out and "for the log" not in out
    assert "using ***" in err and "Traceback" in err and secret not in err
    assert log.count("using ***") == 1 and "for the log" in log


@dataclass
class Line:
    sku: UUID


@dataclass
class PlainOrder:
    day: date
    first: Line
    count: int = 1
    tags: list[str] = field(default_factory=list)
    token: UUID = field(default_factory=uuid4)


class ModelOrder(pydantic.BaseModel, validate_by_name=True):
    day: date
    first: Line
    count: int = pydantic.Field(1, alias="howMany")
    tags: list[str] = pydantic.Field(default_factory=list)
    token: UUID = pydantic.Field(default_factory=uuid4)


@pytest.mark.parametrize("kind", [PlainOrder, ModelOrder])
async def test_params_and_conf_may_be_a_model(home, kind):
    seen = []

    async def typed(params: kind, text):
        seen.extend([params, text])

    async def untyped(params):
        seen.append(params["tags"])

    with DAG("d", params=kind) as dag:
        task(typed)(text=literal("{{ x }}")) >> task(untyped)()
    order = kind(day=date(2024, 1, 2), first=Line(ID), count=7)
    async with Engine(home, [dag]), Engine(home, []) as engine:
        assert (await finish(engine, "d", order)).conf["first"] == {"sku": str(ID)}
        await finish(engine, "d", {"day": order.day, "first": {"sku": ID}})
        assert seen[:3] == [order, "{{ x }}", []]
        assert (seen[3].count, seen[3].first, seen[5]) == (1, Line(ID), [])
        for conf, cause in (({"day": order.day}, "first has no default"), ({"day": 3}, "param day")):
            with pytest.raises(ParamValidationError, match=cause):
                await engine.trigger("d", conf)
        failed = await finish(engine, "d", {"day": order.day, "first": {"sku": ID}, "token": 3})
        assert f"do not fit {kind.__name__}" in (await reasons(engine, failed))["typed"]
        with pytest.raises(AirflowBadRequest, match="a secret would be stored"):
            await engine.trigger("d", {"key": pydantic.SecretStr("x")})


@dataclass
class Parcel:
    id: UUID = field(default_factory=uuid4)


@dataclass
class PlainShipment:
    parcels: list[Parcel] = field(default_factory=lambda: [Parcel()])
    id: UUID = field(default_factory=uuid4)


class ModelShipment(pydantic.BaseModel):
    parcels: list[Parcel] = pydantic.Field(default_factory=lambda: [Parcel()])
    id: UUID = pydantic.Field(default_factory=uuid4)


@pytest.mark.parametrize("kind", [PlainShipment, ModelShipment])
async def test_what_a_factory_makes_is_the_same_for_all_tasks_of_a_run(home, kind):
    async def ids(params: kind):
        return [str(params.id), str(params.parcels[0].id)]

    clock = VirtualClock(utc(2024, 1, 1, 12))
    with DAG("d", schedule="@daily", start_date=utc(2024, 1, 1), params=kind) as dag:
        task(ids, task_id="a")() >> task(ids, task_id="b")()
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.trigger("d", {"parcels": [{}], "id": ID})
        await engine.set_schedule("d", 1, "@daily")
        await clock.advance(timedelta(days=2))
        seen = set()
        for run in await engine.runs("d"):
            stored = [run.conf["id"], run.conf["parcels"][0]["id"]]
            assert await engine.xcom(run, "a") == await engine.xcom(run, "b") == stored
            seen.update(stored)
    assert len(seen) == 10 and str(ID) in seen
