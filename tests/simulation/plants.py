"""For each promise, a fault to plant in the engine that breaks it. They show that the referee can tell."""

import asyncio
from pkgutil import resolve_name
from unittest.mock import patch

from tideloop.engine.core.rules import RULES
from tideloop.engine.model.records import Ending, Outcome
from tideloop.engine.model.states import RunState, TaskState, TriggerRule
from tideloop.engine.runtime import deletions

from .machine import simulated
from .world import simulate


def around(name, wrapper):
    """`wrapper` gets the real function and then its arguments."""
    name = f"tideloop.engine.{name}"
    real = resolve_name(name)
    return patch(name, lambda *arguments, **options: wrapper(real, *arguments, **options))


def returning(name, value):
    return around(name, lambda *_, **__: value)


def _release_early(run, driver, release):
    def release_now(changes):
        effects, changes.effects = changes.effects, []
        release(effects)

    driver.events.committing.subscribe(release_now)
    return run(driver, release)


def _forget_occupant(set_state, tasks, task, *rest):
    set_state(tasks, task, *rest)
    task.occupant = None


def _pass_over_later_runs(schedule, planner, entry, slot, now):
    if entry.plan.cursor is None:
        schedule(planner, entry, slot, now)
    entry.plan.cursor, entry.plan.is_known = slot[:2], False


def _acknowledge_early(_, driver):
    driver.wake()
    return asyncio.ensure_future(asyncio.sleep(0.001))


def _on_restore(change):
    def restore(real, core, run, rows, graph):
        for row in rows:
            change(row)
        return real(core, run, rows, graph)

    return around("core.scheduler.Scheduler.restore_run", restore)


def _unfinish(row):
    row.state = None if row.state is TaskState.SUCCESS else row.state


def _lose_cursor(dag, history, dag_id):
    stored = dag(history, dag_id)
    return stored and stored._replace(cursor=None)


def _reopen_at_start(find, catalog, dag_id):
    is_new, driver = dag_id not in catalog.entries, catalog._driver
    if (entry := find(catalog, dag_id)) and is_new:
        for run in map(driver.history.run_by_key, driver.history.run_keys(dag_id)):
            if run.state is RunState.FAILED:
                driver.core.reopen(run, [])
    return entry


async def _clean_all(_, sweep):
    runtime = sweep._backend.runtime
    with deletions.RunRemoval(runtime, ()) as removal:
        removal.keys = runtime.driver.history.run_keys("main")
        removal.delete()
    await runtime.driver.committed()


def _clear_the_rest_too(set_states, edit, states, *more, **options):
    set_states(edit, dict.fromkeys(task.key for task in edit.tasks) | states, *more, **options)


def _drop_past_tries(encode, batch):
    batch.past_tries = []
    return encode(batch)


def _ignore_pause(set_gates, core, dag, *, loaded, enabled):
    set_gates(core, dag, loaded=loaded, enabled=True)


PLANTS = {
    "start after commit": lambda: around("runtime.driver.Driver.run", _release_early),
    "no overlap": lambda: around("core.tasks.Tasks.set_state", _forget_occupant),
    "a try runs once": lambda: returning("core.scheduler.Outcome", Outcome(Ending.WITHDRAWN)),
    "success is earned": lambda: returning("core.scheduler.Outcome", Outcome(Ending.SUCCESS)),
    "no interval twice": lambda: around("store.history.History.dag", _lose_cursor),
    "no interval is skipped": lambda: around("runtime.planner.Planner._schedule", _pass_over_later_runs),
    "nothing is lost": lambda: around("runtime.driver.Driver.committed", _acknowledge_early),
    "no finished task runs again": lambda: _on_restore(_unfinish),
    "a sensor loses no try": lambda: _on_restore(lambda row: setattr(row, "due_at", None)),
    "callbacks": lambda: around("execution.run.call_back_for_task", lambda *_: asyncio.sleep(0)),
    "trigger rules": lambda: patch.dict(RULES, {TriggerRule.ALL_SUCCESS: RULES[TriggerRule.ALL_DONE]}),
    "limits": lambda: around("core.scheduler.Scheduler.set_pool", lambda real, *pool: real(*pool[:2], 99)),
    "retries": lambda: returning("core.tries._retries", 1),
    "retry delay": lambda: returning("core.tries.retry_delay", 0),
    "tries are counted": lambda: around("store.batch.Batch.encode", _drop_past_tries),
    "xcom": lambda: returning("store.xcoms.XComs.pending", []),
    "depends_on_past": lambda: returning("runtime.past.PastKeeper.find_blocker", None),
    "no surprise runs": lambda: around("core.scheduler.Scheduler.set_gates", _ignore_pause),
    "an asset event is heard once": lambda: returning("runtime.assets.Assets.add", None),
    "a run's verdict": lambda: returning("core.scheduler.verdict", (RunState.SUCCESS, "success")),
    "an ended run stays ended": lambda: around("runtime.catalog.Catalog.find", _reopen_at_start),
    "the deleted stay deleted": lambda: returning("store.history.History.meta", None),
    "only ended runs are cleaned": lambda: around("service.cleaning.Sweep._runs", _clean_all),
    "a preview is the plan": lambda: around("runtime.edits.RunEdit.set_states", _clear_the_rest_too),
    "a backfill's counts": lambda: returning(
        "runtime.backfill_rows.BackfillRows._stored", (None, RunState.QUEUED)
    ),
    "secrets stay readable": lambda: returning("store.vault.Vault.use_keys", None),
    "everything ends": lambda: returning("core.slots.Slots._wake", None),
    "nothing is left behind": lambda: returning("store.xcoms.XComs.forget_run", None),
    "the engine keeps running": lambda: returning("runtime.planner.Planner.is_taken", False),
}


def first_to_catch(promise, home, seeds):
    """The first seed in which the referee finds this promise broken, once its fault is planted."""
    with simulated(), PLANTS[promise]():
        for seed in seeds:
            if any(name == promise for name, _ in simulate(seed, home).referee.broken):
                return seed
    return None
