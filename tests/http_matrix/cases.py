"""The cases: each is a connection, an environment, and the arguments of an HTTP operator or sensor."""

from dataclasses import dataclass, field
from itertools import product
from urllib.parse import urlencode

import tenacity
from requests.auth import AuthBase, HTTPDigestAuth
from server import BODIES

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
LOGIN = {"login": "me", "password": "hunter22"}


@dataclass
class Case:
    arguments: dict
    connection: dict = field(default_factory=dict)
    environment: dict = field(default_factory=dict)
    is_sensor: bool = False
    overrides: str | None = None
    """The method that a subclass wraps, to say that it was called."""


class Token(AuthBase):
    def __init__(self, login="nobody", password=None):
        self.login = login

    def __call__(self, request):
        request.headers["Authorization"] = f"Token {self.login}"
        return request


def all_cases(servers, authority):
    groups = (_bodies(), _redirects(servers), _answers(), _connections(servers, authority), _proxies(servers))
    return {
        name: case
        for group in (*groups, _pages(), _deferred(), _sensors(), _subclasses())
        for name, case in group
    }


def _bodies():
    bodies = {
        "none": None,
        "form": {"a": [1, 2], "b": True, "c": None, "d": "é &/"},
        "bytes in form": {"a": b"\xff raw"},
        "pairs": [("a", 1), ("a", 2)],
        "text": '{"a": "é"}',
        "bytes": b"a=1",
    }
    for method, (name, data) in product(METHODS, bodies.items()):
        yield f"body {method} {name}", Case({"method": method, "endpoint": "x?q=1", "data": data})
    for name, more in {"json": [1], "params": {"p": 1}, "cookies": {"k": "v"}, "auth": ("a", "b")}.items():
        yield f"request_kwargs {name}", Case({"endpoint": "x", "request_kwargs": {name: more}})
    for endpoint in (None, "", "/x", "x/", "a%2Fb?s=%3D%2B", "é 100%", "x#part", "a/../b", "?q=1"):
        yield f"endpoint {endpoint!r}", Case({"method": "get", "endpoint": endpoint})
    yield "header removed", Case({"headers": {"X-Gone": None, "X-Bytes": b"b"}})


def _redirects(servers):
    for method, code in product(METHODS, (301, 302, 303, 307, 308)):
        arguments = {"method": method, "endpoint": f"redirect?code={code}", "headers": {"X-Mine": "1"}}
        data = None if method == "GET" else {"a": 1}
        yield f"redirect {method} {code}", Case(arguments | {"data": data}, LOGIN)
    away = f"redirect?to={servers['other'].url}/there"
    yield "redirect away", Case({"endpoint": away}, LOGIN)
    yield "redirect away, plain header", Case({"endpoint": away, "headers": {"X-Mine": "1"}})
    yield "redirect away, secret header", Case({"endpoint": away, "headers": {"X-Api-Key": "k3y"}})
    yield "redirect away, connection's header", Case({"endpoint": away}, {"extra": {"X-Mine": "k3y"}})
    yield "redirect off", Case({"endpoint": "redirect", "extra_options": {"allow_redirects": False}})
    yield "redirect off by connection", Case({"endpoint": "redirect"}, {"extra": {"allow_redirects": False}})
    yield "redirect loop", Case({"endpoint": "loop", "extra_options": {"max_redirects": 3}})
    yield "redirect history", Case({"endpoint": "redirect", "response_filter": _history})


def _history(response):
    return [[each.status_code, each.url, each.request.method] for each in (*response.history, response)]


def _surface(response):
    return {
        "lines": [line.decode() for line in response.iter_lines()],
        "cookies": response.cookies.get_dict(),
        "links": response.links,
        "request": [response.request.method, response.request.path_url],
        "elapsed": type(response.elapsed).__name__,
        "rest": [response.ok, response.reason, response.headers["content-length"], repr(response)],
    }


