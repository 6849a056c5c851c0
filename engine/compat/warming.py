"""Importing, in a DAG file's process, what each of its forks would otherwise import for itself."""

import sys
from collections.abc import Iterable
from contextlib import suppress

from ..authoring.connections import Connection
from ..authoring.dag import DAG
from ..authoring.host import current_host
from ..authoring.secret_search import has_backend


def warm(dags: Iterable[DAG]) -> None:
    """A generic SQL task finds its hook, and with it a database driver, by the type of its connection."""
    if "airflow.providers.common.sql.hooks.sql" not in sys.modules:
        return
    if has_backend(current_host().settings):  # a process that has asked one is not forked
        return
    conn_ids = {
        value
        for dag in dags
        for task in dag.tasks
        for name, value in vars(task).items()
        if name.endswith("conn_id") and isinstance(value, str)
    }
    for conn_id in conn_ids:
        with suppress(Exception):  # the task that needs it will say what is wrong
            Connection.get(conn_id).hook_class()
