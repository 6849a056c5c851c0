"""The unchanged workloads on Airflow 3, with the LocalExecutor and its best tuning for two cores."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from glob import glob
from pathlib import Path

import psutil
from measure import TASKS, Sandbox, sandbox

TUNING = {
    "CORE__EXECUTOR": "LocalExecutor",
    "CORE__LOAD_EXAMPLES": "False",
    "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "CORE__HOSTNAME_CALLABLE": "socket.gethostname",
    "CORE__PARALLELISM": "10",
    "CORE__MAX_ACTIVE_RUNS_PER_DAG": "8",
    "CORE__MAX_ACTIVE_TASKS_PER_DAG": "128",
    "WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.1",
    "SCHEDULER__MAX_DAGRUNS_TO_CREATE_PER_LOOP": "64",
    "SCHEDULER__MAX_DAGRUNS_PER_LOOP_TO_SCHEDULE": "64",
    "SCHEDULER__MAX_TIS_PER_QUERY": "0",
    "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "600",
    "DATABASE__SQL_ALCHEMY_POOL_PRE_PING": "False",
    "LOGGING__LOGGING_LEVEL": "WARNING",
}
# A chain has one task at a time, and gains more from a quick scheduler than from many workers.
FOR_CHAINS = {
    "CORE__PARALLELISM": "8",
    "WORKERS__MIN_HEARTBEAT_INTERVAL": "5",
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.05",
}
# As a plugin, this is imported before the workers fork, and spares each task the imports.
PRELOAD = """
import airflow.dag_processing.dagbag
import airflow.providers.standard.decorators.python
import airflow.providers.standard.operators.bash
import airflow.providers.standard.operators.python
import airflow.sdk.execution_time.supervisor
import airflow.sdk.execution_time.task_runner
"""


def airflow(cli, database, shape, n):
    with sandbox(n) as box:
        box.add(shape)
        with running_airflow(box, cli, database, FOR_CHAINS if shape == "chain" else {}) as peer:
            box.wait_for(lambda: len(box.times()) >= TASKS[shape](n), every=0.5)
            peer.wait_for_successes(shape, n if shape in ("catchup", "bash") else 1)
            return box.result(shape, n)


@dataclass
class Running:
    box: Sandbox
    cli: str
    processes: list[psutil.Process]
    """Its services, and its PostgreSQL if that was started for it."""
    began: float = 0
    """When its first service was started. Its database was made before that."""

    def wait_for_successes(self, dag_id, count):
        def have_succeeded():
            with suppress(subprocess.CalledProcessError):
                listing = self.box.output(
                    self.cli, "dags", "list-runs", dag_id, "--state", "success", "-o", "json"
                )
                return listing.count('"run_id"') == count

        self.box.wait_for(have_succeeded, 60, every=1)


@contextmanager
def running_airflow(box, cli, database, tuning=None, preload=""):
    """`database` is the URL of a scratch database, which is emptied; with None, a PostgreSQL is started."""
    peer = Running(box, os.path.abspath(shutil.which(cli) or cli), [])
    port = free_port()
    with ExitStack() as services:

        def start(*arguments):
            peer.processes.append(services.enter_context(_service(box, peer.cli, *arguments)))

        options = TUNING | (tuning or {})
        options |= {
            "CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
            "API__BASE_URL": f"http://127.0.0.1:{port}",
            "API_AUTH__JWT_SECRET": secrets.token_hex(32),
            "DATABASE__SQL_ALCHEMY_CONN": database or services.enter_context(postgres(box, peer.processes)),
        }
        box.env |= {f"AIRFLOW__{name}": value for name, value in options.items()}
        box.env |= {"AIRFLOW_HOME": str(box.folder), "PATH": f"{Path(peer.cli).parent}:{box.env['PATH']}"}
        box.env |= {"DO_NOT_TRACK": "1", "SCARF_ANALYTICS": "false"}
        (box.folder / "plugins").mkdir()
        (box.folder / "plugins/preload.py").write_text(PRELOAD + preload)
        box.run(peer.cli, "db", *(("reset", "-y") if database else ("migrate",)))
        peer.began = time.time()
        start("api-server", "--host", "127.0.0.1", "--port", str(port))
        box.wait_for(lambda: answers(port), every=0.2)
        start("scheduler", "--skip-serve-logs")
        start("dag-processor")
        yield peer


@contextmanager
def _service(box, *command, **options):
    """Airflow's services leave their workers behind, or wait long for them."""
    with box.start(*command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            for each in (process, *process.children(recursive=True)) if process.poll() is None else ():
                with suppress(psutil.NoSuchProcess):
                    each.kill()


@contextmanager
def postgres(box, processes):
    """A new server with durable defaults. Its JIT only slows Airflow's queries. It will not run as root."""
    path = ":".join([os.environ["PATH"], *sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)])
    if not (initdb := shutil.which("initdb", path=path)):
        sys.exit("Install PostgreSQL, or name a scratch database with --airflow-db.")
    user, port, password = "nobody" if os.geteuid() == 0 else None, free_port(), secrets.token_hex(8)
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(password)
        create = (
            initdb,
            "-D",
            "data",
            "-U",
            "bench",
            "-E",
            "UTF8",
            "--auth=scram-sha-256",
            "--pwfile=password",
        )
        subprocess.run(create, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
        server = Path(initdb).resolve().with_name("postgres")
        flags = "-D", f"{folder}/data", "-k", "", "-h", "127.0.0.1", f"-p{port}", "-c", "jit=off"
        box.folder.chmod(0o711)  # it is started there
        with box.start(server, *flags, user=user) as process:
            processes.append(process)
            box.wait_for(lambda: "ready to accept" in (box.folder / "output").read_text(), 60)
            yield f"postgresql+psycopg2://bench:{password}@127.0.0.1:{port}/postgres"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
