"""Airflow's HttpSensor. It pokes through HttpHook: in a process of its own, or from the loop on a thread."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ..engine.authoring.host import Context, current_host
from ..engine.model.errors import AirflowException
from ..operators.http_airflow import Function, make_hook, with_response
from ..operators.http_limits import SENSOR_TIMEOUT, call_with_limits
from .base import NativeSensor
from .statefulness import may_keep_state

if TYPE_CHECKING:
    from ..operators.http_hook import HttpHook


class HttpSensor(NativeSensor):
    """Done when the server answers without an error and `response_check` passes.

    A status in `response_error_codes_allowlist` means "not yet". Any other error fails the try.
    """

    template_fields = ("endpoint", "request_params", "headers", "http_conn_id")

    def __init__(
        self,
        *,
        endpoint: str,
        http_conn_id: str = "http_default",
        method: str = "GET",
        request_params: Any = None,
        request_kwargs: dict[str, Any] | None = None,
        headers: dict[str, Any] | None = None,
        response_error_codes_allowlist: Iterable[str | int] | None = None,
        response_check: Function | None = None,
        extra_options: dict[str, Any] | None = None,
        auth_type: type | None = None,
        tcp_keep_alive: bool = True,
        tcp_keep_alive_idle: int = 120,
        tcp_keep_alive_count: int = 20,
        tcp_keep_alive_interval: int = 30,
        retry_args: dict[str, Any] | None = None,
        adapter: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.endpoint = endpoint
        self.http_conn_id = http_conn_id
        self.method = method
        self.request_params: Any = request_params or {}
        self.request_kwargs = request_kwargs or {}
        self.headers = headers or {}
        codes = ["404"] if response_error_codes_allowlist is None else response_error_codes_allowlist
        self.response_error_codes_allowlist = tuple(map(str, codes))
        self.response_check = response_check
        self.extra_options = extra_options or {}
        self.auth_type = auth_type
        self.tcp_keep_alive = tcp_keep_alive
        self.tcp_keep_alive_idle = tcp_keep_alive_idle
        self.tcp_keep_alive_count = tcp_keep_alive_count
        self.tcp_keep_alive_interval = tcp_keep_alive_interval
        self.retry_args = retry_args
        self.adapter = adapter
        if current_host().is_forked:
            self.tl_import_client()

    def tl_import_client(self) -> None:
        """Import the client while the file loads. Each poke has a new process, which then finds that done."""
        import requests  # noqa: F401  # pyright: ignore[reportUnusedImport]

    @property
    def tl_only_runs_command(self) -> bool:
        return False

    @property
    def tl_may_keep_state(self) -> bool:
        return self.response_check is not None and may_keep_state(self.response_check)

    async def tl_check(self, context: Context) -> Any:
        return await call_with_limits(self.http_conn_id, SENSOR_TIMEOUT, self._tl_ask, context)

    def _tl_ask(self, context: Context) -> Any:
        self.log.info("Poking: %s", self.endpoint)
        try:
            response = self._tl_send()
            return with_response(self.response_check, response, context)() if self.response_check else True
        except AirflowException as error:
            if str(error).startswith(self.response_error_codes_allowlist):
                return False
            raise

    def _tl_send(self) -> Any:
        hook = self._tl_hook()
        arguments = self.tl_arguments()
        endpoint = arguments.pop("endpoint")
        if self.retry_args:
            return hook.run_with_advanced_retry(self.retry_args, endpoint, **arguments)
        return hook.run(endpoint, **arguments)

    def tl_arguments(self) -> dict[str, Any]:
        """The arguments of the hook's `run`."""
        return {
            "endpoint": self.endpoint,
            "data": self.request_params,
            "headers": self.headers,
            "extra_options": self.extra_options,
            **self.request_kwargs,
        }

    def _tl_hook(self) -> HttpHook:
        """Take the `hook` of a subclass that has one, or make a plain one."""
        from ..operators.http_hook import HttpHook

        return getattr(self, "hook", None) or make_hook(self, HttpHook, self.http_conn_id)

    def tl_completes(self) -> bool:
        """Airflow does not defer with an argument that its trigger cannot take."""
        return super().tl_completes() and not (self.response_check or self.auth_type)
