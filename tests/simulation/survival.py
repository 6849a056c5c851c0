"""One seed's history of attempts in processes, which several engines in turn take up."""

import asyncio
import random
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import patch

from tideloop.engine import DAG, BaseOperator
from tideloop.engine.model.errors import EngineStopped
from tideloop.engine.model.instants import SECOND, to_micros
from tideloop.engine.model.records import Ending, Outcome
from tideloop.engine.model.requests.attempts import ReportOutcome
from tideloop.engine.model.requests.base import pack_request
from tideloop.engine.model.requests.xcoms import SetState
from tideloop.engine.model.states import RUN_ENDED, Executor, TaskState
from tideloop.engine.runtime.attempt_process import AttemptProcess
from tideloop.engine.runtime.executors import BaseExecutor, TryAgain

from .dags import PERIOD, POOL, START
from .machine import Disk, Loop, LoopClock, SimulatedEngine
from .plants import around, returning
from .workers import Client, Machine

RUNS = 2
TIMEOUT = 4
EVENTS = ("success", "failure", "retry")


def simulate(seed, home, say=None):
    """The world as it ends. What went wrong is in `world.broken`."""

    async def live():
        loop = asyncio.get_running_loop()
        world = World(seed, home, say)
        loop.set_exception_handler(
            lambda _, problem: world.require(False, "the engine keeps running", problem)
        )
        time = SimpleNamespace(monotonic=lambda: loop.time() + 1)
        worker = "tideloop.engine.executors.worker"
        with patch(f"{worker}.held.time", time), patch(f"{worker}.server.time", time):
            try:
                await world.run()
            except Exception:
                world.require(False, "the engine keeps running", traceback.format_exc())
        return world

    with asyncio.Runner(loop_factory=Loop) as runner:
        return runner.run(live())


class Forking(BaseExecutor):
    """Takes the place of the process executor. It may be slow to begin, as that is while a file loads."""

    def __init__(self, engine, world):
        self._engine, self._world, self._own = engine, world, None

    def start(self, attempt, entry, load):
        if self._world.rng.random() < 0.3:
            return asyncio.sleep(0.4, TryAgain())
        driver = self._engine.runtime.driver
        if self._own is None or self._own.why_lost:
            self._world.machines.append(Machine(self._world, driver.settings))
            self._own = Client(self._world.machines[-1], driver.committed)
            self._own.reach()
            self._own.settle()
            self._engine.clients.append(self._own)
        attempt.executor = Executor.PROCESS
        AttemptProcess(driver, attempt).fork(self._own.launcher)
        return None


class ForkingEngine(SimulatedEngine):
    def make_runtime(self, launcher):
        self.clients = [Client(machine, launcher.committed) for machine in self._world.machines]
        launcher.left = list(self.clients)
        runtime = super().make_runtime(launcher)
        forking = Forking(self, self._world)
        runtime.dispatcher._executors = dict.fromkeys(Executor, forking)
        return runtime

    def crash(self):
        for client in self.clients:
            client.hang_up()
        super().crash()


