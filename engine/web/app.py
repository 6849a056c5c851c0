"""The console and the API as one ASGI app."""

from fastapi import FastAPI, Request, Response

from ..service.engine import Engine
from . import faults
from .api import assets, backfills, config, dags, files, instances, outputs, runs, system, tasks
from .api.routing import Api
from .console import site
from .encoding import json_reply
from .gate import Authenticate, Gate, is_for_programs


def web_app(engine: Engine, *, authenticate: Authenticate | None = None) -> FastAPI:
    """An app to serve, or to mount under any prefix. It answers while the engine runs, leading or following.

    `authenticate` puts the host's login in place of Tideloop's. It takes the request, and returns a `User` or None.
    """
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.has_login = authenticate is None
    # `outputs` comes first, or `xcomEntries` would be read as a map index.
    parts = dags, tasks, files, runs, outputs, instances, backfills, config, assets, system
    app.state.api = api = Api([part.routes for part in parts])
    api.install(app)
    site.install(app)

    async def refuse(request: Request, error: Exception) -> Response:
        fault = faults.explain(error)
        if is_for_programs(request):
            return json_reply({"detail": fault.detail}, fault.status_code, fault.headers)
        return site.refusal(request, fault)

    for kind in faults.EXPECTED:
        app.add_exception_handler(kind, refuse)
    app.add_middleware(Gate, engine, authenticate, refuse)
    return app
