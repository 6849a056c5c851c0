"""The core on random graphs under random events, held against `rebuild` and against a plain evaluation."""

import random
from collections import Counter

import msgspec
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tideloop.engine.core.changes import CallBack, Start, TakeUp
from tideloop.engine.core.scheduler import Scheduler
from tideloop.engine.core.tries import retry_delay
from tideloop.engine.model.dialects import AIRFLOW_2, AIRFLOW_3, NATIVE
from tideloop.engine.model.instants import DAY, SECOND
from tideloop.engine.model.records import Ending, Outcome, RunRow, TaskRow
from tideloop.engine.model.specs import DagSpec, Size, TaskSpec
from tideloop.engine.model.states import (
    FINISHED,
    RUN_ENDED,
    Executor,
    RunState,
    RunType,
    TaskState,
    TriggerRule,
)
from tideloop.engine.model.timers import Timers

POOL_SIZE = 3
seeds = st.integers(0, 2**32)


def copy(row):
    return msgspec.json.decode(msgspec.json.encode(row), type=type(row))


def random_spec(rng, rules=tuple(TriggerRule), mapping=False):
    names = [f"t{index}" for index in range(12) if rng.random() < 0.75] or ["t0"]
    tasks = [
        TaskSpec(
            name,
            upstream=tuple(parent for parent in names[:index] if rng.random() < 0.3),
            trigger_rule=rng.choice(rules),
            executor=None if rng.random() < 0.15 else Executor.LOOP,
            retries=rng.randrange(3),
            retry_delay=rng.choice([0, 5]),
            priority=rng.randrange(3),
            pool=rng.choice(["default_pool", "small"]),
            pool_slots=rng.randint(1, POOL_SIZE),
            max_per_dag=rng.choice([None, 1]),
            callbacks=rng.choice([(), (TaskState.SUCCESS, TaskState.FAILED, TaskState.UP_FOR_RETRY)]),
        )
        for index, name in enumerate(names)
    ]
    groups = {}
    for index, task in enumerate(tasks if mapping else ()):
        if task.mapped_by is None and rng.random() < 0.3:
            sources = tuple(rng.sample(names[:index], min(index, rng.randrange(3))))
            size = Size(rng.choice(["product", "sum", "min"]), sources or (rng.randrange(4),))
            members = range(index, min(len(tasks), index + rng.choice([1, 1, 3])))
            owner = task.task_id if len(members) == 1 else f"group_{task.task_id}"
            for member in members:
                upstream = {*tasks[member].upstream, *(sources if member == index else [names[member - 1]])}
                tasks[member] = replace(
                    tasks[member], upstream=tuple(sorted(upstream)), mapped_by=owner, size=size
                )
            groups |= {owner: tuple(names[member] for member in members)} if len(members) > 1 else {}
    return DagSpec(
        dag_id="d",
        groups=groups,
        tasks=tuple(tasks),
        dialect=rng.choice([NATIVE, AIRFLOW_2, AIRFLOW_3]),
        max_active_runs=2,
        max_active_tasks=3,
        callbacks=rng.choice([(), ("success", "failed")]),
    )


