"""What providers expect to find around them."""

from typing import Any

from ..model.errors import AirflowException


class AirflowOptionalProviderFeatureException(AirflowException):
    """A part of a provider needs a package that is not installed."""


class AirflowProviderDeprecationWarning(DeprecationWarning):
    deprecated_provider_since: str | None = None


def _ignore(*_: Any, **__: Any) -> None:
    pass


class NoOpCollector:
    add_input_asset = add_output_asset = create_asset = add_extra = _ignore
    add_input_dataset = add_output_dataset = create_dataset = _ignore
    # common.compat takes a collector without these for an old one, and patches it.
    collected_assets = _extra = None
    has_collected = False
