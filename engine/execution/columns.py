"""What the attributes of Airflow's models are when they are read from the class, for queries."""

import re
from collections.abc import Iterable

from ..model.query import Condition


class _Like:
    """The texts that fit a pattern of SQL's LIKE."""

    def __init__(self, pattern: str, flags: re.RegexFlag = re.NOFLAG) -> None:
        expression = re.escape(pattern).replace("%", ".*").replace("_", ".")
        self._expression = re.compile(expression, flags | re.DOTALL)

    def __contains__(self, text: str | None) -> bool:
        return text is not None and self._expression.fullmatch(text) is not None


class Column:
    """An attribute that is read from its class, as in `TaskInstance.dag_id == "etl"`. Comparing gives a condition."""

    def __init__(self, name: str, owner: type | None = None) -> None:
        self.name = name
        self.owner = owner

    def __eq__(self, value: object) -> Condition[str]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.in_([value])

    def __ne__(self, value: object) -> Condition[str]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.not_in([value])

    def __lt__(self, value: object) -> Condition[str]:
        return self.name, "<", value

    def __le__(self, value: object) -> Condition[str]:
        return self.name, "<=", value

    def __gt__(self, value: object) -> Condition[str]:
        return self.name, ">", value

    def __ge__(self, value: object) -> Condition[str]:
        return self.name, ">=", value

    def __hash__(self) -> int:
        return hash(self.name)

    def in_(self, values: Iterable[object]) -> Condition[str]:
        return self.name, "in", list(values)

    def not_in(self, values: Iterable[object]) -> Condition[str]:
        return self.name, "not in", list(values)

    def like(self, pattern: str) -> Condition[str]:
        return self.name, "in", _Like(pattern)

    def ilike(self, pattern: str) -> Condition[str]:
        return self.name, "in", _Like(pattern, re.IGNORECASE)

    def not_like(self, pattern: str) -> Condition[str]:
        return self.name, "not in", _Like(pattern)

    def contains(self, text: str) -> Condition[str]:
        return self.like(f"%{text}%")

    def startswith(self, text: str) -> Condition[str]:
        return self.like(f"{text}%")

    def endswith(self, text: str) -> Condition[str]:
        return self.like(f"%{text}")

    is_ = __eq__
    is_not = isnot = __ne__
    notin_ = not_in
    notlike = not_like

    def asc(self) -> str:
        return self.name

    def desc(self) -> str:
        return f"-{self.name}"
