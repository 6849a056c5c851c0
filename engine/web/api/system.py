"""Tokens, health, metrics, the version, the audit log and the API's own description."""

import json
from datetime import datetime
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, Response
from msgspec import Struct

from ...model.dialects import RELEASES
from ...model.errors import AirflowNotFoundException
from ...model.instants import to_datetime
from ...model.query_fields import (
    AuditQuery,
)
from ...model.results import AuditEntry
from .. import metrics
from ..caller import Who
from ..encoding import json_reply, read_form
from ..errors import invalid
from ..gate import check_password, prefix_of
from .listing import Listing, Whole, among, compared, equal, patterns
from .routing import Id, Routes

routes = Routes("System")
_NAMES = ("dag_id", "task_id", "run_id", "owner", "event")
EVENT_LOGS = Listing(
    "id event_log_id=id when dttm=when dag_id task_id run_id event owner",
    {name: equal(name) for name in _NAMES}
    | {name: each for field in _NAMES for name, each in patterns(field).items()}
    | {
        "map_index": equal("map_index", Whole),
        "included_events": among("event"),
        "excluded_events": among("event", test="not in"),
        "before": compared("when", "<", datetime),
        "after": compared("when", ">", datetime),
    },
)


class Token(Struct):
    access_token: str
    token_type: str = "bearer"


class Version(Struct):
    version: str
    git_version: str


class EventLog(Struct):
    event_log_id: int
    when: datetime
    event: str
    owner: str
    dag_id: str | None
    run_id: str | None
    task_id: str | None
    map_index: int | None
    extra: str
    try_number: None = None
    logical_date: None = None


class EventLogs(Struct):
    event_logs: list[EventLog]
    total_entries: int


@routes("POST", "/auth/token", 201, prefix="")
async def create_token(who: Who, request: Request) -> Token:
    """Send `username` and `password`, as JSON or as a form. Later calls send `Authorization: Bearer <token>`."""
    if not request.app.state.has_login:
        raise HTTPException(404, "The service that this API is part of has its own login.")
    fields: Any
    try:
        fields = json.loads(await request.body())
    except (ValueError, RecursionError):
        fields = dict(await read_form(request))
    for name in ("username", "password"):
        if not (hasattr(fields, "get") and isinstance(fields.get(name), str) and fields[name]):
            raise invalid("body", name, "Send a username and a password, as a JSON object or a form")
    user = await check_password(who, fields["username"], fields["password"])
    return Token(await who.services.accounts.open_session(user.name, who.via, who.address))


@routes("GET", "/health", prefix="")
@routes("GET", "/api/v1/health", prefix="")
@routes("GET", "/monitor/health")
async def get_health(who: Who) -> Response:
    """It needs no login. The status is 503 while the store cannot be written or the scheduler does not respond."""
    problem = await who.services.overview.stall()
    now = who.services.clock.now().isoformat()
    status = {"status": "unhealthy" if problem else "healthy"}
    parts = {
        name: status | {f"latest_{name}_heartbeat": None if problem else now}
        for name in ("scheduler", "triggerer", "dag_processor")
    }
    detail = {"detail": problem} if problem else {}
    return json_reply({"metadatabase": status} | parts | detail, 503 if problem else 200)


@routes("GET", "/version")
async def get_version() -> Version:
    """It needs no login. `version` is that of the Airflow whose API this follows."""
    return Version(RELEASES[3], f"tideloop {version('tideloop')}")


@routes("GET", "/metrics", prefix="")
async def get_metrics(who: Who) -> Response:
    """In Prometheus's text format."""
    return Response(await metrics.exposition(who.services), media_type=metrics.MEDIA_TYPE)


@routes("GET", "/openapi.json", prefix="")
async def get_openapi(request: Request) -> Response:
    return json_reply(request.app.state.openapi() | {"servers": [{"url": prefix_of(request) or "/"}]})


@routes("GET", "/eventLogs")
async def get_event_logs(who: Who, query: Annotated[AuditQuery, Depends(EVENT_LOGS)]) -> EventLogs:
    """The audit log: what people have changed, through the console, the API or the CLI."""
    page = await who.services.search.search_audit(query)
    return EventLogs([_event_log(entry) for entry in page.items], page.total)


@routes("GET", "/eventLogs/{event_log_id}")
async def get_event_log(who: Who, event_log_id: Id) -> EventLog:
    for entry in (await who.services.search.search_audit(AuditQuery().having({"id": event_log_id}))).items:
        return _event_log(entry)
    raise AirflowNotFoundException(f"There is no entry with the event_log_id {event_log_id}.")


def _event_log(entry: AuditEntry) -> EventLog:
    extra = json.dumps(json.loads(entry.detail) | {"via": entry.via})
    return EventLog(
        event_log_id=entry.key,
        when=to_datetime(entry.at),
        event=entry.event,
        owner=entry.owner,
        dag_id=entry.dag_id,
        run_id=entry.run_id,
        task_id=entry.task_id,
        map_index=entry.map_index,
        extra=extra,
    )
