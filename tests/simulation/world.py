"""One seed's history: several lives of an engine, the commands and faults in each, and a calm end."""

import asyncio
import random
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial

from tideloop.engine.model.errors import AirflowBadRequest, AirflowNotFoundException, EngineStopped
from tideloop.engine.model.instants import DAY, SECOND, span, to_micros
from tideloop.engine.model.plans import change_of
from tideloop.engine.model.states import RUN_ENDED, RunState, TaskState

from . import dags
from .dags import PERIOD, POOL, POOL_SIZE, START
from .machine import Disk, Loop, LoopClock, SimulatedEngine
from .referee import Referee, snapshot

_PATIENCE = 300
_ACTIONS = [
    *["clear"] * 6,
    *["edit"] * 3,
    *["mark_task", "trigger", "jump", "pause", "clean", "backfill"] * 2,
    *["mark_run", "delete_run", "fill_disk", "withhold", "rotate_key", "cancel", "poke"],
]


def simulate(seed, home, say=None):
    """The world as it ends. What went wrong is in `world.referee.broken`."""
    with asyncio.Runner(loop_factory=Loop) as runner:
        return runner.run(_simulate(seed, home, say))


async def _simulate(seed, home, say):
    world = World(seed, home, say)
    asyncio.get_running_loop().set_exception_handler(
        lambda _, problem: world.referee.require(False, "the engine keeps running", problem)
    )
    try:
        await world.run()
    except Exception:
        world.referee.require(False, "the engine keeps running", traceback.format_exc())
    world.life = None
    return world


