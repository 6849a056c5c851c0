"""What the REST API asks of a process of its own, because a provider's or a plugin's code must run for the answer."""

from typing import Any

from msgspec import Struct

from .errors import AirflowConfigException
from .settings import Settings

JOB_TYPES = ("SchedulerJob", "TriggererJob", "DagProcessorJob")
"""Airflow's jobs, all of whose work the daemon does."""


class AskProviders(Struct, tag=True):
    """The answer is a list of `Provider`."""


class AskPlugins(Struct, tag=True):
    """The answer is `Plugins`."""


class AskOptions(Struct, tag=True):
    """The answer is a list of `Option`, with no secret."""


class AskTest(Struct, tag=True):
    """The answer tells whether a connection works, and what its hook said."""

    conn_id: str
    fields: dict[str, Any]


Question = AskProviders | AskPlugins | AskOptions | AskTest


class Inquiry(Struct):
    settings: Settings
    dags_folder: str | None
    question: Question


class Option(Struct):
    section: str
    name: str
    value: str
    source: str


class Provider(Struct):
    package_name: str
    description: str
    version: str
    documentation_url: None = None


class Plugin(Struct, kw_only=True):
    name: str
    source: str
    macros: list[str]
    listeners: list[str]
    timetables: list[str]
    global_operator_extra_links: list[str]
    operator_extra_links: list[str]


class Plugins(Struct):
    plugins: list[Plugin]
    errors: dict[str, str]
    """By source."""


def require_connection_tests(settings: Settings) -> None:
    """Refuse to test a connection unless that is turned on. A test makes this machine reach any address."""
    if settings.airflow.test_connection.lower() != "enabled":
        raise AirflowConfigException(
            "Testing connections is disabled, as in Airflow. Set AIRFLOW__CORE__TEST_CONNECTION=Enabled."
        )
