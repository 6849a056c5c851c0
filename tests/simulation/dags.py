"""Random DAGs. A recipe is plain data, so that an edit can change a part of it and build the DAG again."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from tideloop.engine import DAG, BaseOperator, task_group
from tideloop.engine.authoring.assets import Asset
from tideloop.engine.model.errors import AirflowFailException, AirflowSkipException
from tideloop.operators import EmptyOperator
from tideloop.operators.branch import skip_tasks
from tideloop.sensors import BaseSensorOperator
from tideloop.sensors.triggers import TimeDeltaTrigger

START = datetime(2024, 1, 1, tzinfo=UTC)
PERIOD = timedelta(seconds=3)
POOL, POOL_SIZE = "small", 2
ASSET = Asset("simulated://table")
NAMES = "abcdef"
RULES = ["all_success"] * 8 + [
    *("all_done", "all_done", "all_failed", "all_skipped", "always", "none_skipped"),
    *("one_success", "one_failed", "one_done", "none_failed", "none_failed_min_one_success"),
]
KINDS = ["work"] * 4 + ["mapped", "mapped", "group", "setup", "branch", "sensor", "deferring", "empty"]


def seconds(count):
    return count and timedelta(seconds=count)


class Work(BaseOperator):
    """Takes a while, and then returns a list that names this very try; or fails. It may be slow to stop."""

    template_fields = ("item",)

    def __init__(self, *, world, item=None, branches=False, **options):
        super().__init__(**options)
        self.world, self.item, self.branches = world, item, branches

    async def execute(self, context):
        with self.world.referee.running(context["ti"].row, self.item) as name:
            await self.take_a_while()
            return self.end(context, name)

    async def take_a_while(self):
        rng, life = self.world.rng, self.world.life
        try:
            if duration := rng.choice((0, 0, 0.01, 0.3, 0.3, 1.5)):
                await asyncio.sleep(duration)
        except asyncio.CancelledError:
            for _ in range(rng.choice((0, 0, 1, 2))):
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(1.2 if life is self.world.life else 0)
            raise

    def end(self, context, name):
        rng = self.world.rng
        if rng.random() < self.world.failure_rate:
            raise rng.choice(
                (ValueError, ValueError, SystemExit, AirflowFailException, AirflowSkipException)
            )("no")
        if self.branches:
            skip_tasks(child for child in sorted(self.downstream_task_ids) if rng.random() < 0.5)
        result = [f"{name}#{index}" for index in range(rng.choice((0, 1, 2, 2, 2, 3)))]
        self.world.referee.returned(context["ti"].row, result)
        return result


class Deferring(Work):
    async def execute(self, context):
        with self.world.referee.running(context["ti"].row) as name:
            self.defer(trigger=TimeDeltaTrigger(seconds(0.7)), method_name="go_on", kwargs={"name": name})

    async def go_on(self, context, event, name):
        with self.world.referee.running(context["ti"].row, part="resumed"):
            await self.take_a_while()
            return self.end(context, name)


class Sensor(BaseSensorOperator):
    def __init__(self, *, world, **options):
        super().__init__(poke_interval=0.8, **options)
        self.world = world

    async def poke(self, context):
        with self.world.referee.running(context["ti"].row, part=None):
            await asyncio.sleep(0.05)
            if self.world.rng.random() < 0.4:
                return False
            self.world.referee.returned(context["ti"].row, None)
            return True


def random_task(rng, name):
    options = {"retries": rng.choice((0, 1, 2)), "retry_delay": timedelta(seconds=rng.choice((0, 1)))}
    for chance, more in (
        (0.2, {"pool": POOL, "pool_slots": rng.randint(1, POOL_SIZE)}),
        (0.1, {"max_active_tis_per_dag": 1}),
        (0.1, {"execution_timeout": seconds(1)}),
        (0.08, {"depends_on_past": True}),
        (0.02, {"wait_for_downstream": True}),
        (0.15, {"outlets": [ASSET]}),
        (0.05, {"sla": seconds(2)}),
    ):
        options |= more if rng.random() < chance else {}
    return {
        "kind": rng.choice(KINDS),
        "after": [other for other in NAMES[: NAMES.index(name)] if rng.random() < 0.45],
        "rule": rng.choice(RULES),
        "calls_back": rng.random() < 0.2,
        "variant": rng.randrange(6),
        "options": options,
    }


def random_recipe(rng):
    return {
        "tasks": {name: random_task(rng, name) for name in sorted(rng.sample(NAMES, rng.randint(1, 5)))},
        "intervals": rng.randint(1, 4),
        "calls_back": rng.random() < 0.2,
        "options": {
            "catchup": rng.random() < 0.8,
            "max_active_runs": rng.choice((1, 1, 2, 3)),
            "max_active_tasks": rng.choice((1, 2, 16)),
            "dagrun_timeout": seconds(rng.choice((None,) * 7 + (3,))),
        },
    }


def edit(rng, recipe):
    """Add, replace or delete a task or two, and sometimes change the DAG's limits."""
    tasks = recipe["tasks"]
    for _ in range(rng.randint(1, 2)):
        name = rng.choice([*tasks, rng.choice(NAMES)])
        if name in tasks and len(tasks) > 1 and rng.random() < 0.4:
            del tasks[name]
        else:
            tasks[name] = random_task(rng, name)
    if rng.random() < 0.2:
        recipe["options"] |= {"max_active_runs": rng.randint(1, 3), "max_active_tasks": rng.randint(1, 3)}