def _answers():
    kinds = (
        None,
        "text/plain",
        "application/json",
        "text/html; charset=ISO-8859-1",
        "text/csv; charset=utf-8",
    )
    for body, kind in product(BODIES, kinds):
        if (body, kind) == ("latin-1", None):
            continue  # `requests` guesses, with whichever library is installed
        query = urlencode({"body": body} | ({"kind": kind} if kind else {}))
        yield f"text {body} as {kind}", Case({"endpoint": f"text?{query}"})
    for body in ("bom", "utf-16"):
        yield (
            f"json {body}",
            Case({"endpoint": f"text?body={body}", "response_filter": lambda got: got.json()}),
        )
    for code in (201, 204, 304, 400, 404, 500):
        yield f"status {code}", Case({"endpoint": f"status?code={code}"})
    for method in METHODS:
        yield f"busy {method}", Case({"method": method, "endpoint": "status?code=503&retry_after=0"})
        yield f"hang-up {method}", Case({"method": method, "endpoint": "hang_up"})
    yield "unchecked", Case({"endpoint": "status?code=500", "extra_options": {"check_response": False}})
    yield "gzip", Case({"endpoint": "gzip"})
    yield "response", Case({"endpoint": "lines", "response_filter": _surface})
    yield (
        "streamed",
        Case({"endpoint": "lines", "response_filter": _surface, "extra_options": {"stream": True}}),
    )
    yield "check fails", Case({"response_check": lambda response: False})
    yield "check with context", Case({"response_filter": lambda response, ds, **rest: [ds, sorted(rest)]})
    yield "timeout, dripping", Case({"endpoint": "drip", "extra_options": {"timeout": 1}})
    yield "timeout, silent", Case({"endpoint": "silent", "extra_options": {"timeout": (0.5, 0.1)}})
    yield "unknown option", Case({"extra_options": {"colour": "red"}})
    retry = {"stop": tenacity.stop_after_attempt(3)}
    yield "retry_args", Case({"endpoint": "flaky", "retry_args": retry})
    yield "retry_args used up", Case({"endpoint": "status?code=500", "retry_args": retry})


def _connections(servers, authority):
    main, secure = servers["main"], servers["secure"]
    trusting = {"port": secure.port, "extra": {"verify": authority}} | LOGIN
    connections = {
        "login": LOGIN,
        "latin login": {"login": "zoë", "password": "café"},
        "no password": {"login": "me"},
        "whole host": {"host": main.url, "port": None},
        "host with path": {"host": f"{main.url}/api", "port": None},
        "host with slash": {"host": f"{main.url}/api/", "port": None},
        "schema https": trusting | {"schema": "https"},
        "schema HTTPS": trusting | {"schema": "HTTPS"},
        "schema unknown": LOGIN | {"schema": "api"},
        "type https": trusting | {"conn_type": "https"},
        "type generic": {"conn_type": "generic"},
        "untrusted": {"schema": "https", "port": secure.port},
        "unverified": {"schema": "https", "port": secure.port, "extra": {"verify_ssl": False}},
        "headers": {"extra": {"X-Stored": "1", "x-both": "stored", "timeout": 30}},
        "number header": {"extra": {"X-Stored": 1}},
        "options as text": {"extra": {"timeout": "30", "verify": "false"}},
    }
    for name, connection in connections.items():
        yield f"connection {name}", Case({"endpoint": "x", "headers": {"X-Both": "given"}}, connection)
    yield "two slashes", Case({"endpoint": "/x"}, connections["host with slash"])
    yield "no host", Case({"endpoint": f"127.0.0.1:{main.port}/x"}, {"host": None, "port": None})
    yield "no connection", Case({"http_conn_id": "absent"})
    yield "bundle", Case({}, connections["untrusted"], {"REQUESTS_CA_BUNDLE": authority})
    yield "task's verify wins", Case({"extra_options": {"verify": True}}, connections["unverified"])
    yield "login against header", Case({"headers": {"Authorization": "Bearer t"}}, LOGIN)
    yield "auth_type", Case({"auth_type": Token}, LOGIN)
    yield "auth_type without login", Case({"auth_type": Token})
    yield "auth_type digest", Case({"endpoint": "digest", "auth_type": HTTPDigestAuth}, LOGIN)
    yield "no keep-alive", Case({"tcp_keep_alive": False})


