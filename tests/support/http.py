"""HTTP servers on loopback, for the tasks that call them."""

from contextlib import AsyncExitStack

import pytest
from aiohttp import web


@pytest.fixture
async def serve(monkeypatch):
    """Start a server with one handler, and name it as a connection."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    async def start(handler, conn_id="http_default", credentials="", query="", tls=None):
        runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.01)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        scheme, address = "https" if tls else "http", f"127.0.0.1:{runner.addresses[0][1]}"
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", f"{scheme}://{credentials}{address}{query}")
        return f"{scheme}://{address}"

    async with AsyncExitStack() as stack:
        yield start


async def echo(request):
    headers = {name.lower(): value for name, value in request.headers.items()}
    response = web.json_response(
        {"method": request.method, "path": request.path_qs, "body": await request.text(), **headers}
    )
    response.set_cookie("session", "mine")
    return response


def as_json(response):
    return response.json()
