"""Hearing of changes in the DAG folder early. Scanning is the truth, so events may be missed, but not for good."""

import asyncio
import os
from collections.abc import Callable
from contextlib import aclosing
from importlib import import_module
from typing import Any

_CHECK_MS = 2000
"""How often to see whether the folder is still the one that is being watched."""


async def watch_folder(root: str, home: str, tell: Callable[[set[str]], None], stop: asyncio.Event) -> None:
    """Call `tell` with the paths that have changed, or with `root` itself when it is not known which."""
    watchfiles: Any = import_module("watchfiles")
    usual = watchfiles.DefaultFilter()
    home = f"{home}/"

    def matters(change: object, path: str) -> bool:
        in_home = f"{path}/".startswith(home) and not (root.startswith(home) and path.startswith(root))
        # The filter would also take offence at the folders above, such as .tox or node_modules.
        return not in_home and usual(change, path.removeprefix(root))

    while not stop.is_set():
        watched = _identity(root)
        events = watchfiles.awatch(
            root,
            watch_filter=matters,
            debounce=400,
            step=100,
            rust_timeout=_CHECK_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,  # which also passes over a folder that is missing
            stop_event=stop,
        )
        try:
            async with aclosing(events):
                async for changes in events:
                    if changes:
                        tell({path for _, path in changes})
                    # A watch stays with the old folder when a deploy replaces it or points its link elsewhere.
                    if _identity(root) != watched or (watchfiles.Change.deleted, root) in changes:
                        break
        except* RuntimeError as errors:
            if not is_about_bad_name(errors):
                raise errors.exceptions[0] from None
        if not stop.is_set():
            tell({root})


def is_about_bad_name(error: Exception) -> bool:
    """Say whether watchfiles gave up at a file name that is not UTF-8. A new watch then works as before."""
    return "decode path" in repr(error)


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
