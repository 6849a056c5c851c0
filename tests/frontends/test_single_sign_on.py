"""Single sign-on that is set up wrongly. With a real provider, it is tested in `test_console_access`."""

import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from support.door import opened
from tideloop.engine import Engine
from tideloop.engine.model.errors import AirflowBadRequest
from tideloop.engine.model.settings import Settings
from tideloop.engine.model.single_sign_on import SignOnError, SingleSignOn
from tideloop.engine.service.engine import services_of
from tideloop.engine.web import oidc

RIGHT = {"oidc_issuer": "http://127.0.0.1", "oidc_client_id": "tideloop", "oidc_roles": "*=viewer"}


def sso(**settings):
    return SingleSignOn.of(Settings(**RIGHT | settings), None)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"oidc_issuer": "login.example"}, "starts with https://"),
        ({"oidc_issuer": "http://login.example"}, "starts with https://"),
        ({"oidc_client_id": ""}, "oidc_client_id is missing"),
        ({"oidc_roles": "platform"}, "must give groups their roles"),
    ],
)
def test_a_wrong_setting_is_named(settings, complaint):
    with pytest.raises(SignOnError, match=complaint):
        sso(**settings)


def test_groups_are_read_as_providers_send_them():
    roles = "/ops=Op,\n/ops=finance, one=admin, *=viewer"
    nested = sso(oidc_roles=roles, oidc_groups_claim="realm_access.roles")
    assert nested.roles({"realm_access": {"roles": ["/ops", "on"]}}) == ["operator", "finance", "viewer"]
    by_address = sso(oidc_roles=roles, oidc_groups_claim="https://shop.example/groups")
    assert by_address.roles({"https://shop.example/groups": "one"}) == ["admin", "viewer"]
    assert by_address.roles({"https://shop.example/groups": "someone"}) == ["viewer"]


async def test_an_issuer_that_is_no_provider_is_named(monkeypatch):
    async def discovery(request):
        match request.match_info["kind"]:
            case "page":
                return web.Response(text="<html>")
            case "other":
                return web.json_response({"issuer": "http://127.0.0.1/elsewhere"})
        return web.Response(status=503)

    app = web.Application()
    app.router.add_get("/{kind}/.well-known/openid-configuration", discovery)
    async with TestServer(app, host="127.0.0.1") as server:
        for kind, complaint in (
            ("page", "not answer as an OpenID"),
            ("other", "another address"),
            ("busy", "503"),
        ):
            with pytest.raises(SignOnError, match=complaint):
                await oidc.begin(sso(oidc_issuer=str(server.make_url(f"/{kind}/"))), "")
    monkeypatch.setattr(oidc, "PATIENCE", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(SignOnError, match="did not answer"):
        await oidc.begin(sso(oidc_issuer=f"http://127.0.0.1:{silent.getsockname()[1]}"), "")


async def test_without_an_issuer_nothing_is_offered(home):
    async with opened(Engine(home, [])) as door:
        assert "single sign-on" not in (await door("GET", "/login")).text
        assert (await door("GET", "/login/sso")).status == 404


async def test_a_user_from_airflow_is_claimed_by_the_first_sign_on_with_that_name(home):
    async with Engine(home, []) as engine:
        services = services_of(engine)
        users = {"kim": ["Op"], "robot": ["Viewer"], "no name": ["Admin"]}
        assert await services.arrivals.adopt_users(users, False) == {
            "kim": "added",
            "robot": "added",
            "no name": "kept",
        }
        assert await services.accounts.check_password("kim", "", "here") == "wrong"
        assert await services.accounts.first_admin()
        await services.tokens.create_token("robot", "deploys")
        assert (await services.arrivals.admit("issuer 1", "kim", ["viewer"], "here")).roles == ["viewer"]
        for name in ("kim", "robot", "Admin"):
            with pytest.raises(AirflowBadRequest, match="another user's"):
                await services.arrivals.admit("issuer 2", name, ["viewer"], "here")
        with pytest.raises(AirflowBadRequest, match="comes by single sign-on"):
            await services.accounts.set_password("kim")
