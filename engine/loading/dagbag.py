"""`DagBag`, for users' tests that their DAG files load."""

import atexit
import os
from contextlib import ExitStack

from ..authoring.dag import DAG
from ..authoring.host import HOST, Host
from ..model.settings import load_settings
from .discovery import Finder
from .importer import Importer, load_and_describe

# What a bag has loaded may import its siblings later, so its folder stays within reach.
_kept = ExitStack()
atexit.register(_kept.close)
_importers: dict[str, Importer] = {}


class DagBag:
    """Loads a folder or a file in this process. It reads Variables and connections from the environment only."""

    def __init__(
        self,
        dag_folder: str | os.PathLike[str] | None = None,
        include_examples: bool = False,
        safe_mode: bool = True,
        read_dags_from_db: bool = False,
        collect_dags: bool = True,
    ) -> None:
        for name, value in (("include_examples", include_examples), ("read_dags_from_db", read_dags_from_db)):
            if value:
                raise ValueError(f"Tideloop's DagBag does not support {name}. Leave it out.")
        self._host = Host()
        self._host.settings = settings = load_settings()
        self.dag_folder = os.path.abspath(dag_folder or settings.dags_folder or f"{settings.home}/dags")
        self.dags: dict[str, DAG] = {}
        self.import_errors: dict[str, str] = {}
        self._origins: dict[str, str] = {}
        if collect_dags:
            finder = Finder(self.dag_folder, settings, safe_mode)
            for path in finder.find():
                self.process_file(path)

    def process_file(self, filepath: str | os.PathLike[str], **_: bool) -> list[DAG]:
        path = os.path.abspath(filepath)
        folder = self.dag_folder if os.path.isdir(self.dag_folder) else os.path.dirname(path)
        if folder not in _importers:
            _importers[folder] = Importer(self._host.settings.import_folders(folder))
            _kept.enter_context(_importers[folder].installed())
        token = HOST.set(self._host)
        try:
            dags, _specs, error = load_and_describe(_importers[folder], path)
        finally:
            HOST.reset(token)
        for dag_id, dag in dags.items():
            if (first := self._origins.setdefault(dag_id, path)) == path:
                self.dags[dag_id] = dag
            else:
                error = duplicate_dag(dag_id, path, first)
        if error:
            self.import_errors[path] = error
        return list(dags.values())

    def size(self) -> int:
        return len(self.dags)

    @property
    def dag_ids(self) -> list[str]:
        return list(self.dags)

    def get_dag(self, dag_id: str) -> DAG | None:
        return self.dags.get(dag_id)


def duplicate_dag(dag_id: str, path: str, owner: str) -> str:
    return f"{path}: The DAG id {dag_id!r} is already used in {owner}. Rename one of the two."
