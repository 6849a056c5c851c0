"""The host of a test's own code. It reads the project's settings, and stores in a throw-away home."""

from __future__ import annotations

import atexit
import os
import threading
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..authoring.dag import DAG
from ..authoring.host import NEEDS_NO_STORE, Host, process_wide
from ..model.airflow_config import file_version
from ..model.errors import AirflowException
from ..model.masking import Masker
from ..model.records import TaskRow
from ..model.settings import Settings, load_settings
from . import output

if TYPE_CHECKING:
    from .sandbox import Sandbox


class SandboxHost(Host):
    is_throwaway = True

    def __init__(self) -> None:
        self.project_root: str | None = None
        self.masker = Masker()
        self._sandbox: Sandbox | None = None
        self._opening = threading.Lock()
        self._settings = Settings()
        self._settings_source: object = None

    @property
    def settings(self) -> Settings:  # pyright: ignore[reportIncompatibleVariableOverride]
        """The project's, under the environment as it is now, since tests patch that."""
        names = [name for name in os.environ if name.startswith(("AIRFLOW", "TIDELOOP"))]
        environment = {name: os.environ[name] for name in names}
        source = self.project_root, environment, file_version(self._settings.airflow_config_file)
        if source != self._settings_source:
            self._settings = load_settings(self._project_home())
            self._settings_source = source
        return self._settings

    def _project_home(self) -> str | None:
        """The folder with the project's `airflow.cfg`, `dags` and `plugins`. It is only ever read."""
        if named := os.environ.get("AIRFLOW_HOME") or os.environ.get("TIDELOOP_HOME"):
            return named
        root = self.project_root
        if root and any(os.path.exists(f"{root}/{name}") for name in ("dags", "airflow.cfg")):
            return root
        return None

    @property
    def sandbox(self) -> Sandbox:
        """The throw-away store, opened at its first use. Most tests never need it."""
        with self._opening:
            if self._sandbox is None:
                self._sandbox = import_module(".sandbox", __package__).Sandbox(self.settings)
        sandbox: Any = self._sandbox
        if sandbox.pid != os.getpid():
            raise AirflowException(
                "A process that a test forks cannot reach the test's store. Read the value before the fork."
            )
        return sandbox

    def reset(self) -> None:
        """Throw the store away."""
        if self._sandbox is not None and self._sandbox.pid == os.getpid():
            self._sandbox.close()
        self._sandbox = None

    def ask(self, request: str, *arguments: Any) -> Any:
        if request == "mask":
            return self.masker.add(*arguments)
        if request == "redact":
            return self.masker.mask(*arguments)
        reads_store = request in ("secret", "secret_keys") and self._sandbox is not None
        if request in NEEDS_NO_STORE and not reads_store:
            return super().ask(request, *arguments)
        return self.sandbox.ask(None, request, *arguments)

    def write(self, text: str) -> None:
        output.log(self.masker.mask(text))

    def adopt_dag(self, dag: DAG) -> None:
        self.sandbox.adopt(dag)

    def run_task(self, ti: Any, **options: Any) -> None:
        import_module(".instances", __package__).run_instance(ti, **options)

    def judge_run(self, run: int, calls_back: bool) -> list[TaskRow]:
        return self.sandbox.call(self.sandbox.engine.judge(run, calls_back))


@cache
def sandbox_host() -> SandboxHost:
    """The process's one. From the first call on, it serves whatever no engine does."""
    host = SandboxHost()
    process_wide[0] = host
    output.set_up_task_logger(host.masker)
    atexit.register(host.reset)
    return host
