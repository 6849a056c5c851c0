"""Airflow's HttpHook: a session of `requests`, set up from a connection."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import requests
from requests.adapters import BaseAdapter
from requests.auth import HTTPBasicAuth

from ..engine.authoring.connection_uris import base_url_of, join_url
from ..engine.authoring.connections import BaseHook, Connection
from ..engine.authoring.host import mask_secret
from ..engine.model.masking import secrets_in
from .http_connection import as_headers, headers_in, options_in, placed
from .http_errors import status_error
from .http_limits import LIMITS
from .http_session import KeepAliveAdapter, Session, read_at_most

_SESSION_OPTIONS = ("cert", "max_redirects", "stream", "trust_env", "verify")


class HttpHook(BaseHook):
    conn_name_attr = "http_conn_id"
    default_conn_name = "http_default"
    conn_type = "http"
    hook_name = "HTTP"
    default_host = ""
    default_headers: ClassVar[dict[str, str]] = {}

    def __init__(
        self,
        method: str = "POST",
        http_conn_id: str = default_conn_name,
        auth_type: Any = None,
        tcp_keep_alive: bool = True,
        tcp_keep_alive_idle: int = 120,
        tcp_keep_alive_count: int = 20,
        tcp_keep_alive_interval: int = 30,
        adapter: BaseAdapter | None = None,
    ) -> None:
        super().__init__()
        self.method = method.upper()
        self.http_conn_id = http_conn_id
        self.base_url = ""
        self.merged_extra: dict[str, Any] = {}
        self._auth_type = auth_type
        self.adapter = adapter
        self.keep_alive_adapter = None
        if tcp_keep_alive and adapter is None:
            self.keep_alive_adapter = KeepAliveAdapter(
                tcp_keep_alive_idle, tcp_keep_alive_count, tcp_keep_alive_interval
            )

    @property
    def auth_type(self) -> Any:
        return self._auth_type or HTTPBasicAuth

    @auth_type.setter
    def auth_type(self, kind: Any) -> None:
        self._auth_type = kind

    def get_conn(
        self, headers: Mapping[str, Any] | None = None, extra_options: Mapping[str, Any] | None = None
    ) -> requests.Session:
        """Make a session with the connection's login, headers and options, and these on top."""
        connection = self.get_connection(self.http_conn_id)
        self._set_base_url(connection)
        self.merged_extra = options_in(connection.extra_dejson, extra_options)
        session = Session()
        session.auth = self._extract_auth(connection)
        session.proxies = dict(self.merged_extra.get("proxies", {}))  # `requests` adds to it
        for name in self.merged_extra.keys() & _SESSION_OPTIONS:
            setattr(session, name, self.merged_extra[name])

        stored = as_headers(headers_in(connection.extra_dejson))
        given = as_headers({**self.default_headers, **(headers or {})})
        session.headers.update(stored)
        session.headers.update(given)
        session.private_headers = _private_headers(stored, given)

        if self.adapter is not None:
            session.mount(f"{self.base_url.partition(':')[0].lower()}://", self.adapter)
        elif self.keep_alive_adapter is not None:
            session.mount("http://", self.keep_alive_adapter)
            session.mount("https://", self.keep_alive_adapter)
        return session

    def _set_base_url(self, connection: Connection) -> None:
        self.base_url = base_url_of(connection, self.default_host)

    def _extract_auth(self, connection: Connection) -> Any:
        if connection.login:
            # `requests` would send a missing password as the word "None".
            return self.auth_type(connection.login, connection.password or "")
        return self._auth_type() if self._auth_type else None

    def url_from_endpoint(self, endpoint: str | None) -> str:
        if not self.base_url:
            self._set_base_url(self.get_connection(self.http_conn_id))
        return join_url(self.base_url, endpoint)

    def run(
        self,
        endpoint: str | None = None,
        data: Any = None,
        headers: Mapping[str, Any] | None = None,
        extra_options: Mapping[str, Any] | None = None,
        **request_kwargs: Any,
    ) -> Any:
        """Send one request and return its response. `request_kwargs` go to `requests.Request`."""
        session = self.get_conn(headers, extra_options or {})
        request = requests.Request(
            self.method,
            self.url_from_endpoint(endpoint),
            headers=as_headers(headers),
            **request_kwargs | placed(self.method, data),
        )
        prepared = session.prepare_request(request)
        mask_secret(dict(prepared.headers))
        # A subclass's own `get_conn` may not have filled `merged_extra`.
        options = {**(extra_options or {}), **options_in(self.merged_extra, extra_options)}
        return self.run_and_check(session, prepared, options)

    def run_and_check(
        self,
        session: requests.Session,
        prepped_request: requests.PreparedRequest,
        extra_options: Mapping[str, Any],
    ) -> Any:
        """Send a prepared request. An error status raises, unless the option `check_response` is false."""
        settings = session.merge_environment_settings(
            prepped_request.url or "", session.proxies, session.stream, session.verify, session.cert
        )
        timeout = extra_options.get("timeout")
        if limits := LIMITS.get():
            timeout = timeout or limits.timeout
            prepped_request.hooks["response"].insert(0, partial(read_at_most, limits.body_bytes))
        response = session.send(
            prepped_request,
            timeout=timeout,
            allow_redirects=extra_options.get("allow_redirects", True),
            **settings,
        )
        if extra_options.get("check_response", True):
            self.check_response(response)
        return response

    def check_response(self, response: requests.Response) -> None:
        try:
            response.raise_for_status()
        except requests.HTTPError as error:
            self.log.error("HTTP error: %s\n%.2000s", response.reason, response.text)
            raise status_error(response) from error

    def run_with_advanced_retry(self, _retry_args: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Call `run` under `tenacity.Retrying(**_retry_args)`."""
        from tenacity import Retrying

        self._retry_obj = Retrying(**_retry_args)
        return self._retry_obj(self.run, *args, **kwargs)

    def test_connection(self) -> tuple[bool, str]:
        try:
            self.run()
        except Exception as error:
            return False, str(error)
        return True, "Connection successfully tested"


def _private_headers(stored: Mapping[str, Any], given: Mapping[str, Any]) -> set[str]:
    """Name the headers that hold credentials: the connection's own, and those that are called so."""
    replaced = {name.lower() for name in given}
    private = {name for name in stored if name.lower() not in replaced}
    return private | {name for name in given if any(secrets_in(given[name], name.replace("-", "_")))}
