"""What a service asks of its workflows: pokes that await, cancelling, reruns, and pools with a rate."""

import asyncio
from collections import Counter
from datetime import timedelta
from itertools import pairwise

import pytest

from support.project import reasons, states
from tideloop.engine import DAG, Engine, RunHasEnded, TideloopError, VirtualClock, now, sleep, task
from tideloop.sensors import BaseSensorOperator, BaseTrigger, SignalSensor, TimeDeltaSensor, TriggerEvent


@pytest.fixture
def clock():
    return VirtualClock(patience=0.2)


async def hang():
    await asyncio.Event().wait()


class Calls(BaseTrigger):
    def serialize(self):
        return f"{__name__}.Calls", {}

    async def run(self):
        yield TriggerEvent(await self.resources["call"]())


class Defers(BaseSensorOperator):
    async def execute(self, context):
        self.defer(trigger=Calls(), method_name="done")

    def done(self, context, event):
        return event


# Pokes and triggers that await


async def test_a_timeout_ends_a_poke_or_a_trigger_that_never_returns(home, clock):
    with DAG("d") as dag:
        task.sensor(hang, task_id="fails", timeout=60, retries=2)()
        task.sensor(hang, task_id="skips", timeout=60, soft_fail=True, silent_fail=True)()
        Defers(task_id="defers", timeout=60)
    async with Engine(home, [dag], clock=clock, resources={"call": hang}) as engine:
        run = await engine.trigger("d")
        await clock.advance(59)
        assert await states(engine, run) == {"fails": "running", "skips": "running", "defers": "deferred"}
        await clock.advance(1)
        assert await states(engine, run) == {"fails": "failed", "skips": "skipped", "defers": "failed"}
        assert "Its timeout is 60 s" in (await reasons(engine, run))["fails"]


async def test_a_timeout_ends_an_async_poke_on_a_thread(home):
    with DAG("d") as dag:
        task.sensor(hang, timeout=0.3, executor="thread")()
    async with Engine(home, [dag]) as engine:
        assert (await engine.wait(await engine.trigger("d"))).state == "failed"


async def test_the_virtual_clock_waits_for_real_work_and_for_the_last_poke(home, clock):
    async def call():
        await asyncio.sleep(0.02)
        await sleep(30)
        await asyncio.sleep(0.02)
        return True

    async def once():
        await asyncio.sleep(0.02)
        return True

    with DAG("d") as dag:
        Defers(task_id="defers", timeout=31)
        task.sensor(call, timeout=31)()
        task.sensor(once, timeout=0)()
    async with Engine(home, [dag], clock=clock, resources={"call": call}) as engine:
        run = await engine.trigger("d")
        await clock.advance(3600)
        assert await states(engine, run) == dict.fromkeys(("defers", "call", "once"), "success")


async def test_a_stop_does_not_wait_for_a_poke_and_costs_it_no_try(home, clock):
    notified = asyncio.Event()
    with DAG("d") as dag:
        task.sensor(notified.wait)()
    async with asyncio.timeout(60), Engine(home, [dag], clock=clock, shutdown_grace=600) as engine:
        run = await engine.trigger("d")
        await clock.advance(1)
    async with Engine(home, [dag], clock=clock) as engine:
        await clock.advance(1)
        notified.set()
        await clock.advance(0)
        [sensor] = await engine.task_instances(run)
        assert (sensor.state, sensor.try_number) == ("success", 1)


async def test_only_a_dag_with_a_schedule_or_a_limit_holds_runs_back(home, clock):
    options = {"open": {}, "limited": {"max_active_runs": 3}, "yearly": {"schedule": "@yearly"}}
    dags = [DAG(name, start_date=clock.now(), **given) for name, given in options.items()]
    for dag in dags:
        SignalSensor(task_id="paid", dag=dag)
    async with Engine(home, dags, clock=clock) as engine:
        await asyncio.gather(*(engine.trigger(name, run_id=f"r{n}") for name in options for n in range(20)))
        await clock.advance(1)
        assert [len(await engine.runs(name, "running")) for name in options] == [20, 3, 16]


# Poking


@pytest.mark.parametrize("mode", ["poke", "reschedule"])
@pytest.mark.parametrize("executor", ["loop", "thread"])
async def test_a_follower_has_a_sensor_ask_again(home, clock, mode, executor):
    asked = []

    async def stock():
        asked.append(now())
        return len(asked) == 3

    with DAG("d") as dag:
        task.sensor(stock, poke_interval=3600, mode=mode, executor=executor)() >> task(int)()
        TimeDeltaSensor(task_id="later", delta=timedelta(days=1))
    async with Engine(home, [dag], clock=clock), Engine(home, [dag]) as engine:
        run = await engine.trigger("d")
        for count in (1, 2):
            await clock.advance(1)
            assert len(asked) == count
            assert await engine.poke(run, "stock") and await engine.poke(run, "later")
        await clock.advance(1)
        assert await states(engine, run) == {"stock": "success", "int": "success", "later": "running"}
        assert not await engine.poke(run, "stock")
        with pytest.raises(TideloopError, match="not a sensor"):
            await engine.poke(run, "int")


