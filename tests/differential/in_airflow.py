"""Run random DAGs on the Airflow of this interpreter, and append what happened to a file.

Usage: python -m differential.in_airflow OUTPUT SEED..., with the environment that `recordings.record` sets.

`dag.test()` is not the scheduler: it decides on the DAG object and not its serialized form, runs empty
operators, and gives DAG callbacks another context. So this loop makes the scheduler's own calls, and leaves
out only its sleeps, its executor and the processes. All decisions are made by Airflow's code.
"""

import inspect
import json
import os
import runpy
import sys
from collections import deque
from contextlib import suppress
from copy import copy
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import airflow
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from airflow.utils.state import DagRunState
from airflow.utils.types import DagRunType
from sqlalchemy import select

from .generator import conf_of, generate
from .outcomes import LOGICAL_DATE, RUN_ID, fingerprint, instance_name, outcome, plain, read_notes

MAJOR = int(airflow.__version__[0])
DAGS = Path(os.environ["AIRFLOW_HOME"], "dags")
BUNDLE = "dags-folder"
MOST_STEPS = 200

if MAJOR == 2:
    from airflow.utils.setup_teardown import SetupTeardownContext
    from airflow.utils.task_group import TaskGroupContext
else:
    from airflow.sdk.definitions._internal.contextmanager import TaskGroupContext
    from airflow.sdk.definitions._internal.setup_teardown import SetupTeardownContext

BLANK_STACKS = {
    stack: {
        name: copy(value)
        for name, value in inspect.getmembers(stack)
        if not name.startswith("__") and isinstance(value, bool | list | dict | deque | None)
    }
    for stack in (SetupTeardownContext, TaskGroupContext)
}


class Airflow2:
    def register(self, path, session):
        from airflow.models.dagbag import DagBag
        from airflow.serialization.serialized_objects import SerializedDAG

        dag = load(path)
        dag.validate()
        DagBag(collect_dags=False).bag_dag(dag, dag)
        return SerializedDAG.from_json(SerializedDAG.to_json(dag))

    def run_arguments(self):
        return {"execution_date": LOGICAL_DATE, "external_trigger": True}

    def run_task(self, ti, task):
        ti.refresh_from_task(task)
        ti._run_raw_task()

    def call_back(self, dag, request, session):
        from airflow.dag_processing.processor import DagFileProcessor

        DagFileProcessor._execute_dag_callbacks(SimpleNamespace(dags={dag.dag_id: dag}), request, session)

    def xcoms(self, dag_id, session):
        from airflow.models.xcom import XCom

        rows = session.scalars(select(XCom).filter_by(dag_id=dag_id))
        return [(row, XCom.deserialize_value(stored_form(row, session))) for row in rows]


def stored_form(row, session):
    """Airflow 2 turns the value of a loaded row into text for display, so it is read again."""
    table = type(row)
    key = {"dag_id": row.dag_id, "task_id": row.task_id, "map_index": row.map_index, "key": row.key}
    return session.execute(select(table.value).filter_by(**key)).one()


class Airflow3:
    def register(self, path, session):
        from airflow.models.serialized_dag import SerializedDagModel
        from airflow.serialization.definitions.dag import SerializedDAG
        from airflow.serialization.serialized_objects import LazyDeserializedDAG

        dag = load(path)
        dag.validate()
        dag.check_cycle()
        dag.relative_fileloc = path.name
        serialized = LazyDeserializedDAG.from_dag(dag)
        SerializedDAG.bulk_write_to_db(BUNDLE, None, [serialized], session=session)
        SerializedDagModel.write_dag(serialized, BUNDLE, session=session)
        session.commit()
        return SerializedDagModel.get_dag(dag.dag_id, session=session)

    def run_arguments(self):
        from airflow.utils.types import DagRunTriggeredByType

        return {
            "logical_date": LOGICAL_DATE,
            "run_after": LOGICAL_DATE,
            "triggered_by": DagRunTriggeredByType.CLI,
        }

    def run_task(self, ti, task):
        from airflow.sdk.api.datamodels._generated import TaskInstance as Message
        from airflow.sdk.execution_time.supervisor import InProcessTestSupervisor

        if not hasattr(self, "client"):
            self.client = InProcessTestSupervisor._api_client(task.dag)
        names = ("id", "task_id", "dag_id", "run_id", "try_number", "map_index", "dag_version_id")
        message = Message(**{name: getattr(ti, name) for name in names})
        InProcessTestSupervisor.start(what=message, task=task, client=self.client)

    def call_back(self, dag, request, session):
        import structlog
        from airflow.dag_processing.processor import _execute_dag_callbacks

        request = type(request).from_json(request.to_json())
        _execute_dag_callbacks(SimpleNamespace(dags={dag.dag_id: dag}), request, structlog.get_logger())

    def xcoms(self, dag_id, session):
        from airflow.models.xcom import XComModel
        from airflow.sdk.serde import deserialize

        rows = session.scalars(select(XComModel).filter_by(dag_id=dag_id))
        return [(row, deserialize(row.value)) for row in rows]


