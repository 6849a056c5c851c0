"""What `expand` and `expand_kwargs` are given, and the arguments that this makes for each index."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from ..model.errors import ArgumentError, DefinitionError, MappingError, too_long
from ..model.specs import Size
from .arguments import NOTSET
from .host import Context, current_host
from .placeholders import Mappable, Placeholder, XComArg, outputs_in

if TYPE_CHECKING:
    from .operator import BaseOperator
    from .task_group import TaskGroup


class _Listed(Mappable):
    """A list or dict that is written in the DAG file."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def outputs(self) -> list[XComArg]:
        return outputs_in(self.items)

    def size(self) -> Size:
        return Size("sum", (len(self.items),))

    def length(self, context: Context) -> int:
        return len(self.items)

    def item(self, context: Context, index: int) -> Any:
        return self.items[index]


class Arguments(dict[str, Any]):
    """The arguments of one index."""

    def __init__(self) -> None:
        self.data: dict[int, object] = {}
        """By `id`: the values that other tasks gave, which are never rendered as templates."""

    def take(self, name: str, value: Any, source: Mappable, context: Context) -> None:
        if is_placeholder := isinstance(value, Placeholder):
            value = value.resolve(context)
        if is_placeholder or not isinstance(source, _Listed):
            self.data[id(value)] = value
        self[name] = value


class Expansion:
    def __init__(self, owner: str, sources: dict[str, Any]) -> None:
        self.owner = owner
        self.value: Any = sources
        """What `expand` or `expand_kwargs` was given."""
        self.sources = {name: self._mappable(name, value) for name, value in sources.items()}
        self.size = Size("product", tuple(source.size() for source in self.sources.values()))
        count = self.size.count(lambda _: None)
        limit = current_host().settings.max_map_length
        if count is not None and count > limit:
            raise DefinitionError(f"{owner} would expand into {count:,} instances, and {too_long(limit)}")

    def _mappable(self, name: str, value: Any) -> Mappable:
        if isinstance(value, Mappable):
            return value
        if isinstance(value, Mapping):
            return _Listed(list(cast("Mapping[Any, Any]", value).items()))
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            return _Listed(list(cast("Sequence[Any]", value)))
        hint = " Pass its `.output`." if hasattr(value, "output") else ""
        raise ArgumentError(
            f"{self.owner} expands over {name}={value!r:.80}, which must be a list, a dict or a task's output.{hint}"
        )

    @property
    def names(self) -> Collection[str]:
        """The arguments that are known before any task has run."""
        raise NotImplementedError

    def arguments(self, context: Context) -> Arguments:
        raise NotImplementedError

    def outputs(self) -> list[XComArg]:
        return [output for source in self.sources.values() for output in source.outputs()]

    def link(self, tasks: Iterable[BaseOperator]) -> None:
        counted = set(self.size.sources())
        outputs = self.outputs()
        for task in tasks:
            for output in outputs:
                output.operator.tl_add_edge(task)
        for output in outputs:
            if output.operator.task_id in counted:
                output.operator.tl_is_expanded_over = True

    def refuse_shared(self, names: Iterable[str], shared: Collection[str]) -> None:
        for name in names:
            if name in shared:
                raise ArgumentError(
                    f"{self.owner} has {name!r} in partial(), and expands over it too. Keep one."
                )

    def refuse_nesting(self, group: TaskGroup | None) -> None:
        if group is not None and group.tl_mapped_by is not None:
            raise DefinitionError(
                f"{self.owner} is expanded inside the mapped group {group.tl_mapped_by!r}. "
                "Expansions cannot be nested: move it out of the group."
            )


class Product(Expansion):
    """`expand`: every combination, with the last argument changing fastest."""

    def __init__(self, owner: str, given: dict[str, Any]) -> None:
        if not given:
            raise ArgumentError(
                f"{owner} calls expand() with no argument. Name what to expand over: expand(x=[...])."
            )
        super().__init__(owner, given)

    @property
    def names(self) -> Collection[str]:
        return self.sources.keys()

    def arguments(self, context: Context) -> Arguments:
        found = Arguments()
        index = _index(context)
        first, *others = self.sources.items()
        for name, source in reversed(others):
            index, own = divmod(index, source.length(context) or 1)
            found.take(name, source.item(context, own), source, context)
        found.take(first[0], first[1].item(context, index), first[1], context)
        return found


class Rows(Expansion):
    """`expand_kwargs`: one dict of arguments for each index."""

    def __init__(self, owner: str, rows: Any) -> None:
        super().__init__(owner, {"kwargs": rows})
        self.value = rows
        self._source = source = self.sources["kwargs"]
        rows = source.items if isinstance(source, _Listed) else ()
        self._names = {
            name for row in rows if not isinstance(row, Placeholder) for name in self._checked(row)
        }

    @property
    def names(self) -> Collection[str]:
        return self._names

    def arguments(self, context: Context) -> Arguments:
        found = Arguments()
        source = self._source
        row = source.item(context, _index(context))
        if isinstance(row, Mappable):
            source = row
            row = row.resolve(context)
        for name, value in self._checked(row).items():
            found.take(name, value, source, context)
        return found

    def _checked(self, row: Any) -> Mapping[str, Any]:
        if not (isinstance(row, Mapping) and all(isinstance(name, str) for name in cast("Any", row))):
            raise ArgumentError(
                f"{self.owner} has {row!r:.80} in expand_kwargs, which takes a list of dicts of arguments."
            )
        return cast("Mapping[str, Any]", row)


class GroupArgument(Placeholder):
    """An argument of a mapped group's function. Each task that it is passed to gets its own index's value."""

    def __init__(self, expansion: Expansion, name: str, default: Any = NOTSET) -> None:
        self._expansion = expansion
        self._name = name
        self._default = default

    def outputs(self) -> list[XComArg]:
        return self._expansion.outputs() if any(self._expansion.size.sources()) else []

    def resolve(self, context: Context) -> Any:
        if (value := self._expansion.arguments(context).get(self._name, self._default)) is NOTSET:
            raise MappingError(
                f"{self._expansion.owner} was given no {self._name!r} for index {_index(context)}."
            )
        return value


def _index(context: Context) -> int:
    if (index := context["ti"].map_index) < 0:
        raise MappingError(f"The task {context['ti'].task_id!r} is mapped. Give it a map index.")
    return index
