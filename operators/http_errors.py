"""An error status from an HTTP server, as the exception that Airflow's HTTP provider raises."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..engine.authoring.host import current_host
from ..engine.model.errors import AirflowException
from ..engine.model.instants import SECOND

if TYPE_CHECKING:
    from requests import Response

_LONGEST_DELAY = 1e9


class HttpErrorException(AirflowException):
    """Its message is `status:reason`, which sensors and users' code match by its start."""

    def __init__(
        self, message: str = "", *, http_status_code: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.http_status_code = http_status_code
        self.retry_after = retry_after


def status_error(response: Response) -> HttpErrorException:
    return HttpErrorException(
        f"{response.status_code}:{response.reason}",
        http_status_code=response.status_code,
        retry_after=retry_after(response),
    )


def retry_after(response: Response) -> float | None:
    """The seconds that the Retry-After header asks for, as a number or as a date."""
    from email.utils import mktime_tz, parsedate_tz

    value = response.headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return min(float(value), _LONGEST_DELAY)
    date = parsedate_tz(value)
    if date is None:
        return None
    try:
        moment = mktime_tz(date)
    except (ValueError, OverflowError):
        return None
    return max(0, moment - current_host().now() / SECOND)


def too_large(address: str, limit: int) -> AirflowException:
    return AirflowException(
        f"The response of {shown(address)} is over {limit:,} bytes. "
        "Download it in a Python task, or raise the setting max_http_body_bytes."
    )


def shown(address: str) -> str:
    """An address for a message: without the parts that may hold a secret."""
    scheme, slashes, rest = address.partition("?")[0].rpartition("//")
    return scheme + slashes + rest.rpartition("@")[2]
