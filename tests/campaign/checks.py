"""What must hold when a lane is over. Each check yields what it finds wrong."""

import json
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing
from datetime import datetime
from typing import NamedTuple

from tideloop.engine.model import values
from tideloop.engine.model.logs import LogKey
from tideloop.engine.store.logs import Logs


class Event(NamedTuple):
    what: str
    dag: str
    run: str
    task: str
    index: str
    attempt: str
    pid: str = ""
    queued_at: str = ""


class Evidence:
    def __init__(self, lane):
        self.lane = lane
        self.events = [Event(*line.split()) for line in lane.trace.read_text().splitlines()]
        self.begun = [event for event in self.events if event.what == "begin"]

    def query(self, sql):
        with closing(sqlite3.connect(f"{self.lane.home.as_uri()}/tideloop.db?mode=ro", uri=True)) as store:
            return store.execute(sql).fetchall()

    def long_tries(self, callback_time=0):
        """Each try of a long task with its state, but for those that the kill of a worker may have reached."""
        select = (
            "SELECT run_id, task_id, try_number, t.state, t.started_at / 1e6, t.ended_at / 1e6"
            " FROM {} t JOIN run ON key = run WHERE dag_id = 'long' AND t.ended_at NOT NULL"
        )
        for *attempt, state, start, end in self.query(
            " UNION ".join(map(select.format, ("task", "past_try")))
        ):
            kills = self.lane.worker_kills
            if not any(start <= recovered and killed <= end + callback_time for killed, recovered in kills):
                yield tuple(attempt), state

    def told(self, what):
        return [event for event in self.events if event.what == what]


def lost_command(evidence):
    """Every trigger, Variable and clear that was acknowledged, to a user or to a task, is there."""
    user = evidence.lane.user
    confs = dict(evidence.query("SELECT run_id, conf FROM run WHERE dag_id = 'manual'"))
    for run in user.triggered:
        if run not in confs or values.decode(confs[run]) != {"run": run}:
            yield f"the run {run}"
    variables = {row["key"] for row in json.loads(evidence.lane.cli("variables", "list", "-o", "json"))}
    for key in {*user.variables, *(f"task {event.run}" for event in evidence.told("stored"))} - variables:
        yield f"the Variable {key}"
    sql = "SELECT run_id, tries_forgiven FROM task JOIN run ON key = run WHERE dag_id = 'manual' AND task_id = 'last'"
    forgiven = dict(evidence.query(sql))
    yield from (f"the clearing of {run}" for run in user.cleared if not forgiven.get(run))


def lost_xcom(evidence):
    yield from evidence.told("misinformed")


def lost_callback(evidence):
    called = {(event.run, int(event.attempt)) for event in evidence.told("called")}
    succeeded = evidence.query(
        "SELECT run_id, try_number FROM task JOIN run ON key = run"
        " WHERE dag_id = 'manual' AND task_id = 'last' AND task.state = 'success'"
    )
    yield from set(succeeded) - called


def skipped_interval(evidence):
    """Each interval has its run, and the run's last task is known to have been executed."""
    executed = {(event.dag, event.run) for event in evidence.begun if event.task == "last"}
    for dag, (start, step, end) in evidence.lane.schedules.items():
        runs = dict(evidence.query(f"SELECT logical_date / 1000000, run_id FROM run WHERE dag_id = '{dag}'"))
        first, last = (int(datetime.fromisoformat(moment).timestamp()) for moment in (start, end))
        yield from ((dag, at) for at in range(first, last + 1, step) if (dag, runs.get(at)) not in executed)


def doubled_interval(evidence):
    """The store cannot hold two runs of one date, so it is the tasks who tell when their run was made."""
    made = defaultdict(set)
    for event in evidence.begun:
        if event.dag != "manual":
            made[event.dag, event.run].add(event.queued_at)
    yield from (run for run, moments in made.items() if len(moments) > 1)


def repeated_attempt(evidence):
    yield from (attempt for attempt, times in Counter(e[1:6] for e in evidence.begun).items() if times > 1)


