"""Alerts, the heartbeat and the report, with a real web hook and mail server on loopback."""

import asyncio
import email
import shlex
import socket
import subprocess
from datetime import timedelta
from email import policy

import pytest
from aiohttp import web
from aiosmtpd.smtp import SMTP

from support.project import TIDELOOP, finish, soon, states, utc
from tideloop.engine import DAG, Asset, Engine, mask_secret, sleep, task
from tideloop.engine.model.errors import AirflowBadRequest

MINUTE = timedelta(minutes=1)


class Hook(list):
    status = 200
    beats = 0

    async def answer(self, request):
        if request.method == "GET":
            self.beats += 1
        elif self.status == 200:
            self.append(await request.json())
        return web.Response(status=self.status, headers={"Location": "/moved"})

    def kinds(self):
        return [[(each["kind"], each["count"]) for each in message["troubles"]] for message in self]


@pytest.fixture
async def hook(monkeypatch):
    hook = Hook()
    runner = web.ServerRunner(web.Server(hook.answer))
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    hook.url = f"http://127.0.0.1:{listener.getsockname()[1]}/services/T0/the-hooks-token"
    monkeypatch.setenv("TIDELOOP_ALERT_URL", hook.url)
    yield hook
    await runner.cleanup()


def orders(**options):
    """Its run's conf says how long `load` takes, and with what error it fails."""
    with DAG("orders", **options) as dag:

        @task
        async def load(dag_run):
            await sleep(dag_run.conf.get("seconds", 0))
            mask_secret("hunter2-password")
            if "error" in dag_run.conf:
                raise ValueError(dag_run.conf["error"])

        @task(outlets=[Asset("s3://orders")])
        async def publish():
            pass

        load() >> publish()
    return dag


async def test_a_failed_run_is_told_with_its_first_error_and_log_and_so_is_its_recovery(home, clock, hook):
    async with Engine(home, dags=[orders()], clock=clock, base_url="https://flows.example/x") as engine:
        await finish(engine, "orders", {"error": "<!channel> hunter2-password"}, run_id="a+b")
        await clock.advance(MINUTE)
        await finish(engine, "orders")
        await finish(engine, "orders")
        await clock.advance(10 * MINUTE)

    failure, recovery = hook
    assert failure["text"].splitlines()[:4] == [
        "1 run failed: orders",
        "ValueError: &lt;!channel&gt; ***",
        "It blocked 1 task.",
        "https://flows.example/x/dags/orders/runs/a%2Bb/tasks/load",
    ]
    assert "hunter2" not in str(failure)
    assert recovery["text"] == "1 DAG succeeded again: orders"


async def test_a_cancel_is_no_trouble_and_no_repair_undoes_it(home, clock, hook):
    async with Engine(home, dags=[orders()], clock=clock) as engine:
        await finish(engine, "orders", {"error": "down"}, run_id="before")
        under_way = await engine.trigger("orders", {"seconds": 60})
        await engine.wait_for_task(under_way, "load", "running")
        for run in (under_way, await engine.trigger("orders", run_after=MINUTE)):
            await engine.wait(await engine.cancel(run))
        await finish(engine, "orders", {"error": "down"}, run_id="after")
        await clock.advance(10 * MINUTE)
        [trouble] = (await engine.report()).troubles

    assert hook.kinds() == [[("failed", 2)]]
    assert sorted(shlex.split(each)[4:6] for each in trouble.commands) == [
        ["--run", "after"],
        ["--run", "before"],
    ]


async def test_a_thousand_failures_make_one_message_and_more_of_the_same_wait_an_hour(home, clock, hook):
    with DAG(
        "hourly", schedule="@hourly", start_date=clock.now() - timedelta(hours=1001), catchup=True
    ) as dag:

        @task
        async def read(ts):
            raise FileNotFoundError(f"/data/{ts}.csv")

        read()

    async with Engine(home, dags=[dag, orders()], clock=clock) as engine:
        await clock.advance(MINUTE)
        assert hook.kinds() == [[("failed", 1000)]]
        await finish(engine, "hourly", logical_date=utc(2024, 6, 1, 11, 30))
        await clock.advance(30 * MINUTE)
        assert len(hook) == 1
        await finish(engine, "orders", {"error": "news"})
        await clock.advance(MINUTE)
        assert hook.kinds()[1:] == [[("failed", 1), ("failed", 1)]]
        await clock.advance(61 * MINUTE)
        assert hook.kinds()[2:] == [[("failed", 1)]]


@pytest.mark.parametrize("status", [503, 302])
async def test_an_alert_outlasts_a_hook_that_is_down_and_a_restart(home, clock, hook, caplog, status):
    hook.status = status
    async with Engine(home, dags=[orders()], clock=clock) as engine:
        await finish(engine, "orders", {"error": "no rows"})
        await clock.advance(10 * MINUTE)
    [complaint] = [each.message for each in caplog.records if getattr(each, "event", "") == "alert_failed"]
    assert f"127.0.0.1 answered {status}" in complaint
    assert "the-hooks-token" not in complaint

    hook.status = 200
    for _ in range(2):
        async with Engine(home, dags=[orders()], clock=clock) as engine:
            await clock.advance(MINUTE)
    async with Engine(home, dags=[orders()], clock=clock) as engine:
        await finish(engine, "orders")
    assert hook.kinds() == [[("failed", 1)], [("recovered", 1)]]


