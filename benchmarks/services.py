"""What an async service does: draining jobs, beside PgQueuer and Restate; and its latencies, beside DBOS."""

import json
import statistics
import sys

from measure import HERE, sandbox, tideloop
from on_airflow import answers, free_port, postgres

LATENCIES = {
    "trigger": "from a trigger to its result",
    "follower": "the same on a follower",
    "signal": "from a signal to the next task",
    "slow": "each task of 50 ms, 2,000 at once",
}


def queues(options):
    print("\nan async catchup beside job queues")
    runs = max(2, round(10_000 * options.scale))
    products = {
        "Tideloop": lambda: tideloop("catchup", runs, "async"),
        "Tideloop, 500 at a time": lambda: tideloop(
            "catchup", runs, "async", BENCH_AT_ONCE="500", TIDELOOP_PARALLELISM="500"
        ),
        "PgQueuer": lambda: _on_pgqueuer(runs),
    }
    if options.restate:
        products["Restate"] = lambda: _on_restate(options.restate, max(2, runs // 8))
    rounds = [{name: run().rate for name, run in products.items()} for _ in range(options.rounds)]
    rates = {name: statistics.median(each[name] for each in rounds) for name in products}
    for name, rate in rates.items():
        print(f"  {name:24} {rate:9,.0f} tasks/s  {rate / rates['PgQueuer']:.2f}x PgQueuer")


def _on_pgqueuer(runs):
    with sandbox(runs) as box, postgres(box, []) as url:
        box.run(sys.executable, HERE / "drivers/on_pgqueuer.py", str(5 * runs), url.replace("+psycopg2", ""))
        return box.result("catchup", runs)


def _on_restate(server, runs):
    service, admin, ingress, fabric = (free_port() for _ in range(4))
    variables = {
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_LISTEN_MODE": "tcp",
        "RESTATE_BIND_ADDRESS": f"127.0.0.1:{fabric}",
        "RESTATE_ADVERTISED_ADDRESS": f"http://127.0.0.1:{fabric}/",
        "RESTATE_ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin}",
        "RESTATE_INGRESS__BIND_ADDRESS": f"127.0.0.1:{ingress}",
    }
    with sandbox(runs, **variables) as box, box.start(server):
        box.wait_for(lambda: answers(admin) and answers(ingress), 60)
        box.run(sys.executable, HERE / "drivers/on_restate.py", *map(str, (runs, service, admin, ingress)))
        return box.result("catchup", runs)


def service(options):
    print("\nin a service, in milliseconds; DBOS on the better of SQLite and PostgreSQL")
    calls = str(max(3, round(200 * options.scale)))

    def run(box, driver, *arguments):
        box.run(sys.executable, HERE / "drivers" / driver, calls, *arguments)
        lines = (box.folder / "output").read_text().splitlines()
        return json.loads(next(line for line in lines if line.startswith('{"trigger"')))

    with sandbox(0) as box:
        own = run(box, "service.py")
    with sandbox(0) as box:
        peers = [run(box, "service_on_dbos.py")]
    with sandbox(0) as box, postgres(box, []) as url:
        peers.append(run(box, "service_on_dbos.py", url.replace("+psycopg2", "")))
    for key, name in LATENCIES.items():
        # Any worker of DBOS's runs its own workflows, so it has no follower.
        best = min(each.get(key, each["trigger"]) for each in peers)
        print(f"  {name:36} {own[key] * 1000:7.3f}  DBOS {best * 1000:7.3f}  {best / own[key]:.1f}x")
