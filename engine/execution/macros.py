"""`macros` in templates, under the names that Airflow gives them."""

import json
import time
import uuid
from datetime import datetime, timedelta
from random import random
from typing import Any

import dateutil.parser
import dateutil.relativedelta
import dateutil.tz

__all__ = [
    "dateutil",
    "datetime",
    "datetime_diff_for_humans",
    "ds_add",
    "ds_format",
    "json",
    "random",
    "time",
    "timedelta",
    "uuid",
]


def ds_add(ds: str, days: int) -> str:
    return (datetime.strptime(str(ds), "%Y-%m-%d") + timedelta(days)).strftime("%Y-%m-%d") if days else str(ds)


def ds_format(ds: str, input_format: str, output_format: str) -> str:
    return datetime.strptime(str(ds), input_format).strftime(output_format)


def datetime_diff_for_humans(dt: Any, since: Any = None) -> str:
    import pendulum

    return pendulum.instance(dt).diff_for_humans(since)
