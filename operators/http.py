"""Tasks that make an HTTP request, on the engine's loop."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from importlib import import_module
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any

from ..engine.authoring.connections import Connection
from ..engine.authoring.host import Context, current_host, mask_secret
from ..engine.authoring.operator import BaseOperator
from ..engine.model.errors import AirflowException, ArgumentError, nearest
from .python import Wants

if TYPE_CHECKING:
    from .http_client import Response

Function = Callable[..., Any]
_OPTIONS = (
    "timeout",
    "verify",
    "cert",
    "allow_redirects",
    "max_redirects",
    "proxies",
    "trust_env",
    "check_response",
    "stream",
)
_ALIASES = {"verify_ssl": "verify", "proxy": "proxies"}
_PROVIDER = "airflow.providers.http.hooks.http"
_LONGEST_RETRY_AFTER, _MOST_RETRY_AFTERS = 300, 3


class MakesRequests(BaseOperator):
    """What HttpOperator and HttpSensor share.

    An argument that only `requests` understands sends the task through the HTTP provider's hook, off the loop.
    """

    method: str
    needs_hook = False

    def __init__(
        self,
        *,
        http_conn_id: str = "http_default",
        headers: Mapping[str, Any] | None = None,
        response_check: Function | None = None,
        extra_options: Mapping[str, Any] | None = None,
        request_kwargs: Mapping[str, Any] | None = None,
        auth_type: type | None = None,
        retry_args: object = None,
        adapter: object = None,
        tcp_keep_alive: bool = True,
        tcp_keep_alive_idle: int | None = None,
        tcp_keep_alive_count: int | None = None,
        tcp_keep_alive_interval: int | None = None,
        **kwargs: Any,
    ) -> None:
        """The keep-alive arguments find dead peers in Airflow. Here the request's timeout does."""
        super().__init__(**kwargs)
        known = (*_OPTIONS, *_ALIASES)
        for key in set(extra_options or ()).difference(known):
            raise ArgumentError(
                f"The task {self.task_id!r} has {key!r} in extra_options, which Tideloop does not support."
                f"{nearest(key, known)}"
            )
        self.retry_args, self.adapter, self.auth_type = retry_args, adapter, auth_type
        for name, is_needed in (
            ("retry_args", retry_args),
            ("adapter", adapter),
            ("auth_type", auth_type and auth_type.__name__ not in ("HTTPBasicAuth", "BasicAuth")),
            ("request_kwargs", set(request_kwargs or ()) - {"json", "params"}),
            ("its own hook", type(self).hook is not MakesRequests.hook),
        ):
            if is_needed:
                self._require_provider(name)
        self.http_conn_id, self.headers, self.response_check = http_conn_id, headers or {}, response_check
        self.extra_options, self.request_kwargs = extra_options or {}, request_kwargs or {}

    def _require_provider(self, reason: str) -> None:
        self.needs_hook = True
        try:
            import_module(_PROVIDER)
        except ImportError as error:
            raise ArgumentError(
                f"The task {self.task_id!r} has {reason}, which needs the HTTP provider. Run `tideloop providers "
                "install http`; and outside a DAG file, first call tideloop.engine.compat.install()."
            ) from error

    @cached_property
    def hook(self) -> Any:
        """The provider's HttpHook."""
        return import_module(_PROVIDER).HttpHook(
            self.method, self.http_conn_id, self.auth_type, adapter=self.adapter
        )

    def _ask_hook(
        self, endpoint: str | None, data: Any, headers: Mapping[str, Any], options: dict[str, Any]
    ) -> Any:
        hook = self.hook
        run = partial(hook.run_with_advanced_retry, self.retry_args) if self.retry_args else hook.run
        response = run(endpoint, data, dict(headers), options, **self.request_kwargs)
        response.retry_after = lambda: None
        return response

    async def request(
        self,
        method: str,
        endpoint: str | None,
        data: Any,
        headers: Mapping[str, Any],
        extra_options: Mapping[str, Any],
        timeout: float,
    ) -> tuple[Response, bool]:
        """Return the response, and whether an error status should fail the task."""
        host = current_host()
        connection = Connection.get(self.http_conn_id)
        # Whatever in the connection's extra is no option is a header.
        extra = {_ALIASES.get(key, key): value for key, value in connection.extra_dejson.items()}
        options = {key: extra.pop(key) for key in _OPTIONS if key in extra}
        options |= {_ALIASES.get(key, key): value for key, value in extra_options.items()}
        is_checked = bool(_flag(options.pop("check_response", True)))
        if self.needs_hook:
            # Retrying needs the hook to raise. Otherwise the caller judges the status.
            raises = is_checked and bool(self.retry_args)
            options = {"timeout": options.get("timeout", timeout), **extra_options, "check_response": raises}
            return await host.call(self._ask_hook, endpoint, data, headers, options), is_checked
        client = await host.import_module("tideloop.operators.http_client")
        sent = {
            key.lower(): str(value) for key, value in (extra | dict(headers)).items() if value is not None
        }
        if connection.login:
            token = base64.b64encode(f"{connection.login}:{connection.password or ''}".encode()).decode()
            sent["authorization"] = f"Basic {token}"
        mask_secret(sent)
        body = dict(self.request_kwargs)
        if (method := method.upper()) == "GET":
            body["params"] = data or body.get("params")
        elif method != "HEAD":
            body["data"] = _form(data) or None
        body["params"] = _form(body.get("params"))
        request = client.Request(
            method, address_of(connection, endpoint), sent, **body, **_transport(options, timeout)
        )
        return await host.shared(client.Client).send(request), is_checked

    async def ask_function(self, function: Function, response: object, context: Context) -> Any:
        arguments = Wants.of(function, 1).pick(context)
        if iscoroutinefunction(function):
            return await function(response, **arguments)
        return await current_host().call(lambda: function(response, **arguments))


