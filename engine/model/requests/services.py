"""Temporary."""

from typing import Any

from .base import SlowRequest


class ReadByName(SlowRequest[Any]):
    command: str
    arguments: str


class ChangeByName(SlowRequest[Any]):
    command: str
    arguments: str