def build(world, recipe):
    async def task_called_back(context):
        await asyncio.sleep(world.rng.choice((0, 0.3)))
        world.referee.called_back(context["ti"].row)

    async def run_called_back(context):
        await asyncio.sleep(world.rng.choice((0, 0.3)))
        world.referee.called_back(context["dag_run"].row)

    def callbacks(function, *events):
        return {f"on_{event}_callback": function for event in events}

    options = recipe["options"] | callbacks(run_called_back, *("success", "failure") * recipe["calls_back"])
    end = START + PERIOD * (recipe["intervals"] - 1)
    with DAG("main", schedule=PERIOD, start_date=START, end_date=end, **options) as dag:
        ends, teardowns = {}, []
        for name, task in sorted(recipe["tasks"].items()):
            parents = [ends[other] for other in task["after"] if other in ends]
            rule = "all_success" if any(parent.is_setup for parent in parents) else task["rule"]
            options = task["options"] | {"task_id": name, "trigger_rule": rule}
            options |= callbacks(task_called_back, *("success", "failure", "retry") * task["calls_back"])
            first, ends[name] = _add_task(world, task, parents, options)
            first.set_upstream(parents)
            if first.is_setup and task["variant"]:
                teardown = Work(task_id=f"un_{name}", world=world)
                teardowns.append((first, teardown, task["variant"] == 1))
        for setup, teardown, decides_run in teardowns:
            teardown.set_upstream(setup.downstream_list)
            teardown.as_teardown(setups=setup, on_failure_fail_dagrun=decides_run)
    return dag


def _add_task(world, task, parents, options):
    """Its first and last operator, which differ for a group."""
    kind, variant = task["kind"], task["variant"]
    sources = [parent for parent in parents if isinstance(parent, Work) or parent.tl_expansion is not None]
    items = (
        sources[0].output
        if sources and variant and "." not in sources[0].task_id
        else [0, 1, 2][variant % 3 :]
    )
    if kind == "group":
        made = []

        @task_group(group_id=f"{options['task_id']}_group")
        def group(item):
            made.append(Work(world=world, item=item, **options))
            made.append(Work(world=world, task_id="then", trigger_rule=task["rule"]))
            made[0] >> made[1]

        group.expand(item=items)
        return made
    if kind == "mapped":
        made = Work.partial(world=world, **options).expand(item=items)
    elif kind == "sensor":
        made = Sensor(world=world, mode="reschedule" if variant % 2 else "poke", **options)
    elif kind == "empty":
        made = EmptyOperator(task_id=options["task_id"], trigger_rule=options["trigger_rule"])
    else:
        made = (Deferring if kind == "deferring" else Work)(world=world, branches=kind == "branch", **options)
    return made, made.as_setup() if kind == "setup" else made


def build_listener(world):
    with DAG("listener", schedule=[ASSET], max_active_runs=1) as dag:
        EmptyOperator(task_id="heard")
    return dag
