"""Progress bars that leave the process's streams alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn


def real_stream(stream: TextIO) -> TextIO:
    """Return the terminal's own stream, from behind the wrapper that routes tasks' prints to their logs."""
    return getattr(stream, "stream", stream)


def progress_bars(stream: TextIO, *columns: ProgressColumn) -> Progress:
    """Make bars that are drawn only when they are refreshed.

    rich must not take over `sys.stdout` and `sys.stderr`, through which async tasks' prints find their logs.
    """
    from rich.console import Console
    from rich.progress import Progress

    return Progress(
        *columns,
        console=Console(file=real_stream(stream)),
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
