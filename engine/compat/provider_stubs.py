"""What providers expect to find around them.

Airflow gathers lineage and StatsD metrics only once it is told where to send them. Tideloop has no such
setting, so these do what Airflow's do by default: nothing.
"""

from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any, ClassVar, Self

from ..model.errors import AirflowException


class AirflowOptionalProviderFeatureException(AirflowException):
    """A part of a provider needs a package that is not installed."""


class AirflowProviderDeprecationWarning(DeprecationWarning):
    deprecated_provider_since: str | None = None


class BaseOperatorLink:
    """A link from a task to another system's page. The console does not show these."""

    operators: ClassVar[list[type]] = []

    @property
    def xcom_key(self) -> str:
        return f"_link_{type(self).__name__}"


def hookimpl(function: Callable[..., Any] | None = None, **_: Any) -> Any:
    """Marks a listener or a policy. That does nothing until a plugin registers it, and such a plugin is refused."""
    return hookimpl if function is None else function


def _ignore(*_: Any, **__: Any) -> None:
    pass


class _Timer(ContextDecorator):
    duration = None
    stop = __exit__ = _ignore

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def start(self) -> Self:
        return self

    __enter__ = start


class Stats:
    incr = decr = gauge = timing = staticmethod(_ignore)
    timer = _Timer


class NoOpCollector:
    add_input_asset = add_output_asset = create_asset = add_extra = _ignore
    add_input_dataset = add_output_dataset = create_dataset = _ignore
    # common.compat takes a collector without these for an old one, and patches it.
    collected_assets = _extra = None
    has_collected = False
