"""Benchmarks of the console and the API, on a home with a thousand DAGs and a million task instances."""

import http.client
import json
import os
import re
import shutil
import socket
import sqlite3
import statistics
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from urllib.parse import quote

from measure import HERE, cpu_share, sandbox, serve, total_memory_mb

from tideloop.engine.model.logs import LogKey
from tideloop.engine.store.logs import Logs

PASSWORD = "for the benchmark"
DAY = 86_400_000_000
RUNS = 101


class Caller:
    def __init__(self, port, token=None):
        self.port, self.link = port, http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        self.headers = {"Content-Type": "application/json"}
        self.token = (
            token or self.json("/auth/token", {"username": "admin", "password": PASSWORD})["access_token"]
        )
        self.headers["Authorization"] = f"Bearer {self.token}"

    def open(self, path, body=None, **headers):
        method, _, path = path.rpartition(" ")
        self.link.request(
            method or ("GET" if body is None else "POST"),
            path,
            body and json.dumps(body),
            self.headers | headers,
        )
        response = self.link.getresponse()
        if response.status >= 300:
            sys.exit(f"{path} answered {response.status}: {response.read()[-500:]}")
        return response

    def json(self, path, body=None):
        return json.loads(self.open(path, body).read())


@contextmanager
def daemon(box):
    (output := box.folder / "output").write_text("")
    with box.start(*serve(box)) as process:
        box.wait_for(lambda: "Health check" in output.read_text())
        yield process, int(re.search(r"127\.0\.0\.1:(\d+)", output.read_text())[1])


@contextmanager
def estate(options):
    """The engine runs each DAG once. That run is then copied to the hundred days before it, with some failures."""
    files = max(1, round(50 * options.scale))
    with sandbox(200_000, TIDELOOP_ADMIN_PASSWORD=PASSWORD) as box:
        for number in range(files):
            shutil.copy(HERE / "workloads/estate.py", box.dags / f"estate_{number}.py")
        box.run(*serve(box, "--until-idle"))
        with closing(sqlite3.connect(box.folder / "home/tideloop.db")) as store, store:
            runs, tasks = _copy_runs(store, box.folder / "home")
        with daemon(box) as (process, port):
            caller = Caller(port)
            box.wait_for(
                lambda: caller.json("/api/v2/dags?limit=0")["total_entries"] == 20 * files, every=0.2
            )
            print(f"  {20 * files:,} DAGs, {runs:,} runs, {tasks:,} task instances", flush=True)
            yield box, process, caller


def _copy_runs(store, home):
    [(count,)] = store.execute("SELECT max(key) FROM run")
    newest = (RUNS - 1) * count
    for folder in list(Logs(home).files()):
        for run, paths in folder.items():
            for path in paths:
                stem = Logs(home).path(LogKey(run + newest, "", 0)).rsplit(".", 3)[0]
                os.renames(path, f"{stem}.{os.path.basename(path).partition('.')[2]}")
    days = f"WITH RECURSIVE days(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM days WHERE n < {RUNS - 1})"
    times = "logical_date interval_start interval_end run_after queued_at started_at ended_at"
    for table, key in (("run", "key"), ("task", "run"), ("xcom", "run")):
        store.execute(f"UPDATE {table} SET {key} = {key} + {newest}")  # keys follow time, as in a real store
        changed = {name: f"{name} - n * {DAY}" for name in times.split()} | {key: f"{key} - n * {count}"}
        changed["run_id"] = (
            f"strftime('scheduled__%Y-%m-%dT00:00:00+00:00', (logical_date - n * {DAY}) / 1e6, 'unixepoch')"
        )
        columns = ", ".join(
            changed.get(name, name) for _, name, *_ in store.execute(f"PRAGMA table_info({table})")
        )
        store.execute(
            f"{days} INSERT INTO {table} SELECT {columns} FROM days CROSS JOIN {table} WHERE {key} > {newest}"
        )
    store.execute("UPDATE run SET state = 'failed' WHERE key % 47 = 0")
    store.execute(
        "UPDATE task SET state = 'failed', reason = 'No rows' WHERE run % 47 = 0 AND task_id = 'step_9_0'"
    )
    return store.execute("SELECT (SELECT count(*) FROM run), (SELECT count(*) FROM task)").fetchone()


