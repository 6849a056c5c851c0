"""The versions of DAGs, and the source of each."""

from datetime import datetime
from typing import Annotated
from uuid import NAMESPACE_URL, UUID, uuid5

from fastapi import Depends, Request, Response
from msgspec import Struct

from ...model.query import Query, select
from ...model.versions import VersionInfo
from ..caller import Who
from .listing import Listing, Whole, any_if_tilde, equal
from .routing import DAG, Id, Routes

routes = Routes("DAGs")
BUNDLE = "dags-folder"


class DagVersion(Struct, kw_only=True):
    id: UUID
    version_number: int
    dag_id: str
    dag_display_name: str
    created_at: datetime
    bundle_version: str | None
    """The git commit."""
    bundle_name: str = BUNDLE
    bundle_url: None = None


class DagVersions(Struct):
    dag_versions: list[DagVersion]
    total_entries: int


class Source(Struct):
    content: str
    dag_id: str
    dag_display_name: str
    version_number: int | None


_VERSIONS = Listing(
    "id=created_at version_number bundle_name bundle_version",
    {"version_number": equal("version_number", Whole)}
    | {name: equal(name) for name in ("bundle_name", "bundle_version")},
)


@routes("GET", DAG + "/dagVersions")
async def get_dag_versions(
    who: Who, dag_id: str, query: Annotated[Query[str], Depends(_VERSIONS)]
) -> DagVersions:
    """`~` stands for any DAG."""
    versions = await who.services.versions.dag_versions(any_if_tilde(dag_id))
    page, total = select([version_of(version, "") for version in versions], query)
    names = {name: await _display_name(who, name) for name in {version.dag_id for version in page}}
    for version in page:
        version.dag_display_name = names[version.dag_id]
    return DagVersions(page, total)


@routes("GET", DAG + "/dagVersions/{version_number}")
async def get_dag_version(who: Who, dag_id: str, version_number: Id) -> DagVersion:
    version = await who.services.versions.dag_version(dag_id, version_number)
    return version_of(version, await _display_name(who, dag_id))


@routes("GET", "/dagSources/{dag_id}")
async def get_dag_source(
    who: Who, request: Request, dag_id: str, version_number: int | None = None
) -> Source | Response:
    """The file as it was in one version, by default the latest. With `Accept: text/plain`, only its text."""
    services = who.services
    if version_number is None and (latest := await services.versions.latest_version(dag_id)):
        version_number = latest.number
    if version_number is None:
        text = await services.directory.dag_source(dag_id)
    else:
        text = await services.versions.version_source(dag_id, version_number)
    if request.headers.get("accept", "").startswith("text/plain"):
        return Response(text, media_type="text/plain")
    return Source(text, dag_id, await _display_name(who, dag_id), version_number)


def version_of(version: VersionInfo, dag_name: str) -> DagVersion:
    return DagVersion(
        id=uuid5(NAMESPACE_URL, f"{version.dag_id}/{version.number}/{version.created_at.isoformat()}"),
        version_number=version.number,
        dag_id=version.dag_id,
        dag_display_name=dag_name,
        created_at=version.created_at,
        bundle_version=version.git_commit,
    )


async def _display_name(who: Who, dag_id: str) -> str:
    return (await who.services.directory.dag_card(dag_id)).spec.display_name or dag_id