async def test_a_callback_that_raises_is_told_by_email(home, clock, monkeypatch):
    inbox = []

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            inbox.append(
                (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=policy.default))
            )
            return "250 OK"

    def page(context):
        raise KeyError("<pager>")

    loop = asyncio.get_running_loop()
    async with await loop.create_server(lambda: SMTP(Handler(), hostname="localhost"), "127.0.0.1") as server:
        monkeypatch.setenv("AIRFLOW__SMTP__SMTP_HOST", "127.0.0.1")
        monkeypatch.setenv("AIRFLOW__SMTP__SMTP_PORT", str(server.sockets[0].getsockname()[1]))
        monkeypatch.setenv("AIRFLOW__SMTP__SMTP_STARTTLS", "False")
        dags = [orders(on_success_callback=page)]
        async with Engine(home, dags=dags, clock=clock, alert_email="a@example.com, b@example.com") as engine:
            await finish(engine, "orders")
            await clock.advance(MINUTE)

    [(to, message)] = inbox
    assert to == ["a@example.com", "b@example.com"]
    assert message["Subject"] == "Tideloop: 1 callback raised an error: orders"
    assert "The callback page failed. KeyError: &#x27;&lt;pager&gt;&#x27;" in message.get_body().get_content()


async def test_a_run_far_slower_than_usual_is_told_while_it_runs(home, clock, hook):
    async with Engine(home, dags=[orders()], clock=clock) as engine:
        for minutes in (5, 6, 5, 9):
            await engine.trigger("orders", {"seconds": 60 * minutes})
            await clock.advance(10 * MINUTE)
        assert hook == []
        await engine.trigger("orders", {"seconds": 3600})
        await clock.advance(20 * MINUTE)
        assert "usually ends within 6 min 0 s" in hook[0]["text"]
        await clock.advance(120 * MINUTE)
        [slow] = (await engine.report()).troubles
    assert hook.kinds() == [[("slow", 1)]]
    assert slow.cause == "It has taken 1 h 0 min, and usually ends within 9 min 0 s."


async def test_a_run_that_begins_late_is_told_but_a_first_catchup_is_not(home, clock, hook):
    dags = [orders(schedule="*/10 * * * *", start_date=utc(2024, 6, 1, 11), catchup=True)]
    async with Engine(home, dags=dags, clock=clock) as engine:
        await clock.advance(205 * MINUTE)
        assert (await engine.report("1d")).troubles == []
    await clock.advance(20 * MINUTE)
    async with Engine(home, dags=dags, clock=clock) as engine:
        await clock.advance(MINUTE)
    assert hook.kinds() == [[("late", 2)]]
    assert "It began 15 min 30 s after it was due" in hook[0]["text"]


async def test_a_file_that_stays_broken_is_told_and_so_is_its_return(project, clock, hook):
    project.write("DAG('flow', schedule=None")
    async with project.engine(clock=clock) as engine:
        await clock.advance(5 * MINUTE)
        project.write("dag = DAG('flow', schedule=None)")
        await soon(engine.dags)
        await clock.advance(5 * MINUTE)
    assert hook.kinds() == [[("file_broken", 1)], [("file_recovered", 1)]]
    assert "SyntaxError" in hook[0]["text"]


async def test_the_heartbeat_is_asked_each_minute(home, clock, hook):
    async with Engine(home, clock=clock, dags=[], heartbeat_url=hook.url):
        await clock.advance(3.5 * MINUTE)
    assert hook.beats == 4


async def test_the_report_groups_by_cause_and_its_command_repairs(home, clock):
    outage = {"is_on": True}
    with DAG("orders") as producer:

        @task
        async def load(run_id):
            if outage["is_on"]:
                raise ConnectionError(f"no answer for {run_id}")

        @task(outlets=[Asset("s3://orders")])
        async def publish():
            pass

        @task(retries=1, retry_delay=timedelta(0))
        async def flaky(ti):
            assert ti.try_number == 2, "not yet"

        load() >> publish()
        flaky()

    consumer = DAG("totals", schedule=[Asset("s3://orders")])
    async with Engine(home, dags=[producer, consumer], clock=clock) as engine:
        old = await finish(engine, "orders", run_id="run_0")
        await clock.advance(timedelta(hours=13))
        runs = []
        for number in (1, 2):
            runs.append(await finish(engine, "orders", run_id=f"run_{number}"))
            await clock.advance(MINUTE)
        report = await engine.report("12 Hours")
        failed, retried = report.troubles
        assert (report.failed_runs, failed.headline) == (2, "2 runs failed: orders")
        assert (failed.blocked_tasks, failed.blocked_dags) == (2, ["totals"])
        assert (retried.kind, retried.count) == ("retried", 2)
        with pytest.raises(AirflowBadRequest, match="such as 90m"):
            await engine.report("lately")

        def run(*words):
            return subprocess.run([TIDELOOP, *words], capture_output=True, text=True, check=True).stdout

        [repair] = failed.commands
        assert repair in await asyncio.to_thread(run, "report", "--since", "720m")
        assert "run_0" in await asyncio.to_thread(run, "dags", "list-runs", "--state", "failed")
        outage["is_on"] = False
        await asyncio.to_thread(run, *shlex.split(repair)[1:], "-y")
        assert [(await engine.wait(each)).state for each in runs] == ["success", "success"]
        assert (await states(engine, old))["load"] == "failed"