class HttpOperator(MakesRequests):
    template_fields = ("endpoint", "data", "headers", "http_conn_id")
    ui_color = "#f4a460"

    def __init__(
        self,
        *,
        endpoint: str | None = None,
        method: str = "POST",
        data: Any = None,
        pagination_function: Function | None = None,
        response_filter: Function | None = None,
        log_response: bool = False,
        deferrable: bool = False,
        xcom_push: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.endpoint, self.method, self.data = endpoint, method, data
        self.pagination_function, self.response_filter = pagination_function, response_filter
        self.log_response, self.deferrable = log_response, deferrable
        if xcom_push is not None:  # Airflow 1.10's name
            self.do_xcom_push = xcom_push

    @property
    def tl_is_async(self) -> bool:
        return super().tl_is_async or not (self.tl_is_overridden("execute") or self.needs_hook)

    def execute(self, context: Context) -> Any:
        return self.tl_result_of(self._execute(context))

    async def _execute(self, context: Context) -> Any:
        if self.deferrable and current_host().is_on_loop:
            current_host().ask("free_slots")
        pages = [await self._fetch({})]
        while self.pagination_function and (
            changes := await current_host().call(self.pagination_function, pages[-1])
        ):
            pages.append(await self._fetch(changes))
        answer: Any = pages if self.pagination_function else pages[0]
        if self.log_response:
            self.log.info("%s", "\n".join(page.text for page in pages))
        if self.response_check and not await self.ask_function(self.response_check, answer, context):
            raise AirflowException("Response check returned False.")
        if self.response_filter:
            return await self.ask_function(self.response_filter, answer, context)
        return [page.text for page in pages] if self.pagination_function else pages[0].text

    async def _fetch(self, changes: Mapping[str, Any]) -> Response:
        data: Any = changes.get("data") or self.data
        if isinstance(self.data, dict) and isinstance(data, dict):
            data = self.data | data  # pyright: ignore[reportUnknownMemberType, reportUnknownVariableType]
        headers: dict[str, Any] = {**self.headers, **(changes.get("headers") or {})}
        options: dict[str, Any] = {**self.extra_options, **(changes.get("extra_options") or {})}
        refusals = 0
        while True:
            response, is_checked = await self.request(
                self.method, changes.get("endpoint") or self.endpoint, data, headers, options, 3600
            )
            if response.ok or not is_checked:
                return response
            delay = response.retry_after()
            if (
                delay is None
                or delay > _LONGEST_RETRY_AFTER
                or (refusals := refusals + 1) > _MOST_RETRY_AFTERS
            ):
                self.log.error("%.2000s", response.text)
                response.raise_for_status()
            await current_host().sleep(delay or 0)


def address_of(connection: Connection, endpoint: str | None) -> str:
    if not connection.host:
        return endpoint or ""
    # In a URI such as https://example.com, the scheme is read as the connection's type.
    scheme = (
        connection.schema
        if connection.schema in ("http", "https")
        else "https"
        if connection.conn_type == "https"
        else "http"
    )
    base = connection.host if "://" in connection.host else f"{scheme}://{connection.host}"
    base += f":{connection.port}" if connection.port else ""
    return f"{base.rstrip('/')}/{endpoint.lstrip('/')}" if endpoint else base


def _form(data: Any) -> Any:
    """A dict as `requests` sends it: a list repeats its key, and None leaves it out."""
    if not hasattr(data, "items"):
        return data
    return [
        (key, str(item))
        for key, value in data.items()
        for item in (value if type(value) in (list, tuple) else [value])
        if item is not None
    ]


def _flag(value: Any) -> Any:
    """An option from a connection's URI is text."""
    return {"true": True, "false": False}.get(value.lower(), value) if isinstance(value, str) else value


def _transport(options: dict[str, Any], timeout: float) -> dict[str, Any]:
    found = {key: _flag(value) for key, value in options.items() if key != "stream" and value is not None}
    limit: Any = found.get("timeout", timeout)
    found["timeout"] = (
        sum(part or timeout for part in limit) if type(limit) in (list, tuple) else float(limit)
    )
    if "max_redirects" in found:
        found["max_redirects"] = int(found["max_redirects"])
    if isinstance(proxy := found.get("proxies"), str):
        found["proxies"] = {"http": proxy, "https": proxy}
    if type(found.get("cert")) is list:
        found["cert"] = tuple(found["cert"])
    return found
