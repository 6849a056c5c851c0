"""Calling the Engine's commands from a task or a callback."""

from typing import Any

from ..authoring.dag import DAG
from ..authoring.host import Host, current_host
from ..model import values
from ..model.errors import AirflowException
from ..model.requests.services import ChangeByName, ReadByName

_LONGEST_ARGUMENTS = 1 << 29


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


def read(command: str, **arguments: Any) -> Any:
    """Call a command that changes nothing. Its result comes as plain data."""
    return blocking_host().ask(ReadByName(command, values.encode(arguments, _LONGEST_ARGUMENTS)))


def change(command: str, **arguments: Any) -> Any:
    """Call a command that changes something. An attempt that has been stopped cannot."""
    return blocking_host().ask(ChangeByName(command, values.encode(arguments, _LONGEST_ARGUMENTS)))
