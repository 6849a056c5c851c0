import asyncio
import signal
import subprocess
from collections import Counter
from datetime import timedelta

import pytest

from support.project import TIDELOOP, eventually, soon, states, utc
from tideloop.engine import DAG, Engine, TideloopError, task

FIRST = utc(2023, 1, 1)


def hourly(ran, broken=(), gate=None, **options):
    async def work(logical_date, ti):
        ran.append((hour := (logical_date - FIRST).in_hours(), ti.task_id))
        if gate is not None:
            await gate.acquire()
        assert hour not in broken

    with DAG(
        "d", schedule="@hourly", start_date=utc(2030, 1, 1), max_active_runs=2, default_args=options
    ) as dag:
        task(work, task_id="a")() >> task(work, task_id="b")()
    return dag


def hour(n):
    return FIRST + timedelta(hours=n)


async def run_backfill(engine, last, **options):
    return await engine.wait_for_backfill((await engine.backfill("d", FIRST, hour(last), **options)).id)


@pytest.mark.parametrize("backwards", [False, True])
async def test_a_backfill_resumes_after_a_restart_and_runs_each_date_once(home, backwards):
    ran = []
    async with Engine(home, [hourly(ran)]) as engine:
        made = await engine.backfill("d", FIRST, hour(699), backwards=backwards, max_active_runs=1)
        async with engine.events() as events:
            async for _ in events:
                if len(ran) > 600:
                    break
    assert len(ran) < 1400
    async with Engine(home, [hourly(ran)]) as engine:
        ended = await engine.wait_for_backfill(made.id)
    assert (ended.state, ended.total, ended.succeeded) == ("success", 700, 700)
    assert [n for n, name in ran if name == "a"] == sorted(range(700), reverse=backwards)


async def test_whenever_a_backfill_is_waited_for_it_ends_once_and_counts_every_date(home):
    async with Engine(home, [hourly([], broken=[0])]) as engine:
        made = await engine.backfill("d", FIRST, hour(0))
        waits = []
        while not any(wait.done() for wait in waits):  # so also while its end is being committed
            waits.append(asyncio.ensure_future(engine.wait_for_backfill(made.id)))
            await asyncio.sleep(0)
        assert {(ended.state, ended.failed) for ended in await asyncio.gather(*waits)} == {("failed", 1)}


async def test_pausing_and_cancelling(home):
    ran, gate = [], asyncio.Semaphore(0)
    async with Engine(home, [hourly(ran, gate=gate)]) as engine:
        made = await engine.backfill("d", FIRST, hour(99))
        await soon(lambda: len(ran) == 2)
        await engine.pause_backfill(made.id)
        [gate.release() for _ in range(4)]
        await engine.wait_until_idle()
        assert (await engine.backfill_status(made.id)).succeeded == len(await engine.runs("d")) == 2
        await engine.unpause_backfill(made.id)
        await soon(lambda: len(ran) == 6)
        assert (await engine.cancel_backfill(made.id)).state == "cancelled"
        [gate.release() for _ in range(4)]
        await engine.wait_until_idle()
        assert [run.state for run in await engine.runs("d")] == ["success"] * 4
        with pytest.raises(TideloopError, match="has ended"):
            await engine.unpause_backfill(made.id)


@pytest.mark.parametrize(
    ("reprocess", "again", "state"),
    [
        ("none", [], "failed"),
        ("failed_tasks", [1], "success"),
        ("failed", [1], "success"),
        ("completed", [0, 1], "success"),
    ],
)
async def test_what_becomes_of_dates_that_have_a_run(home, reprocess, again, state):
    ran, broken = [], {1}
    async with Engine(home, [hourly(ran, broken)]) as engine:
        [failure] = (await run_backfill(engine, 1)).failures
        assert (failure.run_id, failure.task_id) == ("backfill__2023-01-01T01:00:00+00:00", "a")
        assert failure.reason.startswith("AssertionError")
        ran.clear(), broken.clear()
        preview = await engine.backfill("d", FIRST, hour(2), reprocess=reprocess, preview=True)
        assert preview.dates == tuple(map(hour, [*again, 2]))
        assert (await run_backfill(engine, 2, reprocess=reprocess)).state == state
    assert sorted(ran) == [(n, name) for n in (*again, 2) for name in "ab"]


