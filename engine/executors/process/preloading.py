"""Making loads cheap: what the processes that fork them do beforehand."""

import os
import re
import socket
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import takewhile
from pathlib import Path

from ...authoring.connections import Connection
from ...authoring.dag import DAG
from ...authoring.describe import describe
from ...authoring.host import current_host
from ...authoring.secret_search import has_backend
from ...imports import hook, provider_modules
from .frames import encode

_LIBRARIES = frozenset(
    """
    numpy pandas scipy requests urllib3 httpx boto3 botocore sqlalchemy psycopg psycopg2 pymysql pydantic yaml
    bs4 lxml paramiko asyncio email http smtplib ssl urllib xml
    """.split()  # noqa: SIM905
)
"""Their import starts no work, and only the environment, the path or a patch can steer it."""
_STEERING = re.compile(
    rb"environ\s*(\[.*\]\s*\+?=(?!=)|\|=|\.\s*(update|setdefault|pop))|putenv|dotenv|monkey|patch_environ|patch\.dict|inject_into"
    rb"|sys\.path|addsitedir|sys\.modules\[|_THREADS|BLAS|NPY_|NUMPY_|PANDAS_"
)
_USUAL_FILE = """
from datetime import timedelta
import pendulum
from airflow import DAG
from airflow.decorators import task
from airflow.models import Variable
from airflow.operators.bash import BashOperator
from airflow.operators.empty import EmptyOperator
from airflow.operators.python import PythonOperator
from airflow.utils.task_group import TaskGroup

with DAG(
    "rehearsal", schedule="5 4 * * *", start_date=pendulum.datetime(2024, 1, 1, tz="Europe/London"),
    default_args={"retries": 1, "retry_delay": timedelta(minutes=1)}, auto_register=False,
) as dag:
    with TaskGroup("group") as group:
        BashOperator(task_id="bash", bash_command="true") >> PythonOperator(task_id="call", python_callable=id)
    task(lambda: None, task_id="first")() >> group >> EmptyOperator(task_id="last")
"""


def rehearse_loading() -> None:
    """For the reason given in `rehearsal`. Airflow's names stay installed, so that no load has to do that."""
    hook.install()
    code = compile(_USUAL_FILE, "rehearsal", "exec")
    for _ in range(10):
        exec(code, names := {"__name__": "rehearsal"})
        encode(describe(names["dag"]))  # pyright: ignore[reportArgumentType]


def preload(modules: list[str]) -> bool:
    """Import these modules, and return whether forks of this process would still be independent."""
    before = os.listdir("/dev/fd"), threading.active_count()
    for name in modules:
        with suppress(Exception):  # the file that needs it will say what is wrong
            import_module(name)
    take_providers()
    return (os.listdir("/dev/fd"), threading.active_count()) == before


def preload_hooks(dags: Iterable[DAG]) -> None:
    """Import the hooks of the DAGs' connections, which each fork would otherwise import for itself.

    A generic SQL task finds its hook, and with it a database driver, by the type of its connection.
    """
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


def take_providers() -> list[str]:
    """The provider modules that have been imported since the last call."""
    names = [name for name in provider_modules.imported if name in sys.modules]
    provider_modules.imported.clear()
    return names


def newest_module() -> str:
    return next(reversed(sys.modules))


def modules_after(mark: str) -> list[str]:
    """In a fork, even looking at the older ones would copy their pages."""
    return list(takewhile(mark.__ne__, reversed(sys.modules)))[::-1]


def libraries_among(modules: list[str], folders: Sequence[str]) -> list[str]:
    """The libraries that forks can share, and their main parts."""
    return [
        name
        for name in modules
        if (top := name.partition(".")[0]) in _LIBRARIES
        and name.count(".") < 2
        and "._" not in name
        and not _file_of(top).startswith(tuple(folders))
    ]


def is_steering(modules: list[str], folders: Sequence[str]) -> bool:
    """Whether the user's code among these speaks of anything that would change how a library is imported."""
    files = [file for file in map(_file_of, modules) if file.startswith(tuple(folders))]
    try:
        return any(_STEERING.search(Path(file).read_bytes()) for file in files)
    except OSError:
        return True


def _file_of(name: str) -> str:
    return str(getattr(sys.modules.get(name), "__dict__", {}).get("__file__"))


def is_wanted(link: int) -> bool:
    """Wait for the engine's first order, or for it to hang up. Most loads of a large folder serve no attempt."""
    peeker = socket.socket(fileno=link)
    try:
        return bool(peeker.recv(1, socket.MSG_PEEK))
    except OSError:
        return False
    finally:
        peeker.detach()


def reseed_numpy() -> None:
    """Python reseeds `random` in a fork, but NumPy would hand every fork the same numbers."""
    if (numpy := sys.modules.get("numpy.random")) and numpy.get_bit_generator().seed_seq is not None:
        numpy.set_bit_generator(numpy.MT19937())
