"""The argument types that commands share."""

import json
import re
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, cast

import click

from ..model.dates import read_date
from ..model.errors import TideloopError
from ..model.settings import load_settings


class _Date(click.ParamType[Any]):
    name = "date"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            return read_date(value, load_settings().default_timezone)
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


TAKES_DASHES = {"ignore_unknown_options": True}  # so that a value can be -1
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
yes = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
verbose = click.option("-v", "--verbose", is_flag=True, expose_value=False, hidden=True)


def flag(*names: str, help: str) -> Any:
    return click.option(*names, is_flag=True, help=help)


def _stored_dag_ids(_context: click.Context, _param: click.Parameter, start: str) -> list[str]:
    """Read straight from the store: a Tab must not load any file."""
    import sqlite3

    with suppress(sqlite3.Error, TideloopError):
        uri = f"{Path(load_settings().home, 'tideloop.db').as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as store:
            return [
                name
                for (name,) in store.execute("SELECT dag_id FROM dag_spec ORDER BY 1")
                if name.startswith(start)
            ]
    return []


dag_id = click.argument("dag_id", shell_complete=_stored_dag_ids)


class Command(click.Command):
    """Takes any unambiguous start of a long option, as Airflow's commands do."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {
            name: param
            for param in self.params
            for name in (*param.opts, *param.secondary_opts)
            if name.startswith("-")
        }
        spelled: list[str] = []
        is_value = False
        for index, word in enumerate(args):
            if word == "--":
                spelled += args[index:]
                break
            name, equals, value = word.partition("=")
            if not is_value and name.startswith("--") and name not in known:
                fitting = {known[full]: full for full in known if full.startswith(name)}
                if len(fitting) == 1:
                    name = fitting.popitem()[1]
                    word = name + equals + value
                elif (
                    ctx.ignore_unknown_options and name != "--help" and re.fullmatch(r"--[a-z][a-z-]*", name)
                ):
                    raise click.NoSuchOption(name, f"No such option: {name}. Put -- before a value.", ctx=ctx)
            is_value = (
                not (is_value or equals) and name in known and not getattr(known[name], "is_flag", False)
            )
            spelled.append(word)
        return super().parse_args(ctx, spelled)


class Group(click.Group):
    command_class = Command


def confirm(question: str, is_given: bool) -> None:
    if is_given:
        return
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        agreed = False
    if not agreed:
        raise click.ClickException("Nothing was changed. Answer y, or pass -y.")
