"""Airflow's `TriggerRule`. Its members are the engine's, but it lists only those that the file's Airflow has."""

from collections.abc import Iterator, Mapping
from enum import EnumType, StrEnum
from typing import Any

from ..authoring.host import current_host
from ..authoring.scope import place
from ..model.dialects import AIRFLOW_2, AIRFLOW_3, Dialect
from ..model.states import TriggerRule


class _Rules(EnumType):
    """An enumeration with no members of its own. It is one all the same, for libraries such as pydantic."""

    def __getattr__(cls, name: str) -> TriggerRule:
        if name not in TriggerRule.__members__:
            raise AttributeError(f"There is no TriggerRule.{name}.", name=name)
        return TriggerRule[name]

    def __getitem__(cls, name: str) -> Any:
        return TriggerRule[name]

    def __call__(cls, value: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return TriggerRule(value)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, TriggerRule)

    def __iter__(cls) -> Iterator[Any]:
        lacking = _dialect(cls).lacks_rules
        return (rule for rule in TriggerRule if rule not in lacking)

    def __reversed__(cls) -> Iterator[Any]:
        return reversed(list(cls))

    def __len__(cls) -> int:
        return sum(1 for _ in cls)

    def __contains__(cls, value: object) -> bool:
        return value in list(cls)

    @property
    def __members__(cls) -> Mapping[str, Any]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return {rule.name: rule for rule in cls}

    def all_triggers(cls) -> set[str]:
        return set(cls)

    def is_valid(cls, trigger_rule: str) -> bool:
        return trigger_rule in cls


class Airflow2Rules(StrEnum, metaclass=_Rules):
    pass


class Airflow3Rules(StrEnum, metaclass=_Rules):
    pass


def _dialect(rules: type) -> Dialect:
    """The dialect of the open DAG; or else of the setting; or else of the module that was imported."""
    group = place(None, None)
    if group is not None:
        return group.dag.tl_dialect
    version = current_host().settings.airflow_version or (2 if rules is Airflow2Rules else 3)
    return AIRFLOW_2 if version == 2 else AIRFLOW_3
