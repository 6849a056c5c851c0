"""The installation: its options, providers, plugins and jobs, its DAGs' warnings, and tests of connections."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from datetime import datetime
from subprocess import DEVNULL, PIPE
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from fastapi import Depends, HTTPException, Request, Response
from msgspec import Struct
from msgspec.structs import asdict

from ...model import inquiries
from ...model.errors import AirflowConfigException, AirflowNotFoundException, StrayMask
from ...model.instants import to_micros
from ...model.masking import MASK
from ...model.query import Query, select
from ..caller import Caller, Who
from .config import ConnectionBody
from .listing import Filter, Listing, equal, ranges
from .routing import Routes

T = TypeVar("T")
routes = Routes("System")
_LONGEST_INQUIRY = 60
PROVIDERS = Listing("package_name", {})
PLUGINS = Listing("name", {})
WARNINGS = Listing(
    "dag_id warning_type message timestamp",
    {"dag_id": equal("dag_id"), "warning_type": equal("warning_type")},
)
_JOBS = Listing(
    "id state job_type start_date end_date latest_heartbeat executor_class hostname unixname",
    {name: equal(name) for name in ("job_type", "hostname", "executor_class", "dag_id")}
    | {"job_state": equal("state"), "is_alive": Filter(bool)}
    | ranges("start_date", "end_date"),
)


class Option(Struct):
    key: str
    value: str


class Section(Struct):
    name: str
    options: list[Option]


class Config(Struct):
    sections: list[Section]


class Providers(Struct):
    providers: list[inquiries.Provider]
    total_entries: int


class PluginItem(inquiries.Plugin, kw_only=True):
    """The pages and menus of a plugin are not shown, and so are not listed."""

    flask_blueprints: tuple[str, ...] = ()
    fastapi_apps: tuple[str, ...] = ()
    fastapi_root_middlewares: tuple[str, ...] = ()
    external_views: tuple[str, ...] = ()
    react_apps: tuple[str, ...] = ()
    appbuilder_views: tuple[str, ...] = ()
    appbuilder_menu_items: tuple[str, ...] = ()


class PluginItems(Struct):
    plugins: list[PluginItem]
    total_entries: int


class PluginError(Struct):
    source: str
    error: str


class PluginErrors(Struct):
    import_errors: list[PluginError]
    total_entries: int


class Job(Struct, kw_only=True):
    id: int
    job_type: str
    start_date: datetime
    latest_heartbeat: datetime | None
    hostname: str
    unixname: str
    state: str = "running"
    dag_id: None = None
    end_date: None = None
    executor_class: None = None


class Jobs(Struct):
    jobs: list[Job]
    total_entries: int


class DagWarning(Struct):
    dag_id: str
    dag_display_name: str
    warning_type: Literal["non-existent pool", "runtime varying value"]
    message: str
    timestamp: datetime


class DagWarnings(Struct):
    dag_warnings: list[DagWarning]
    total_entries: int


class ConnectionTest(Struct):
    status: bool
    message: str


@routes("GET", "/config")
async def get_config(who: Who, request: Request, section: str | None = None) -> Config | Response:
    """Airflow's options as they are in force, if `[api] expose_config` allows it. Secrets are always hidden."""
    return await config_reply(who, section, None, _wants_text(request))


@routes("GET", "/config/section/{section}/option/{option}")
async def get_config_value(who: Who, request: Request, section: str, option: str) -> Config | Response:
    return await config_reply(who, section, option, _wants_text(request))


@routes("GET", "/providers")
async def get_providers(who: Who, query: Annotated[Query[str], Depends(PROVIDERS)]) -> Providers:
    return Providers(*select(await _ask(who, inquiries.AskProviders(), list[inquiries.Provider]), query))


@routes("GET", "/plugins")
async def get_plugins(who: Who, query: Annotated[Query[str], Depends(PLUGINS)]) -> PluginItems:
    found = await _ask(who, inquiries.AskPlugins(), inquiries.Plugins)
    return PluginItems(*select((PluginItem(**asdict(plugin)) for plugin in found.plugins), query))


@routes("GET", "/plugins/importErrors")
async def import_errors(who: Who) -> PluginErrors:
    errors = (await _ask(who, inquiries.AskPlugins(), inquiries.Plugins)).errors
    return PluginErrors([PluginError(*each) for each in errors.items()], len(errors))


