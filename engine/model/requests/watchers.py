"""What an asset's watcher asks of the engine."""

from .base import Request, SlowRequest


class GetWatchedAssets(Request[list[tuple[str, str]]]):
    """The name and the URI of each asset that the caller's events update."""


class ReportWatcherEvent(SlowRequest[None]):
    """The trigger has fired. The answer comes once its assets' events are durable."""

    extra: str
    """As JSON."""


class ReportWatcherFailure(Request[None]):
    cause: str
