"""Tasks that wait for a person's answer or for a program's signal."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from support.project import reasons, states
from tideloop.engine import DAG, Engine, Param, task
from tideloop.engine.model.errors import (
    AirflowBadRequest,
    AirflowNotFoundException,
    AlreadyExists,
    NotAssigned,
    NotWaiting,
    ParamValidationError,
)
from tideloop.engine.model.query_fields import AuditQuery
from tideloop.engine.service.engine import services_of
from tideloop.operators import (
    ApprovalOperator,
    EmptyOperator,
    HITLBranchOperator,
    HITLEntryOperator,
    HITLOperator,
)
from tideloop.sensors import SignalSensor

pytestmark = pytest.mark.anyio
HOUR = timedelta(hours=1)


async def started(engine, dag_id, **options):
    run = await engine.trigger(dag_id, **options)
    await engine.clock.advance(0)
    return run


async def test_an_answer_outlives_restarts_is_taken_once_and_a_clear_asks_again(home, clock):
    told = []
    with DAG("pay", params={"of_the_dag": 1}) as dag:
        ApprovalOperator(
            task_id="ok",
            subject="Pay {{ run_id }}?",
            params={"amount": Param(type="integer"), "note": "none"},
            assigned_users=[{"id": "ann", "name": "Ann"}, {"id": "7", "name": "bo"}],
            notifiers=lambda context: told.append(context["task"].subject),
        ) >> EmptyOperator(task_id="send")

    async with Engine(home, [dag], clock=clock, parallelism=1) as engine:
        run = await started(engine, "pay", run_id="a")
        other = await started(engine, "pay", run_id="b")
        assert await states(engine, other) == {"ok": "awaiting_input", "send": None}

    async with Engine(home, [dag], clock=clock) as engine:
        asked, _ = await engine.questions("pay")
        assert (asked.question.subject, list(asked.question.params)) == ("Pay a?", ["amount", "note"])
        assert "waits for ann or bo to answer 'Pay a?'" in await engine.why_task(run, "ok")
        for error, chosen, given, user in [
            (NotAssigned, "Approve", {"amount": 1}, "Ann"),
            (AirflowBadRequest, "Maybe", {"amount": 1}, "ann"),
            (AirflowBadRequest, ["Approve", "Reject"], {"amount": 1}, "ann"),
            (ParamValidationError, "Approve", {}, "ann"),
            (ParamValidationError, "Approve", {"amount": "1"}, "ann"),
            (ParamValidationError, "Approve", {"amount": 1, "nose": ""}, "ann"),
        ]:
            with pytest.raises(error):
                await engine.respond(run, "ok", chosen, given, user=user)
        await engine.pause("pay")
        await engine.respond(run, "ok", "Reject", {"amount": 5}, user="bo")

    async with Engine(home, [dag], clock=clock) as engine:
        with pytest.raises(AlreadyExists, match="with Reject, by bo"):
            await engine.respond(run, "ok", "Approve", {"amount": 5}, user="ann")
        await engine.unpause("pay")
        await engine.wait(run)
        assert await states(engine, run) == {"ok": "success", "send": "skipped"}
        answer = await engine.xcom(run, "ok")
        assert answer["params_input"] == {"amount": 5, "note": "none"}
        assert answer["responded_by_user"] == {"id": "bo", "name": "bo"}
        [entry] = (await services_of(engine).search.search_audit(AuditQuery())).items
        assert (entry.event, entry.owner, entry.task_id) == ("respond", "bo", "ok")
        assert "Reject" in entry.detail

        await engine.clear("pay", run_id="a")
        await clock.advance(0)
        await engine.respond(run, "ok", "Approve", {"amount": 6}, user="ann")
        await engine.wait(run)
        assert await states(engine, run) == {"ok": "success", "send": "success"}

        await engine.mark_task(other, "ok", "failed")
        assert await engine.questions() == []
        with pytest.raises(NotWaiting):
            await engine.respond(other, "ok", "Approve", {"amount": 6}, user="ann")
    assert told == ["Pay a?", "Pay b?", "Pay a?"]


async def test_timeouts_branches_and_mapped_questions(home, clock):
    with DAG("ask") as dag:
        HITLEntryOperator(task_id="entry", subject="?", params={"n": 3}, execution_timeout=HOUR)
        HITLOperator(
            task_id="none", subject="?", options=["a"], response_timeout=HOUR, retries=1, retry_delay=HOUR
        )
        ApprovalOperator(task_id="strict", subject="?", fail_on_reject=True)
        ApprovalOperator.partial(task_id="each").expand(subject=["x", "y"])
        HITLBranchOperator(
            task_id="way",
            subject="?",
            options=["Left", "b", "c"],
            options_mapping={"Left": "a"},
            multiple=True,
            response_timeout=9 * HOUR,
            execution_timeout=timedelta(minutes=1),
        ) >> [EmptyOperator(task_id=name) for name in "abc"]

    async with Engine(home, [dag], clock=clock) as engine:
        run = await started(engine, "ask")
        await clock.advance(HOUR / 2)
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(HOUR / 2)
        answer = await engine.xcom(run, "entry")
        assert (answer["chosen_options"], answer["params_input"]) == (["OK"], {"n": 3})
        assert answer["responded_by_user"] is None
        assert (await reasons(engine, run))["none"].startswith("HITLTimeoutError")
        await clock.advance(HOUR)
        await engine.respond(run, "none", "a")
        await engine.respond(run, "strict", "Reject")
        await engine.respond(run, "way", ["Left", "c"])
        for index, chosen in enumerate(["Approve", "Reject"]):
            await engine.respond(run, "each", chosen, map_index=index)
        await engine.wait(run)
        ended = await states(engine, run)
        assert [ended[name] for name in ("none", "strict", "a", "b", "c")] == [
            *("success", "failed", "success", "skipped", "success")
        ]
        assert [each["chosen_options"] for each in await engine.xcom(run, "each")] == [
            ["Approve"],
            ["Reject"],
        ]


async def test_an_answer_may_come_while_the_notifier_still_runs(home, clock):
    async def answer_at_once(context):
        await context["resources"]["engine"][0].respond(("fast", "a"), "ok", "Approve")

    with DAG("fast") as dag:
        ApprovalOperator(task_id="ok", subject="?", notifiers=[answer_at_once])
    engines = []
    async with Engine(home, [dag], clock=clock, resources={"engine": engines}) as engine:
        engines.append(engine)
        assert (await engine.wait(await engine.trigger("fast", run_id="a"))).state == "success"


async def test_signals_come_early_or_late_and_through_a_follower(home, clock):
    with DAG("order") as dag:

        @task
        async def parts():
            return [1, 2]

        paid = SignalSensor(task_id="paid", timeout=HOUR)
        paid >> SignalSensor(task_id="packed") >> (made := parts())
        SignalSensor.partial(task_id="part").expand(timeout=made)

    async with Engine(home, [dag], clock=clock) as engine, Engine(home, [dag], clock=clock) as follower:
        run = await started(engine, "order")
        late = await started(engine, "order")
        assert "waits for a signal, until" in await engine.why_task(run, "paid")
        assert not services_of(engine)._backend.runtime.dispatcher.live
        await follower.signal(run, "packed", {"at": (1, HOUR)})
        await follower.signal(run, "packed", {"at": (1, HOUR)})
        for index in (0, 1):
            await engine.signal(run, "part", index, map_index=index)
        with pytest.raises(AlreadyExists):
            await follower.signal(run, "packed", "other")
        with pytest.raises(AirflowBadRequest, match="not a SignalSensor"):
            await engine.signal(run, "parts")
        with pytest.raises(AirflowBadRequest, match="is mapped"):
            await engine.signal(run, "part")
        with pytest.raises(AirflowNotFoundException):
            await engine.signal(run, "payed")
        await clock.advance(HOUR / 2)

    async with Engine(home, [dag], clock=clock) as engine:
        await engine.signal(run, "paid")
        assert (await engine.wait(run)).state == "success"
        assert await engine.xcom(run, "packed") == {"at": (1, HOUR)}
        assert await engine.xcom(run, "part") == [0, 1]
        await clock.advance(HOUR / 2)
        assert (await reasons(engine, late))["paid"].startswith("AirflowSensorTimeout")
        with pytest.raises(NotWaiting):
            await engine.signal(late, "paid")

        await engine.clear("order", ["paid"], run_id=run.run_id)
        await clock.advance(0)
        await engine.signal(run, "paid", "again")
        await engine.wait(run)
        assert await engine.xcom(run, "paid") == "again"


class TakingTheLongWay(SignalSensor):
    pass


async def test_a_signal_that_needs_no_attempt_leaves_what_an_attempt_would(home, clock):
    def order(kind):
        with DAG(kind.__name__) as dag:
            kind(task_id="paid", timeout=HOUR, pool="bank") >> EmptyOperator(task_id="ship")
        return dag

    async def signalled(dag_id, payload, held=False):
        run = await started(engine, dag_id)
        await engine.set_pool("bank", 0 if held else 1)
        async with engine.events(dag_id) as events:
            await engine.signal(run, "paid", payload)
            on_return = (await states(engine, run))["paid"] if held else None
            await engine.set_pool("bank", 1)
            seen = [await anext(events)]
            while seen[-1].task_id is not None:
                seen.append(await anext(events))
        key = driver.history.run(dag_id, run.run_id).key
        rows = [replace(row, run=0) for row in driver.history.tasks(key)]
        told = [(event.task_id, event.state, event.try_number) for event in seen]
        return (
            rows,
            told,
            on_return,
            driver.xcoms.names(key, None),
            driver.xcoms.get(key, "paid", "return_value"),
            await engine.log(run, "paid"),
        )

    async with Engine(home, [order(SignalSensor), order(TakingTheLongWay)], clock=clock) as engine:
        driver = services_of(engine)._backend.runtime.driver
        short = []
        driver.events.ran_at_once.subscribe(short.append)
        await engine.set_pool("bank", 1)
        plain = [None, "é", 0, [], {"items": [1.5, {"a": None}]}]
        for case in [*((each,) for each in plain), ((1, HOUR),), ("in a full pool", True)]:
            assert await signalled("SignalSensor", *case) == await signalled("TakingTheLongWay", *case)
        assert len(short) == len(plain)
