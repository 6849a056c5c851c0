"""Arguments whose value is known only when the task runs."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, NoReturn, Self, cast

from ..model.errors import AirflowNotFoundException, ArgumentError
from ..model.records import RETURN_KEY
from .arguments import NOTSET
from .edges import Linkable
from .host import Context

if TYPE_CHECKING:
    from .operator import BaseOperator

_CONTAINERS = (dict, list, tuple, set)
_PLAIN = frozenset({str, int, float, bool, type(None)})


class Placeholder:
    def resolve(self, context: Context) -> Any:
        raise NotImplementedError


class LiteralValue(Placeholder):
    """A value that is passed on as it is: never rendered, and never taken for a template's file name."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def resolve(self, context: Context) -> Any:
        return self.value


class DagParam(Placeholder):
    """An argument of a `@dag` function."""

    def __init__(self, name: str) -> None:
        self.name = name

    def resolve(self, context: Context) -> Any:
        return context["params"][self.name]

    def __str__(self) -> str:
        return f"{{{{ params.{self.name} }}}}"


class XComArg(Placeholder, Linkable):
    """What a task returns, or pushes under `key`. Passing it to another task also links the two."""

    def __init__(self, operator: BaseOperator, key: str = RETURN_KEY) -> None:
        self.operator = operator
        self.key = key

    @property
    def roots(self) -> list[BaseOperator]:
        return [self.operator]

    def resolve(self, context: Context) -> Any:
        source = self.operator
        value = context["ti"].xcom_pull(source.task_id, key=self.key, default=NOTSET)
        if value is not NOTSET:
            return value
        if self.key == RETURN_KEY or source.multiple_outputs:
            return None
        raise AirflowNotFoundException(
            f"The task {source.task_id!r} pushed no XCom under {self.key!r}. "
            "To take one key of a dict that it returns, give it multiple_outputs=True."
        )

    def as_setup(self) -> Self:
        self.operator.as_setup()
        return self

    def as_teardown(self, **options: Any) -> Self:
        self.operator.as_teardown(**options)
        return self

    def __getitem__(self, key: object) -> XComArg:
        if not isinstance(key, str):
            raise ArgumentError(
                f"The output of {self.operator.task_id!r} takes only string keys, not {key!r}."
            )
        return XComArg(self.operator, key)

    def __iter__(self) -> NoReturn:
        raise ArgumentError(
            f"The output of {self.operator.task_id!r} cannot be looped over or unpacked here: it has no value "
            "until the task runs. Pass it to another task, and loop there."
        )

    def __str__(self) -> str:
        return f"{{{{ task_instance.xcom_pull(task_ids={self.operator.task_id!r}, key={self.key!r}) }}}}"

    def __repr__(self) -> str:
        return f"XComArg({self.operator!r}, {self.key!r})"


def outputs_in(value: Any, seen: tuple[int, ...] = ()) -> list[XComArg]:
    """Every task output in a templated object or container, however deeply it is nested."""
    seen = (*seen, id(value))
    items: Iterable[Any]
    if isinstance(value, _CONTAINERS):
        container = cast("Any", value)
        items = container.values() if isinstance(value, dict) else container
    else:
        items = [getattr(value, name, None) for name in template_fields_of(value)]
    found: list[XComArg] = []
    for item in items:
        if item.__class__ in _PLAIN:
            continue
        if isinstance(item, XComArg):
            found.append(item)
        elif id(item) not in seen:
            found += outputs_in(item, seen)
    return found


def template_fields_of(value: object) -> Collection[str]:
    """This looks past `__getattr__`, with which a client or a mock would claim to have any attribute."""
    is_templated = hasattr(type(value), "template_fields") or "template_fields" in getattr(
        value, "__dict__", ()
    )
    return cast("Any", value).template_fields if is_templated and not isinstance(value, type) else ()
