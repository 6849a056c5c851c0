"""The operations of Airflow's APIs that have no meaning here. Each answers 501, with its name and the reason."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

from fastapi import FastAPI, HTTPException, Request

from .routing import DAG, TASK

_ACCOUNTS = "Manage users and roles with `tideloop users` and `tideloop roles`."
_QUEUED_TEST = "Test a connection with POST /api/v2/connections/test, which answers at once."
_FAVORITES = "The console has no favorites. Find DAGs by their tags."
_LOGIN = "A browser logs in at /login, and a program gets a token from POST /auth/token."

UNSERVED = {
    ("POST", f"/api/v2{DAG}/favorite"): _FAVORITES,
    ("POST", f"/api/v2{DAG}/unfavorite"): _FAVORITES,
    ("POST", f"/api/v2{DAG}/clearPartitions"): "There are no partitions. Clear runs with clearDagRuns.",
    ("DELETE", f"/api/v2{TASK}"): "A run keeps all its task instances. Clear this one, or delete the run.",
    (
        "GET",
        f"/api/v2{TASK}/externalLogUrl/{{try_number}}",
    ): "Logs are kept in the home. Read them at logs/{n}.",
    ("POST", "/api/v2/connections/defaults"): "There are no sample connections. Add those that you need.",
    ("GET POST", "/api/v2/connections/enqueue-test"): _QUEUED_TEST,
    ("GET", "/api/v2/auth/login"): _LOGIN,
    ("GET", "/api/v2/auth/logout"): _LOGIN,
    ("GET POST", "/api/v1/users"): _ACCOUNTS,
    ("GET PATCH DELETE", "/api/v1/users/{username}"): _ACCOUNTS,
    ("GET POST", "/api/v1/roles"): _ACCOUNTS,
    ("GET PATCH DELETE", "/api/v1/roles/{role_name}"): _ACCOUNTS,
    (
        "GET",
        "/api/v1/permissions",
    ): "A role has a level, and rights on the DAGs whose access_control names it.",
}
"""The reasons, by methods and path."""


def install(app: FastAPI) -> None:
    for (methods, path), reason in UNSERVED.items():
        app.add_route(path, _refusing(path, reason), methods.split(), include_in_schema=False)


def _refusing(path: str, reason: str) -> Callable[[Request], Awaitable[NoReturn]]:
    async def refuse(request: Request) -> NoReturn:
        raise HTTPException(501, f"Tideloop does not serve {request.method} {path}. {reason}")

    return refuse
