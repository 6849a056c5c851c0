"""An attribute that is computed at each read, unless the object has been given one of that name."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")


class computed(Generic[T]):
    """Like `property`, but a subclass may assign to the name.

    Our classes have the attributes of both Airflows. Code written for one may use the other's names for itself.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    @overload
    def __get__(self, instance: None, kind: type | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, kind: type | None = None) -> T: ...
    def __get__(self, instance: object, kind: type | None = None) -> Any:
        return self if instance is None else self._compute(instance)
