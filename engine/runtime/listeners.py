"""Telling plugins' listeners what happens. None of their code runs here, and nothing waits for it.

An attempt in a process calls them itself, as in Airflow. All else goes to each plugin's own process.
"""

import asyncio
import json
from collections.abc import Sequence

from ..core.state import Dag
from ..executors.process.loads import Source
from ..imports.plugins import PluginSearch
from ..model.assets import EventRow, Update
from ..model.records import RunRow, TaskRow
from ..model.requests.listening import TASK_HOOKS, Hook, Notice
from ..model.states import FORKED, RunState, TaskState
from ..store import writes
from .attempt import Attempt
from .dispatch import Dispatcher
from .executors import Delay, TryAgain
from .listener_process import Plugin
from .state_changes import StateChanges, Transition

_RUN_HOOKS = {
    RunState.RUNNING: Hook.RUN_RUNNING,
    RunState.SUCCESS: Hook.RUN_SUCCESS,
    RunState.FAILED: Hook.RUN_FAILED,
}
_OF_ATTEMPTS = {*TASK_HOOKS.values(), Hook.STARTING, Hook.STOPPING}
_ASSETS_KEY = "assets_told_to_listeners"


class Listeners:
    def __init__(self, dispatcher: Dispatcher, changes: StateChanges, folder: str, scheduling: bool) -> None:
        self._dispatcher = dispatcher
        self._driver = dispatcher.driver
        self._changes = changes
        self._scheduling = scheduling
        self._folder = folder
        self._search = PluginSearch(self._driver.settings, folder)
        self._plugins: dict[str, Plugin] = {}
        self._is_subscribed = False
        self._is_looking = False
        self._known_assets: set[str] | None = None

    def start(self) -> None:
        """Find the plugins. Without scheduling, a process is started only when there is something to tell."""
        self._take(self._search.changed())

    def look_again(self) -> None:
        """Follow edits of the plugins folder."""
        if self._scheduling and not self._is_looking:
            self._is_looking = True
            self._dispatcher.infra.spawn(self._look())

    async def stop(self) -> None:
        """Give the listeners a while to hear the last events."""
        plugins = list(self._plugins.values())
        self._scheduling = False
        for plugin in plugins:
            plugin.close()
        try:
            async with asyncio.timeout(self._driver.settings.listener_timeout):
                for plugin in plugins:
                    await plugin.is_gone.wait()
        except TimeoutError:
            for plugin in plugins:
                plugin.kill()

    async def _look(self) -> None:
        sources = await self._dispatcher.infra.threads.run(self._search.changed)
        self._is_looking = False
        if self._scheduling:
            self._take(sources)

    def _take(self, sources: list[str] | None) -> None:
        if sources is None:
            return
        for name in self._plugins.keys() - set(sources):
            self._plugins.pop(name).close()
        folders = self._driver.settings.import_folders(self._folder)
        for name in sources:
            if name not in self._plugins:
                self._plugins[name] = Plugin(self._dispatcher, Source(name, folders))
                if self._scheduling:
                    self._plugins[name].start()
            elif name.endswith(".py"):
                self._plugins[name].reload()
        if sources and not self._is_subscribed:
            self._is_subscribed = True
            self._dispatcher.prepare_listeners = self._prepare
            self._changes.transitions.subscribe(self._on_transitions)
            self._driver.events.assets_updated.subscribe(self._on_asset_events)
            self._driver.events.dag_loaded.subscribe(self._on_dag_loaded)

    def _prepare(self, attempt: Attempt) -> Delay | None:
        """Name in an attempt's order the plugins that its process must load, or wait until that is known."""
        unknown = [plugin for plugin in self._plugins.values() if not plugin.is_known.is_set()]
        if unknown:
            return _until_known(unknown)
        names = [name for name, plugin in self._plugins.items() if plugin.hooks & _OF_ATTEMPTS]
        # A sensor may start a process for each poke. Its start has been told, and the engine tells its end.
        is_poking_again = attempt in self._dispatcher.pokes.running
        attempt.order.listeners = names if names and not is_poking_again else None
        return None

    def _post(self, notice: Notice) -> None:
        for plugin in self._plugins.values():
            plugin.post(notice)

    def on_import_error(self, path: str, error: str, is_new: bool) -> None:
        self._post(
            Notice(Hook.NEW_IMPORT_ERROR if is_new else Hook.EXISTING_IMPORT_ERROR, file=path, text=error)
        )

    def _on_transitions(self, transitions: list[Transition]) -> None:
        for change in transitions:
            row = change.task
            notice = _run_notice(change.run) if row is None else self._task_notice(change, row)
            if notice is None:
                continue
            if (dag := self._driver.core.dags.get(change.run.dag_id)) is not None:
                notice.file = dag.spec.fileloc
                notice.dialect = dag.spec.dialect
            self._post(notice)

    def _task_notice(self, change: Transition, row: TaskRow) -> Notice | None:
        """Leave out what Airflow tells nobody, and what the attempt's process tells."""
        hook = None if row.state is None else TASK_HOOKS.get(row.state)
        executor = change.spec and change.spec.executor
        if hook is None or executor is None:
            return None
        if hook is Hook.TASK_RUNNING:
            return None if executor in FORKED else Notice(hook, change.run, row, TaskState.QUEUED)
        told = self._dispatcher.told_listeners
        if (key := (row.run, row.key, row.try_number)) in told:
            told.remove(key)
            return None
        if hook is Hook.TASK_SKIPPED and not change.was_under_way:
            return None
        return Notice(hook, change.run, row, TaskState.RUNNING if change.was_under_way else None)

    def _on_asset_events(self, rows: Sequence[EventRow]) -> None:
        for row in rows:
            dag = self._driver.core.dags.get(row.dag_id or "")
            declared = (each for each in (dag.spec.assets if dag else ()) if each.uri == row.uri)
            asset = next(declared, Update(row.uri, row.name))
            for hook in (Hook.ASSET_CHANGED, Hook.DATASET_CHANGED, Hook.ASSET_EVENT):
                self._post(Notice(hook, asset=asset, event=row))

    def _on_dag_loaded(self, dag: Dag) -> None:
        """Tell of the assets that no DAG has had before."""
        if not dag.spec.assets:
            return
        if self._known_assets is None:
            self._known_assets = set(json.loads(self._driver.history.meta(_ASSETS_KEY) or "[]"))
        new = [asset for asset in dag.spec.assets if asset.uri not in self._known_assets]
        for asset in new:
            self._known_assets.add(asset.uri)
            self._post(Notice(Hook.ASSET_CREATED, asset=asset))
            self._post(Notice(Hook.DATASET_CREATED, asset=asset))
        if new:
            self._driver.write(writes.SaveMeta(_ASSETS_KEY, json.dumps(list(self._known_assets))))


def _run_notice(run: RunRow) -> Notice | None:
    if run.state not in _RUN_HOOKS:
        return None
    message = "started" if run.state is RunState.RUNNING else run.reason or str(run.state)
    return Notice(_RUN_HOOKS[run.state], run, text=message)


async def _until_known(plugins: list[Plugin]) -> TryAgain:
    for plugin in plugins:
        plugin.start()
    for plugin in plugins:
        await plugin.is_known.wait()
    return TryAgain()