@routes("GET", "/jobs")
async def get_jobs(who: Who, request: Request, query: Annotated[Query[str], Depends(_JOBS)]) -> Jobs:
    """The daemon, once for each of Airflow's jobs whose work it does."""
    job = await who.services.installation.job()
    is_alive = await who.services.overview.stall() is None
    heartbeat = who.services.clock.now() if is_alive else None
    jobs = [
        Job(
            id=number,
            job_type=kind,
            start_date=job.started_at,
            latest_heartbeat=heartbeat,
            hostname=job.hostname,
            unixname=job.unixname,
        )
        for number, kind in enumerate(inquiries.JOB_TYPES, 1)
        if _JOBS.given(request, "is_alive") in (None, is_alive)
    ]
    return Jobs(*select(jobs, query, {"start_date": lambda job: to_micros(job.start_date)}))


@routes("GET", "/dagWarnings")
async def list_dag_warnings(who: Who, query: Annotated[Query[str], Depends(WARNINGS)]) -> DagWarnings:
    """Airflow has three types of warning. All that are not about pools come as `runtime varying value`."""
    now = who.services.clock.now()
    found = [
        DagWarning(
            each.dag_id,
            each.dag_name,
            "non-existent pool" if each.is_about_pools else "runtime varying value",
            each.message,
            now,
        )
        for each in await who.services.installation.dag_warnings()
    ]
    return DagWarnings(*select(found, query))


@routes("POST", "/connections/test")
async def test_connection(who: Who, body: ConnectionBody) -> ConnectionTest:
    """Have its hook try it, in a process of its own, if `[core] test_connection` is `Enabled`. Nothing is stored."""
    try:
        inquiries.require_connection_tests(who.services.settings)
    except AirflowConfigException as error:
        raise HTTPException(403, str(error)) from None
    question = inquiries.AskTest(body.connection_id, await _fields_to_test(who, body))
    try:
        return ConnectionTest(*await _ask(who, question, tuple[bool, str]))
    except HTTPException as error:
        return ConnectionTest(False, error.detail)


async def config_reply(
    who: Caller, section: str | None, name: str | None, as_text: bool
) -> Config | Response:
    if not who.services.settings.airflow.expose_config:
        raise HTTPException(
            403, "The options are not exposed, as in Airflow. Set AIRFLOW__API__EXPOSE_CONFIG=True."
        )
    found: dict[str, list[Option]] = {}
    for each in await _ask(who, inquiries.AskOptions(), list[inquiries.Option]):
        if section in (None, each.section) and name in (None, each.name):
            found.setdefault(each.section, []).append(Option(each.name, each.value))
    sections = [Section(*each) for each in found.items()]
    if not sections:
        raise AirflowNotFoundException(f"There is no option [{section}] {name or ''}".strip() + ".")
    if not as_text:
        return Config(sections)
    texts = (
        f"[{each.name}]\n" + "".join(f"{o.key} = {o.value}\n" for o in each.options) for each in sections
    )
    return Response("\n".join(texts), media_type="text/plain")


def _wants_text(request: Request) -> bool:
    return request.headers.get("accept", "").startswith("text/plain")


async def _fields_to_test(who: Caller, body: ConnectionBody) -> dict[str, Any]:
    """Masks stand for the stored secrets only if nothing else has changed, so that they go to no other host."""
    sent = body.stored()
    if not any(MASK in str(value) for value in sent.values()):
        return sent
    shown = (await who.services.config.shown_connection(body.connection_id)).fields
    if any(value != shown[name] for name, value in sent.items()):
        raise StrayMask(f"To test a changed connection, send its secrets themselves in place of {MASK}.")
    return (await who.services.config.connections())[body.connection_id]


async def _ask(who: Caller, question: inquiries.Question, kind: type[T]) -> T:
    """Have a new process answer a question, and mask the secrets that the engine knows."""
    installation = who.services.installation
    inquiry = inquiries.Inquiry(who.services.settings, (await installation.job()).dags_folder, question)
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "tideloop.engine.cli.inquiries"),
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(_LONGEST_INQUIRY):
            answer, _ = await process.communicate(msgspec.json.encode(inquiry))
    except TimeoutError:
        raise HTTPException(504, f"There was no answer within {_LONGEST_INQUIRY} seconds.") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        raise HTTPException(
            502, f"The process that was to answer ended with {process.returncode}. The CLI shows its error."
        )
    return msgspec.convert(await installation.masked(msgspec.json.decode(answer)), kind)
