"""A sensor that asks an HTTP server."""

from collections.abc import Iterable
from random import uniform
from typing import Any

from ..engine.authoring.host import Context
from ..operators.http import MakesRequests
from .base import NativeSensor

_LONGEST_REQUEST, _SHORTEST_REQUEST = 60, 5


class HttpSensor(MakesRequests, NativeSensor):
    """Done when the server answers without an error and `response_check` passes.

    A 404, or a 429 or 503 with Retry-After, means "not yet". Any other error fails the try.
    """

    template_fields = ("endpoint", "request_params", "headers", "http_conn_id")
    _asked_to_wait = 0.0

    def __init__(
        self,
        *,
        endpoint: str,
        method: str = "GET",
        request_params: Any = None,
        response_error_codes_allowlist: Iterable[str | int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.endpoint, self.method, self.request_params = endpoint, method, request_params
        codes = ["404"] if response_error_codes_allowlist is None else response_error_codes_allowlist
        self.response_error_codes_allowlist = tuple(map(str, codes))

    @property
    def tl_pokes_async(self) -> bool:
        return super().tl_pokes_async and not self.needs_hook

    async def tl_check(self, context: Context) -> Any:
        limit = min(_LONGEST_REQUEST, max(_SHORTEST_REQUEST, self.timeout - self.tl_waited(context)))
        response, is_checked = await self.request(
            self.method, self.endpoint, self.request_params, self.headers, self.extra_options, limit
        )
        delay = response.retry_after()
        self._asked_to_wait = delay or 0
        if is_checked and not response.ok:
            if delay is None and not str(response.status_code).startswith(
                self.response_error_codes_allowlist
            ):
                response.raise_for_status()
            answer = False
        else:
            answer = self.response_check is None or await self.ask_function(
                self.response_check, response, context
            )
        if not answer and self.tl_waited(context) >= self.timeout:
            self.log.warning("The last answer was %s %s.", response.status_code, response.reason)
        return answer

    def tl_next_interval(self, waited: float) -> float:
        """Sensors that started together drift apart, and so do not all ask at once."""
        return max(
            super().tl_next_interval(waited) * uniform(0.9, 1.1), self._asked_to_wait * uniform(1, 1.1)
        )
