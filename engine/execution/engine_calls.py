"""How Airflow's models reach the engine from a task or a callback."""

from ..authoring.dag import DAG
from ..authoring.host import Host, current_host
from ..model.errors import AirflowException
from ..model.requests.base import Answer, Request


def would_block_loop() -> AirflowException:
    return AirflowException(
        "Reading or changing other runs would block the event loop. Await the call with asyncio.to_thread."
    )


def blocking_host(dag: object = None) -> Host:
    """The current host, for a request that waits for its answer. `dag` is what the request is about."""
    host = current_host()
    if host.is_on_loop:
        raise would_block_loop()
    if isinstance(dag, DAG):
        host.adopt_dag(dag)
    return host


def ask(request: Request[Answer]) -> Answer:
    """Put a request to the current host."""
    return current_host().ask(request)