def requests(caller):
    run_id = caller.json("/api/v2/dags/wide/dagRuns?order_by=-logical_date&limit=1")["dag_runs"][0][
        "dag_run_id"
    ]
    run = f"/dags/wide/runs/{run_id}"
    task, names = f"{run}/tasks/step_5_5", f"dag_id=wide&run_id={quote(run_id)}&task_id=step_0_0"
    today = time.strftime("%Y-%m-%d")
    pages = f"""/ /?show=failed /?q=estate_1 /runs /runs?state=failed /backfills /assets /pools /variables /connections
        /runs?dag=wide /runs?dag=estate_1&sort=-duration /runs?sort=-start_date /runs?sort=run_id /runs?sort=-date
        /runs?sort=-state /runs?sort=-dag_id /runs?since={today}&until={today} /runs?q=-01T /?sort=-last_run_start_date
        /audit?q=pause&owner=adm /audit /docs /dags/wide?runs=100 /dags/wide/graph
        /dags/wide/runs /dags/wide/gantt /dags/wide/durations?runs=100
        /dags/wide/calendar /dags/wide/code /dags/wide/details {run} {task} {task}/rendered {task}/xcom {task}/details
        /actions/trigger?dag_id=wide /actions/backfill?dag_id=wide /actions/clear?{names} /actions/mark?{names}"""
    run = f"dags/wide/dagRuns/{run_id}"
    task, every = f"{run}/taskInstances/step_5_5", "dags/~/dagRuns/~/taskInstances"
    calls = f"""monitor/health dags?limit=100 dags?last_dag_run_state=failed dags/wide dags/wide/details dags/wide/tasks
        dags/wide/dagRuns?limit=100 dags/~/dagRuns dags/~/dagRuns?state=failed&order_by=-start_date {run}
        {run}/taskInstances?limit=100 dags/wide/dagRuns/~/taskInstances {every} {every}?state=failed
        {every}?state=running {every}?state=success {every}?order_by=-start_date
        {task} {task}/tries {task}/logs/1 {task}/xcomEntries {task}/xcomEntries/return_value
        {task}/dependencies dagSources/wide dagStats dagTags importErrors eventLogs assets assets/events variables
        connections pools backfills"""
    return [
        *(
            (path, None)
            for path in [*pages.split(), "/metrics", *(f"/api/v2/{each}" for each in calls.split())]
        ),
        ("/api/v2/dags/wide/clearTaskInstances", {"dag_run_id": run_id, "only_failed": False}),
        ("PATCH /api/v2/dags/estate_0_1", {"is_paused": True}),
        ("/api/v2/dags/estate_0_1/dagRuns", {"logical_date": None}),
    ]


def pages(options):
    print("\npages and API calls")
    with estate(options) as (_, _, caller):
        found = []
        for path, body in requests(caller):
            times = []
            for _ in range(21):
                began = time.perf_counter()
                caller.open(path, body).read()
                times.append((time.perf_counter() - began) * 1000)
            first, *rest = times
            found.append((statistics.quantiles(rest, n=20, method="inclusive")[-1], first, path))
        typical = statistics.median(each[0] for each in found)
        print(f"  {len(found)} addresses. The median of their 95th percentiles is {typical:.0f} ms.")
        for slow, first, path in sorted(found, reverse=True)[:12]:
            print(
                f"  {slow:5.0f} ms (the first call {first:4.0f})  {re.sub('scheduled__[^/&]*', 'RUN', path)}"
            )


def browser(options):
    from playwright.sync_api import sync_playwright

    print("\nin Chromium, from the request to the painted frame")
    with estate(options) as (box, _, caller), sync_playwright() as driver:
        with closing(sqlite3.connect(f"file:{box.folder}/home/tideloop.db?mode=ro", uri=True)) as store:
            key, run_id = store.execute(
                "SELECT key, run_id FROM run WHERE dag_id = 'wide' ORDER BY key DESC"
            ).fetchone()
        megabytes = max(1, round(1000 * options.scale))
        with open(Logs(f"{box.folder}/home").path(LogKey(key, "step_0_0", 1)), "w") as log:
            block = f"2024-01-01 00:00:00,000 INFO {'row ' * 17}ok\n" * 10_000
            log.writelines([*[block] * megabytes, "ERROR the last line\n"])
        chromium = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = chromium.new_page(extra_http_headers={"Authorization": f"Bearer {caller.token}"})
        page.goto(f"http://127.0.0.1:{caller.port}/pools", wait_until="commit")
        page.wait_for_selector("html:not([data-zone=''])")
        painted = (
            "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
        )
        for name, path, selector, count in (
            ("a grid of 200 tasks by 100 runs", "/dags/wide?runs=100", "#grid .row a", 20_000),
            (
                f"the end of a log of {megabytes:,} MB",
                f"/dags/wide/runs/{run_id}/tasks/step_0_0",
                "#log .error",
                1,
            ),
        ):
            times = []
            for _ in range(5):
                page.goto(f"http://127.0.0.1:{caller.port}{path}")
                times.append(page.evaluate(painted))
                assert (
                    page.evaluate("selector => document.querySelectorAll(selector).length", selector) == count
                )
            print(
                f"  {name}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms", flush=True
            )
        chromium.close()


