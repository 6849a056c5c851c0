"""`DagBag`, for users' tests that their DAG files load."""

from __future__ import annotations

import os
import sys
import time
import warnings
from collections.abc import Collection, Generator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import NamedTuple

from ..authoring.dag import DAG
from ..authoring.host import configured_host
from ..authoring.logs import LoggingMixin
from ..imports.plugins import plugin_folders
from ..model.errors import DefinitionError
from ..model.refusals import refuses
from ..model.settings import Settings
from ..model.time_limit import time_limit
from .discovery import Finder
from .importer import Importer, explain, load_and_describe

PathLike = str | os.PathLike[str]

_bagged: dict[str, DAG] = {}
"""The latest DAG of each id that any bag has taken."""


class FileLoadStat(NamedTuple):
    file: str
    duration: timedelta
    dag_num: int
    task_num: int
    dags: str
    warning_num: int
    bundle_path: PathLike | None = None
    bundle_name: str | None = None


class DagWarning(NamedTuple):
    dag_id: str
    warning_type: str
    message: str


@refuses("DagBag")
class DagBag(LoggingMixin):
    """Loads a folder or a file in this process. The arguments are those of Airflow 2 and 3 together.

    Tideloop has no example DAGs to include. Reading from the database loads the files instead, on demand.
    """

    def __init__(
        self,
        dag_folder: PathLike | None = None,
        include_examples: bool | None = None,
        safe_mode: bool = True,
        read_dags_from_db: bool = False,
        store_serialized_dags: bool | None = None,
        load_op_links: bool = True,
        collect_dags: bool = True,
        *,
        known_pools: Collection[str] | None = None,
        bundle_path: PathLike | None = None,
        bundle_name: str | None = None,
    ) -> None:
        self._settings = configured_host().settings
        self.dag_folder = dag_folder or default_folder(self._settings)
        self.read_dags_from_db = bool(read_dags_from_db or store_serialized_dags)
        self.store_serialized_dags = self.read_dags_from_db
        self.load_op_links = load_op_links
        self.known_pools = known_pools
        self.bundle_path = bundle_path
        self.bundle_name = bundle_name
        self.dags: dict[str, DAG] = {}
        self.import_errors: dict[str, str] = {}
        self.captured_warnings: dict[str, tuple[str, ...]] = {}
        self.file_last_changed: dict[str, datetime] = {}
        self.dagbag_stats: list[FileLoadStat] = []
        if collect_dags and not self.read_dags_from_db:
            self.collect_dags(safe_mode=safe_mode)

    def collect_dags(
        self,
        dag_folder: PathLike | None = None,
        only_if_updated: bool = True,
        include_examples: bool | None = None,
        safe_mode: bool = True,
    ) -> None:
        folder = os.fspath(dag_folder or self.dag_folder)
        stats: list[FileLoadStat] = []
        for path in Finder(os.path.abspath(folder), self._settings, safe_mode).find():
            below = os.path.relpath(path, folder)
            name = folder if below == "." else os.path.join(folder, below)
            began = time.perf_counter()
            dags = self._load(name, folder, only_if_updated)
            stat = FileLoadStat(
                file=f"/{below}",
                duration=timedelta(seconds=time.perf_counter() - began),
                dag_num=len(dags),
                task_num=sum(len(dag.tasks) for dag in dags),
                dags=str([dag.dag_id for dag in dags]),
                warning_num=len(self.captured_warnings.get(name, ())),
                bundle_path=self.bundle_path,
                bundle_name=self.bundle_name,
            )
            stats.append(stat)
        self.dagbag_stats = sorted(stats, key=lambda stat: stat.duration, reverse=True)

    def collect_dags_from_db(self) -> None:
        self.collect_dags()

    def process_file(
        self, filepath: PathLike | None, only_if_updated: bool = True, safe_mode: bool = True
    ) -> list[DAG]:
        if filepath is None or not os.path.isfile(filepath):
            return []
        return self._load(os.fspath(filepath), os.fspath(self.dag_folder), only_if_updated)

    def _load(self, name: str, folder: str, only_if_updated: bool) -> list[DAG]:
        """Load one file into the bag.

        `name` is the file's path as the caller wrote it, under which its errors are kept.
        """
        changed = datetime.fromtimestamp(os.path.getmtime(name))
        if only_if_updated and self.file_last_changed.get(name) == changed:
            return []
        self.file_last_changed[name] = changed
        path = os.path.abspath(name)
        importer = _importer(folder if os.path.isdir(folder) else os.path.dirname(path), self._settings)
        limit = self._settings.load_timeout
        with (
            self._noting_warnings(name),
            time_limit(limit, f"DagBag import timeout: the file took over {limit:g} s to load."),
        ):
            dags, _specs, error = load_and_describe(importer, path)
        found: list[DAG] = []
        for dag in dags.values():
            try:
                self._keep(dag)
                found.append(dag)
            except Exception as raised:  # its id is taken, or its own prepare_template failed
                error = str(raised) if isinstance(raised, DefinitionError) else explain(raised, path)
        self.import_errors.pop(name, None)
        if error:
            self.import_errors[name] = error
        return found

    @contextmanager
    def _noting_warnings(self, name: str) -> Generator[None]:
        """Record the warnings of a load, and still show them."""
        with warnings.catch_warnings(record=True) as caught:
            yield
        self.captured_warnings.pop(name, None)
        for each in caught:
            text = f"{each.filename}:{each.lineno}: {each.category.__name__}: {each.message}"
            self.captured_warnings[name] = (*self.captured_warnings.get(name, ()), text)
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)

    def bag_dag(self, dag: DAG, root_dag: DAG | None = None) -> None:
        for each in (dag, *dag.subdags):
            each.validate()
            self._keep(each)

    def _keep(self, dag: DAG) -> None:
        other = self.dags.get(dag.dag_id)
        if other is not None and other.fileloc != dag.fileloc:
            raise DefinitionError(duplicate_dag(dag.dag_id, dag.fileloc, other.fileloc))
        dag.resolve_template_files()
        self.dags[dag.dag_id] = _bagged[dag.dag_id] = dag

    def size(self) -> int:
        return len(self.dags)

    @property
    def dag_ids(self) -> list[str]:
        return list(self.dags)

    def get_dag(self, dag_id: str, session: object = None) -> DAG | None:
        if self.read_dags_from_db and dag_id not in self.dags:
            self.collect_dags()
        return self.dags.get(dag_id)

    @property
    def dag_warnings(self) -> set[DagWarning]:
        """The DAGs whose tasks name pools that are not among `known_pools`."""
        found: set[DagWarning] = set()
        if self.known_pools is None:
            return found
        for dag in self.dags.values():
            if missing := {task.pool for task in dag.tasks}.difference(self.known_pools):
                message = f"The DAG {dag.dag_id!r} names pools that do not exist: {sorted(missing)}."
                found.add(DagWarning(dag.dag_id, "non-existent pool", message))
        return found

    def dagbag_report(self) -> str:
        stats = self.dagbag_stats
        lines = [
            f"DagBag loading stats for {self.dag_folder}",
            f"Number of DAGs: {sum(stat.dag_num for stat in stats)}",
            f"Total task number: {sum(stat.task_num for stat in stats)}",
            f"DagBag parsing time: {sum(stat.duration.total_seconds() for stat in stats):.3f}",
            *(f"{stat.duration.total_seconds():8.3f} s  {stat.file}  {stat.dags}" for stat in stats),
        ]
        return "\n".join(lines)

    def sync_to_db(self, processor_subdir: str | None = None, session: object = None) -> None:
        for dag in self.dags.values():
            configured_host().adopt_dag(dag)


def sync_bag_to_db(dagbag: DagBag, *_: object, **__: object) -> None:
    """Airflow 3's `sync_to_db`. The other arguments name a bundle, of which there is only one here."""
    dagbag.sync_to_db()


def default_folder(settings: Settings) -> str:
    return settings.dags_folder or settings.airflow.dags_folder or f"{settings.home}/dags"


def find_dag(dag_id: str) -> DAG | None:
    """Find a DAG in the bags that have been made so far, or else in the project's folder."""
    return _bagged.get(dag_id) or DagBag().get_dag(dag_id)


def _importer(folder: str, settings: Settings) -> Importer:
    """Make a bag's importer, and put its folders on the path for good.

    Modules beside the files are imported once, as in Airflow, so that a test's patch of one is seen by all.
    """
    from ..imports import hook  # it reads the tables, which a program without a bag may never need

    hook.install()
    folders = settings.import_folders(os.path.abspath(folder))
    sys.path += [each for each in folders if each not in sys.path]
    plugin_folders.extend(each for each in folders[1:2] if each not in plugin_folders)
    return Importer(folders)


def duplicate_dag(dag_id: str, path: str, owner: str) -> str:
    return f"{path}: The DAG id {dag_id!r} is already used in {owner}. Rename one of the two."
