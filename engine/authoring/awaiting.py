"""Letting one built-in method serve both sync and async callers."""

import sys
from collections.abc import Awaitable
from typing import Any

from .host import current_host, drive


def is_loop_running() -> bool:
    """Whether the caller is async code of a task. Most processes never import asyncio."""
    asyncio: Any = sys.modules.get("asyncio")
    loop = asyncio and asyncio._get_running_loop()
    if loop is None:
        return False
    host = current_host()
    return loop is not host.callers_loop and host.context is not None


def wait_for(pending: Awaitable[Any]) -> Any:
    """Block until the result is there."""
    return drive(current_host().resolve(pending))