class World:
    """The shell's part, with a dict for the store."""

    def __init__(self, spec, runs):
        self.spec, self.now, self.enabled = spec, 0, True
        self.runs, self.tasks, self.started = {}, {}, Counter()
        self.restart()
        for key in range(runs):
            self.core.add_run(RunRow(key, "d", str(key), RunType.SCHEDULED, key, key, key, key, 0))
        self.advance()

    def restored(self):
        core = Scheduler(Timers(), parallelism=4, max_map_length=6)
        core.set_pool("small", POOL_SIZE)
        dag = core.set_spec(self.spec)
        for key, row in sorted(self.runs.items()):
            if row.state not in RUN_ENDED or row.owes_callback:
                core.restore_run(
                    copy(row), [copy(task) for (run, _), task in self.tasks.items() if run == key]
                )
        core.set_gates(dag, loaded=True, enabled=self.enabled)
        return core

    def restart(self):
        self.core, self.running, self.owed = self.restored(), [], []
        for run in list(self.core.runs.values()):
            self.core.recover(run, self.now)

    def advance(self):
        self.core.tasks.timers.fire(self.now)
        changes = self.core.advance(self.now)
        self.runs |= {key: copy(row) for key, row in changes.runs.items()}
        for key in changes.replaced:
            self.tasks.pop(key, None)
        self.tasks |= {(row.run, row.key): copy(row) for row in changes.tasks.values()}
        for effect in changes.effects:
            if isinstance(effect, Start):
                self.running.append(effect)
                self.started[effect.row.run, effect.row.key, effect.row.try_number] += 1
            elif isinstance(effect, TakeUp):
                self.running.append(effect)
            elif isinstance(effect, CallBack):
                self.owed.append(effect)
        self.check_limits()

    def end(self, start, outcome):
        self.running.remove(start)
        self.core.tasks.attempt_ended(start.task, start.attempt, outcome, self.now)
        self.core.tasks.attempt_gone(start.task, start.attempt)

    def clear_or_mark(self, rng):
        """Clear or mark some tasks of any run, as a user would."""
        run = self.core.runs.get(key := rng.choice(list(self.runs)))
        if run is None or run.row.state in RUN_ENDED:
            rows = [copy(task) for (its_run, _), task in self.tasks.items() if its_run == key]
            run = self.core.reopen(copy(self.runs[key]), rows)
        rows = [task.row for task in run.tasks.values() if not task.row.is_surplus]
        keys = [
            key
            for name in run.dag.nodes
            for key in [row.key for row in rows if row.task_id == name] or [name]
        ]
        names = rng.sample(keys, rng.randint(1, len(keys)))
        state = rng.choice([None, None, TaskState.SUCCESS, TaskState.FAILED])
        self.core.set_states(run, dict.fromkeys(names, state), None, self.now)

    def call_back(self, effect):
        self.owed.remove(effect)
        if effect.task:
            self.core.tasks.callbacks_done(effect.task)
        else:
            self.core.run_callbacks_done(effect.run)

    def check_limits(self):
        assert max(self.started.values(), default=1) == 1, "a try ran twice"
        assert len({(start.row.run, start.row.key) for start in self.running}) == len(self.running), "overlap"
        tasks = [task for run in self.core.runs.values() for task in run.tasks.values()]
        slots, used = self.core.tasks.slots, Counter()
        for task in tasks:
            for limit, amount in task.held:
                used[limit] += amount
        live = [start for start in self.running if start.task.attempt == start.attempt]
        assert len(live) <= slots.running == sum(task.is_counted for task in tasks) <= 4
        assert all(limit.used == amount <= limit.size for limit, amount in used.items())
        assert self.core.tasks.pool("small").used == used[self.core.tasks.pool("small")]
        assert len(self.core.dags["d"].running) <= 2
        for ticket in filter(None, (task.ticket for task in tasks)):
            is_blocked = any(limit.used + amount > limit.size for limit, amount in ticket.needs)
            assert is_blocked or slots.running == 4, "a task waits though there is room"

    def check_against_rebuild(self):
        def counts(task):
            mapped = task.run.mapped.get(task.row.task_id)
            if mapped is None:
                return task.tally
            return mapped.outside, mapped.unfinished, mapped.is_expanded and task.tally

        def view(core):
            return {
                (key, name): (task.row.state, task.row.try_number, task.active, task.node and counts(task))
                for key, run in core.runs.items()
                for name, task in run.tasks.items()
                if run.row.state is RunState.RUNNING
            } | {key: (run.row.state, run.unfinished, run.active) for key, run in core.runs.items()}

        rebuilt = self.restored()
        rebuilt.settle(self.now)
        assert view(rebuilt) == view(self.core)


