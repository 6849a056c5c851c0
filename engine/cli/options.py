"""The argument types that commands share."""

import json
import re
from datetime import UTC, datetime
from typing import Any, cast

import click


def read_date(text: str) -> datetime:
    """A date as people type it, in UTC unless it has an offset. Raises ValueError with the reason."""
    text = text.strip()
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        moment = _read_loosely(text)
    if not 1000 < moment.year < 9000:
        raise ValueError(f"{text!r} is out of range.")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _read_loosely(text: str) -> datetime:
    import warnings

    from dateutil import parser

    year_first = bool(re.match(r"\d{4}", text))
    try:
        with warnings.catch_warnings(action="error"):  # an unknown zone name would be dropped
            # Two defaults show whether a part is missing, and two orders whether day and month can swap.
            readings = {
                parser.parse(text, default=datetime(year, month, month), dayfirst=dayfirst and not year_first)
                for year, month in ((2000, 1), (2004, 3))
                for dayfirst in (False, True)
            }
    except (ValueError, OverflowError, Warning):
        raise ValueError(
            f"{text!r} is not a date. Write it as 2024-01-31 or 2024-01-31T09:00+01:00."
        ) from None
    if len(readings) > 1:
        raise ValueError(
            f"{text!r} could be more than one date. Write year, month and day, as in 2024-01-31."
        )
    return readings.pop()


class _Date(click.ParamType[Any]):
    name = "date"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            return read_date(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class _JsonObject(click.ParamType[Any]):
    name = "json"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        def refuse(constant: str) -> None:
            raise ValueError(f"{constant} is not a number in JSON")

        try:
            parsed = json.loads(value.lstrip("\ufeff"), parse_constant=refuse)
            if type(parsed) is not dict:
                raise ValueError("it is not in braces")
        except (ValueError, RecursionError) as error:
            self.fail(f"""This must be a JSON object, such as '{{"n": 3}}': {error}.""", param, ctx)
        return cast("dict[str, Any]", parsed)


DATE, JSON_OBJECT = _Date(), _JsonObject()

output = click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "yaml", "plain"], case_sensitive=False),
    default="table",
)
subdir = click.option(
    "-S",
    "--subdir",
    type=click.Path(exists=True),
    help="The DAG folder or file to use when no daemon is running.",
)
conf = click.option("-c", "--conf", type=JSON_OBJECT, help="The run's conf, as a JSON object.")
yes = click.option("-y", "--yes", is_flag=True, expose_value=False, help="Do not ask for confirmation.")
