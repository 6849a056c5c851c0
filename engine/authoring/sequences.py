"""`map`, `zip` and `concat`: sequences made from tasks' results, an item at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..model.errors import ArgumentError
from ..model.specs import Size
from .arguments import NOTSET
from .edges import Linkable
from .host import Context
from .placeholders import Mappable, XComArg

if TYPE_CHECKING:
    from .operator import BaseOperator


class _Derived(Mappable, Linkable):
    def __init__(self, parts: list[Mappable]) -> None:
        for part in parts:
            if not isinstance(part, Mappable):  # pyright: ignore[reportUnnecessaryIsInstance]
                raise ArgumentError(
                    f"Only tasks' outputs can be combined, not {part!r:.80}. Have a task return it."
                )
            part.size()
        self.parts = parts

    @property
    def roots(self) -> list[BaseOperator]:
        return [output.operator for output in self.outputs()]

    def outputs(self) -> list[XComArg]:
        return [output for part in self.parts for output in part.outputs()]


class Transformed(_Derived):
    def __init__(self, source: Mappable, function: Callable[[Any], Any]) -> None:
        if not callable(function) or hasattr(function, "expand"):
            raise ArgumentError(
                f"map() takes a plain function, not {function!r}. To apply a task, use expand()."
            )
        super().__init__([source])
        self.function = function

    def size(self) -> str | Size:
        return self.parts[0].size()

    def length(self, context: Context) -> int:
        return self.parts[0].length(context)

    def item(self, context: Context, index: int) -> Any:
        return self.function(self.parts[0].item(context, index))


class Zipped(_Derived):
    def __init__(self, parts: list[Mappable], filler: Any) -> None:
        super().__init__(parts)
        self.filler = filler

    def size(self) -> Size:
        return Size("min" if self.filler is NOTSET else "max", tuple(part.size() for part in self.parts))

    def length(self, context: Context) -> int:
        return (min if self.filler is NOTSET else max)(part.length(context) for part in self.parts)

    def item(self, context: Context, index: int) -> Any:
        return tuple(
            part.item(context, index)
            if self.filler is NOTSET or index < part.length(context)
            else self.filler
            for part in self.parts
        )


class Joined(_Derived):
    def size(self) -> Size:
        return Size("sum", tuple(part.size() for part in self.parts))

    def length(self, context: Context) -> int:
        return sum(part.length(context) for part in self.parts)

    def item(self, context: Context, index: int) -> Any:
        for part in self.parts[:-1]:
            if index < (length := part.length(context)):
                return part.item(context, index)
            index -= length
        return self.parts[-1].item(context, index)