class World:
    def __init__(self, seed, home, say):
        self.rng = rng = random.Random(seed)
        self.home, self._say, self.counts = home, say, Counter()
        self.clock = LoopClock(to_micros(START + PERIOD * rng.choice((0.9, 1, 2, 3, 4))))
        self.settings = {"parallelism": rng.choice((1, 3, 32)), "max_map_length": rng.choice((2, 9, 9, 9))}
        self.failure_rate = rng.choice((0, 0.15, 0.4))
        self.latencies = rng.choice(((0,), (0, 0.002), (0, 0.002, 0.25)))
        self.disk = Disk(self)
        self.referee = Referee(self)
        self.recipe = dags.random_recipe(rng)
        self.dag = dags.build(self, self.recipe)
        self.listens = rng.random() < 0.3
        self._others = [dags.build_listener(self)] if self.listens else []
        self.rate = 4 if seed % 4 == 3 else None
        self.life = None
        """The engine, unless it is dead."""
        self.has_gone_back = self.reprocesses = self.is_caretaking = False
        self._crash_in = self._rows = None
        self.disk.connection.execute("INSERT INTO pool VALUES (?, ?, '', ?)", (POOL, POOL_SIZE, self.rate))
        self.say("recipe", self.recipe, self.settings)

    def say(self, what, *details):
        self.counts[what] += 1
        if self._say is not None:
            self._say(f"{self.clock.steady() / SECOND:8.3f} {what} {' '.join(map(str, details))}")

    async def run(self):
        rng = self.rng
        for number in range(rng.choice((0, 1, 1, 2, 3))):
            self.is_caretaking = number > 0 and rng.random() < 0.15
            await self._live(self._until_the_end)
            await asyncio.sleep(rng.choice((0, 0, 2)))
            if rng.random() < 0.15:
                self._rewrite()
        self.is_caretaking = False
        await self._live(self._calm_down)
        dates = [to_micros(START + PERIOD * index) for index in range(self.recipe["intervals"])]
        self.referee.check_end(dates if self.recipe["options"]["catchup"] else [])

    async def _live(self, story):
        self.say("start", "without scheduling" * self.is_caretaking)
        self.life = engine = SimulatedEngine(self, [self.dag, *self._others], not self.is_caretaking)
        self._crash_in, self.disk.fails_in, self.referee.live = None, None, {}
        await engine.__aenter__()
        actions = [asyncio.create_task(self._act(engine)) for _ in range(self.rng.choice((0, 1, 2, 3, 5)))]
        telling, life = asyncio.create_task(story(engine, actions)), engine._life
        await asyncio.wait([life])
        self.life = None
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others)
        self.referee.licences.clear()
        for task in (life, telling, *actions):
            if not task.cancelled() and (error := task.exception()) and not _is_expected(error):
                raise error
        self.referee.check_store()

    async def _until_the_end(self, engine, actions):
        ending = self.rng.choice(("at a commit", "at a commit", "at a time", "gracefully"))
        if ending == "at a commit":
            self._crash_in = self.rng.randrange(self.rng.choice((8, 30)))
        await asyncio.sleep(4 if ending == "at a commit" else self.rng.random() * 4)
        if ending == "gracefully":
            self.say("stop")
            engine.stop()
        else:
            self._crash()

    def _crash(self):
        if (engine := self.life) is not None:
            self.say("crash")
            self.life = None
            engine.crash()

    async def commit(self, batch, rows, write):
        """A crash may come before a commit is durable, or after that and before the engine has heard of it."""
        engine, rng = self.life, self.rng
        if engine is None:
            await asyncio.Future()
        # A batch that met a full disk comes again, and its rows have moved on since.
        if self._rows is not rows:
            specs = {name: dag.spec for name, dag in engine.runtime.driver.core.dags.items()}
            self._rows, self._seen = rows, (snapshot(batch), specs, self.clock.wall())
        for is_durable in (False, True):
            await asyncio.sleep(rng.choice(self.latencies))
            if self._crash_in == 0:
                self._crash_in = None
                self._crash()
            elif self._crash_in is not None:
                self._crash_in -= 1
            if self.life is not engine:
                await asyncio.Future()
            if not is_durable:
                await write(batch, rows)
                self.say("commit", *(f"\n{'':12}{row}" for row in self._rows_of(self._seen[0])))
                self.referee.committed(*self._seen)

    def _rows_of(self, batch):
        return (*batch.statements, *batch.runs, *batch.tasks, *batch.backfills) if self._say else ()

    async def _calm_down(self, engine, actions):
        """With no more faults, everything must end. A run may wait for its past, and is then helped on."""
        try:
            async with asyncio.timeout(_PATIENCE):
                await asyncio.gather(*actions)
                engine.add_dag(self.dag)
                await engine.unpause("main")
                self.clock.offset += max(0, to_micros(START + PERIOD * 5) - self.clock.wall())
                await asyncio.sleep(1)
                while await self._help_on(engine):
                    pass
                if engine.runtime.infra.unstopped:
                    await asyncio.sleep(1)  # A call on a thread has outlasted its attempt's timeout.
            self._check_memory(engine.runtime)
        except TimeoutError:
            self.referee.require(False, "everything ends", *self.referee.runs.values())
        finally:
            engine.stop()

    async def _help_on(self, engine):
        referee = self.referee
        await engine.wait_until_idle()
        left = [run for run in referee.runs.values() if run.state not in RUN_ENDED or run.owes_callback]
        if not left:
            return False
        spec = engine.runtime.driver.core.dags["main"].spec
        running = [run for run in left if run.state is RunState.RUNNING]
        if not running or not all(referee.is_held_by_its_past(run, spec) for run in running):
            await asyncio.sleep(5)  # code that was slow to stop, or a timer that a clock jump put off
            return True
        first = min(running, key=lambda run: run.logical_date)
        referee.require(first.logical_date == min(run.logical_date for run in left), "everything ends", *left)
        with self._licence(first.key):
            self.say("help", first.key)
            await engine.mark_run(("main", first.run_id), RunState.SUCCESS)
        return True

    def _check_memory(self, runtime):
        core, xcoms = runtime.driver.core, runtime.driver.xcoms
        left = {
            "runs": core.runs,
            "slots": core.tasks.slots.running + core.tasks.pool(POOL).used + core.dags["main"].limit.used,
            "backfilling": core.dags["main"].backfilling,
            "backfills": runtime.backfills.active,
            "attempts": runtime.dispatcher.live or runtime.dispatcher.idle,
            "lingering": not self.referee.live and core.tasks.lingering,
            "xcoms": xcoms._memory or xcoms._items or xcoms._unsent,
            "past": runtime.past._blocked or runtime.past._by_blocker,
            "deleting": runtime.driver.deleting,
        }
        self.referee.require(
            not any(left.values()), "nothing is left behind", [key for key in left if left[key]]
        )

    # What users and the machine do.

    async def _act(self, engine):
        await asyncio.sleep(self.rng.random() * self.rng.choice((0.3, 1.5, 4)))
        if self.life is engine and not engine._backend.stop.is_asked:
            runs = [run for run in self.referee.runs.values() if run.dag_id == "main"]
            name = self.rng.choice(_ACTIONS if runs else ("trigger", "edit", "pause", "backfill", "jump"))
            run = self.rng.choice(runs) if runs else None
            self.say(name, run and run.key)
            with suppress(AirflowBadRequest, AirflowNotFoundException):
                await getattr(self, f"_{name}")(engine, run)

    @contextmanager
    def _licence(self, key):
        """It outlasts a command that the engine's end cuts off, whose change may still be committed."""
        self.referee.licences[key] += 1
        self.referee.disturbed.add(key)
        with suppress(AirflowBadRequest, AirflowNotFoundException):
            yield
        self.referee.licences[key] -= 1

    def _some_task(self):
        name = self.rng.choice(sorted(self.dag.task_dict))
        return name, self.rng.randrange(-2, 2) if self.dag.task_dict[name].tl_mapped_by else -1

    async def _clear(self, engine, run):
        rng, tasks = self.rng, self.referee.tasks
        (name, index), is_wide = self._some_task(), rng.random() < 0.2
        options = {flag: rng.random() < 0.3 for flag in ("upstream", "downstream", "only_failed")}
        options |= {"task_ids": rng.choice((None, [name if index < 0 else (name, index)]))}
        before = {row.key: row.try_number for rows in tasks[run.key].values() for row in rows.values()}
        with self._licence(None if is_wide else run.key):
            self.say("clearing", options, is_wide)
            clear = partial(engine.clear, "main", run_id=None if is_wide else run.run_id, **options)
            for ref in await self._repair(clear):
                row = tasks[run.key][ref.task_id].get(ref.map_index)
                is_asked = options["task_ids"] in (None, [ref.task_id]) and not options["only_failed"]
                if ref.state is TaskState.REMOVED and not is_asked:
                    continue  # It is back in its DAG, and only goes on because its run does.
                if row and ref.run_id == run.run_id and run.key in self.referee.runs:
                    self.referee.require(row.tries_forgiven >= before.get(row.key, 0), "nothing is lost", row)

    async def _mark_task(self, engine, run):
        (name, index), state = self._some_task(), self.rng.choice(("success", "failed", "skipped"))
        with self._licence(run.key):
            self.say("marking", name, index, state)
            await self._repair(
                partial(engine.mark_task, ("main", run.run_id), name, state, map_index=max(index, -1))
            )

    async def _repair(self, command):
        """Carry out a clear or a mark, mostly as a person does: a while after its preview."""
        if self.rng.random() < 0.3:
            self.referee.permit(None)
            return await command()
        plan = await command(preview=True)
        await asyncio.sleep(self.rng.choice((0, 0.1, 1)))
        self.referee.permit(plan)
        done = await command(confirmed=plan)
        self.say("confirmed")
        self.referee.require(
            {*map(change_of, done)} <= {*map(change_of, plan)}, "a preview is the plan", done
        )
        return done

    async def _mark_run(self, engine, run):
        with self._licence(run.key):
            await engine.mark_run(("main", run.run_id), self.rng.choice((RunState.SUCCESS, RunState.FAILED)))

    async def _cancel(self, engine, run):
        with self._licence(run.key):
            await engine.cancel(("main", run.run_id))
            stored = self.referee.runs.get(run.key)
            is_bound = stored is None or RunState.FAILED in (stored.state, stored.ends_as)
            self.referee.require(
                is_bound or self.referee.licences.total() > 1 or self.reprocesses, "nothing is lost", stored
            )

    async def _poke(self, engine, run):
        for name in sorted(name for name, task in self.dag.task_dict.items() if task.tl_is_resumable):
            await engine.poke(("main", run.run_id), name)

    async def _delete_run(self, engine, run):
        with self._licence(run.key):
            await engine.delete_run(("main", run.run_id))
            self.referee.require(run.key not in self.referee.runs, "nothing is lost", run)

    async def _trigger(self, engine, _):
        date = START + PERIOD * self.rng.randrange(self.recipe["intervals"])
        made = await engine.trigger("main", logical_date=date + timedelta(seconds=self.rng.choice((0, -1))))
        self.referee.require(to_micros(made.logical_date) in self.referee.dates, "nothing is lost", made)

    async def _backfill(self, engine, _):
        reprocess = self.rng.choice(("none", "failed_tasks", "completed"))
        self.reprocesses |= reprocess != "none"
        self.referee.disturbed.add(None)
        made = await engine.backfill(
            "main", START, START + PERIOD, reprocess=reprocess, continue_on_failures=True
        )
        self.referee.require(self.referee.history.backfills(key=made.id), "nothing is lost", made)
        if self.rng.random() < 0.3:
            await asyncio.sleep(self.rng.random())
            with self._licence(None):
                await engine.cancel_backfill(made.id)

    async def _clean(self, engine, _):
        await engine.clean(self.clock.now())

    async def _rotate_key(self, engine, _):
        await engine.set_variable(f"name{self.rng.randrange(2)}", "value")
        await engine.rotate_key()

    async def _pause(self, engine, _):
        await engine.pause("main")
        await asyncio.sleep(self.rng.random() * 3)
        await engine.unpause("main")

    async def _edit(self, engine, _):
        self._rewrite()
        engine.add_dag(self.dag)

    def _rewrite(self):
        dags.edit(self.rng, self.recipe)
        self.say("edited", self.recipe)
        self.dag = dags.build(self, self.recipe)
        self.referee.disturbed.add(None)
        self.referee.edited()

    async def _withhold(self, engine, _):
        """Its code is away for a while, as when its file does not load."""
        engine.remove_dag("main")
        await asyncio.sleep(self.rng.random() * 2)
        engine.add_dag(self.dag)

    async def _jump(self, engine, _):
        step = self.rng.choice((-4 * SECOND, -SECOND, SECOND, span(PERIOD) * 2, 3650 * DAY))
        self.has_gone_back |= step < 0
        self.clock.offset += step

    async def _fill_disk(self, engine, _):
        self.disk.fails_in = self.rng.randrange(4)


def _is_expected(error):
    """A command fails when its engine ends, and a graceful stop fails on a full disk."""
    error = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
    return isinstance(error, EngineStopped) or str(error).endswith("stored: database or disk is full.")
