"""The engine behind the throw-away store. It schedules nothing, and runs only what a test asks for."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import AsyncExitStack, aclosing, contextmanager
from typing import Any

from msgspec.structs import replace

from ..authoring.dag import DAG, Airflow2DAG
from ..authoring.describe import describe
from ..core.state import Run
from ..dagfiles.file import DagFile
from ..executors.process.launcher import Launcher
from ..executors.process.loads import Source
from ..model.records import RunRow, TaskRow
from ..model.requests.base import ServiceRequest, handles
from ..model.requests.steering import AddRun, SetTaskState
from ..model.settings import Settings
from ..model.specs import DEFAULT_POOL, DagSpec
from ..model.states import FAILURES, FINISHED, Executor, RunState, TaskState
from ..runtime import edits
from ..runtime.manual_runs import encode_conf
from ..runtime.runtime import Runtime
from ..service.engine import OfflineEngine
from ..service.lookup import Lookup
from ..service.selection import member
from ..service.services import Services
from ..service.task_requests import ServiceHandler
from ..store import writes
from ..store.database import Database

Log = Callable[[str], None]


class SandboxEngine(OfflineEngine):
    def __init__(self, home: str, settings: Settings) -> None:
        """`settings` are the project's. Tasks take turns, since they share the test's thread."""
        super().__init__(home, dags=[])
        self._backend.settings = replace(
            settings,
            home=home,
            secret_key_file=Settings().secret_key_file,
            parallelism=1,
            shutdown_grace=0,
            allow_network_home=True,
            loop_block_warning=0,
        )

    @property
    def runtime(self) -> Runtime:
        return self._runtime

    def _make_runtime(self, database: Database, launcher: Launcher) -> Runtime:
        runtime = super()._make_runtime(database, launcher)
        runtime.dispatcher.serve_request = _SandboxHandler(self, self._services).serve
        return runtime

    async def _take_calls(self, stack: AsyncExitStack) -> None:
        """Nobody else knows this home, and a suite may have forbidden sockets."""

    @contextmanager
    def _sharing_process(self, runtime: Runtime) -> Generator[None]:
        """The streams and the loggers are the test runner's."""
        yield

    async def publish(self, dag: DAG, spec: DagSpec, folders: list[str] | None) -> None:
        """With `folders` to import from, its tasks run from its file on their executors, and else in the caller."""
        runtime = self._runtime
        tasks = [replace(task, pool=DEFAULT_POOL) for task in spec.tasks]  # a test has not made its pools
        file = None
        if folders is None:
            tasks = [replace(task, executor=Executor.THREAD) for task in tasks]
        else:
            file = DagFile(runtime.loader, Source(dag.fileloc, folders), lambda _: None)
        # A run may rest at a breakpoint for as long as it likes.
        runtime.catalog.publish(replace(spec, tasks=tuple(tasks), timeout=None), file, dag)
        await runtime.driver.committed()

    async def run_anew(self, wanted: RunRow, conf: object, log: Log) -> RunRow:
        """Execute a run with the id, type and dates of `wanted`, in place of any that has its logical date."""
        runtime = self._runtime
        entry = runtime.catalog.entries[wanted.dag_id]
        text = encode_conf(entry, conf)
        await self._services.runs.make_way(wanted.dag_id, wanted.logical_date)
        row = replace(wanted, key=runtime.planner.take_key(), conf=text, is_test=True)
        run = runtime.planner.add(entry.plan, row)
        return await self._see_through(run, log)

    async def run_to_end(self, wanted: RunRow, conf: object, reruns_failed: bool, log: Log) -> RunRow:
        """The same, except that a run which has the date already only does what it has left to do."""
        driver = self._runtime.driver
        stored = driver.history.run_at(wanted.dag_id, wanted.logical_date)
        if stored is None:
            return await self.run_anew(wanted, conf, log)
        async with edits.edit_run(driver, stored.key) as edit:
            failed = [row.key for row in edit.tasks if reruns_failed and row.state in FAILURES]
            run = edit.take_up()
            assert run is not None
            self._let_go_ahead(run, True)
            edit.set_states(dict.fromkeys(failed))
        return await self._see_through(run, log)

    async def _see_through(self, run: Run, log: Log) -> RunRow:
        self._runtime.driver.wake()
        async with aclosing(self._services.runs.follow_test(run)) as items:
            async for item in items:
                if isinstance(item, tuple):
                    log(item[1])
        return run.row

    async def add_as_given(self, wanted: RunRow) -> RunRow:
        """Create a run. One that is created as running is so at once, though none of its tasks starts."""
        runtime = self._runtime
        if wanted.dag_id not in runtime.catalog.entries:
            unseen = Airflow2DAG(wanted.dag_id, schedule=None)
            await self.publish(unseen, describe(unseen), None)
        if not runtime.catalog.entries[wanted.dag_id].dag.nodes:  # the core would end such a run at once
            row = replace(wanted, key=runtime.planner.take_key())
            await self._backend.write(writes.SaveRows(runs=[row]))
            return row
        row = await self._services.steering.add_run(wanted)
        if wanted.state is RunState.RUNNING:
            await self.judge(row.key, calls_back=False)
        return replace(row)

    async def set_as_given(self, request: SetTaskState) -> bool:
        """Give a task instance any state at all, unless it belongs to a run that is being executed."""
        find = Lookup(self._backend)
        run = find.run((request.dag_id, request.run_id))
        state = member(TaskState, request.state) if request.state else None
        if run.is_test:
            names = (run.dag_id, run.run_id)
            return await self._services.steering.set_task_state(
                names, request.task_id, state, request.map_index
            )
        row = find.task(run, request.task_id, request.map_index)
        had_another = row.state != state
        now = self.clock.wall()
        row.set_state(state, row.reason)
        row.started_at = row.started_at or now
        row.ended_at = now if row.state in FINISHED else None
        await self.save_row(row)
        return had_another

    async def judge(self, key: int, calls_back: bool) -> list[TaskRow]:
        """Draw the conclusions from a run's task states. The tasks that could start are returned, and not started."""
        driver = self._runtime.driver
        async with edits.edit_run(driver, key) as edit:
            run = edit.active
        if run is None:
            return []
        self._let_go_ahead(run, True)
        driver.core.settle(driver.clock.wall())
        ready = [task.row.__copy__() for task in run.tasks.values() if task.active and task.row.state is None]
        self._let_go_ahead(run, run.row.owes_callback and calls_back)
        await driver.until(lambda: driver.is_quiet and not run.row.owes_callback)
        return ready

    def _let_go_ahead(self, run: Run, may_go: bool) -> None:
        """Only a test's own run goes ahead in an engine that schedules nothing."""
        self._runtime.driver.core.set_is_test(run, may_go)

    async def save_row(self, row: TaskRow) -> None:
        """Store the row of a task that ran alone. Nothing follows from it until its run is looked at again."""
        driver = self._runtime.driver
        async with edits.edit_run(driver, row.run) as edit:
            run = edit.active
            if run is not None:
                driver.core.replace_row(run, row)
        await self._backend.write(writes.SaveRows(tasks=[row]))

    async def settle(self) -> None:
        """Wait until all that has happened is stored, and whatever it allows has been started."""
        driver = self._runtime.driver
        await driver.until(lambda: driver.is_quiet)


class _SandboxHandler(ServiceHandler):
    """Lets a test set up whatever state it likes, where a real engine allows only what can come about."""

    def __init__(self, engine: SandboxEngine, services: Services) -> None:
        super().__init__(services)
        self._engine = engine

    async def serve(self, request: ServiceRequest[Any], caller: str) -> Any:
        """Answer the request, and keep no audit log."""
        return await self.answer(request)

    @handles(AddRun)
    async def _add_run(self, request: AddRun) -> RunRow:
        return await self._engine.add_as_given(request.wanted)

    @handles(SetTaskState)
    async def _set_task_state(self, request: SetTaskState) -> bool:
        return await self._engine.set_as_given(request)
