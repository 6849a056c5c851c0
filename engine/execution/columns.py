"""What the attributes of Airflow's models are when they are read from the class, for queries."""

from collections.abc import Iterable

from ..model.query import Condition


class Column:
    """An attribute that is read from its class, as in `TaskInstance.dag_id == "etl"`. Comparing gives a condition."""

    def __init__(self, name: str, owner: type | None = None) -> None:
        self.name = name
        self.owner = owner

    def __eq__(self, value: object) -> Condition:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.in_([value])

    def __ne__(self, value: object) -> Condition:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.not_in([value])

    def __lt__(self, value: object) -> Condition:
        return self.name, "<", value

    def __le__(self, value: object) -> Condition:
        return self.name, "<=", value

    def __gt__(self, value: object) -> Condition:
        return self.name, ">", value

    def __ge__(self, value: object) -> Condition:
        return self.name, ">=", value

    def __hash__(self) -> int:
        return hash(self.name)

    def in_(self, values: Iterable[object]) -> Condition:
        return self.name, "in", list(values)

    def not_in(self, values: Iterable[object]) -> Condition:
        return self.name, "not in", list(values)

    notin_ = not_in

    def asc(self) -> str:
        return self.name

    def desc(self) -> str:
        return f"-{self.name}"