async def test_a_poke_during_a_poke_is_not_lost_and_a_trigger_starts_afresh(home, clock):
    answered = asyncio.Event()
    calls = Counter()

    async def stock():
        calls["stock"] += 1
        await answered.wait()
        return calls["stock"] > 1

    async def call():
        calls["trigger"] += 1
        return calls["trigger"] > 1 or await hang()

    with DAG("d") as dag:
        task.sensor(stock, poke_interval=3600)()
        Defers(task_id="defers")
    async with Engine(home, [dag], clock=clock, resources={"call": call}) as engine:
        run = await engine.trigger("d")
        await clock.advance(1)
        await engine.poke(run, "stock")
        await engine.poke(run, "defers")
        answered.set()
        assert (await engine.wait(run)).state == "success"


# Cancelling


def order(happened, refund_may_end=None):
    async def ship():
        try:
            await hang()
        finally:
            await asyncio.sleep(0.05)
            happened.append("stopped")

    async def refund():
        happened.append("refund")
        await (refund_may_end.wait() if refund_may_end else asyncio.sleep(0))

    with DAG("order") as dag:
        reserve = task(int, task_id="reserve")()
        release = task(happened.append, task_id="release")("release").as_teardown(setups=reserve)
        shipped = task(ship, retries=3, on_failure_callback=lambda _: happened.append("callback"))()
        paid = SignalSensor(task_id="paid")
        reserve >> [shipped, paid] >> task(int, task_id="thank")() >> release
        [shipped, paid] >> task(refund, trigger_rule="one_failed")() >> task(int, task_id="tell")()
    return dag


CANCELLED = {"ship": "failed", "paid": "failed", "thank": "upstream_failed"}
CANCELLED |= dict.fromkeys(("reserve", "release", "refund", "tell"), "success")


async def test_a_cancelled_run_compensates_once_its_work_has_stopped(home):
    happened = []
    refund_may_end = asyncio.Event()
    dag = order(happened, refund_may_end)
    async with Engine(home, [dag]), Engine(home, [dag]) as engine:
        run = await engine.trigger("order")
        await engine.wait_for_task(run, "ship", "running")
        await engine.wait_for_task(run, "paid", "awaiting_input")
        assert (await engine.cancel(run)).state == "running"
        await engine.wait_for_task(run, "refund", "running")
        await engine.cancel(run)
        refund_may_end.set()
        ended = await engine.wait(run)
        assert (ended.state, ended.reason) == ("failed", "cancelled")
        assert await states(engine, run) == CANCELLED
        assert (happened[0], sorted(happened[1:])) == ("stopped", ["callback", "refund", "release"])
        assert await engine.cancel(run) == ended


async def test_a_cancel_outlasts_a_pause_and_a_restart(home):
    dag = order([])
    async with Engine(home, [dag]) as engine:
        run = await engine.trigger("order")
        await engine.wait_for_task(run, "ship", "running")
        await engine.pause("order")
        await engine.cancel(run)
    async with Engine(home, [dag]) as engine:
        await engine.unpause("order")
        assert (await engine.wait(run)).reason == "cancelled"
        assert await states(engine, run) == CANCELLED


async def test_a_run_that_never_began_has_nothing_to_undo(home, clock):
    async with Engine(home, [order([])], clock=clock) as engine:
        run = await engine.trigger("order", run_after=clock.now() + timedelta(days=1))
        assert (await engine.cancel(run)).state == "failed"
        assert set((await states(engine, run)).values()) == {"skipped"}


async def test_the_compensation_of_a_queued_run_keeps_to_max_active_runs(home, clock):
    with DAG("d", max_active_runs=1) as dag:
        SignalSensor(task_id="paid") >> task(int, task_id="refund", trigger_rule="one_failed")()
    async with Engine(home, [dag], clock=clock) as engine:
        first = await engine.trigger("d", run_id="first")
        await engine.signal(first, "paid", None)
        await engine.wait(first)
        second = await engine.trigger("d", run_id="second")
        await engine.clear("d", run_id="first")
        assert (await engine.cancel(first)).state == "queued"
        await clock.advance(1)
        assert await states(engine, first) == {"paid": "failed", "refund": None}
        await engine.signal(second, "paid", None)
        assert (await engine.wait(first)).reason == "cancelled"
        assert await states(engine, first) == {"paid": "failed", "refund": "success"}


