import json
import re
import subprocess
import sys
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import check_tables
import pendulum
import pytest

from tideloop.engine import BaseOperator, Engine, VirtualClock, compat
from tideloop.engine.authoring.dag import Airflow2DAG, Airflow3DAG
from tideloop.engine.authoring.describe import describe
from tideloop.engine.core.scheduler import Scheduler
from tideloop.engine.model.errors import DefinitionError
from tideloop.engine.model.records import RunRow, TaskRow
from tideloop.engine.model.states import RunState, RunType, TaskState
from tideloop.engine.model.timers import Timers
from tideloop.engine.timetables.interval import CronDataIntervalTimetable

HERE = Path(__file__).parent
DAGS = {2: Airflow2DAG, 3: Airflow3DAG}
CONTEXTS = json.loads((HERE / "tables/template_contexts.json").read_text(encoding="utf-8"))
both_dialects = pytest.mark.parametrize("dialect", DAGS)


def table(name):
    return [
        json.loads(line) for line in (HERE / f"tables/{name}.jsonl").read_text(encoding="utf-8").splitlines()
    ]


def answer(row, dialect):
    return row.get("expect", row.get(f"expect_{dialect}"))


@both_dialects
def test_timetables(dialect):
    command = [
        sys.executable,
        HERE / "check_tables.py",
        HERE / "tables/timetables.jsonl",
        "--dialect",
        str(dialect),
    ]
    result = subprocess.run(
        [*command, "--before", "tideloop.engine.compat:install"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


@both_dialects
def test_timetables_are_right_where_airflow_is_wrong(dialect):
    rows = [row for row in table("timetables") if str(dialect) in row.get("disputed", {})]
    assert len(rows) > 25
    for row in rows:
        with compat.installed():
            got, _ = check_tables.observe(row, dialect)
        reason = row["disputed"][str(dialect)]
        named = re.findall(r"\d{4}-[\d-]+T[\d:]+Z", reason)
        if "then raises" in reason:
            assert got == "rejected", row["id"]
        elif "last finished one" in reason:
            assert got == named, row["id"]
        elif "before the start date" in reason:
            assert got[0][3] >= row["start"], row["id"]
        else:
            ticks = {moment for run in got for moment in run}
            assert all(earlier[0] < later[0] for earlier, later in pairwise(got)), row["id"]
            if "lost" in reason or "is due" in reason:
                assert named[-1] in ticks, row["id"]
            if "off the schedule" in reason:
                assert named[0] not in ticks, row["id"]


def decide(row, dialect):
    """Declare the row's graph, give the upstream tasks their states, and see what the core does."""
    upstream = {}
    try:
        with DAGS[dialect]("rules", schedule=None) as dag:
            target = BaseOperator(task_id="target", trigger_rule=row["rule"])
            if row.get("teardown"):
                target.as_teardown()
            for kind in ("upstream", "upstream_setups"):
                for index, state in enumerate(row.get(kind, ())):
                    parent = BaseOperator(task_id=f"{kind}_{index}")
                    (parent.as_setup() if kind == "upstream_setups" else parent) >> target
                    upstream[parent.task_id] = state
        spec = describe(dag)
    except DefinitionError:
        return "rejected"
    core = Scheduler(Timers(), 32)
    core.set_gates(core.set_spec(spec), loaded=True, enabled=True)
    rows = [
        TaskRow(1, name, try_number=1, state=TaskState(state))
        for name, state in upstream.items()
        if state != "none"
    ]
    run = core.restore_run(
        RunRow(1, "rules", "r", RunType.MANUAL, 0, 0, 0, 0, 0, state=RunState.RUNNING), rows
    )
    instance = run.tasks["target"]
    core.advance(0)
    return {None: "wait", TaskState.RUNNING: "run"}.get(instance.row.state, instance.row.state)


@both_dialects
def test_trigger_rules(dialect):
    rows = table("trigger_rules")
    assert {row["id"]: decide(row, dialect) for row in rows} == {
        row["id"]: answer(row, dialect) for row in rows
    }


class Render(BaseOperator):
    def __init__(self, *, rows, seen, run_id, **kwargs):
        super().__init__(**kwargs)
        self.rows, self.seen, self.run_id = rows, seen, run_id

    def execute(self, context):
        for row in self.rows if context["run_id"] == self.run_id else ():
            try:
                value = self.render_template(row["template"], context)
                self.seen[row["id"]] = {
                    "value": {"$datetime": value.isoformat()} if isinstance(value, datetime) else value
                }
            except Exception:
                self.seen[row["id"]] = "error"


@both_dialects
@pytest.mark.parametrize("name", CONTEXTS["contexts"])
async def test_templates(name, dialect, home):
    common, setting, seen = CONTEXTS["common"], CONTEXTS["contexts"][name], {}
    rows = [row for row in table("templates") if row["context"] == name]
    recorded, schedule = setting[f"run_{dialect}"], setting["schedule"]
    is_scheduled = setting["run_type"] == "scheduled"
    with DAGS[dialect](
        name,
        schedule=schedule
        if isinstance(schedule, str)
        else CronDataIntervalTimetable(schedule["cron"], setting["tz"]),
        start_date=pendulum.parse(setting["start"]).in_timezone(setting["tz"]),
        end_date=pendulum.parse(recorded["logical_date"]) if is_scheduled else None,
        catchup=True,
        max_active_runs=1,
        is_paused_upon_creation=True,
        tags=common["tags"],
        params=common["dag_params"],
        user_defined_macros={"env": "prod", "double": lambda x: x * 2},
        user_defined_filters={"greet": lambda x: "hello " + x},
        render_template_as_native_obj=setting.get("render_template_as_native_obj", False),
        jinja_environment_kwargs=setting.get("jinja_environment_kwargs"),
    ) as dag:
        Render(
            task_id="render",
            rows=rows,
            seen=seen,
            run_id=recorded["run_id"],
            owner=common["owner"],
            retries=2,
            params=common["task_params"],
        )
    clock = VirtualClock(pendulum.parse(setting.get("triggered_at", "2024-05-01T00:00Z")))
    async with Engine(home, [dag], clock=clock) as engine:
        for key, value in common["variables"].items():
            await engine.set_variable(key, value)
        for conn_id, fields in common["connections"].items():
            await engine.add_connection(conn_id, **fields)
        run = await start_run(engine, name, setting, recorded)
        await engine.unpause(name)
        run = await engine.wait(run)
        await engine.pause(name)
    for field in ("logical_date", "data_interval_start", "data_interval_end"):
        assert (getattr(run, field) and getattr(run, field).isoformat()) == recorded[field]
    assert run.run_id == recorded["run_id"]
    expected = {
        row["id"]: "error" if "error" in answer(row, dialect) else answer(row, dialect) for row in rows
    }
    right = {"tp-0050": {"value": "scheduled"}, "tp-0167": "error"}  # the disputed rows
    assert seen == expected | {key: value for key, value in right.items() if key in expected}


async def start_run(engine, name, setting, recorded):
    if setting["run_type"] == "manual":
        date = setting.get("logical_date")
        return await engine.trigger(
            name, setting.get("conf"), logical_date=date and datetime.fromisoformat(date)
        )
    if setting["run_type"] == "backfill":
        date = datetime.fromisoformat(recorded["logical_date"])
        await engine.wait_for_backfill((await engine.backfill(name, date, date)).id)
    else:
        await engine.unpause(name)
    return name, recorded["run_id"]