def load(path):
    """Import the file afresh, as each of Airflow's processes does.

    Airflow keeps the open `with` blocks in class attributes, and one file can leave something there for the next.
    """
    for stack, attributes in BLANK_STACKS.items():
        for name, value in attributes.items():
            setattr(stack, name, copy(value))
    return runpy.run_path(str(path))["dag"]


def schedule(run, session):
    """Make the scheduler's passes until one changes nothing. Return the states, and a callback that is due."""
    query = select(TaskInstance.task_id, TaskInstance.map_index, TaskInstance.state).filter_by(
        dag_id=run.dag_id
    )
    before = None
    while True:
        session.expire_all()
        ready, callback = run.update_state(session=session, execute_callbacks=False)
        run.schedule_tis(ready, session=session)
        session.commit()
        states = {(task_id, index): state for task_id, index, state in session.execute(query)}
        is_all_decided = None not in states.values() and not ready
        if states == before or is_all_decided or run.state != DagRunState.RUNNING:
            return states, callback
        before = states


def run_to_end(version, path, run, session):
    """Run one task at a time: that of the highest priority, and among its instances the one that has waited longest."""
    waiting_since = {}

    def rank(key):
        return -run.dag.get_task(key[0]).priority_weight, waiting_since[key], key

    for step in range(MOST_STEPS):
        states, callback = schedule(run, session)
        if run.state != DagRunState.RUNNING:
            break
        waiting_since = {key: waiting_since.get(key, step) for key in states if states[key] == "scheduled"}
        if waiting_since:
            key = min(waiting_since, key=rank)
            del waiting_since[key]
            start(version, path, run, key, session)
        else:
            let_retries_come_due(run, session)
    if callback:
        with suppress(Exception):  # the DAG processor would log it, and go on
            version.call_back(load(path), callback, session)


def play(version, path, session):
    try:
        dag = version.register(path, session)
    except Exception as error:
        session.rollback()
        return {"error": f"{type(error).__name__}: {error}"[:200]}
    run = dag.create_dagrun(
        run_id=RUN_ID,
        run_type=DagRunType.MANUAL,
        state=DagRunState.RUNNING,
        data_interval=(LOGICAL_DATE, LOGICAL_DATE),
        conf=conf_of(path.read_text()),
        session=session,
        **version.run_arguments(),
    )
    run.dag = dag
    session.commit()
    run_to_end(version, path, run, session)
    return observe(version, dag, run, session)


def observe(version, dag, run, session):
    return outcome(
        state=plain(run.state),
        edges={task.task_id: task.upstream_task_ids for task in dag.tasks},
        instances=[
            (instance_name(ti.task_id, ti.map_index), ti.state, ti.try_number, label(ti))
            for ti in run.get_task_instances(session=session)
        ],
        xcoms=[
            (instance_name(row.task_id, row.map_index), row.key, plain(value))
            for row, value in version.xcoms(dag.dag_id, session)
        ],
        notes=read_notes(dag.dag_id),
    )


def label(ti):
    return ti.rendered_map_index if MAJOR == 2 else ti._rendered_map_index


def start(version, path, run, key, session):
    task_id, index = key
    ti = run.get_task_instance(task_id, map_index=index, session=session)
    ti.state = "running" if MAJOR == 2 else "queued"
    ti.start_date = LOGICAL_DATE
    session.commit()
    session.refresh(ti)
    session.expunge(ti)
    task = load(path).get_task(task_id)
    with suppress(Exception):  # it would end only the task's own process
        version.run_task(ti, task)


def let_retries_come_due(run, session):
    for ti in run.get_task_instances(state=["up_for_retry"], session=session):
        ti.end_date -= timedelta(hours=1)
    session.commit()


def main(output, *seeds):
    version = Airflow2() if MAJOR == 2 else Airflow3()
    DAGS.mkdir(exist_ok=True)
    if MAJOR == 3:
        from airflow.dag_processing.bundles.manager import DagBundlesManager

        DagBundlesManager().sync_bundles_to_db()
    for seed in map(int, seeds):
        source = generate(MAJOR, seed)
        path = DAGS / f"random_{seed}.py"
        path.write_text(source)
        with create_session(**({"scoped": False} if MAJOR == 3 else {})) as session:
            answer = play(version, path, session)
        with open(output, "a") as file:
            print(json.dumps({"seed": seed, "source": fingerprint(source), **answer}), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
