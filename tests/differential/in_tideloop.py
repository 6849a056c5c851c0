"""Run random DAGs on a real engine, with a process for each task, and write down what happened."""

import os
import shutil
from datetime import timedelta
from pathlib import Path
from unittest import mock

from tideloop.engine import Engine, VirtualClock
from tideloop.engine.model import values
from tideloop.engine.model.query import Query

from .generator import conf_of, dag_id, generate
from .outcomes import LOGICAL_DATE, RUN_ID, instance_name, outcome, plain, read_notes

ROUNDS = 30
"""How often a run may have to wait for its retries."""


class TickingClock(VirtualClock):
    """It moves by a microsecond whenever it is read, so that events have an order."""

    def wall(self):
        self._wall += 1
        return self._wall


async def play(root, airflow, seeds):
    """The outcome of each seed's DAG."""
    folder = root / "dags"
    folder.mkdir(parents=True)
    for name in ("probe.py", "outcomes.py"):
        shutil.copy(Path(__file__).with_name(name), folder)
    confs = {}
    for seed in seeds:
        source = generate(airflow, seed)
        (folder / f"{dag_id(airflow, seed)}.py").write_text(source)
        confs[seed] = conf_of(source)
    clock = TickingClock(LOGICAL_DATE)
    with mock.patch.dict(os.environ, DIFFERENTIAL_NOTES=str(root)):
        async with Engine(root / "home", folder, clock=clock, parallelism=4) as engine:
            await engine.wait_until_idle()
            errors = {Path(file).stem: error for file, error in (await engine.import_errors()).items()}
            loaded = [seed for seed in seeds if dag_id(airflow, seed) not in errors]
            for seed in loaded:
                dates = [LOGICAL_DATE] * 3
                await engine._services.runs.trigger_interval(
                    dag_id(airflow, seed), confs[seed], RUN_ID, *dates
                )
            for _ in range(ROUNDS):
                await clock.advance(0)
                clock.jump(timedelta(minutes=2))
            return {
                seed: await observe(engine, dag_id(airflow, seed))
                if seed in loaded
                else {"error": errors[dag_id(airflow, seed)]}
                for seed in seeds
            }


async def observe(engine, dag_id):
    (run,) = await engine.runs(dag_id)
    graph = await engine.graph(dag_id)
    instances = await engine.task_instances(run)
    xcoms = await engine._services.search.search_xcoms(Query(limit=1000).having({"dag_id": dag_id}), 10_000)
    seen = outcome(
        state=plain(run.state),
        edges={
            task_id: [up for up, down, _ in graph.edges if down == task_id] for task_id in graph.operators
        },
        instances=[
            (instance_name(ti.task_id, ti.map_index), plain(ti.state), ti.try_number, ti.label)
            for ti in instances
        ],
        xcoms=[
            (instance_name(xcom.task_id, xcom.map_index), xcom.key, plain(values.decode(xcom.text)))
            for xcom in xcoms.items
        ],
        notes=read_notes(dag_id),
    )
    reasons = {instance_name(ti.task_id, ti.map_index): ti.reason for ti in instances if ti.reason}
    return seen | {"reasons": reasons}
