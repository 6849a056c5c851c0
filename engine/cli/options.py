"""The arguments and options that commands share, and the way they are parsed."""

import json
import re
from datetime import datetime
from typing import Any, cast

import click

from ..model.dates import read_date
from ..model.files import without_bom
from ..model.settings import load_settings
from .airflow_only import refuse_command, words_to_drop


class _Date(click.ParamType[Any]):
    name = "date"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> datetime:
        try:
            return read_date(value, load_settings().default_timezone)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class _DateAsGiven(_Date):
    """Checks a date and keeps its text, for a command that reads a day in its DAG's time zone."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        super().convert(value, param, ctx)
        return value


class _Json(click.ParamType[Any]):
    name = "json"

    def __init__(self, is_object: bool) -> None:
        self._is_object = is_object

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        def refuse(constant: str) -> None:
            raise ValueError(f"{constant} is not a number in JSON")

        try:
            parsed = json.loads(without_bom(value), parse_constant=refuse)
            if self._is_object and type(parsed) is not dict:
                raise ValueError("it is not in braces")
        except (ValueError, RecursionError) as error:
            kind = "a JSON object" if self._is_object else "JSON"
            self.fail(f"""This must be {kind}, such as '{{"n": 3}}': {error}.""", param, ctx)
        return cast("object", parsed)


TAKES_DASHES = {"ignore_unknown_options": True}  # so that a value can be -1
DATE = _Date()
DATE_AS_GIVEN = _DateAsGiven()
JSON_OBJECT = _Json(is_object=True)
JSON_VALUE = _Json(is_object=False)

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
dag_id_is_regex = click.option("--treat-dag-id-as-regex", "--treat-dag-as-regex", "is_regex", is_flag=True)
map_index = click.option(
    "--map-index", type=click.IntRange(-1, 2**31), default=-1, help="One instance of a mapped task."
)
columns = click.option("--columns", help="The columns to show, with commas between them.")


def flag(*names: str, help: str) -> Any:
    return click.option(*names, is_flag=True, help=help)


def _complete_dag_id(_context: click.Context, _param: click.Parameter, start: str) -> list[str]:
    from ..service.completion import complete_dag_id

    return complete_dag_id(start)


dag_id = click.argument("dag_id", shell_complete=_complete_dag_id)


class Command(click.Command):
    """Takes any unambiguous start of a long option, as Airflow's commands do, and knows their other flags."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {
            name: param
            for param in self.params
            for name in (*param.opts, *param.secondary_opts)
            if name.startswith("-")
        }
        spelled: list[str] = []
        is_value = False
        dropped = 0
        for index, word in enumerate(args):
            if index < dropped:
                continue
            if word == "--":
                spelled += args[index:]
                break
            if is_value:
                spelled.append(word)
                is_value = False
                continue
            name, equals, value = word.partition("=")
            if name.startswith("-") and name not in known and (count := words_to_drop(ctx, args[index:])):
                dropped = index + count
                continue
            if name.startswith("--") and name not in known:
                name = _spell_out(name, known, ctx)
            spelled.append(name + equals + value)
            takes_value = name in known and not getattr(known[name], "is_flag", False)
            is_value = takes_value and not equals
        return super().parse_args(ctx, spelled)


def _spell_out(start: str, known: dict[str, click.Parameter], ctx: click.Context) -> str:
    """Return the one option whose name begins with `start`, or else `start` itself."""
    fitting = {param: name for name, param in known.items() if name.startswith(start)}
    if len(fitting) == 1:
        return fitting.popitem()[1]
    # A command that takes values such as -1 would otherwise take a misspelt option for a value.
    if ctx.ignore_unknown_options and start != "--help" and re.fullmatch(r"--[a-z][a-z-]*", start):
        raise click.NoSuchOption(start, f"No such option: {start}. Put -- before a value.", ctx=ctx)
    return start


class Group(click.Group):
    command_class = Command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.list_commands(ctx) and not ctx.resilient_parsing:
            refuse_command(ctx, args[0])
        return super().resolve_command(ctx, args)


def confirm(question: str, is_given: bool) -> None:
    """Ask a yes-or-no question unless -y was given, and end the command if the answer is no."""
    if is_given:
        return
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        agreed = False
    if not agreed:
        raise click.ClickException("Nothing was changed. Answer y, or pass -y.")