async def test_a_partial_run_fails_with_its_last_task_and_is_completed_later(home):
    ran = []
    async with Engine(home, [hourly(ran, broken={1})]) as engine:
        assert (await run_backfill(engine, 1, task_regex="a")).failed == 1
        await run_backfill(engine, 0)
        assert await states(engine, (await engine.runs("d"))[-1]) == {"a": "success", "b": "success"}
    assert sorted(ran) == [(0, "a"), (0, "b"), (1, "a")]


async def test_a_backfill_that_is_stuck_on_its_past_ends_and_can_be_mended(home):
    ran, broken = [], {1}
    async with Engine(home, [hourly(ran, broken, depends_on_past=True)]) as engine:
        await engine.pause("d")
        assert "depends on a past" in (await run_backfill(engine, 9, continue_on_failures=True)).reason
        broken.clear()
        assert (await run_backfill(engine, 9, reprocess="failed_tasks")).state == "success"
    assert [n for n, name in ran if name == "a"] == [0, 1, *range(1, 10)]


async def test_its_pool_and_retries_override_the_tasks_own(home):
    ran = []
    async with Engine(home, [hourly(ran, {0}, retries=5, pool="absent")]) as engine:
        await engine.set_pool("night", 1)
        assert (await run_backfill(engine, 0, pool="night", disable_retry=True)).failed == len(ran) == 1


async def test_a_bad_backfill_is_refused_and_leaves_nothing(home):
    fast = DAG("fast", schedule="* * * * * *")
    async with Engine(home, [hourly([]), DAG("manual"), fast], unpause=False) as engine:
        for dag_id, start, end, options, words in [
            ("d", hour(1), FIRST, {}, "Swap them"),
            ("d", utc(2999, 1, 1), utc(2999, 1, 2), {}, "future"),
            ("d", hour(0.2), hour(0.4), {}, "no run in that range"),
            ("d", FIRST, FIRST, {"pool": "default_poll"}, "Did you mean 'default_pool'"),
            ("d", FIRST, FIRST, {"conf": [1]}, "JSON object"),
            ("manual", FIRST, FIRST, {}, "no periodic schedule"),
            ("fast", utc(1990, 1, 1), FIRST, {}, "over 2,000,000 dates"),
        ]:
            with pytest.raises(TideloopError, match=words):
                await engine.backfill(dag_id, start, end, **options)
        assert await engine.backfills() == await engine.runs("d") == []


FLOW = """
    with DAG("d", schedule="@hourly", start_date=START, catchup=False, default_args={"retries": 3, "retry_delay": 0}):
        task(lambda ts, ti: (note(ts, ti.try_number), ts < "2024-01-01T02" or wait_for("go")), task_id="t")()
    with DAG("bystander", schedule="@once", start_date=START, is_paused_upon_creation=False):
        task(int)()
"""
COMMAND = ("dags", "backfill", "d", "-s", "2024-01-01", "--end", "2024-01-01T23:00")


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_command_goes_on_where_it_was(project, monkeypatch, signum):
    monkeypatch.setenv("TIDELOOP_SHUTDOWN_GRACE", "0")
    project.write(FLOW)
    with subprocess.Popen([TIDELOOP, *COMMAND], stderr=subprocess.DEVNULL) as first:
        eventually(lambda: len(project.trace()) == 18)
        first.send_signal(signum)
    assert [each["state"] for each in project.rows("backfill", "list")] == [
        "paused" if signum == signal.SIGINT else "running"
    ]
    project.allow("go")
    [ended] = project.rows(*COMMAND, "--yes")
    assert (ended["id"], ended["state"], ended["succeeded"]) == (1, "success", 24)
    assert max(Counter(project.trace()).values()) == 1
    assert project.rows("dags", "list-runs", "bystander") == []


def test_with_a_daemon_in_the_foreground_and_the_background(project):
    project.write(FLOW.replace("catchup=False", "end_date=START - timedelta(1)"))
    project.allow("go")
    project.serve()
    assert "No such option" in project.cli("backfill", "create", "--dag", "d", ok=False).stderr
    assert "24 of 24 dates would run" in project.cli(*COMMAND, "-n").stderr
    result = project.cli(*COMMAND, "-v", "--cont", "-l", "-x", "-I", "--delay-on-limit", "1")
    assert result.stdout == "Backfill 1 of d: success.\nDates: 24 succeeded.\n"
    assert result.stderr.count(" success\n") == 24
    made = project.cli(
        "backfill", "create", "--dag-id", "d", "--from-date", "2024-01-01", "--to-date", "2024-01-02"
    )
    assert "paused" in made.stderr
    project.cli("dags", "unpause", "d")
    assert "1 succeeded, 24 already done" in project.cli("backfill", "watch", "2").stdout