class World:
    def __init__(self, seed, home, say):
        self.rng = rng = random.Random(seed)
        self.home, self._say, self.counts, self.broken = home, say, Counter(), []
        self.clock = LoopClock(to_micros(START + PERIOD * RUNS))
        self.settings = {"killed_task_cleanup_time": 1}
        self.latencies = rng.choice(((0,), (0, 0.002), (0, 0.002, 0.25)))
        self.disk = Disk(self)
        self.disk.connection.execute("INSERT INTO pool VALUES (?, 1, '', NULL)", (POOL,))
        self.machines, self.life, self._crash_in = [], None, None
        self._running, self._cleared, self._failing = {}, set(), set()
        self._begun, self._called, self._applied, self._acknowledged = Counter(), Counter(), Counter(), set()
        self._rescheduled, self._stored_reschedules = Counter(), Counter()
        with DAG(
            "main", schedule=PERIOD, start_date=START, end_date=START + PERIOD * (RUNS - 1), catchup=True
        ) as dag:
            for name in "abc"[: rng.randint(1, 3)]:
                options = {"pool": POOL} if rng.random() < 0.4 else {}
                options |= {f"on_{event}_callback": print for event in EVENTS * (rng.random() < 0.5)}
                timeout = timedelta(seconds=TIMEOUT)
                Forked(
                    task_id=name,
                    executor="process",
                    retries=99,
                    retry_delay=0,
                    execution_timeout=timeout,
                    **options,
                )
        self.dag = dag

    def say(self, what, *details):
        self.counts[what] += 1
        if self._say is not None:
            self._say(f"{self.clock.steady() / SECOND:8.3f} {what} {' '.join(map(str, details))}")

    def require(self, condition, promise, *evidence):
        if not condition:
            self.broken.append((promise, evidence))

    async def run(self):
        for _ in range(self.rng.randint(1, 5)):
            await self._live(self._until_the_end)
            await asyncio.sleep(self.rng.choice((0, 0, 0.2, 2, 6)))
        await self._live(self._calm_down)
        await asyncio.sleep(5)
        self._check_end()

    async def _live(self, story):
        self.say("start")
        self.life = engine = ForkingEngine(self, [self.dag], True)
        self._crash_in = None
        await engine.__aenter__()
        telling = asyncio.create_task(story(engine))
        await asyncio.wait([engine._life])
        self.life = None
        for client in engine.clients:
            client.hang_up()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others)
        for task in (engine._life, telling):
            if not task.cancelled() and not isinstance(task.exception(), EngineStopped | None):
                raise task.exception()

    async def _until_the_end(self, engine):
        rng = self.rng
        ending = rng.choice(("at a commit", "at a commit", "at a time", "gracefully"))
        if ending == "at a commit":
            self._crash_in = rng.randrange(16)
        await asyncio.sleep(rng.random() * 2)
        if rng.random() < 0.15 and (alive := [machine for machine in self.machines if machine.is_alive]):
            self.say("kill")
            rng.choice(alive).kill()
        elif rng.random() < 0.3 and self._running:
            run, name = rng.choice(sorted(self._running))
            self.say("clear", run, name)
            self._cleared.add((run, name))
            await engine.clear("main", [name], run_id=engine.runtime.driver.history.run_by_key(run).run_id)
        await asyncio.sleep(3 if ending == "at a commit" else rng.choice((0, rng.random())))
        if ending == "gracefully":
            self.say("stop")
            engine._backend.stop.ask(1, leaves_tasks=True)
        else:
            self._crash()

    async def _calm_down(self, engine):
        with suppress(TimeoutError):
            async with asyncio.timeout(300):
                await engine.wait_until_idle()
        await asyncio.sleep(3)
        engine.stop()

    def _crash(self):
        if (engine := self.life) is not None:
            self.say("crash")
            self.life = None
            engine.crash()

    async def commit(self, batch, rows, write):
        """A crash may come before a commit is durable, or after that and before the engine has heard of it."""
        engine = self.life
        for is_durable in (False, True):
            await asyncio.sleep(self.rng.choice(self.latencies))
            if self._crash_in is not None:
                self._crash_in -= 1
                if self._crash_in < 0:
                    self._crash()
            if engine is None or self.life is not engine:
                await asyncio.Future()
            if not is_durable:
                await write(batch, rows)
                self.say("commit", *(f"\n{'':12}{row}" for row in (*batch.statements, *batch.tasks)))
                for _, parameters in batch.statements:
                    self._applied.update(each for each in parameters if str(each).startswith("change "))
                    if str(parameters[-1]).startswith("reschedules "):
                        self._stored_reschedules[parameters[0], parameters[-1].split()[1]] += 1

    # What the processes do

    def script(self, order):
        row, rng = order.task, self.rng
        attempt = row.run, row.task_id, row.try_number
        if order.callbacks_only:
            yield from self._call_back(attempt)
            return
        with self._working(attempt):
            for _ in range(rng.randrange(3)):
                yield rng.choice((0, 0.3, 0.6))
                self.say("call")
                change = f"change {self.counts['call']}"
                _, error = yield pack_request(SetState(None, "key", change, None))
                if error is None:
                    self._acknowledged.add(change)
            luck = rng.random()
            if luck < 0.2:
                self._failing.add(attempt)
            yield 10**6 if luck < 0.1 else rng.choice((0, 0.3, 1.5))
        outcome = Outcome(Ending.FAILED, "no") if luck < 0.2 else Outcome(Ending.SUCCESS)
        if luck > 0.8:
            self._rescheduled[attempt] += 1
            outcome = Outcome(Ending.RESCHEDULED, due_at=self.clock.wall())
        self.say("ended", attempt, outcome.ending)
        if not self.dag.task_dict[row.task_id].on_success_callback:
            yield ["finish", outcome]
        elif (yield pack_request(ReportOutcome(outcome)))[0] is not None:
            yield from self._call_back(attempt)

    def _call_back(self, attempt):
        self.say("called", attempt)
        self._called[attempt] += 1
        yield self.rng.choice((0, 0.5))
        yield ["called_back", None]

    @contextmanager
    def _working(self, attempt):
        place, pooled = attempt[:2], self.dag.task_dict[attempt[1]].pool == POOL
        self.say("began", attempt)
        self.require(place not in self._running, "survivors never overlap", attempt)
        rivals = {other for other, is_pooled in self._running.items() if is_pooled} - self._cleared
        self.require(not (pooled and rivals) or place in self._cleared, "survivors keep their slots", attempt)
        self._begun[attempt] += 1
        self.require(self._begun[attempt] == 1 + self._rescheduled[attempt], "no try is doubled", attempt)
        self._running[place] = pooled
        began = self.clock.steady()
        try:
            yield
        finally:
            self._running.pop(place, None)
            self.require(self.clock.steady() - began < (TIMEOUT + 2) * SECOND, "timeouts hold", attempt)

    def _check_end(self):
        read, is_unharmed = self.disk.read, not self.counts["kill"]
        states = [state for (state,) in read("SELECT state FROM run")]
        self.require(len(states) == RUNS and set(states) <= RUN_ENDED, "everything ends", states)
        self.require(not self.machines, "no worker is left", [machine.name for machine in self.machines])
        for change in self._applied.keys() | self._acknowledged:
            self.require(self._applied[change] == 1, "a call is applied once", change)
        for place, times in self._stored_reschedules.items():
            made = sum(count for attempt, count in self._rescheduled.items() if attempt[:2] == place)
            self.require(times <= made, "an outcome is applied once", place)
        columns = "run, task_id, try_number, state, reason"
        for *attempt, state, reason in read(
            f"SELECT {columns} FROM task UNION SELECT {columns} FROM past_try"
        ):
            attempt = tuple(attempt)
            if is_unharmed and attempt[:2] not in self._cleared:
                is_own_fault = attempt in self._failing or "execution_timeout" in (reason or "")
                self.require(state == TaskState.SUCCESS or is_own_fault, "no try is lost", attempt, reason)
                is_due = bool(self.dag.task_dict[attempt[1]].on_success_callback)
                self.require(self._called[attempt] == is_due, "a callback is made once", attempt)


class Forked(BaseOperator):
    def execute(self, context):
        raise AssertionError("`World.script` acts in its place.")


def _only_for_work(is_for, survivors, attempt, survivor):
    return attempt.is_working and is_for(survivors, attempt, survivor)


async def _not_waiting(_, survivors, place):
    survivors._stopping.pop(place, None)


PLANTS = {
    "no try is lost": lambda: returning("runtime.survivors.Survivors._was_cut_off", True),
    "no try is doubled": lambda: returning("runtime.survivors.Survivors._was_cut_off", False),
    "survivors never overlap": lambda: around("runtime.survivors.Survivors._outlast", _not_waiting),
    "survivors keep their slots": lambda: returning("core.task_queue.TaskQueue.seat", None),
    "timeouts hold": lambda: returning("executors.worker.client.JobLine.set_deadline", None),
    "a call is applied once": lambda: returning("runtime.receipts.Receipt.find", None),
    "an outcome is applied once": lambda: returning("runtime.attempt_process.AttemptProcess._note_end", None),
    "a callback is made once": lambda: around("runtime.survivors.Survivors._is_for", _only_for_work),
    "no worker is left": lambda: returning("executors.worker.client.WorkerClient.settle", None),
}
