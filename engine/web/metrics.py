"""The metrics that Prometheus scrapes. They are computed on request, so they cost the scheduler next to nothing."""

from collections.abc import Iterable, Sequence

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..model.instants import SECOND
from ..service.services import Services

MEDIA_TYPE = "text/plain; version=0.0.4"
Samples = Iterable[tuple[Sequence[str], float]]


class _Metrics(Collector):
    def __init__(self) -> None:
        self._families: list[Metric] = []

    def add(self, name: str, meaning: str, samples: Samples | float, labels: str = "") -> None:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"tideloop_{name}", meaning, labels=labels.split())
        if isinstance(samples, int | float):
            samples = [((), samples)]
        for names, value in samples:
            family.add_metric(names, value)
        self._families.append(family)

    def collect(self) -> Iterable[Metric]:
        return self._families


async def exposition(services: Services) -> bytes:
    """Read the metrics, and write them in Prometheus's text format."""
    metrics = _Metrics()
    add = metrics.add
    is_healthy = await services.overview.stall() is None
    add("healthy", "1 while the scheduler responds and commits.", is_healthy)
    if is_healthy:
        load = await services.overview.load()
        census = await services.directory.census()
        pools = await services.config.pools()
        cycle = await services.overview.pulse()
        add("cycle_seconds", "How long the scheduler took to respond just now.", cycle)
        dags = [(["active"], census.total - census.paused), (["paused"], census.paused)]
        add("dags", "DAGs.", dags, "state")
        add("dags_failing", "DAGs whose last finished run failed.", census.failing)
        add("import_errors", "Files that do not load.", len(await services.directory.broken_files()))
        add("runs", "Runs under way.", [(each[:2], each[2]) for each in load.active_runs], "dag_id state")
        ended = [(each[:2], each[2]) for each in load.ended_runs]
        add("runs_ended_total", "Runs that have ended since this leader started.", ended, "dag_id state")
        successes = await services.report.last_successes()
        ends = [([dag_id], at / SECOND) for dag_id, at, _ in successes]
        add(
            "dag_last_success_timestamp_seconds",
            "When the DAG's latest successful run ended.",
            ends,
            "dag_id",
        )
        durations = [([dag_id], took / SECOND) for dag_id, _, took in successes]
        add("dag_last_success_duration_seconds", "How long that run took.", durations, "dag_id")
        add("tasks_running", "Tasks that hold a slot of parallelism.", load.running_tasks)
        add("tasks_waiting", "Sensors and deferred tasks that wait.", load.waiting_tasks)
        add("parallelism", "How many tasks may run at once.", load.parallelism)
        add("pool_slots", "Slots of each pool; -1 is no limit.", [([p.name], p.slots) for p in pools], "pool")
        add("pool_occupied_slots", "Slots in use.", [([p.name], p.occupied) for p in pools], "pool")
        parked = [([p.name], load.scheduled.get(p.name, 0)) for p in pools]
        add("pool_scheduled_tasks", "Tasks that are ready and wait for a slot of the pool.", parked, "pool")
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    return generate_latest(registry)