def repeated_task(evidence):
    """A task has finished for good once one downstream of it has begun."""
    reached = {}
    for event in evidence.begun:
        stage = {"first": 0, "last": 2}.get(event.task, 1)
        if stage < reached.get(run := (event.dag, event.run), 0):
            yield event
        reached[run] = max(stage, reached.get(run, 0))


def lost_try(evidence):
    """A long task fails only if a worker was killed while it ran."""
    yield from (attempt for attempt, state in evidence.long_tries() if state != "success")


def doubled_callback(evidence):
    """Each callback of a long task is made, and made once, unless a worker was killed."""
    called = Counter((event.run, event.task, int(event.attempt)) for event in evidence.told("called"))
    for attempt, state in evidence.long_tries(callback_time=30):
        if state == "success" and called[attempt] != 1:
            yield attempt, called[attempt]


def doubled_call(evidence):
    """Each run that a long task has asked for exists once."""
    sql = "SELECT conf, count(*) FROM run WHERE dag_id = 'child' GROUP BY conf"
    made = {json.loads(conf)["by"]: times for conf, times in evidence.query(sql)}
    yield from (call for call, times in made.items() if times > 1)
    for (run, task, attempt), state in evidence.long_tries():
        if task == "first" and state == "success":
            calls = {f"{run} {attempt} {turn} {call}" for turn in range(3) for call in range(2)}
            yield from calls - made.keys()


def damaged_log(evidence):
    """The log of a long task that succeeded has each of its lines once, and masked."""
    sql = (
        "SELECT key, try_number FROM task JOIN run ON key = run"
        " WHERE dag_id = 'long' AND task_id = 'first' AND task.state = 'success'"
    )
    for run, attempt in evidence.query(sql):
        lines = Logs(str(evidence.lane.home)).read(LogKey(run, "first", attempt)).data.decode().splitlines()
        if [line for line in lines if line.startswith("turn")] != [f"turn {turn} ***" for turn in range(3)]:
            yield run, lines


def mixed_versions(evidence):
    yield from evidence.told("mixed")


def overlap(evidence):
    yield from evidence.told("overlap")


def unfinished_run(evidence):
    yield from evidence.query("SELECT dag_id, run_id, state FROM run WHERE state != 'success'")


def left_behind(evidence):
    yield from evidence.lane.strays.overdue


def crash(evidence):
    """No daemon ends unasked, stalls, or shows a traceback."""
    yield from evidence.lane.mishaps
    log = evidence.lane.output.read_text(errors="replace")
    yield from (report[:1500] for report in log.split("Traceback (most recent call last)")[1:])


def damaged_store(evidence):
    try:
        yield from (line for (line,) in evidence.query("PRAGMA integrity_check") if line != "ok")
    except sqlite3.DatabaseError as error:
        yield error


CHECKS = (
    lost_command,
    lost_xcom,
    lost_callback,
    skipped_interval,
    doubled_interval,
    repeated_attempt,
    repeated_task,
    lost_try,
    doubled_callback,
    doubled_call,
    damaged_log,
    mixed_versions,
    overlap,
    unfinished_run,
    left_behind,
    crash,
    damaged_store,
)


def judge(lane):
    """What was found, by check, and the lane's figures."""
    evidence = Evidence(lane)
    found = {check.__name__: [str(each) for each in check(evidence)] for check in CHECKS}
    [(runs,)] = evidence.query("SELECT count(*) FROM run")
    [(cut_off,)] = evidence.query(
        "SELECT count(*) FROM past_try WHERE state != 'success'"
        " AND reason NOT LIKE '%bad luck' AND reason NOT LIKE '%with code 0.'"
    )
    user = lane.user
    return {name: faults for name, faults in found.items() if faults}, {
        "runs": runs,
        "attempts witnessed": len(evidence.begun),
        "attempts cut off": cut_off,
        "long tries judged": len(list(evidence.long_tries())),
        "commands acknowledged": len(user.triggered) + len(user.variables) + len(user.cleared),
    }
