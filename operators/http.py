"""The native HttpOperator, which makes its request on the engine's loop."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..engine.authoring.host import Context, current_host
from ..engine.authoring.operator import BaseOperator
from ..engine.model.errors import ArgumentError, nearest
from . import http_airflow
from .http_connection import OPTIONS
from .http_errors import retry_after, status_error
from .http_limits import OPERATOR_TIMEOUT

if TYPE_CHECKING:
    from requests import Response

    from .http_async import Reply

BUSY_STATUSES = (429, 503)
_REPEATABLE_METHODS = ("GET", "HEAD", "OPTIONS", "PUT", "DELETE")
_LONGEST_RETRY_AFTER = 300
_MOST_RETRY_AFTERS = 3


class HttpOperator(http_airflow.HttpOperator):
    """Airflow's operator over the engine's shared async client. What that cannot serve goes through HttpHook."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_options(self, self.extra_options)

    @property
    def tl_is_async(self) -> bool:
        return super().tl_is_async or not (self.tl_is_overridden("execute") or self._tl_needs_hook())

    def _tl_needs_hook(self) -> bool:
        return self.tl_has_own_steps or needs_hook(self)

    def execute(self, context: Context) -> Any:
        if self._tl_needs_hook():
            return super().execute(context)
        return self.tl_result_of(self.tl_execute_awaiting(context))

    async def tl_fetch(self, context: Context) -> Any:
        if self._tl_needs_hook():
            return await super().tl_fetch(context)
        host = current_host()
        pages = [await self._tl_fetch_page({})]
        while self.pagination_function:
            changes = await host.call(self.pagination_function, pages[-1])
            if not changes:
                break
            pages.append(await self._tl_fetch_page(changes))
        return await self.tl_process(context, pages if self.pagination_function else pages[0], host.call)

    async def _tl_fetch_page(self, changes: Mapping[str, Any]) -> Response:
        """Fetch one page. A request that is safe to repeat waits for a server that says it is busy."""
        waits_left = _MOST_RETRY_AFTERS if self.method.upper() in _REPEATABLE_METHODS else 0
        while True:
            response, is_error = await send(
                self.http_conn_id, self.method, OPERATOR_TIMEOUT, self.tl_arguments(changes)
            )
            if not is_error:
                return response
            delay = retry_after(response) if response.status_code in BUSY_STATUSES else None
            if delay is None or delay > _LONGEST_RETRY_AFTER or not waits_left:
                self.log.error("%.2000s", response.text)
                raise status_error(response)
            waits_left -= 1
            await current_host().sleep(delay)


async def send(conn_id: str, method: str, timeout: float, arguments: Mapping[str, Any]) -> Reply:
    """Send a request with the engine's client. `arguments` are those of HttpHook's `run`."""
    host = current_host()
    module = await host.import_module(f"{__package__}.http_async")
    return await host.shared(module.Client).send(conn_id, method, timeout, **arguments)


def needs_hook(task: Any) -> bool:
    """Whether an HTTP operator or sensor has an argument that only a session of `requests` can serve."""
    return bool(
        task.retry_args
        or task.adapter
        or (task.auth_type and task.auth_type.__name__ not in ("HTTPBasicAuth", "BasicAuth"))
        or task.request_kwargs.keys() - {"json", "params"}
    )


def check_options(task: BaseOperator, extra_options: Mapping[str, Any]) -> None:
    for key in extra_options.keys() - OPTIONS.keys():
        raise ArgumentError(
            f"The task {task.task_id!r} has {key!r} in extra_options, which is no option of a request."
            f"{nearest(key, OPTIONS)}"
        )
