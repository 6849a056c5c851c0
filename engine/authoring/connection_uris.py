"""A connection's fields as a URI, and back."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

if TYPE_CHECKING:
    from .connections import Connection

WHOLE_EXTRA = "__extra__"


def normal_type(conn_type: str | None) -> str | None:
    """The connection type for a URI's scheme, which has dashes where the type has underscores."""
    return "postgres" if conn_type == "postgresql" else conn_type and conn_type.replace("-", "_")


def parse_uri(uri: str) -> dict[str, Any]:
    """Split a URI into a connection's fields. It raises a ValueError whose message may quote a password."""
    scheme, found, rest = uri.partition("://")
    if not (found or uri.startswith("//")):
        raise ValueError("It has no type.")
    if not found:
        scheme = ""
        rest = uri.removeprefix("//")
    protocol, nested, remainder = rest.partition("://")  # as in spark://k8s://cluster:443
    if not nested or any(mark in protocol for mark in "@:/?"):
        protocol = ""
        remainder = rest
    parts = urlsplit(f"//{remainder}")
    host = unquote(parts.hostname or "")
    if "/" in host:  # the path of a socket or a file, whose letter case counts
        host = unquote(parts.netloc.rpartition("@")[2].partition(":")[0])
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    return {
        "conn_type": normal_type(scheme.lower()),
        "host": f"{protocol.lower()}://{host}" if protocol and host else host,
        "login": parts.username and unquote(parts.username),
        "password": parts.password and unquote(parts.password),
        "schema": unquote(parts.path[1:]),
        "port": parts.port,
        "extra": query.get(WHOLE_EXTRA, json.dumps(query)) if parts.query else None,
    }


def build_uri(fields: Mapping[str, Any], extra: Mapping[str, Any], airflow: int) -> str:
    """Write a connection's fields as a URI. `extra` is the parsed form of that field."""
    conn_type = fields["conn_type"]
    host = fields["host"] or ""
    uri = f"{conn_type.lower().replace('_', '-')}://" if conn_type else "//"
    protocol, nested, bare_host = host.partition("://")
    if nested and not (airflow == 3 and protocol == conn_type):  # there Airflow 3 quotes it with the host
        uri += f"{protocol}://" if protocol else ""
        host = bare_host
    user = quote(fields["login"] or "", safe="")
    if fields["password"]:
        user += f":{quote(fields['password'], safe='')}"
    if user or (fields["port"] and not host):
        uri += f"{user}@"
    uri += quote(host, safe="")
    if fields["port"]:
        uri += f":{fields['port']}"
    if fields["schema"]:
        uri += f"/{quote(fields['schema'], safe='')}"
    if not fields["extra"]:
        return uri
    is_flat = extra and all(isinstance(value, str) for value in extra.values())
    query = urlencode(extra if is_flat else {WHOLE_EXTRA: fields["extra"]})
    return f"{uri}?{query}" if fields["schema"] else f"{uri}/?{query}"


def base_url_of(connection: Connection, default_host: str = "") -> str:
    """The address that an HTTP connection stands for."""
    host = connection.host or default_host
    if "://" not in host:
        # In a URI such as https://example.com, the scheme is read as the connection's type.
        default_scheme = "https" if connection.conn_type == "https" else "http"
        host = f"{connection.schema or default_scheme}://{host}"
    if not connection.port:
        return host
    scheme, _, rest = host.partition("://")
    name, slash, path = rest.partition("/")
    return f"{scheme}://{name}:{connection.port}{slash}{path}"


def join_url(base_url: str, endpoint: str | None) -> str:
    """Put the endpoint after the base. With no host in the base, the endpoint may be a whole address."""
    if not endpoint:
        return base_url
    if base_url.endswith("://") and "://" in endpoint:
        return endpoint
    if base_url and not base_url.endswith("/") and not endpoint.startswith("/"):
        return f"{base_url}/{endpoint}"
    return base_url + endpoint