def _proxies(servers):
    proxy = servers["proxy"].url
    for key in ("http", "all", "https", "http://127.0.0.1"):
        yield f"proxy for {key}", Case({"extra_options": {"proxies": {key: proxy}}})
    yield "proxy with login", Case({"extra_options": {"proxies": {"http": proxy.replace("//", "//a:b@")}}})
    yield "proxy in connection", Case({}, {"extra": {"proxy": {"http": proxy}}})
    for name, exempt in product(("http_proxy", "ALL_PROXY"), ("", "127.0.0.1", "127.0.0.0/8", "10.0.0.0/8")):
        yield f"{name} but for {exempt!r}", Case({}, environment={name: proxy, "no_proxy": exempt})
    yield "trust_env off", Case({"extra_options": {"trust_env": False}}, environment={"http_proxy": proxy})


def _next_page(response):
    page = response.json()["page"]
    return page < 3 and {"data": {"page": page + 1}, "headers": {"X-Page": str(page)}}


def _pages():
    paged = {"method": "GET", "endpoint": "page", "data": {"size": 5}, "pagination_function": _next_page}
    yield "pages", Case(paged | {"headers": {"X-Mine": "1"}})
    yield "pages filtered", Case(paged | {"response_filter": lambda pages: [each.json() for each in pages]})
    yield "pages checked", Case(paged | {"response_check": lambda pages: len(pages) == 2})
    yield "pages, only one", Case(paged | {"pagination_function": lambda response: None})
    yield "pages deferred", Case(paged | {"deferrable": True})

    def elsewhere(response):
        return response.json()["page"] == 1 and {"endpoint": "page?page=2", "data": "raw"}

    yield "pages by endpoint", Case(paged | {"method": "POST", "pagination_function": elsewhere})


def _deferred():
    yield "deferred", Case({"deferrable": True, "endpoint": "x", "data": {"a": 1}}, LOGIN)
    yield "deferred GET", Case({"deferrable": True, "method": "GET", "endpoint": "x", "data": {"a": 1}})
    yield "deferred 404", Case({"deferrable": True, "method": "GET", "endpoint": "status?code=404"})
    yield "deferred check", Case({"deferrable": True, "method": "GET", "response_check": lambda got: False})


def _sensors():
    sensors = {
        "found": {"endpoint": "x", "request_params": {"a": 1}},
        "posting": {"endpoint": "x", "method": "POST", "request_params": {"a": 1}},
        "404": {"endpoint": "status?code=404"},
        "404 not allowed": {"endpoint": "status?code=404", "response_error_codes_allowlist": []},
        "500": {"endpoint": "status?code=500"},
        "5xx allowed": {"endpoint": "status?code=502", "response_error_codes_allowlist": ["5"]},
        "busy": {"endpoint": "status?code=503&retry_after=0"},
        "unchecked": {"endpoint": "status?code=500", "extra_options": {"check_response": False}},
        "check": {"endpoint": "x", "response_check": lambda response, ds: f"{response.text} {ds}"},
        "check fails": {"endpoint": "x", "response_check": lambda response: False},
        "auth_type": {"endpoint": "x", "auth_type": Token},
        "hang-up": {"endpoint": "hang_up"},
    }
    for name, arguments in sensors.items():
        yield f"sensor {name}", Case(arguments, is_sensor=True)
    yield "sensor subclass", Case(sensors["found"], is_sensor=True, overrides="poke")


def _subclasses():
    plain = {"method": "GET", "endpoint": "x"}
    for method in ("execute", "execute_sync", "paginate_sync", "process_response", "hook"):
        yield f"subclass {method}", Case(plain, overrides=method)
    for method in ("execute_async", "execute_complete", "paginate_async", "process_response"):
        yield f"deferred subclass {method}", Case(plain | {"deferrable": True}, overrides=method)
