"""The unchanged workloads on Airflow 3, with the LocalExecutor and its best tuning for two cores."""

import secrets
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from measure import TASKS, sandbox

TUNING = {
    "CORE__EXECUTOR": "LocalExecutor",
    "CORE__LOAD_EXAMPLES": "False",
    "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "CORE__HOSTNAME_CALLABLE": "socket.gethostname",
    "CORE__PARALLELISM": "10",
    "CORE__MAX_ACTIVE_RUNS_PER_DAG": "8",
    "CORE__MAX_ACTIVE_TASKS_PER_DAG": "128",
    "WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.05",
    "SCHEDULER__MAX_DAGRUNS_TO_CREATE_PER_LOOP": "64",
    "SCHEDULER__MAX_DAGRUNS_PER_LOOP_TO_SCHEDULE": "64",
    "SCHEDULER__MAX_TIS_PER_QUERY": "0",
    "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "600",
    "DATABASE__SQL_ALCHEMY_POOL_PRE_PING": "False",
    "LOGGING__LOGGING_LEVEL": "WARNING",
}
# As a plugin, this is imported before the workers fork, and spares each task the imports.
PRELOAD = """
import airflow.dag_processing.dagbag
import airflow.providers.standard.decorators.python
import airflow.providers.standard.operators.bash
import airflow.sdk.execution_time.task_runner
"""


def airflow(cli, database, shape, n):
    """`database` is the URL of a scratch database, which is emptied; None is SQLite."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with sandbox(n, DO_NOT_TRACK="1", SCARF_ANALYTICS="false") as box, ExitStack() as services:
        options = TUNING | {
            "CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
            "API__BASE_URL": f"http://127.0.0.1:{port}",
            "API_AUTH__JWT_SECRET": secrets.token_hex(32),
            "DATABASE__SQL_ALCHEMY_CONN": database or f"sqlite:///{box.folder}/airflow.db",
        }
        box.env |= {f"AIRFLOW__{name}": value for name, value in options.items()}
        box.env |= {"AIRFLOW_HOME": str(box.folder), "PATH": f"{Path(cli).parent}:{box.env['PATH']}"}
        box.add(shape)
        (box.folder / "plugins").mkdir()
        (box.folder / "plugins/preload.py").write_text(PRELOAD)
        box.run(cli, "db", "reset", "-y")
        services.enter_context(box.start(cli, "api-server", "--host", "127.0.0.1", "--port", str(port)))
        box.wait_for(lambda: _answers(port), every=0.2)
        services.enter_context(box.start(cli, "scheduler", "--skip-serve-logs"))
        services.enter_context(box.start(cli, "dag-processor"))
        box.wait_for(lambda: len(box.times()) >= TASKS[shape](n), every=0.5)

        def succeeded():
            with suppress(subprocess.CalledProcessError):
                listing = box.output(cli, "dags", "list-runs", shape, "--state", "success", "-o", "json")
                return listing.count('"run_id"') == (n if shape in ("catchup", "bash") else 1)

        box.wait_for(succeeded, 60, every=1)
        return box.result(shape, n)


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
