"""What a run takes from the code that triggers it: that code's trace, and the context variables that were chosen."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import msgspec
from msgspec import Struct

from . import values
from .errors import AirflowBadRequest, XComError

ContextVars = Sequence[ContextVar[Any]]
LARGEST_VALUE = 16 << 10


class Caller(Struct, frozen=True):
    trace: dict[str, str]
    """The headers that OpenTelemetry would send with a request."""
    variables: dict[str, str]
    """By name, encoded as XComs are."""


def capture_caller(chosen: ContextVars) -> str | None:
    """Describe the current context for the store, or return None if it has nothing to carry."""
    trace: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:  # A program that has not imported it has no span.
        from opentelemetry import propagate

        propagate.inject(trace)
    variables: dict[str, str] = {}
    for variable in chosen:
        try:
            with suppress(LookupError):
                variables[variable.name] = values.encode(variable.get(), LARGEST_VALUE)
        except XComError as error:
            raise AirflowBadRequest(
                f"The context variable {variable.name!r} cannot be stored with the run. {error}"
            ) from None
    return msgspec.json.encode(Caller(trace, variables)).decode() if trace or variables else None


def restore_caller(stored: str, chosen: ContextVars) -> None:
    """Make the caller's span and variables the current ones."""
    caller = msgspec.json.decode(stored, type=Caller)
    if caller.trace and "opentelemetry.trace" in sys.modules:
        from opentelemetry import context, propagate

        context.attach(propagate.extract(caller.trace))
    for variable in chosen:
        if variable.name in caller.variables:
            with suppress(XComError):  # Its class has left the program since.
                variable.set(values.decode(caller.variables[variable.name]))


def callers_trace(stored: str | None) -> Mapping[str, str]:
    return {} if stored is None else msgspec.json.decode(stored, type=Caller).trace


def checked_variables(chosen: Sequence[object]) -> ContextVars:
    """They are stored by name, so each needs its own."""
    variables: list[ContextVar[Any]] = [each for each in chosen if isinstance(each, ContextVar)]
    if len({variable.name for variable in variables}) != len(chosen):
        raise AirflowBadRequest(
            f"context_vars must be ContextVar objects with different names, not {chosen!r}."
        )
    return variables
