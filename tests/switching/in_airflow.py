"""Run by real Airflow's interpreter, to give its database a past. One process saves starting Airflow many times."""

import json
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

from airflow.cli.cli_parser import get_parser
from airflow.models import DagRun, TaskInstance
from airflow.utils.session import create_session

IS_3 = os.environ["DIALECT"] == "3"


def airflow(*words):
    arguments = get_parser().parse_args(words)
    arguments.func(arguments)


def schedule():
    from airflow.jobs.job import Job, run_job
    from airflow.jobs.scheduler_job_runner import SchedulerJobRunner

    runner = SchedulerJobRunner(job=Job(), num_runs=25)
    run_job(runner.job, runner._execute)


def set_held(state):
    """No worker runs here, so this does what one would."""
    with create_session() as session:
        held = session.query(TaskInstance).filter_by(task_id="held").one()
        held.state, held.try_number, held.start_date = state, 1, datetime(2024, 5, 1, tzinfo=UTC)


def push(dag_id, task_id, key, value):
    from airflow.models import xcom

    with create_session() as session:
        run_id = session.query(DagRun.run_id).filter_by(dag_id=dag_id).scalar()
    if IS_3:
        xcom.XComModel.set(key, value, dag_id=dag_id, task_id=task_id, run_id=run_id, serialize=False)
    else:
        xcom.XCom.set(key, value, dag_id=dag_id, task_id=task_id, run_id=run_id)


def record_first_try(session):
    """Airflow 2 records a failed try when a worker ran it, but not when `dags test` did."""
    from airflow.models.taskinstancehistory import TaskInstanceHistory

    flaky = session.query(TaskInstance).filter_by(task_id="flaky").one()
    flaky.state, flaky.try_number = "failed", 1
    TaskInstanceHistory.record_ti(flaky, session)
    flaky.state, flaky.try_number = "success", 2


def write_notes_and_log():
    """`dags test` keeps no log, so this writes one where Airflow's own handler looks for it."""
    from airflow.utils.log.file_task_handler import FileTaskHandler

    with create_session() as session:
        flaky = session.query(TaskInstance).filter_by(task_id="flaky").one()
        flaky.note = "Fails once\non purpose"
        session.query(DagRun).filter_by(dag_id="values").one().note = "Checked"
        session.commit()
        folder = Path(os.environ["AIRFLOW_HOME"], "logs")
        log = folder / FileTaskHandler(str(folder))._render_filename(flaky, 1)
    log.parent.mkdir(parents=True, exist_ok=True)
    error = {
        "exc_type": "ValueError",
        "exc_value": "once",
        "frames": [{"filename": "past.py", "lineno": 3, "name": "f"}],
    }
    record = {
        "timestamp": "2024-02-01T00:00:00Z",
        "level": "error",
        "event": "Failed",
        "error_detail": [error],
    }
    log.write_text(f"{json.dumps(record)}\n" if IS_3 else "ERROR - Failed\nValueError: once\n")


def first():
    airflow("db", "migrate")
    airflow("pools", "set", "closed", "0", "Lets nothing in")
    airflow("variables", "set", "region", "nörth", "--description", "Where")
    airflow("variables", "set", "limit", "1")
    uri = "postgres://me:p%40ss-word@db.invalid:5433/sales?sslmode=require"
    airflow("connections", "add", "warehouse", "--conn-uri", uri)
    if not IS_3:  # Airflow 3 keeps no users in its database by default.
        person = ("-f", "Kim", "-l", "Lee", "-e", "kim@example.com", "-p", "in Airflow")
        airflow("users", "create", "-u", "kim", "-r", "Admin", *person)
    airflow("dags", "reserialize")
    airflow("dags", "pause", "resting")
    airflow("dags", "test", "values", "2024-02-01", "--conf", '{"n": [1, "é"]}')
    airflow("dags", "test", "mapped", "2024-02-01")
    schedule()
    set_held("running")
    write_notes_and_log()
    push("stuck", "first", "left", "by Airflow")
    if not IS_3:
        os.environ["AIRFLOW__CORE__ENABLE_XCOM_PICKLING"] = "True"
        push("values", "plain", "pickled", [1])
        with create_session() as session:
            session.query(DagRun).filter_by(dag_id="mapped").one().conf = {"when": datetime(2024, 1, 1)}
            record_first_try(session)


def later():
    set_held("success")
    airflow("variables", "set", "region", "south")
    airflow("variables", "set", "limit", "2")
    airflow("dags", "reserialize")
    schedule()


if __name__ == "__main__":
    {"first": first, "later": later}[sys.argv[1]]()