@given(seeds, st.booleans())
def test_the_live_state_is_always_what_a_rebuild_gives(seed, mapping):
    rng = random.Random(seed)
    world = World(random_spec(rng, mapping=mapping), runs=4)
    for step in range(2000):
        if not world.core.runs:
            break
        world.now += 1
        action = rng.random() if step < 60 else 1
        if action < 0.05:
            world.restart()
        elif action < 0.1:
            edited = random_spec(rng, mapping=mapping)
            world.spec = replace(world.spec, tasks=edited.tasks, groups=edited.groups)
            world.core.set_spec(world.spec)
        elif action < 0.15 or (step >= 60 and not world.enabled):
            world.enabled = not world.enabled
            world.core.set_gates(world.core.dags["d"], loaded=True, enabled=world.enabled)
        elif action < 0.3:
            world.clear_or_mark(rng)
        for effect in [effect for effect in world.owed if rng.random() < 0.5]:
            world.call_back(effect)
        for start in [start for start in world.running if rng.random() < 0.5]:
            ending = rng.choice(
                [Ending.SUCCESS] * 4 + [Ending.FAILED, Ending.FAILED, Ending.SKIPPED, Ending.FATAL]
            )
            children = start.task.node.downstream if start.task.node and ending is Ending.SUCCESS else []
            skips = [name for name in children if rng.random() < 0.2] or None
            length = rng.choice([None, 0, 1, 2, 2, 3, 3]) if ending is Ending.SUCCESS else None
            world.end(start, Outcome(ending, skips=skips, length=length))
        world.advance()
        world.check_against_rebuild()
    assert [row.state in RUN_ENDED and not row.owes_callback for row in world.runs.values()] == [True] * 4
    assert all(row.state in FINISHED for row in world.tasks.values())


@given(seeds)
def test_the_order_of_events_does_not_change_what_runs(seed):
    rng = random.Random(seed)
    # For these rules, whether a task runs follows from its parents' final states alone.
    should_run = {
        TriggerRule.ALL_SUCCESS: lambda parents: all(parents),
        TriggerRule.ALL_DONE: lambda parents: True,
        TriggerRule.ONE_SUCCESS: lambda parents: any(parents) or not parents,
    }
    spec = random_spec(rng, tuple(should_run))
    fails = {task.task_id for task in spec.tasks if task.executor and rng.random() < 0.3}
    succeeds, tries = {}, {}
    for task in spec.tasks:
        runs = should_run[task.trigger_rule]([succeeds[parent] for parent in task.upstream])
        succeeds[task.task_id] = runs and task.task_id not in fails
        tries[task.task_id] = runs * (task.retries + 1 if task.task_id in fails else 1)

    world = World(spec, runs=3)
    while world.core.runs:
        world.now += 1
        for effect in list(world.owed):
            world.call_back(effect)
        if world.running:
            start = rng.choice(world.running)
            world.end(start, Outcome(Ending.FAILED if start.row.task_id in fails else Ending.SUCCESS))
        world.advance()
    for (_, name), row in world.tasks.items():
        assert (row.state is TaskState.SUCCESS, row.try_number) == (succeeds[name], tries[name])
    assert len(world.tasks) == 3 * len(spec.tasks)


def test_a_late_report_from_an_old_attempt_changes_nothing():
    world = World(DagSpec(dag_id="d", tasks=(TaskSpec("a", retries=1, retry_delay=0),)), runs=1)
    [first] = world.running
    world.end(first, Outcome(Ending.FAILED))
    world.advance()
    world.core.tasks.attempt_ended(first.task, first.attempt, Outcome(Ending.SUCCESS), 0)
    world.advance()
    assert world.tasks[0, "a"] == TaskRow(0, "a", try_number=2, state=TaskState.RUNNING, started_at=0)


def test_backoff_grows_with_jitter_up_to_its_cap():
    run = RunRow(1, "d", "r", RunType.MANUAL, 0, 0, 0, 0, 0)
    task = TaskSpec("a", retry_delay=10 * SECOND, backoff=2)
    for attempt, least in enumerate([10, 20, 40, 80], 1):
        assert least * SECOND <= retry_delay(task, run, attempt) < 2 * least * SECOND
    assert retry_delay(task, run, 5000) == DAY
    assert retry_delay(msgspec.structs.replace(task, max_retry_delay=30 * SECOND), run, 4) == 30 * SECOND
