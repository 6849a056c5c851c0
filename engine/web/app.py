"""The console and the API as one ASGI app."""

from functools import cache, partial

from fastapi import Depends, FastAPI, Request, Response

from ..service.engine import Engine, services_of
from . import errors
from .api import (
    airflowctl,
    asset_queues,
    assets,
    backfills,
    batches,
    bulk,
    config,
    dags,
    files,
    inputs,
    installation,
    instances,
    outputs,
    replay,
    runs,
    schedules,
    stored_values,
    system,
    tasks,
    tokens,
    unserved,
    versions,
)
from .api.openapi import describe_api
from .api.routing import V1
from .api.v1 import entry as v1
from .console import site
from .encoding import json_reply
from .gate import Authenticate, Gate, is_for_programs, own_path
from .guard import check_route


def web_app(engine: Engine, *, authenticate: Authenticate | None = None) -> FastAPI:
    """Build an app to serve, or to mount under any prefix. It answers while the engine runs, leading or following.

    `authenticate` puts the host's login in place of Tideloop's. It takes the request, and returns a `User` or None.
    """
    app = FastAPI(openapi_url=None, redirect_slashes=False, dependencies=[Depends(check_route)])
    app.state.has_login = authenticate is None
    # The order counts: `xcomEntries` must not be read as a map index, nor `aliases` as an asset's id.
    modules = (
        replay,
        dags,
        tasks,
        versions,
        files,
        runs,
        outputs,
        stored_values,
        inputs,
        instances,
        backfills,
        schedules,
        config,
        asset_queues,
        assets,
        bulk,
        batches,
        installation,
        tokens,
        system,
    )
    unserved.install(app)
    groups = [module.routes for module in modules]
    for group in groups:
        group.install(app)
    app.state.openapi = cache(partial(describe_api, app, groups))
    airflowctl.routes.install(app, is_documented=False)
    v1.install(app)
    site.install(app)

    async def refuse(request: Request, error: Exception) -> Response:
        http_error = errors.as_http_error(error)
        if own_path(request).startswith(V1):
            return v1.error_reply(http_error)
        if is_for_programs(request):
            return json_reply({"detail": http_error.detail}, http_error.status_code, http_error.headers)
        return site.error_reply(request, http_error)

    for kind in errors.EXPECTED:
        app.add_exception_handler(kind, refuse)
    app.add_middleware(Gate, services_of(engine), authenticate, refuse)
    return app
