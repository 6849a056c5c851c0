"""The native HttpSensor, which pokes on the engine's loop."""

from random import uniform
from typing import Any

from ..engine.authoring.host import Context, current_host
from ..operators.http import BUSY_STATUSES, check_options, needs_hook, send
from ..operators.http_airflow import with_response
from ..operators.http_errors import retry_after, status_error
from ..operators.http_limits import SENSOR_TIMEOUT
from . import http_airflow

_SHORTEST_REQUEST = 5


class HttpSensor(http_airflow.HttpSensor):
    """Airflow's sensor over the engine's shared async client.

    A 429 or 503 with Retry-After also means "not yet", and the next poke waits as long as it asks.
    """

    _tl_asked_to_wait = 0.0

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_options(self, self.extra_options)

    def tl_import_client(self) -> None:
        import aiohttp  # noqa: F401  # pyright: ignore[reportUnusedImport]

    async def tl_check(self, context: Context) -> Any:
        if needs_hook(self) or hasattr(type(self), "hook"):
            return await super().tl_check(context)
        left = self.timeout - self.tl_waited(context)
        limit = min(SENSOR_TIMEOUT, max(_SHORTEST_REQUEST, left))
        response, is_error = await send(self.http_conn_id, self.method, limit, self.tl_arguments())
        delay = retry_after(response) if response.status_code in BUSY_STATUSES else None
        self._tl_asked_to_wait = delay or 0
        if is_error:
            is_allowed = str(response.status_code).startswith(self.response_error_codes_allowlist)
            if delay is None and not is_allowed:
                raise status_error(response)
            answer = False
        elif self.response_check is None:
            answer = True
        else:
            answer = await current_host().call(with_response(self.response_check, response, context))
        if not answer and self.tl_waited(context) >= self.timeout:
            self.log.warning("The last answer was %s %s.", response.status_code, response.reason)
        return answer

    def tl_next_interval(self, waited: float) -> float:
        """Sensors that started together drift apart, and so do not all ask at once."""
        usual = super().tl_next_interval(waited) * uniform(0.9, 1.1)
        return max(usual, self._tl_asked_to_wait * uniform(1, 1.1))
