"""What a file gets for a name that Airflow has and Tideloop lacks.

Files import far more than they use, so the import succeeds, and so does whatever only mentions the name:
an annotation, `isinstance`, a subclass. Any real use is refused by name.
"""

from typing import Any, NoReturn, Self, Union

from .refusals import Refused

_DATA = (str, bytes, int, float, list, dict, set, frozenset)


class Unsupported:
    """Stands for a class, function or constant."""

    def __init__(self, path: str, advice: str) -> None:
        self.__module__, _, self.__name__ = path.rpartition(".")
        self.__qualname__ = self.__name__
        self.__doc__ = f"Tideloop does not support {path}. {advice}"

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise Refused(self.__doc__)

    __call__ = __getattr__ = __setitem__ = __contains__ = __iter__ = __len__ = __bool__ = _refuse
    __str__ = __format__ = __fspath__ = __int__ = __float__ = __index__ = __enter__ = __exit__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse
    __floordiv__ = __rfloordiv__ = __mod__ = __neg__ = __and__ = __rand__ = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _refuse

    def __repr__(self) -> str:
        return f"<{self.__module__}.{self.__name__}, which Tideloop does not support>"

    def __eq__(self, other: object) -> bool:
        # `typing` compares the parts of an annotation. A constant is compared with data.
        if isinstance(other, _DATA):
            self._refuse()
        return other is self

    __hash__ = object.__hash__

    def __getitem__(self, parameters: object) -> Self:
        return self

    def __or__(self, other: Any) -> Any:
        if isinstance(other, _DATA) and not isinstance(other, str):
            self._refuse()
        return Union[self, other]  # noqa: UP007

    __ror__ = __or__

    def __instancecheck__(self, instance: object) -> bool:
        return False

    __subclasscheck__ = __instancecheck__

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (self.as_class(),)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def as_class(self, *bases: type) -> type:
        """A class that can be subclassed, or named in an `except` clause, but has no instances."""

        def accept(kind: type, *_: object, **__: object) -> type:
            return kind

        members: dict[str, Any] = {
            "__module__": self.__module__,
            "__doc__": self.__doc__,
            "__new__": self._refuse,
            "__init_subclass__": classmethod(accept),
            "__class_getitem__": classmethod(accept),
        }
        return type(self.__name__, bases, members)
