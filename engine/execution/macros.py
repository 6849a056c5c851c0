"""`macros` in templates, under the names that Airflow gives them."""

import json
import time
import uuid
from datetime import datetime, timedelta
from importlib import import_module
from random import random
from typing import Any

import dateutil

from ..imports.plugins import offered

__all__ = [
    "datetime",
    "datetime_diff_for_humans",
    "dateutil",
    "ds_add",
    "ds_format",
    "json",
    "random",
    "time",
    "timedelta",
    "uuid",
]


def ds_add(ds: str, days: int) -> str:
    return (
        (datetime.strptime(str(ds), "%Y-%m-%d") + timedelta(days)).strftime("%Y-%m-%d") if days else str(ds)
    )


def ds_format(ds: str, input_format: str, output_format: str) -> str:
    return datetime.strptime(str(ds), input_format).strftime(output_format)


def datetime_diff_for_humans(dt: Any, since: Any = None) -> str:
    return import_module("pendulum").instance(dt).diff_for_humans(since)


def ds_format_locale(ds: str, input_format: str, output_format: str, locale: Any = None) -> str:
    """`output_format` is one of Babel's patterns, and Babel must be installed."""
    moment = datetime.strptime(str(ds), input_format)
    return import_module("babel.dates").format_datetime(moment, output_format, locale=locale or "en_US")


def __getattr__(name: str) -> Any:
    if name.startswith(("_", "jinja_")):
        raise AttributeError(name)
    if name == "yaml":
        return import_module("yaml")
    return offered("macros", name)
