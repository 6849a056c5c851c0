"""What a connection says about an HTTP request: its address, its headers and its options."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..engine.model.refusals import refusal

OPTIONS = {
    "allow_redirects": "allow_redirects",
    "cert": "cert",
    "check_response": "check_response",
    "max_redirects": "max_redirects",
    "proxy": "proxies",
    "proxies": "proxies",
    "stream": "stream",
    "timeout": "timeout",
    "trust_env": "trust_env",
    "verify_ssl": "verify",
    "verify": "verify",
}
"""Each spelling of an option, and the option. Of two spellings the later wins."""
_SRV_LOOKUP = "srv_lookup"
_FLAGS = {"true": True, "false": False}


def headers_in(extra: Mapping[str, Any]) -> dict[str, Any]:
    """Whatever in a connection's extra is no option is a header."""
    if _typed(_SRV_LOOKUP, extra.get(_SRV_LOOKUP)):
        raise refusal("HttpHook", _SRV_LOOKUP)
    return {name: value for name, value in extra.items() if name not in OPTIONS and name != _SRV_LOOKUP}


def as_headers(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """Turn numbers into text. None stays, since it takes a default header away."""
    return {
        name: value if value is None or isinstance(value, bytes | str) else str(value)
        for name, value in (given or {}).items()
    }


def options_in(*sources: Mapping[str, Any] | None) -> dict[str, Any]:
    """Gather the options in a connection's extra and a task's `extra_options`. A later source wins."""
    options: dict[str, Any] = {}
    for source in filter(None, sources):
        for spelling, name in OPTIONS.items():
            if spelling in source:
                options[name] = _typed(name, source[spelling])
    return {name: value for name, value in options.items() if value is not None}


def _typed(name: str, value: Any) -> Any:
    """Give an option the type that `requests` wants. A URI has only text, and JSON has no tuples."""
    if isinstance(value, list):
        return tuple(value)  # pyright: ignore[reportUnknownArgumentType, reportUnknownVariableType]
    if not isinstance(value, str):
        return value
    if name == "timeout":
        return float(value)
    if name == "max_redirects":
        return int(value)
    if name == "proxies":
        return {"http": value, "https": value}
    return _FLAGS.get(value.lower(), value)


def placed(method: str, data: Any) -> dict[str, Any]:
    """Say where a task's `data` goes: in the address of a GET, nowhere in a HEAD, and else in the body."""
    if method == "GET":
        return {"params": data} if data else {}
    if method == "HEAD":
        return {}
    return {"data": data}
