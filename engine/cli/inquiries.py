"""Questions about the installation whose answers take running a provider's or a plugin's code.

The CLI asks them in its own process. The REST API starts this module as a program, so that such code never runs in
the daemon. It reads an `Inquiry` from its input, and writes the answer as JSON.
"""

import os
import sys
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from typing import Any

import msgspec

from ..authoring.configuration import Configuration
from ..authoring.connections import Connection
from ..authoring.host import current_host
from ..imports import hook, plugins, providers
from ..model.airflow_config import COMMAND, SECRET
from ..model.airflow_options import Key
from ..model.inquiries import (
    AskOptions,
    AskPlugins,
    AskProviders,
    AskTest,
    Inquiry,
    Option,
    Plugin,
    Plugins,
    Provider,
)
from ..model.masking import Masker, secrets_in
from ..model.settings import Settings
from .secret_reads import searching_home

HIDDEN = "< hidden >"


@contextmanager
def as_in_a_task(settings: Settings, dags_folder: str | None = None) -> Generator[None]:
    """Give the block Airflow's names, the project's modules, and the home's Variables and connections."""
    folders = settings.import_folders(dags_folder or settings.default_dags_folder)
    sys.path += folders
    plugins.plugin_folders.append(folders[1])
    with searching_home(settings), hook.installed():
        yield


def list_providers() -> list[Provider]:
    return [
        Provider(package, info.data.get("description", "").strip(), info.version)
        for package, info in providers.providers().items()
    ]


def list_plugins() -> Plugins:
    found, errors = plugins.all_plugins()
    return Plugins(
        [
            Plugin(
                name=str(plugin.name),
                source=source,
                macros=_names(plugin, "macros"),
                listeners=_names(plugin, "listeners"),
                timetables=_names(plugin, "timetables"),
                global_operator_extra_links=_names(plugin, "global_operator_extra_links"),
                operator_extra_links=_names(plugin, "operator_extra_links"),
            )
            for source, plugin in found
        ],
        errors,
    )


def list_options(hides_secrets: bool) -> list[Option]:
    """List Airflow's options as a task reads them."""
    sections = airflows_conf().as_dict(display_source=True, display_sensitive=not hides_secrets)
    options = [
        Option(section, name, "" if value is None else str(value), source)
        for section, found in sections.items()
        for name, (value, source) in found.items()
    ]
    if hides_secrets:
        sensitive = providers.sensitive_options()
        masker = Masker()
        for each in (option for option in options if option.value not in ("", HIDDEN)):
            is_secret = Key(each.section, each.name) in sensitive or each.name.endswith((COMMAND, SECRET))
            each.value = HIDDEN if is_secret else masker.redact(each.value, each.name)
    return options


def airflows_conf() -> Configuration:
    return Configuration(current_host().settings.airflow_version or 3)


def _names(plugin: type, kind: str) -> list[str]:
    things: Iterable[object] = getattr(plugin, kind, None) or ()
    return [getattr(thing, "__name__", type(thing).__name__) for thing in things]


def try_connection(connection: Connection) -> tuple[bool, str]:
    """Have a connection's hook test it. What the hook says comes without the connection's secrets."""
    works, message = connection.test_connection()
    return bool(works), Masker(secrets_in(connection.fields(), "")).mask(str(message))


def _answer(inquiry: Inquiry) -> Any:
    with as_in_a_task(inquiry.settings, inquiry.dags_folder):
        match inquiry.question:
            case AskProviders():
                return list_providers()
            case AskPlugins():
                return list_plugins()
            case AskOptions():
                return list_options(hides_secrets=True)
            case AskTest() as question:
                return try_connection(Connection.from_fields(question.conn_id, question.fields))


def main() -> None:
    inquiry = msgspec.json.decode(sys.stdin.buffer.read(), type=Inquiry)
    with open(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # What a plugin prints is no part of the answer.
        answers.write(msgspec.json.encode(_answer(inquiry)))
    os._exit(0)  # A hook may have left a thread running.


if __name__ == "__main__":
    main()