async def test_a_success_is_left_alone_unless_the_caller_means_it(home):
    with DAG("d") as dag:
        task(int)()
    async with Engine(home, [dag]), Engine(home, [dag]) as engine:
        run = await engine.trigger("d")
        await engine.wait(run)
        for call in (engine.cancel(run), engine.mark_run(("d", run.run_id), "failed")):
            with pytest.raises(RunHasEnded, match="succe"):
                await call
        assert (await engine.wait(run)).state == "success"
        assert (await engine.mark_run(("d", run.run_id), "failed", force=True)).state == "failed"


# Interruptions


@pytest.mark.parametrize("how", ["stop", "crash"])
async def test_a_task_may_ask_to_be_run_again_after_an_interruption(home, how):
    begun = asyncio.Queue()
    may_end = asyncio.Event()

    async def work():
        begun.put_nowait(None)
        await may_end.wait()

    with DAG("d") as dag:
        task(work, task_id="again", on_interrupt="rerun")()
        task(work, task_id="once")()
        with pytest.raises(TideloopError, match="one of fail, rerun"):
            task(work, on_interrupt="retry")()
    async with Engine(home, [dag], shutdown_grace=0) as engine:
        run = await engine.trigger("d")
        await begun.get(), await begun.get()
        if how == "crash":
            engine._life.cancel()
            await engine.stopped()
            engine._life = None
    may_end.set()
    async with Engine(home, [dag]) as engine:
        await engine.wait(run)
        found = {each.task_id: (each.state, each.try_number) for each in await engine.task_instances(run)}
        assert found == {"again": ("success", 1), "once": ("failed", 1)}


# Pools


@pytest.mark.parametrize("options", [{}, {"mode": "reschedule"}, {"deferrable": True}])
async def test_a_small_pool_polls_all_its_waits_in_turn(home, clock, options):
    polls = Counter()
    at_once = Counter()

    async def poll(run_id):
        polls[run_id] += 1
        at_once["now"] += 1
        at_once["most"] = max(at_once.values())
        await sleep(1)
        at_once["now"] -= 1

    with DAG("d") as dag:
        task.sensor(poll, pool="partner", poke_interval=1, **options)()
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.set_pool("partner", 5)
        await asyncio.gather(*(engine.trigger("d", run_id=f"r{n}") for n in range(50)))
        await clock.advance(29.5)
        assert (len(polls), set(polls.values()), at_once["most"]) == (50, {3}, 5)


@pytest.mark.parametrize("airflow_version", [None, 3])
async def test_a_rate_is_charged_for_each_start_and_poke_and_is_stored(home, clock, airflow_version):
    calls = []

    async def call():
        calls.append(now())

    with DAG("d", default_args={"pool": "partner"}) as dag:
        for n in range(4):
            task(call, task_id=f"call_{n}")()
            task.sensor(call, task_id=f"poll_{n}", poke_interval=0.1)()
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.set_pool("partner", 100, rate=5)
        await engine.set_pool("partner", 50)
        for rate in (-1, float("nan"), "5"):
            with pytest.raises(TideloopError, match="starts a second"):
                await engine.set_pool("partner", 1, rate=rate)
    async with Engine(home, [dag], clock=clock, airflow_version=airflow_version) as engine:
        assert (await engine.pools())[1].rate == 5
        run = await engine.trigger("d")
        await clock.advance(0)
        assert await engine.why_task(run, "poll_3") == (
            "It waits for its turn in the pool partner, whose rate is 5 a second."
        )
        await clock.advance(4.15)
        assert [later - earlier for earlier, later in pairwise(calls)] == [timedelta(seconds=0.2)] * 20
        assert "to poke again it waits for its turn" in await engine.why_task(run, "poll_3")
        await engine.set_pool("partner", 50, rate=0)
        await clock.advance(1)
        assert len(calls) > 60


async def test_a_sensor_times_out_while_it_waits_for_its_turn(home, clock):
    with DAG("d") as dag:
        task.sensor(bool, pool="slow", poke_interval=1, timeout=10)()
    async with Engine(home, [dag], clock=clock) as engine:
        await engine.set_pool("slow", 1, rate=0.001)
        run = await engine.trigger("d")
        await clock.advance(15)
        assert await states(engine, run) == {"bool": "failed"}


async def test_poking_a_task_that_waits_for_a_signal_names_what_would_help(home):
    with DAG("d") as dag:
        SignalSensor(task_id="paid")
    async with Engine(home, [dag]) as engine:
        run = await engine.trigger("d")
        await engine.wait_for_task(run, "paid", "awaiting_input")
        with pytest.raises(TideloopError, match=r"cannot be poked: it waits for a signal.*tasks signal"):
            await engine.poke(run, "paid")
        await engine.signal(run, "paid")
        assert not await engine.poke(await engine.wait(run), "paid")