@contextmanager
def open_consoles(caller, paths):
    """Each does what a page's script does: it listens, and fetches itself at each event. Yields the refreshes."""
    refreshes, over = [], threading.Event()
    streams = [Caller(caller.port, caller.token) for _ in paths]

    def watch(path, stream):
        with suppress(OSError, http.client.HTTPException):
            while not over.is_set():
                for line in stream.open("/events"):
                    if line.startswith(b"data:"):
                        with closing((reader := Caller(caller.port, caller.token)).link):
                            reader.open(path, **{"X-Fragment": "refresh"}).read()
                        refreshes.append(path)

    threads = [threading.Thread(target=watch, args=each) for each in zip(paths, streams, strict=True)]
    for thread in threads:
        thread.start()
    try:
        yield refreshes
    finally:
        over.set()
        for stream, thread in zip(streams, threads, strict=True):
            with suppress(OSError, AttributeError):
                stream.link.sock.shutdown(socket.SHUT_RDWR)
            thread.join()


def consoles(options):
    print("\nan async catchup with ten consoles open")
    paths = ["/", "/", "/?show=failed", "/runs", "/dags/wide?runs=100"]
    paths += [f"/dags/catchup{tab}" for tab in ("", "", "/graph", "/runs", "/gantt")]
    with estate(options) as (box, _, caller):

        def tasks_in(seconds):
            start = box.stamps.stat().st_size
            time.sleep(seconds)
            with box.stamps.open("rb") as stamps:
                stamps.seek(start)
                return stamps.read().count(b"\n")

        box.add("native")
        box.wait_for(lambda: box.stamps.stat().st_size)
        for path in paths:
            caller.open(path).read()
        # The phases alternate within one catchup, so that a slow spell of the machine falls on both.
        alone, watched, refreshed = [tasks_in(5) / 5], [], 0
        for _ in range(2):
            with open_consoles(caller, paths) as refreshes:
                watched.append(tasks_in(12) / 12)
            refreshed += len(refreshes)
            alone.append(tasks_in(5) / 5)
        if not tasks_in(0.2):
            sys.exit("The catchup ended before the measurement did.")
        before, after = statistics.mean(alone), statistics.mean(watched)
        print(f"  {before:,.0f} tasks/s alone and {after:,.0f} watched: {1 - after / before:.1%} slower")
        print(f"  each console was refreshed every {24 * len(paths) / refreshed:.1f} s")


def web_stack(options):
    print("\nloading the web stack")
    with sandbox(1, TIDELOOP_ADMIN_PASSWORD=PASSWORD) as box:
        box.add("start")
        began = time.time()
        with daemon(box) as (process, port):
            box.wait_for(box.times)
            print(f"  empty home to first task: {box.times()[0] - began:.2f} s")
            time.sleep(2)
            before, began = total_memory_mb(process), time.monotonic()
            caller = Caller(port)
            (box.dags / "broken.py").write_text("import airflow.dag(")  # so that the daemon has logged, too
            print(f"  the first request: {time.monotonic() - began:.2f} s")
            for tab in ("", "/graph", "/code", "/details"):
                caller.open(f"/dags/start{tab}").read()
            for path in ("/", "/docs", "/metrics", "/variables"):
                caller.open(path).read()
            share = cpu_share(process, 30 * options.scale)
            print(
                f"  idle: {before:.0f} MB before; then {total_memory_mb(process):.0f} MB, {share:.2f}% of a core"
            )
