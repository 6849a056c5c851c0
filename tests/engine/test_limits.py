"""The stated limits: what is past one is refused at once and by name, and harms nothing else."""

import asyncio
from datetime import timedelta

import pytest

from support.project import finish, reasons, soon, states
from tideloop.engine import DAG, Engine, task
from tideloop.engine.authoring import dag as dag_module
from tideloop.engine.authoring.assets import Asset
from tideloop.engine.model import errors, values
from tideloop.engine.model.masking import Masker
from tideloop.engine.store.log_writer import TAIL, LogWriter
from tideloop.operators import EmptyOperator


def doubling():
    value = []
    for _ in range(60):
        value = [value, value]
    return value


def holding_itself():
    value = {}
    value["self"] = value
    return value


# None of these could be encoded in a test's time or memory.
VAST = {
    "long strings": lambda: {"rows": ["x" * 1_000_000] * 1_000_000},
    "a square": lambda: [[0] * 100_000] * 100_000,
    "records": lambda: [{"blob": ("x" * 1_000_000,)}] * 100_000,
    "doubling": doubling,
}


@pytest.mark.parametrize("make", VAST.values(), ids=VAST)
def test_a_vast_value_is_refused_before_it_is_encoded(make):
    with pytest.raises(errors.XComError, match=r"bytes or more.*max_xcom_bytes"):
        values.encode(make(), 1 << 20)


@pytest.mark.parametrize("value", ["é", [], [0], [[], {}, ""], {"a": {"b": [1, "c"]}}, (1, {2}), [b"ab"]])
def test_a_value_of_exactly_the_limit_is_held(value):
    size = len(values.encode(value, 1000).encode())
    assert values.decode(values.encode(value, size)) == value
    with pytest.raises(errors.XComError):
        values.encode(value, size - 1)


async def test_a_conf_or_a_variable_past_its_limit_changes_nothing(home):
    with DAG("d") as dag:
        EmptyOperator(task_id="t")
    async with Engine(home, [dag]) as engine:
        for conf in ({"a": VAST["a square"]()}, {"a": "x" * (16 << 20)}):
            with pytest.raises(errors.AirflowBadRequest, match="the limit is 16,777,216"):
                await engine.trigger("d", conf)
        with pytest.raises(errors.AirflowBadRequest, match="only JSON data"):
            await engine.trigger("d", holding_itself())
        with pytest.raises(errors.AirflowBadRequest, match="the limit is 33,554,432"):
            await engine.import_variables({"small": {"value": "1"}, "large": {"value": "x" * (32 << 20)}})
        await engine.wait_until_idle()
        assert (await engine.runs("d"), await engine.variables()) == ([], {})


def test_a_loop_that_makes_tasks_without_end_is_stopped(monkeypatch):
    monkeypatch.setattr(dag_module, "MOST_TASKS", 50)
    with (
        DAG("d") as dag,
        pytest.raises(errors.DefinitionError, match=r"'d' has more tasks than the limit of 50\."),
    ):
        while True:
            EmptyOperator(task_id=f"t{len(dag.task_dict)}")
    assert len(dag.task_dict) == 50


async def test_an_expansion_past_its_limit_fails_one_task(home):
    async def numbers(count):
        return list(range(count))

    async def take(**_):
        pass

    with DAG("d") as dag:
        most = task(numbers, task_id="most")(100_000)
        task(take, task_id="square").expand(a=most, b=most)
        task(take, task_id="after").expand(a=task(numbers, task_id="more")(100_001))
        with pytest.raises(errors.DefinitionError, match="max_map_length is 100,000"):
            task(take).expand(a=[0] * 100_001)
    async with Engine(home, [dag]) as engine:
        found = await reasons(engine, await finish(engine, "d"))
    assert {name for name, reason in found.items() if "max_map_length is 100,000" in reason} == {
        "square",
        "more",
    }


async def test_what_sqlite_cannot_hold_never_reaches_a_commit(home):
    odd = "a\0b\ud800"

    async def fails():
        raise ValueError(odd)

    async def skips():
        raise errors.AirflowSkipException(odd)

    async def tells(outlet_events):
        outlet_events[asset].extra = {odd: odd, "large": 2**70}
        return {odd: [odd, 2**70, float("inf")]}

    async def puts_off():
        raise errors.AirflowRescheduleException("9999-12-31T00:00+00:00")

    with DAG("d", dagrun_timeout=timedelta.max) as dag:
        task(tells, outlets=[asset := Asset("a")])(), task(skips)()
        task(fails, retries=1, retry_delay=timedelta.max)()
        task(puts_off, execution_timeout=timedelta.max)()
    for _ in range(2):
        async with Engine(home, [dag]) as engine:
            run = (await engine.runs("d") or [await engine.trigger("d", {odd: odd})])[0]
            await engine._runtime.settle()
            assert await states(engine, run) == {
                "fails": "up_for_retry",
                "skips": "skipped",
                "tells": "success",
                "puts_off": "up_for_reschedule",
            }
            assert await engine.xcom(run, "tells") == {odd: [odd, 2**70, float("inf")]}
            assert "its retry" in await engine.why_task(run, "fails")


async def test_a_log_past_its_limit_keeps_its_start_and_its_error(home):
    async def flood():
        for number in range(3000):
            print(f"{number:<999}")
        raise ValueError("the last word")

    with DAG("d") as dag:
        task(flood)()
    async with Engine(home, [dag], max_log_bytes=10_000) as engine:
        start, notice, end = (await engine.log(await finish(engine, "d"), "flood")).partition(
            "\n[The log has"
        )
    assert (start.split(), bool(notice)) == ([str(number) for number in range(10)], True)
    assert "max_log_bytes, 10,000" in end[:50]
    assert end.endswith("ValueError: the last word\n")
    assert TAIL < len(end) < TAIL + 200


def test_a_sensor_that_comes_back_to_a_full_log_does_not_grow_it(tmp_path):
    for poke in range(300):
        writer = LogWriter(str(path := tmp_path / "log"), 1000, Masker(), None)
        writer.write(f"{poke:<499}\n")
        writer.close()
    text = path.read_text()
    assert (text.split()[:2], text.split()[-2:], text.count("[The log has")) == (
        ["0", "1"],
        ["298", "299"],
        1,
    )
    assert len(text) < 1200 + TAIL


async def test_a_chatty_coroutine_is_logged_whole_and_while_it_waits(home):
    go_on = asyncio.Event()
    with DAG("d") as dag:

        @task
        async def chat():
            for n in range(2000):
                print(n)
            await go_on.wait()
            print("end")

        chat()
    lines = [str(n) for n in range(2000)]
    async with Engine(home, [dag]) as engine:
        run = await engine.trigger("d")

        async def is_all_there():
            return (await engine.log(run, "chat")).split() == lines

        await soon(is_all_there)
        go_on.set()
        assert (await engine.log(await engine.wait(run), "chat")).split() == [*lines, "end"]
