"""Finding what the user has set in Airflow's way: in `AIRFLOW__SECTION__KEY`, or in `airflow.cfg`."""

import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from .airflow_options import Effect, Key, options_by_key
from .errors import AirflowConfigException
from .files import read_text, signature

Sections = dict[str, dict[str, str]]

COMMAND = "_cmd"
SECRET = "_secret"
_COMMAND_SECONDS = 60
_HOME = re.compile(r"\$AIRFLOW_HOME\b|\$\{AIRFLOW_HOME\}")
_TRUTH = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}


class Given(NamedTuple):
    """An option as it was written."""

    text: str
    form: str
    """`COMMAND` or `SECRET`, or empty if the text is the value itself."""
    place: str
    """Where to change it, for messages."""


def find_given(
    key: Key, path: str, overrides: Sections | None = None, has_forms: Callable[[Key], bool] = lambda _: False
) -> Given | None:
    """Find what the user has set for an option, looking in Airflow's order under each of its names.

    `overrides` take precedence over the file at `path`. For an option that is not Airflow's own,
    `has_forms` says whether it can be given in the forms `_cmd` and `_secret`.
    """
    option = options_by_key().get(key)
    keys = option.keys if option else (key,)
    found = list(_candidates(keys, path, overrides or {}))
    if option is None and not (any(given.form for given in found) and has_forms(key)):
        # In a section of the user's own, `client_secret` is no form of `client`.
        found = [given for given in found if not given.form]
    if found and not found[0].text:
        # A generated file has `backend_kwargs =`, which must not hide the `backend_kwargs_cmd` added below it.
        return next((given for given in found if given.form and given.text), found[0])
    return found[0] if found else None


def _candidates(keys: tuple[Key, ...], path: str, overrides: Sections) -> Iterator[Given]:
    forms = ("", COMMAND, SECRET)
    for key in keys:
        for form in forms:
            variable = key.variable + form.upper()
            if variable in os.environ:
                yield Given(os.environ[variable], form, variable)
    written = read_sections(path)
    for form in forms:
        for key in keys:
            for sections in (overrides, written):
                text = sections.get(key.section, {}).get(key.name + form)
                if text is not None:
                    yield Given(text.replace("%%", "%"), form, f"{key}{form} in {path}")


def expand(text: str, home: str) -> str:
    """Fill in `$NAME` and `~`. `$AIRFLOW_HOME` is the home, unless the environment has another."""
    return os.path.expanduser(_HOME.sub(lambda _: home, os.path.expandvars(text)))


def run_command(given: Given) -> str:
    """What the command of a `_cmd` form prints. The errors leave out the command, which may hold a secret."""
    import shlex
    import subprocess

    try:
        ran = subprocess.run(
            shlex.split(given.text), stdin=subprocess.DEVNULL, capture_output=True, timeout=_COMMAND_SECONDS
        )
    except subprocess.TimeoutExpired:
        problem = f"took over {_COMMAND_SECONDS} s"
    except (OSError, ValueError, IndexError) as error:
        problem = f"cannot be started: {error}"
    else:
        if ran.returncode == 0:
            return os.fsdecode(ran.stdout).rstrip("\r\n")
        problem = f"exited with {ran.returncode}"
    raise AirflowConfigException(f"The command of {given.place} {problem}. Run it by hand to see why.")


def read_truth(value: object) -> bool | None:
    """Read a value as Airflow reads True and False. None if it is neither."""
    return _TRUTH.get(str(value).partition("#")[0].strip().lower())


def read_sections(path: str) -> Sections:
    """The file as it is now, with its names in lower case."""
    version = signature(path)
    return {} if version is None else _parse(path, version)


def text_for_workers(path: str) -> str:
    """The file without the secrets that only Airflow's own services use, such as its database's password."""
    import configparser
    import io

    parser = configparser.RawConfigParser()
    parser.read_dict(read_sections(path))
    for key, option in options_by_key().items():
        if option.is_secret and option.effect is Effect.HARMLESS and parser.has_section(key.section):
            parser.remove_option(key.section, key.name)
    text = io.StringIO()
    parser.write(text)
    return text.getvalue()


@lru_cache(4)
def _parse(path: str, _version: object) -> Sections:
    import configparser

    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(read_text(path))
    except configparser.ParsingError as error:  # its own message quotes the line, which may hold a password
        line = getattr(error, "lineno", None) or error.errors[0][0]
        raise AirflowConfigException(
            f"Cannot read line {line} of {path}. Write `key = value` under a `[section]`."
        ) from None
    except (OSError, UnicodeError) as error:
        raise AirflowConfigException(f"Cannot read {path}, which must be text in UTF-8: {error}") from None
    sections: Sections = {}
    for name in parser.sections():
        sections.setdefault(name.strip().lower(), {}).update(parser.items(name))
    return sections
