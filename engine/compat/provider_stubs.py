"""What providers expect to find around them."""

from ..model.errors import AirflowException


class AirflowOptionalProviderFeatureException(AirflowException):
    """A part of a provider needs a package that is not installed."""


class AirflowProviderDeprecationWarning(DeprecationWarning):
    deprecated_provider_since: str | None = None
