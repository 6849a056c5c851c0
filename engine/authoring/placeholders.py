"""Arguments whose value is known only when the task runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self, cast

from ..model.errors import (
    ArgumentError,
    DefinitionError,
    MappingError,
    XComNotFound,
)
from ..model.records import RETURN_KEY
from ..model.refusals import refuses
from ..model.specs import Size
from .arguments import NOTSET
from .edges import Linkable, Linkables
from .host import Context

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from .operator import BaseOperator

    Value_co = TypeVar("Value_co", covariant=True, default=Any)
else:
    from typing import TypeVar

    Value_co = TypeVar("Value_co", covariant=True)

_CONTAINERS = (dict, list, tuple, set)
_PLAIN = frozenset({str, int, float, bool, type(None)})


class Placeholder:
    def resolve(self, context: Context) -> Any:
        raise NotImplementedError

    def outputs(self) -> list[XComArg]:
        """The results of other tasks that it is made from."""
        return []

    def iter_references(self) -> Iterator[tuple[BaseOperator, str]]:
        return ((output.operator, output.key) for output in self.outputs())


class LiteralValue(Placeholder):
    """A value that is passed on as it is: never rendered, and never taken for a template's file name."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def resolve(self, context: Context) -> Any:
        return self.value


def literal(value: Any) -> Any:
    """Have a task's argument passed on as it is, though it has `{{` or names a template's file."""
    return LiteralValue(value)


class DagParam(Placeholder):
    """An argument of a `@dag` function."""

    def __init__(self, name: str) -> None:
        self.name = name

    def resolve(self, context: Context) -> Any:
        return context["params"][self.name]

    def __str__(self) -> str:
        return f"{{{{ params.{self.name} }}}}"


class Mappable(Placeholder):
    """A sequence that a task can be expanded over. Each instance fetches its own item, and no other."""

    def size(self) -> str | Size:
        raise NotImplementedError

    def length(self, context: Context) -> int:
        raise NotImplementedError

    def item(self, context: Context, index: int) -> Any:
        raise NotImplementedError

    def resolve(self, context: Context) -> Any:
        return [self.item(context, index) for index in range(self.length(context))]

    def map(self, f: Callable[[Any], Any]) -> Mappable:
        from .sequences import Transformed  # it imports this module

        return Transformed(self, f)

    def zip(self, *others: Mappable, fillvalue: Any = NOTSET) -> Mappable:
        from .sequences import Zipped  # it imports this module

        return Zipped([self, *others], fillvalue)

    def concat(self, *others: Mappable) -> Mappable:
        from .sequences import Joined  # it imports this module

        return Joined([self, *others])


def _of_its_task(name: str) -> Any:
    return property(
        lambda output: getattr(output.operator, name),
        lambda output, value: setattr(output.operator, name, value),
    )


@refuses("XComArg")
class XComArg(Mappable, Linkable, Generic[Value_co]):
    """What a task returns, or pushes under `key`. Passing it to another task also links the two."""

    is_setup = _of_its_task("is_setup")
    is_teardown = _of_its_task("is_teardown")
    on_failure_fail_dagrun = _of_its_task("on_failure_fail_dagrun")

    def __init__(self, operator: BaseOperator, key: str = RETURN_KEY) -> None:
        self.operator = operator
        self.key = key

    @property
    def roots(self) -> list[BaseOperator]:
        return [self.operator]

    def outputs(self) -> list[XComArg]:
        return [self]

    @staticmethod
    def iter_xcom_references(arg: Any) -> Iterator[tuple[BaseOperator, str]]:
        return ((output.operator, output.key) for output in outputs_in([arg]))

    @staticmethod
    def apply_upstream_relationship(op: BaseOperator, arg: Any) -> None:
        for output in outputs_in([arg]):
            output.operator.tl_add_edge(op)

    def size(self) -> str | Size:
        if self.key != RETURN_KEY:
            raise DefinitionError(
                f"A task can be expanded only over all that another returns, not over the key {self.key!r} "
                f"of {self.operator.task_id!r}. Have a task return that list."
            )
        return self.operator.task_id

    def length(self, context: Context) -> int:
        return self._fetch(context, -1)[0]

    def item(self, context: Context, index: int) -> Any:
        length, value = self._fetch(context, index)
        if value is NOTSET:
            raise MappingError(
                f"The task {self.operator.task_id!r} has given {length} items, so there is none at index {index}. "
                "Clear it together with the tasks after it."
            )
        return value

    def _fetch(self, context: Context, index: int) -> tuple[int, Any]:
        source = self.operator
        return context["ti"].xcom_item(source.task_id, index, source.tl_mapped_by is not None)

    def resolve(self, context: Context, session: object = None, *, include_xcom: bool = True) -> Any:
        source = self.operator
        value = self._pull(context["ti"])
        if value is not NOTSET:
            return value
        if self.key == RETURN_KEY or source.multiple_outputs:
            return None
        raise XComNotFound(
            f"The task {source.task_id!r} pushed no XCom under {self.key!r}. "
            "To take one key of a dict that it returns, give it multiple_outputs=True."
        )

    def _pull(self, ti: Any) -> Any:
        """The value, or NOTSET. A task outside the source's expansion gets a list of all its instances' values."""
        source = self.operator
        if source.tl_mapped_by is None:
            return ti.xcom_input(source.task_id, self.key, -1)
        if source.tl_mapped_by == ti.task.tl_mapped_by:
            return ti.xcom_input(source.task_id, self.key, ti.map_index)
        gathered = ti.xcom_gather(source.task_id, self.key)
        # Where no instance gave a value, Airflow has no list, except Airflow 3 for a task that is mapped itself.
        airflow = source.dag.tl_dialect.airflow
        is_always_list = airflow is None or (airflow == 3 and source.tl_expansion is not None)
        return gathered if gathered or is_always_list else NOTSET

    def as_setup(self) -> Self:
        self.operator.as_setup()
        return self

    def as_teardown(
        self, *, setups: Linkables | None = None, on_failure_fail_dagrun: bool | None = None
    ) -> Self:
        self.operator.as_teardown(setups=setups, on_failure_fail_dagrun=on_failure_fail_dagrun)
        return self

    def __enter__(self) -> Any:
        return self.operator.__enter__()

    def __exit__(self, *_: object) -> None:
        self.operator.__exit__()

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

    def __eq__(self, other: object) -> bool:
        return isinstance(other, XComArg) and other.operator is self.operator and other.key == self.key

    def __hash__(self) -> int:
        return hash((id(self.operator), self.key))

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
        if isinstance(item, Placeholder):
            found += item.outputs()
        elif id(item) not in seen:
            found += outputs_in(item, seen)
    return found


def template_fields_of(value: object) -> Collection[str]:
    """This looks past `__getattr__`, with which a client or a mock would claim to have any attribute."""
    is_templated = hasattr(type(value), "template_fields") or "template_fields" in getattr(
        value, "__dict__", ()
    )
    return cast("Any", value).template_fields if is_templated and not isinstance(value, type) else ()
