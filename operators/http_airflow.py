"""Airflow's HttpOperator. It sends through HttpHook, and so through `requests`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from ..engine.authoring.computed import computed
from ..engine.authoring.defaults import configured
from ..engine.authoring.host import Context, current_host, drive
from ..engine.authoring.keywords import determine_kwargs
from ..engine.authoring.operator import BaseOperator
from ..engine.model.errors import AirflowException
from ..engine.model.requests.attempts import FreeSlots
from .http_limits import OPERATOR_TIMEOUT, call_with_limits

if TYPE_CHECKING:
    from requests import Response

    from .http_hook import HttpHook

Function = Callable[..., Any]
_HOOK_ARGUMENTS = (
    "method",
    "auth_type",
    "tcp_keep_alive",
    "tcp_keep_alive_idle",
    "tcp_keep_alive_count",
    "tcp_keep_alive_interval",
)
_STEPS = (
    "hook",
    "execute_sync",
    "execute_async",
    "execute_complete",
    "paginate_sync",
    "paginate_async",
    "process_response",
)
"""The parts of `execute` that a subclass may replace with code of its own."""


class HttpOperator(BaseOperator):
    """Send a request, and return the text of the response or what `response_filter` makes of it."""

    conn_id_field = "http_conn_id"
    template_fields = ("endpoint", "data", "headers", "http_conn_id")
    template_fields_renderers: ClassVar[Mapping[str, str]] = {"headers": "json", "data": "py"}
    ui_color = "#f4a460"
    deferrable: bool = configured("default_deferrable")

    def __init__(
        self,
        *,
        endpoint: str | None = None,
        method: str = "POST",
        data: Any = None,
        headers: dict[str, Any] | None = None,
        pagination_function: Function | None = None,
        response_check: Function | None = None,
        response_filter: Function | None = None,
        extra_options: dict[str, Any] | None = None,
        request_kwargs: dict[str, Any] | None = None,
        http_conn_id: str = "http_default",
        log_response: bool = False,
        auth_type: type | None = None,
        tcp_keep_alive: bool = True,
        tcp_keep_alive_idle: int = 120,
        tcp_keep_alive_count: int = 20,
        tcp_keep_alive_interval: int = 30,
        deferrable: bool | None = None,
        warn_on_non_idempotent: bool = True,
        retry_args: dict[str, Any] | None = None,
        adapter: Any = None,
        xcom_push: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """There is nothing for `warn_on_non_idempotent` to warn of: a restart repeats no request here."""
        super().__init__(**kwargs)
        self.endpoint = endpoint
        self.method = method
        self.data: Any = data or {}
        self.headers = headers or {}
        self.pagination_function = pagination_function
        self.response_check = response_check
        self.response_filter = response_filter
        self.extra_options = extra_options or {}
        self.request_kwargs = request_kwargs or {}
        self.http_conn_id = http_conn_id
        self.log_response = log_response
        self.auth_type = auth_type
        self.tcp_keep_alive = tcp_keep_alive
        self.tcp_keep_alive_idle = tcp_keep_alive_idle
        self.tcp_keep_alive_count = tcp_keep_alive_count
        self.tcp_keep_alive_interval = tcp_keep_alive_interval
        if deferrable is not None:
            self.deferrable = deferrable
        self.warn_on_non_idempotent = warn_on_non_idempotent
        self.retry_args = retry_args
        self.adapter = adapter
        if xcom_push is not None:  # Airflow 1.10's name
            self.do_xcom_push = xcom_push

    @computed
    def hook(self) -> HttpHook:
        """The hook of the connection's type if that is an HTTP hook, and else a plain one."""
        from .http_hook import HttpHook

        conn_id = getattr(self, self.conn_id_field)
        connection = HttpHook.get_connection(conn_id)
        kind: Any = HttpHook
        if connection.conn_type not in (None, "http", "https"):
            with suppress(AirflowException):  # no provider serves that type
                kind = connection.hook_class()
        return make_hook(self, kind if issubclass(kind, HttpHook) else HttpHook, conn_id)

    tl_needs_no_loop = True

    @property
    def tl_is_async(self) -> bool:
        """Beside async tasks, a deferrable one waits for its answer from the loop. It holds no slot anywhere."""
        return super().tl_is_async or (self.deferrable and not self.tl_has_own_code)

    @property
    def tl_has_own_code(self) -> bool:
        return self.tl_is_overridden("execute") or self.tl_has_own_steps

    @property
    def tl_has_own_steps(self) -> bool:
        owners = (kind for kind in type(self).__mro__ if vars(kind).keys() & _STEPS)
        return "hook" in vars(self) or not next(owners).__module__.startswith("tideloop.")

    def execute(self, context: Context) -> Any:
        if self.tl_is_async and current_host().is_on_loop and self.tl_is_running_task():
            return self.tl_result_of(self.tl_execute_awaiting(context))
        if self.tl_is_async and self.deferrable and current_host().is_forked and self.tl_is_running_task():
            current_host().ask(FreeSlots())
        return self._tl_execute(context)

    async def tl_execute_awaiting(self, context: Context) -> Any:
        host = current_host()
        if self.deferrable and (host.is_on_loop or host.is_forked) and self.tl_is_running_task():
            host.ask(FreeSlots())
        return await self.tl_fetch(context)

    async def tl_fetch(self, context: Context) -> Any:
        return await call_with_limits(self.http_conn_id, OPERATOR_TIMEOUT, self._tl_execute, context)

    def _tl_execute(self, context: Context) -> Any:
        return self.execute_async(context=context) if self.deferrable else self.execute_sync(context=context)

    def execute_sync(self, context: Context) -> Any:
        self.log.info("Calling HTTP method")
        first = self._tl_send({})
        return self.process_response(context=context, response=self.paginate_sync(response=first))

    def paginate_sync(self, response: Response) -> Response | list[Response]:
        if not self.pagination_function:
            return response
        pages = [response]
        while changes := drive(_call_here(self.pagination_function, pages[-1])):
            pages.append(self._tl_send(changes))
        return pages

    def execute_async(self, context: Context) -> Any:
        """Send the request from here. A trigger that sent it would send it again after a restart."""
        from .http_event import KnownEvent, event_of

        event = event_of(lambda: self._tl_send({}))
        if self.tl_has_own_code and self.tl_is_running_task():
            # A subclass counts on its code ending here, and on `execute_complete` giving the task's result.
            self.defer(trigger=KnownEvent(event), method_name="execute_complete")
        return self.execute_complete(context=context, event=event)

    def execute_complete(
        self, context: Context, event: dict[str, Any], paginated_responses: list[Response] | None = None
    ) -> Any:
        from .http_event import response_in

        return self.paginate_async(
            context=context, response=response_in(event), previous_responses=paginated_responses
        )

    def paginate_async(
        self, context: Context, response: Response, previous_responses: list[Response] | None = None
    ) -> Any:
        answer = self.paginate_sync(response=response)
        if isinstance(answer, list):
            answer = [*(previous_responses or ()), *answer]
        return self.process_response(context=context, response=answer)

    def process_response(self, context: Context, response: Response | list[Response]) -> Any:
        """Check the response, or with pagination the list of them, and make the task's result."""
        return drive(self.tl_process(context, response, _call_here))

    async def tl_process(self, context: Context, response: Response | list[Response], call: Function) -> Any:
        """The work of `process_response`. `call` is how the user's functions are called."""
        if self.log_response:
            self.log.info("%s", _text_of(response))
        if self.response_check and not await call(with_response(self.response_check, response, context)):
            raise AirflowException("Response check returned False.")
        if self.response_filter:
            return await call(with_response(self.response_filter, response, context))
        return _text_of(response)

    def _tl_send(self, changes: Mapping[str, Any]) -> Response:
        arguments = self.tl_arguments(changes)
        # By position, as Airflow passes them: teams' tests assert on the call.
        first = [arguments.pop(name) for name in ("endpoint", "data", "headers", "extra_options")]
        if self.retry_args:
            return self.hook.run_with_advanced_retry(self.retry_args, *first, **arguments)
        return self.hook.run(*first, **arguments)

    def tl_arguments(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of the hook's `run`, with the changes that `pagination_function` asked for."""
        return {
            "endpoint": changes.get("endpoint") or self.endpoint,
            "data": _changed(self.data, changes.get("data")),
            "headers": _changed(self.headers, changes.get("headers")),
            "extra_options": _changed(self.extra_options, changes.get("extra_options")),
            **self.request_kwargs,
        }


class SimpleHttpOperator(HttpOperator):
    """HttpOperator's earlier name."""


def make_hook(task: Any, kind: type[HttpHook], conn_id: str) -> HttpHook:
    """Make a hook with the arguments of an HTTP operator or sensor."""
    arguments = {name: getattr(task, name) for name in _HOOK_ARGUMENTS}
    if task.adapter is not None:
        arguments["adapter"] = task.adapter
    return kind(**{kind.conn_name_attr: conn_id}, **arguments)


def with_response(function: Function, response: object, context: Context) -> Function:
    """Give a `response_check` or `response_filter` the response, and what it wants from the context."""
    return partial(function, response, **determine_kwargs(function, [response], context))


async def _call_here(function: Function, *arguments: Any) -> Any:
    """Call a user's function on this thread, and wait for its result if it is `async def`."""
    return await current_host().resolve(function(*arguments))


def _text_of(response: Response | list[Response]) -> str | list[str]:
    return [page.text for page in response] if isinstance(response, list) else response.text


def _changed(value: Any, change: Any) -> Any:
    """Merge two dicts at every depth. Any other change replaces the value."""
    if not change:
        return value
    if isinstance(value, dict) and isinstance(change, dict):
        from ..engine.compat.helpers import merge_dicts

        return merge_dicts(value, change)  # pyright: ignore[reportUnknownArgumentType]
    return change
